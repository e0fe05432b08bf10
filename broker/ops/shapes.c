#include "broker/ops/shapes.h"

// clang-format off
static const struct shape failure_shape = { "Failure", MEMBERS(
    { "code", FIELD_STRING, .help = "One of the document's x-error-codes." },
    { "message", .type = FIELD_STRING }) };

const struct shape refusal_shape = { "Refusal", MEMBERS(
    { "error", .shape = &failure_shape }) };

const struct shape limits_shape = { "Limits", MEMBERS(
    { "memory_mb", .type = FIELD_INTEGER },
    { "cpus", FIELD_NUMBER, .nullable = true },
    { "processes", .type = FIELD_INTEGER },
    { "disk_mb", .type = FIELD_INTEGER },
    { "contexts", FIELD_INTEGER, .help = "Contexts and checkpoints." }) };

static const struct shape enforced_shape = { "Enforced", MEMBERS(
    { "memory_mb", FIELD_STRING, CHOICES("hard", "watched", "none") },
    { "cpus", FIELD_STRING, CHOICES("hard", "watched", "none") },
    { "processes", FIELD_STRING, CHOICES("hard", "watched", "none") },
    { "disk_mb", FIELD_STRING, CHOICES("hard", "watched", "none") }) };

static const struct shape secret_shape = { "Secret", "A secret, without its value.", MEMBERS(
    { "name", .type = FIELD_STRING },
    { "hosts", ARRAY_OF(.type = FIELD_STRING) },
    { "headers", ARRAY_OF(.type = FIELD_STRING), .optional = true },
    { "always", FIELD_BOOLEAN, .optional = true }) };

static const struct shape usage_shape = { "SandboxUse", MEMBERS(
    { "cpu_ms", FIELD_INTEGER, .help = "Since it started or last woke." },
    { "memory_bytes", .type = FIELD_INTEGER },
    { "disk_bytes", .type = FIELD_INTEGER }) };

const struct shape sandbox_shape = { "Sandbox", MEMBERS(
    { "sandbox_id", .type = FIELD_STRING },
    { "state", FIELD_STRING, CHOICES("starting", "running", "paused", "sleeping", "ended") },
    { "key_id", .type = FIELD_STRING },
    { "profile", .type = FIELD_STRING },
    { "environment", FIELD_STRING, .optional = true },
    { "workspace", FIELD_STRING, .nullable = true },
    { "home", .type = FIELD_STRING },
    { "is_default", .type = FIELD_BOOLEAN },
    { "metadata", MAP_OF(.type = FIELD_STRING) },
    { "created_at", .type = FIELD_STRING },
    { "expires_at", FIELD_STRING, .nullable = true },
    { "ttl_s", FIELD_NUMBER, .nullable = true },
    { "idle_s", FIELD_NUMBER, .nullable = true },
    { "sleep_s", FIELD_NUMBER, .optional = true, .nullable = true },
    { "durable", FIELD_BOOLEAN, .optional = true },
    { "on_expiry", FIELD_STRING, .optional = true, CHOICES("end", "pause") },
    { "resume_on_use", FIELD_BOOLEAN, .optional = true },
    { "limits", .shape = &limits_shape },
    { "enforced", .shape = &enforced_shape, .nullable = true },
    { "network", .type = FIELD_BOOLEAN },
    { "secrets", ARRAY_OF(.shape = &secret_shape), .optional = true },
    { "key_name", FIELD_STRING, .optional = true, .help = "This and the next three are given when `usage` is asked for." },
    { "busy", FIELD_BOOLEAN, .optional = true, .help = "A call, task, process or frontend is using it." },
    { "used_at", FIELD_STRING, .optional = true },
    { "usage", .shape = &usage_shape, .optional = true, .nullable = true, .help = "Null unless it is awake." },
    { "reason", FIELD_STRING, .optional = true, .help = "Why it ended, as a code." },
    { "message", FIELD_STRING, .optional = true, .help = "Why it ended, as a sentence." },
    { "ended_at", FIELD_STRING, .optional = true, .nullable = true }) };

const struct shape sandbox_metrics_shape = { "SandboxMetrics", MEMBERS(
    { "cpu_ms", .type = FIELD_INTEGER },
    { "cpu_percent", FIELD_INTEGER, .help = "100 is one core." },
    { "memory_bytes", .type = FIELD_INTEGER },
    { "memory_peak_bytes", .type = FIELD_INTEGER },
    { "cache_bytes", .type = FIELD_INTEGER },
    { "disk_bytes", .type = FIELD_INTEGER }) };

const struct shape context_shape = { "Context", MEMBERS(
    { "context_id", .type = FIELD_STRING },
    { "language", .type = FIELD_STRING },
    { "cwd", FIELD_STRING, .nullable = true },
    { "state", .type = FIELD_STRING },
    { "generation", FIELD_INTEGER, .help = "Rises whenever its variables are lost." },
    { "execution_count", .type = FIELD_INTEGER },
    { "saved_count", FIELD_INTEGER, .nullable = true, .help = "The execution count that its last save covers." }) };

const struct shape loss_shape = { "Loss", MEMBERS(
    { "context_id", FIELD_STRING, .nullable = true, .help = "Null for a file, whose path is its name." },
    { "name", FIELD_TEXT, .help = "A variable, a setting such as os.environ, or * for many." },
    { "type", .type = FIELD_TEXT },
    { "reason", .type = FIELD_TEXT }) };

static const struct shape restored_shape = { "Restored", MEMBERS(
    { "cause", FIELD_STRING, CHOICES("sleep", "restart", "crash", "snapshot") },
    { "lost", ARRAY_OF(.shape = &loss_shape), .help = "What could not be saved or loaded." }) };

static const struct shape result_shape = { "Result", MEMBERS(
    { "is_main_result", FIELD_BOOLEAN, .help = "It is the value of the last expression." },
    { "text", FIELD_TEXT, .optional = true },
    { "html", FIELD_TEXT, .optional = true },
    { "markdown", FIELD_TEXT, .optional = true },
    { "latex", FIELD_TEXT, .optional = true },
    { "svg", FIELD_TEXT, .optional = true },
    { "javascript", FIELD_TEXT, .optional = true },
    { "png", FIELD_TEXT, .optional = true, .help = "In base64." },
    { "jpeg", FIELD_TEXT, .optional = true, .help = "In base64." },
    { "pdf", FIELD_TEXT, .optional = true, .help = "In base64." },
    { "json", FIELD_ANY, .optional = true },
    { "data", FIELD_ANY, .optional = true, .help = "A DataFrame's columns." },
    { "chart", FIELD_ANY, .optional = true, .help = "A figure's data." },
    { "display_id", FIELD_STRING, .optional = true, .help = "With display_ids, if it can be updated." },
    { "extra", FIELD_MAP, .optional = true, .help = "Other formats, by media type." }) };

static const struct shape run_error_shape = { "RunError", MEMBERS(
    { "name", .type = FIELD_TEXT },
    { "value", .type = FIELD_TEXT },
    { "traceback", .type = FIELD_TEXT },
    { "source", FIELD_STRING, CHOICES("code", "broker") }) };

#define CHANGED_FILES_MEMBERS \
    { "files", ARRAY_OF(.type = FIELD_STRING), .help = "Created or changed during the call: the first 100." }, \
    { "more_files", FIELD_INTEGER, .help = "How many more there are." }, \
    { "deleted_files", ARRAY_OF(.type = FIELD_STRING), \
      .help = "The first 100. A folder that was moved away ends with a slash." }, \
    { "more_deleted_files", FIELD_INTEGER, .help = "How many more there are." }, \
    { "files_incomplete", FIELD_BOOLEAN, .help = "There were too many changes to follow, so some may be missing." }

const struct shape run_shape = { "Run", MEMBERS(
    { "results", ARRAY_OF(.shape = &result_shape), .help = "What was displayed, then the last expression." },
    { "display_updates", ARRAY_OF(.shape = &result_shape), .optional = true,
      .help = "With display_ids: what each display that the call made or updated now shows." },
    { "stdout", .type = FIELD_TEXT },
    { "stderr", .type = FIELD_TEXT },
    { "error", .shape = &run_error_shape, .nullable = true },
    { "execution_count", FIELD_INTEGER, .nullable = true },
    { "sandbox_id", .type = FIELD_STRING },
    { "context_id", .type = FIELD_STRING },
    { "run_id", .type = FIELD_STRING },
    { "generation", FIELD_INTEGER, .help = "Rises whenever the context's variables are lost." },
    { "duration_ms", .type = FIELD_INTEGER },
    { "timed_out", .type = FIELD_BOOLEAN },
    { "truncated", FIELD_BOOLEAN, .help = "Something was past a limit. Its head and tail are kept." },
    { "state_lost", FIELD_BOOLEAN, .help = "True in the first reply after variables were lost." },
    { "restored", .shape = &restored_shape, .nullable = true, .help = "Set in the first reply after a save was loaded." },
    CHANGED_FILES_MEMBERS,
    NOTICE_MEMBERS) };

const struct shape exit_shape = { MEMBERS(
    { "exit_code", FIELD_INTEGER, .nullable = true },
    { "signal", FIELD_STRING, .nullable = true },
    { "stdout", .type = FIELD_TEXT },
    { "stderr", .type = FIELD_TEXT },
    { "timed_out", .type = FIELD_BOOLEAN },
    { "truncated", .type = FIELD_BOOLEAN },
    { "duration_ms", .type = FIELD_INTEGER }) };

const struct shape command_shape = { "Command", .base = &exit_shape, MEMBERS(
    { "sandbox_id", .type = FIELD_STRING },
    { "run_id", .type = FIELD_STRING },
    CHANGED_FILES_MEMBERS,
    NOTICE_MEMBERS) };

const struct shape approval_ticket_shape = { "ApprovalTicket", MEMBERS(
    { "approval_id", .type = FIELD_STRING },
    { "expires_at", .type = FIELD_STRING }) };

const struct shape task_started_shape = { "TaskStarted", MEMBERS(
    APPROVAL_MEMBERS,
    { "task_id", .type = FIELD_STRING },
    { "sandbox_id", .type = FIELD_STRING }) };

const struct shape task_summary_shape = { "TaskSummary", MEMBERS(
    { "task_id", .type = FIELD_STRING },
    { "operation", .type = FIELD_STRING },
    { "state", FIELD_STRING, CHOICES("running", "done", "killed", "failed") },
    { "created_at", .type = FIELD_STRING }) };

static const struct shape task_result_shape = { .any_of = SHAPES(&run_shape, &command_shape) };

static const struct shape tool_call_shape = { "ToolCall", MEMBERS(
    { "call_id", FIELD_STRING, .help = "For answer_tool_call." },
    { "name", .type = FIELD_STRING },
    { "arguments", MAP_OF(.type = FIELD_ANY) }) };

const struct shape tool_call_event = { "ToolCallEvent", .base = &tool_call_shape, MEMBERS(
    EVENT_TYPE("tool_call")) };

const struct shape task_shape = { "Task", .base = &task_summary_shape, MEMBERS(
    APPROVAL_MEMBERS,
    { "stdout", .type = FIELD_TEXT },
    { "stderr", .type = FIELD_TEXT },
    { "stdout_offset", FIELD_INTEGER, .help = "Pass it back to get only what is new." },
    { "stderr_offset", FIELD_INTEGER, .help = "Pass it back to get only what is new." },
    { "truncated", .type = FIELD_BOOLEAN },
    { "more", FIELD_BOOLEAN, .help = "There is output past the offsets." },
    { "tool_calls", ARRAY_OF(.shape = &tool_call_shape), .help = "Those that wait for an answer." },
    { "result", .shape = &task_result_shape, .nullable = true, .help = "The call's reply, once it has ended." },
    { "error", .shape = &failure_shape, .optional = true, .help = "Why it never ran." }) };

const struct shape process_started_shape = { "ProcessStarted", MEMBERS(
    { "pid", .type = FIELD_INTEGER }) };

const struct shape process_shape = { "Process", MEMBERS(
    { "pid", .type = FIELD_INTEGER },
    { "tag", FIELD_STRING, .nullable = true },
    { "argv", ARRAY_OF(.type = FIELD_STRING) },
    { "env", MAP_OF(.type = FIELD_STRING), .nullable = true },
    { "cwd", FIELD_STRING, .nullable = true },
    { "terminal", .type = FIELD_BOOLEAN }) };

const struct shape process_exit_shape = { "ProcessExit", .base = &exit_shape, MEMBERS(
    { "pid", .type = FIELD_INTEGER },
    { "run_id", FIELD_STRING, .optional = true, .help = "For the call that started it." }) };

const struct shape watching_event = { "WatchingEvent", MEMBERS(
    EVENT_TYPE("watching")) };

const struct shape text_event = { "TextEvent", MEMBERS(
    { "type", FIELD_STRING, CHOICES("stdout", "stderr") },
    { "text", .type = FIELD_TEXT }) };

const struct shape result_event = { "ResultEvent", MEMBERS(
    EVENT_TYPE("result"),
    { "result", .shape = &result_shape }) };

const struct shape process_started_event = { "ProcessStartedEvent", MEMBERS(
    EVENT_TYPE("started"),
    { "pid", .type = FIELD_INTEGER }) };

const struct shape process_output_event = { "ProcessOutputEvent", MEMBERS(
    EVENT_TYPE("output"),
    { "stream", FIELD_STRING, CHOICES("stdout", "stderr", "terminal") },
    { "base64", .type = FIELD_STRING }) };
// clang-format on
