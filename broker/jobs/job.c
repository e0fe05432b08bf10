#include "broker/jobs/job.h"

#include "base/clip.h"
#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "broker/jobs/compiler.h"
#include "broker/jobs/python_templates.h"
#include "broker/jobs/scoring.h"
#include "broker/jobs/stage.h"

#include <string.h>

/* All cases together keep this many times `output_bytes` in full, and then a little of each stream. */
enum { OUTPUT_SHARES = 8, LATE_OUTPUT_BYTES = 1024 };

struct job {
    const struct job_host *host;
    const struct job_plan *plan;
    const struct job_listener *listener;
    void *arg;
    bool killed;

    struct compilation *compilation;
    json_t *compile_reply;
    struct file_set *files; /* What each case starts with. */
    bool is_warm;
    struct recipe recipe; /* If `is_warm`. */
    struct template_waiter *template_waiter;

    struct stage *stage;
    struct stage *next_stage; /* Its jail is built while the work before it goes on. */
    struct file_work *fetch;
    json_t *run;   /* The reply of the case that has just ended. */
    json_t *cases; /* Those before it. */
    size_t output_room, fetch_room;
};

static void start_case(struct job *self);

/* The job may be gone afterwards. */
static void fail(struct job *self, const struct error *err)
{
    self->listener->done(self->arg, NULL, err);
}

static void fail_as_cancelled(struct job *self)
{
    struct error err;
    error_set_code(&err, ERR_CONFLICT, "cancelled", "the job was cancelled");
    fail(self, &err);
}

/* The job may be gone afterwards. */
static void finish(struct job *self)
{
    json_t *reply =
        job_plan_is_scored(self->plan) ? score_of(self->cases) : json_incref(json_array_get(self->cases, 0));
    json_object_set(reply, "compile", self->compile_reply ? self->compile_reply : json_null());
    json_object_set(reply, "language", json_object_get(self->plan->row, "name"));
    self->listener->done(self->arg, reply, NULL);
}

static void report_use(struct job *self, const json_t *stage)
{
    if (stage)
        self->listener->used(self->arg, json_get_integer(stage, "cpu_ms", 0), json_get_number(stage, "memory_mb", 0));
}

static void prepare_case(struct job *self, size_t index)
{
    if (index < job_plan_case_count(self->plan))
        self->next_stage = stage_new(self->host->broker, stage_plan_for_case(self->plan, index), NULL);
}

static void keep_within_room(struct job *self, const char *stream)
{
    const json_t *text = json_object_get(self->run, stream);
    size_t size = json_string_length(text);
    if (size <= self->output_room) {
        self->output_room -= size;
        return;
    }
    auto_buffer struct buffer kept = { 0 };
    if (clip_text(&kept, json_string_value(text), size, LATE_OUTPUT_BYTES))
        json_object_set_new(self->run, "truncated", json_true());
    json_object_set_new(self->run, stream, json_bytes(buffer_text(&kept), kept.size));
}

static void end_case(struct job *self)
{
    size_t index = json_array_size(self->cases);
    bool goes_on = index + 1 < job_plan_case_count(self->plan);
    if (job_plan_is_scored(self->plan)) {
        const json_t *expected = json_object_get(job_plan_case_at(self->plan, index), "expected_stdout");
        json_object_set_new(self->run, "verdict",
                            json_string(verdict_for(self->run, stage_limits(self->stage), expected)));
        keep_within_room(self, "stdout");
        keep_within_room(self, "stderr");
        self->listener->judged(self->arg, index, self->run);
        goes_on &= case_is_accepted(self->run) || !json_get_bool(self->plan->args, "stop_on_failure");
    }
    json_array_append_new(self->cases, take_ptr(&self->run));
    stage_destroy(&self->stage);
    if (goes_on)
        start_case(self);
    else
        finish(self);
}

/* In the form that a request's `files` have. */
static json_t *describe_file(const struct held_file *file)
{
    bool is_text = utf8_valid_prefix(file->data, file->size) == file->size && !memchr(file->data, '\0', file->size);
    auto_buffer struct buffer encoded = { 0 };
    if (!is_text)
        base64_encode(&encoded, file->data, file->size);
    return json_pack("{so so ss}", "name", json_text(file->path), "content",
                     is_text ? json_bytes(file->data, file->size) : json_bytes(encoded.data, encoded.size), "encoding",
                     is_text ? "utf8" : "base64");
}

static void fetched(void *arg, struct file_set *files, const struct error *err)
{
    struct job *self = arg;
    self->fetch = NULL;
    if (err) {
        fail(self, err);
        return;
    }
    json_t *described = json_array();
    for (size_t i = 0; i < files->count; i++)
        json_array_append_new(described, describe_file(&files->files[i]));
    self->fetch_room -= files->bytes;
    json_object_update_new(self->run, json_pack("{so sO}", "files", described, "files_left_out", files->left_out));
    end_case(self);
}

static void case_done(void *arg, json_t *reply, const struct error *err)
{
    struct job *self = arg;
    const json_t *wanted = json_object_get(self->plan->args, "fetch_files");
    self->run = reply;
    report_use(self, reply);
    if (err) {
        fail(self, err);
    } else if (self->killed && job_plan_is_scored(self->plan)) {
        fail_as_cancelled(self);
    } else if (wanted) {
        struct file_root root = stage_files(self->stage);
        self->fetch = file_set_fetch(&root, wanted, self->fetch_room, fetched, self);
    } else {
        end_case(self);
    }
}

static void case_text(void *arg, const char *stream, const char *text, size_t size)
{
    struct job *self = arg;
    if (!job_plan_is_scored(self->plan))
        self->listener->text(self->arg, stream, text, size);
}

static struct template *case_template(void *arg)
{
    struct job *self = arg;
    return self->is_warm ? templates_find(self->host->templates, &self->recipe) : NULL;
}

static void start_case(struct job *self)
{
    static const struct stage_listener listener = { case_text, case_template, case_done };
    self->stage = take_ptr(&self->next_stage);
    stage_run(self->stage, self->files, &listener, self);
    if (self->killed)
        stage_kill(self->stage);
    else
        prepare_case(self, json_array_size(self->cases) + 1);
}

/* The program never ran, so it has neither an exit code nor a signal. */
static void finish_uncompiled(struct job *self)
{
    const json_t *compile = self->compile_reply;
    json_auto_t *unrun = json_pack("{sn sn ss ss sO sb si sO si si ss*}", "exit_code", "signal", "stdout", "", "stderr",
                                   "", "timed_out", json_object_get(compile, "timed_out"), "truncated", false,
                                   "duration_ms", 0, "limit", json_object_get(compile, "limit"), "cpu_ms", 0,
                                   "memory_mb", 0, "verdict", job_plan_is_scored(self->plan) ? "compile_error" : NULL);
    for (size_t i = 0; i < job_plan_case_count(self->plan); i++)
        json_array_append(self->cases, unrun);
    finish(self);
}

static void compiled(void *arg, json_t *reply, struct file_set *files, const struct error *err)
{
    struct job *self = arg;
    self->compile_reply = reply;
    report_use(self, reply);
    if (err) {
        fail(self, err);
    } else if (files) {
        self->files = file_set_ref(files);
        compilation_destroy(&self->compilation);
        start_case(self);
    } else if (self->killed && job_plan_is_scored(self->plan)) {
        fail_as_cancelled(self);
    } else {
        finish_uncompiled(self);
    }
}

static void template_settled(void *arg)
{
    struct job *self = arg;
    self->template_waiter = NULL;
    start_case(self);
}

struct job *job_start(const struct job_host *host, const char *key_id, const struct job_plan *plan,
                      const struct job_listener *listener, void *arg)
{
    struct job *self = xnew(struct job);
    *self = (struct job){ .host = host,
                          .plan = plan,
                          .listener = listener,
                          .arg = arg,
                          .cases = json_array(),
                          .output_room = OUTPUT_SHARES * (size_t)json_get_integer(plan->settings, "output_bytes", 0),
                          .fetch_room = (size_t)json_get_integer(plan->settings, "fetch_bytes", 0) };
    if (job_plan_compiles(plan))
        self->compilation = compilation_start(host->compiler, key_id, plan, compiled, self);
    else
        self->files = file_set_ref(plan->files);
    prepare_case(self, 0);
    self->is_warm = host->templates && python_template_recipe(host->broker, plan, &self->recipe);
    /* Waiting costs no more than a cold start would, and no verdict then depends on which job came first. */
    if (self->is_warm)
        self->template_waiter = templates_await(host->templates, &self->recipe, template_settled, self);
    else if (!self->compilation)
        start_case(self);
    return self;
}

void job_kill(struct job *self)
{
    self->killed = true;
    if (self->compilation) {
        compilation_kill(self->compilation);
    } else if (self->template_waiter) {
        template_waiter_cancel(&self->template_waiter);
        start_case(self);
    } else {
        stage_kill(self->stage);
    }
}

void job_destroy(struct job **self)
{
    auto_free struct job *job = take_ptr(self);
    if (!job)
        return;
    compilation_destroy(&job->compilation);
    template_waiter_cancel(&job->template_waiter);
    file_work_cancel(&job->fetch);
    stage_destroy(&job->stage);
    stage_destroy(&job->next_stage);
    file_set_unref(&job->files);
    recipe_free(&job->recipe);
    json_decref(job->compile_reply);
    json_decref(job->run);
    json_decref(job->cases);
}
