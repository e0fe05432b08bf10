#include "broker/ops/jobs/shapes.h"

#include "broker/jobs/scoring.h"
#include "broker/ops/shapes.h"

// clang-format off
static const struct shape stage_shape = { "JobStage", .base = &exit_shape, MEMBERS(
    { "limit", FIELD_STRING, .nullable = true, .help = "The limit that ended it." },
    { "cpu_ms", .type = FIELD_INTEGER },
    { "memory_mb", .type = FIELD_NUMBER }) };

static const struct shape compile_shape = { "JobCompile", .base = &stage_shape, MEMBERS(
    { "cached", FIELD_BOOLEAN, .help = "An earlier compile was used, so the figures are 0." }) };

static const struct shape file_shape = { "JobFile", MEMBERS(
    { "name", .type = FIELD_STRING },
    { "content", .type = FIELD_TEXT },
    { "encoding", FIELD_STRING, CHOICES("utf8", "base64") }) };

static const struct shape left_out_shape = { MEMBERS(
    { "name", .type = FIELD_STRING },
    { "reason", .type = FIELD_STRING }) };

static const struct shape run_of_program_shape = { .base = &stage_shape, MEMBERS(
    { "files", ARRAY_OF(.shape = &file_shape), .optional = true, .help = "Those of `fetch_files` that it left." },
    { "files_left_out", ARRAY_OF(.shape = &left_out_shape), .optional = true }) };

static const struct shape case_shape = { "JobCase", .base = &run_of_program_shape, MEMBERS(
    { "verdict", FIELD_STRING, CHOICES(VERDICT_NAMES) }) };

const struct shape job_shape = { "Job", .base = &run_of_program_shape, MEMBERS(
    { "compile", .shape = &compile_shape, .nullable = true },
    { "language", .type = FIELD_STRING },
    { "run_id", .type = FIELD_STRING },
    { "cases", ARRAY_OF(.shape = &case_shape), .optional = true },
    { "verdict", FIELD_STRING, CHOICES(VERDICT_NAMES), .optional = true,
      .help = "With `cases`: that of the first which was not accepted, if there is one." },
    { "passed", FIELD_INTEGER, .optional = true, .help = "With `cases`: how many were accepted." }) };

const struct shape job_case_event = { "JobCaseEvent", MEMBERS(
    { "type", FIELD_STRING, CHOICES("case") },
    { "index", .type = FIELD_INTEGER },
    { "verdict", FIELD_STRING, CHOICES(VERDICT_NAMES) }) };

const struct shape job_summary_shape = { "JobSummary", MEMBERS(
    { "job_id", .type = FIELD_STRING },
    { "state", FIELD_STRING, CHOICES("running", "done", "killed", "failed"),
      .help = "A job that waits for its turn is `running` too." },
    { "created_at", .type = FIELD_STRING },
    { "cases_done", .type = FIELD_INTEGER },
    APPROVAL_MEMBERS) };

static const struct shape failure_shape = { MEMBERS(
    { "code", .type = FIELD_STRING },
    { "message", .type = FIELD_STRING }) };

const struct shape background_job_shape = { "BackgroundJob", .base = &job_summary_shape, MEMBERS(
    { "result", .shape = &job_shape, .nullable = true, .help = "The job's reply, once it has ended." },
    { "error", .shape = &failure_shape, .optional = true, .help = "Why it ended with no result." }) };
// clang-format on
