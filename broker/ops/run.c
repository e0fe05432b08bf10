/* run.c: a cell in a context. */
#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "broker/access/access.h"
#include "broker/calls/frontend.h"
#include "broker/ops/execution.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/context_lookup.h"
#include "broker/sandboxes/undo.h"
#include "broker/tools/toolbox.h"
#include "kernel_mgr/context/cell.h"
#include "kernel_mgr/context/journal.h"

#include <string.h>

/* Code that always has a tool call in flight must still end. */
#define MAX_TOOL_WAIT_MS ((uint64_t)24 * 3600 * 1000)

struct run {
    struct execution execution;
    struct toolbox *toolbox;
    uint64_t waited_ms, waiting_since_ms; /* For tools. The second is 0 while the code waits for none. */
    struct cell *cell;                    /* NULL until the toolbox has opened. */
    char *context_id;
    bool is_behind_others;

    /* For rollback_files. */
    struct undo_step *copying;
    struct error copy_fault;
    json_t *reply; /* It waits, with its notices, while the files are put back. */
    struct notices notices;
    size_t uncopied_count;
};

static bool rolls_files_back(const struct run *self)
{
    return json_get_bool(self->execution.call->args, "rollback_files");
}

static struct undo_copy copy_of(const struct run *self)
{
    return (struct undo_copy){ self->execution.call->sandbox, self->context_id, self->execution.call->run_id };
}

/* Code that counts on the undo must not run without it. */
static void on_files_copied(void *arg, json_t *result, const struct error *err)
{
    struct run *self = arg;
    self->copying = NULL;
    self->uncopied_count = json_array_size(json_object_get(result, "lost"));
    if (!err)
        return;
    self->copy_fault = *err;
    error_wrap(&self->copy_fault, "nothing ran, because rollback_files could not copy the workspace");
    cell_cancel(self->cell, false);
}

static void on_files_put_back(void *arg, json_t *result, const struct error *err)
{
    (void)result;
    struct run *self = arg;
    auto_notices struct notices notices = self->notices;
    if (err)
        notices_add(&notices, NOTICE_FILES_NOT_ROLLED_BACK, "The workspace could not be rolled back: %s.",
                    err->message);
    else
        notices_add(&notices, NOTICE_FILES_ROLLED_BACK, "The cell failed, so /workspace was rolled back%s.",
                    self->uncopied_count ? ", except for sockets, pipes and what else could not be copied" : "");
    undo_drop(copy_of(self));
    free(self->context_id);
    execution_reply(&self->execution, self->reply, &notices);
}

static void put_files_back(struct run *self, struct run_outcome *outcome)
{
    self->execution.call->hooks = NULL;
    self->reply = run_outcome_json(outcome);
    notices_move(&self->notices, &outcome->notices);
    self->context_id = xstrdup(self->context_id); /* The outcome has the first. */
    undo_put_back_now(copy_of(self), on_files_put_back, self);
}

static void on_begin(void *arg)
{
    struct run *self = arg;
    self->is_behind_others = false;
    execution_begin(&self->execution);
    if (self->toolbox)
        toolbox_begin(self->toolbox);
}

static void on_started(void *arg, int64_t execution_count)
{
    struct call *call = ((struct execution *)arg)->call;
    if (call_has_listener(call))
        call_emit(call, json_pack("{ss sI}", "type", "started", "execution_count", (json_int_t)execution_count));
}

static void on_text(void *arg, const char *stream, const char *text, size_t size)
{
    struct run *self = arg;
    struct call *call = self->execution.call;
    call_emit_text(call, stream, text, size);
    if (call->paused && call_has_listener(call))
        cell_set_paused(self->cell, true);
}

static void on_resume(struct call *call)
{
    struct run *self = call->state;
    if (self->cell)
        cell_set_paused(self->cell, false);
    if (self->toolbox)
        toolbox_resume(self->toolbox);
}

static void on_waiting(void *arg, bool is_waiting)
{
    struct run *self = arg;
    uint64_t now_ms = clock_monotonic_ms(), deadline_ms = execution_deadline_ms(&self->execution);
    if (self->waiting_since_ms)
        self->waited_ms += now_ms - self->waiting_since_ms;
    self->waiting_since_ms = is_waiting ? now_ms : 0;
    uint64_t credit_ms = is_waiting || self->waited_ms > MAX_TOOL_WAIT_MS ? MAX_TOOL_WAIT_MS : self->waited_ms;
    if (deadline_ms)
        cell_move_deadline(self->cell, deadline_ms + credit_ms);
}

static struct history *history_of(const struct run *self)
{
    const struct sandbox *sandbox = self->execution.call->sandbox;
    struct context *context = self->context_id && sandbox->contexts ? sandbox_context(sandbox, self->context_id) : NULL;
    return context ? context_journal(context)->history : NULL;
}

static void on_tool_called(void *arg, const char *id, const char *name, const json_t *arguments)
{
    struct history *history = history_of(arg);
    if (history)
        history_add_tool_call(history, id, name, arguments);
}

static void on_tool_answered(void *arg, const char *id, const json_t *result, const json_t *error)
{
    struct history *history = history_of(arg);
    if (history)
        history_answer_tool_call(history, id, error ? "error" : "result", error ? error : result);
}

static void on_result(void *arg, const json_t *result)
{
    struct call *call = ((struct execution *)arg)->call;
    if (call_has_listener(call))
        call_emit(call, json_pack("{ss sO}", "type", "result", "result", result));
}

static void on_done(void *arg, struct run_outcome *outcome, const struct error *err)
{
    struct run *self = arg;
    struct call *call = self->execution.call;
    toolbox_destroy(&self->toolbox);
    undo_step_cancel(&self->copying);
    if (self->cell && rolls_files_back(self) && (err || !outcome->error))
        undo_drop(copy_of(self));
    if (err) {
        free(self->context_id);
        execution_fail(&self->execution, self->copy_fault.kind != ERR_NONE ? &self->copy_fault : err);
        return;
    }
    outcome->context_id = self->context_id;
    outcome->duration_ms = clock_monotonic_ms() - call->arrived_ms;
    struct context *context = sandbox_context(call->sandbox, self->context_id);
    if (context && call_is_abandoned(call))
        journal_retell(context_journal(context), outcome);
    if (execution_reaches_agent(&self->execution) && sandbox_take_state_lost(call->sandbox))
        outcome->state_lost = true;
    if (rolls_files_back(self) && outcome->error)
        put_files_back(self, outcome);
    else
        execution_reply(&self->execution, run_outcome_json(outcome), &outcome->notices);
}

/* A caller that has merely left does not cost the context its variables: the deadline still ends the cell. */
static void on_cancel(struct call *call)
{
    struct run *self = call->state;
    if (!self->cell) {
        struct error err;
        error_set_code(&err, ERR_CONFLICT, "cancelled", "the call was cancelled; nothing ran");
        on_done(self, NULL, &err);
        return;
    }
    on_resume(call);
    if (self->toolbox) {
        toolbox_close(self->toolbox);
        on_waiting(self, false);
    }
    struct error halt;
    cell_cancel(self->cell, json_get_bool(call->args, "background") || access_check(call->principal, true, &halt) < 0);
}

/* A task keeps only text as it comes, and MCP listens only to report progress. */
static bool streams_results(const struct call *call)
{
    return call_has_listener(call) && !json_get_bool(call->args, "background") && strcmp(call->door, "mcp") != 0;
}

static struct cell_request request_from(const struct execution *execution)
{
    const struct call *call = execution->call;
    const json_t *args = call->args, *code = json_object_get(args, "code");
    size_t mark = utf8_bom_size(json_string_value(code), json_string_length(code));
    return (struct cell_request){ .code = json_string_value(code) + mark,
                                  .code_size = json_string_length(code) - mark,
                                  .stdin_text = json_object_get(args, "stdin"),
                                  .extras = json_object_get(args, "extras"),
                                  .argv = json_object_get(args, "argv"),
                                  .filename = json_get_text(args, "filename"),
                                  .streams_results = streams_results(call),
                                  .run_id = call->run_id,
                                  .deadline_ms = execution_deadline_ms(execution),
                                  .timeout_s = execution->timeout_s,
                                  .names_displays = json_get_bool(args, "display_ids"),
                                  .rollback_on_error = json_get_bool(args, "rollback_on_error"),
                                  .rollback_files = json_get_bool(args, "rollback_files"),
                                  .frontend_request = call->frontend ? frontend_cell_message(call->frontend) : NULL };
}

/* A frontend's cell that outlives its context, as while it awaits approval, must not make another. */
static struct context *context_of(const struct call *call, struct error *err)
{
    const char *id = json_get_text(call->args, "context_id");
    return call->frontend ? context_lookup(call->sandbox, id, err)
                          : context_for_run(call->sandbox, id, json_get_text(call->args, "language"), err);
}

static void submit(struct run *self, struct context *context, json_t *env)
{
    static const struct cell_listener listener = {
        .begin = on_begin, .started = on_started, .text = on_text, .result = on_result, .done = on_done
    };
    struct cell_request request = request_from(&self->execution);
    const struct call *call = self->execution.call;
    json_auto_t *author = json_pack("{ss ss ss* ss}", "run_id", call->run_id, "key_name", call->principal->name,
                                    "agent_id", call_agent_id(call), "door", call->door);
    request.author = author;
    request.env = env;
    self->context_id = xstrdup(context_info(context).id);
    self->is_behind_others = context_info(context).state == CONTEXT_BUSY || context_info(context).waiting > 0;
    if (rolls_files_back(self))
        self->copying = undo_copy_in_turn(copy_of(self), on_files_copied, self);
    self->cell = context_submit(context, &request, &listener, self);
    execution_launched(&self->execution);
}

static void on_toolbox_opened(void *arg, uint16_t port, const struct error *failure)
{
    struct run *self = arg;
    struct call *call = self->execution.call;
    struct error err;
    struct context *context = NULL;
    if (failure || execution_check_room(&self->execution, &err) < 0 || !(context = context_of(call, &err))) {
        on_done(self, NULL, failure ? failure : &err);
        return;
    }
    json_auto_t *env = json_pack("{so}", TOOLS_PORT_VARIABLE, json_textf("%u", port));
    json_object_update_missing(env, json_object_get(call->args, "env"));
    submit(self, context, env);
}

static int check_tools_can_be_answered(const struct call *call, struct error *err)
{
    bool streams_them = call_has_listener(call) && strcmp(call->door, "rest") == 0;
    if (streams_them || json_get_bool(call->args, "background") ||
        json_array_size(json_object_get(call->args, "tools")) == 0)
        return 0;
    return error_set(err, ERR_INVALID,
                     "tools: nobody could hear their calls; stream the run (Accept: application/x-ndjson), or set "
                     "background and poll its task");
}

static const char *waits_for(const struct call *call)
{
    return ((const struct run *)call->state)->is_behind_others ? "context" : NULL;
}

static void run_code(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel, .resume = on_resume, .waits_for = waits_for };
    static const struct toolbox_events events = {
        .opened = on_toolbox_opened, .waiting = on_waiting, .called = on_tool_called, .answered = on_tool_answered
    };
    struct error err;
    struct run *self = xnew(struct run);
    struct context *context = NULL;
    call->hooks = &hooks;
    if (execution_init(&self->execution, call, &err) < 0 || check_tools_can_be_answered(call, &err) < 0 ||
        !(context = context_of(call, &err)))
        execution_fail(&self->execution, &err);
    else if (!toolbox_is_wanted(call, context_spec(context)))
        submit(self, context, json_object_get(call->args, "env"));
    else if (!(self->toolbox = toolbox_new(call, execution_deadline_ms(&self->execution), &events, self, &err)))
        on_done(self, NULL, &err);
}

static const struct field extra_field = { .type = FIELD_STRING,
                                          .choices =
                                              (const char *const[]){ "data", "chart", "json", "saved_images", NULL } };
static const struct field argument_field = { .type = FIELD_STRING, .max = 128 << 10 };

static const struct field run_fields[] = {
    { "code", FIELD_TEXT, .required = true },
    SANDBOX_ID_FIELD,
    { "context_id", FIELD_STRING, .check = check_name, .help = "Each has its own variables; made on first use." },
    { "language", FIELD_STRING, .min = 1, .max = 64,
      .help = "python (default), javascript, typescript, bash, r, java" },
    ENV_FIELD,
    STDIN_FIELD,
    TIMEOUT_FIELD,
    BACKGROUND_FIELD,
    HIDE_IGNORED_FIELD,
    { "rollback_on_error", FIELD_BOOLEAN, .help = "Python: if it fails, restore the variables." },
    { "rollback_files", FIELD_BOOLEAN, .help = "If it fails, restore /workspace." },
    { "extras", FIELD_ARRAY, .internal = true, .max = 4, .item = &extra_field,
      .help = "Also give results' structure: a DataFrame's data, a figure's chart, a list's or dict's json." },
    { "display_ids", FIELD_BOOLEAN, .internal = true,
      .help = "Report updates to displays, those of earlier calls too." },
    { "argv", FIELD_ARRAY, .internal = true, .max = 1024, .item = &argument_field, .help = "sys.argv, for this call." },
    { "filename", FIELD_STRING, .internal = true, .max = 4096, .help = "The script's name: __file__, for this call." },
    { "tools", FIELD_ARRAY, .internal = true, .max = 1024, .item = &tool_field, .check = check_tools,
      .help = "Functions that the code may call as tools.NAME, and that the client answers. The run must be streamed "
              "or in the background." },
    { "tool_timeout_s", FIELD_NUMBER, .internal = true, .min = 0.001, .max = 86400, .fallback = "300",
      .help = "How long one tool call waits for its answer. The wait does not count against timeout_s." },
    { 0 },
};

const struct operation run_operations[] = {
    { .name = "run_code",
      .method = "POST",
      .route = "/v1/sandboxes/{sandbox_id}/run",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_RUNS_CODE | OP_STREAMS | OP_DESTRUCTIVE,
      .summary = "Run code in a context and get its output, results and plots",
      .tool_group = TOOL_DEFAULT,
      .tool_help =
          "Run code in a Jupyter kernel in a Linux sandbox. Variables, imports and files in /workspace persist "
          "between calls. Returns printed output, the last expression's value and plots. A timeout interrupts the "
          "code, and the reply says if "
          "variables were lost: then raise timeout_s, or set background and poll get_task.",
      .fields = run_fields,
      .reply = &run_shape,
      .accepted = &task_started_shape,
      .events = SHAPES(&text_event, &result_event, &tool_call_event),
      .open_task = execution_open_task,
      .run = run_code },
    { 0 },
};
