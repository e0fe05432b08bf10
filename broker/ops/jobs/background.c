#include "broker/ops/jobs/background.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/broker.h"
#include "broker/calls/calls.h"
#include "broker/jobs/background.h"
#include "broker/jobs/jobs.h"
#include "broker/ops/fields.h"
#include "broker/ops/jobs/shapes.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"

#include <string.h>

/* Longer than a kill takes, even in a starved sandbox. */
#define KILL_WAIT_MS 10000

/* Stands in for the door of a job in the background. */
struct feed {
    struct sink sink;
    struct background_job *job;
};

/* A call that waits for a job. The job is running, so it stays valid until `ended`. */
struct poll {
    struct call *call;
    struct background_job *job;
    struct job_waiter waiter;
    struct timer *deadline;
};

static const char *state_of(const struct background_job *job)
{
    if (!job->ended_ms)
        return "running";
    if (job->was_killed)
        return "killed";
    return job->result ? "done" : "failed";
}

static json_t *summary_of(const struct background_job *job)
{
    char created[TIMESTAMP_SIZE];
    clock_format(created, job->created_us);
    return json_pack("{ss ss ss sI}", "job_id", job->id, "state", state_of(job), "created_at", created, "cases_done",
                     (json_int_t)job->cases_done);
}

static void feed_event(struct sink *sink, const json_t *event)
{
    container_of(sink, struct feed, sink)->job->cases_done += strcmp(json_get_text(event, "type"), "case") == 0;
}

static void feed_done(struct sink *sink, int status, const json_t *reply, const struct error *err)
{
    (void)status;
    auto_free struct feed *feed = container_of(sink, struct feed, sink);
    background_job_finish(feed->job, reply, err);
}

static void stop_job(void *call)
{
    call_cancel(call);
}

void job_go_background(struct call *call)
{
    /* As a sandbox's id does, it tells a proxy which node to ask. */
    auto_free char *id = xasprintf("%.30s-%s", json_get_text(call->broker->config, "node"), call->run_id);
    struct feed *feed = xnew(struct feed);
    *feed = (struct feed){
        .sink = { .event = feed_event, .done = feed_done },
        .job = background_add(jobs_background(call->broker->jobs), call->principal->key_id, id, stop_job, call),
    };
    call_hand_over(call, summary_of(feed->job), &feed->sink);
}

static void reply_with(struct call *call, struct background_job *job)
{
    json_t *reply = summary_of(job);
    json_object_update_new(reply, json_pack("{sO? sO*}", "result", job->result, "error", job->error));
    if (!job->ended_ms)
        calls_explain_wait(call->broker->calls, strrchr(job->id, '-') + 1, reply);
    job->was_read |= job->ended_ms && !call_is_abandoned(call);
    call_reply(call, reply);
}

static void finish_poll(void *arg)
{
    auto_free struct poll *self = arg;
    list_remove(&self->waiter.link);
    timer_destroy(&self->deadline);
    reply_with(self->call, self->job);
}

static void on_job_ended(struct job_waiter *waiter)
{
    finish_poll(container_of(waiter, struct poll, waiter));
}

static void on_cancel(struct call *call)
{
    finish_poll(call->state);
}

static void reply_when_ended(struct call *call, struct background_job *job, uint64_t wait_ms)
{
    static const struct call_hooks hooks = { .cancel = on_cancel };
    if (wait_ms == 0 || job->ended_ms) {
        reply_with(call, job);
        return;
    }
    struct poll *self = xnew(struct poll);
    *self = (struct poll){ .call = call,
                           .job = job,
                           .waiter.ended = on_job_ended,
                           .deadline = timer_new(call->broker->loop, finish_poll, self) };
    call->hooks = &hooks;
    call->state = self;
    background_job_wait(job, &self->waiter);
    timer_start(self->deadline, wait_ms);
}

static struct list *own_jobs(const struct call *call)
{
    return background_jobs_of(jobs_background(call->broker->jobs), call->principal->key_id);
}

/* Ends the call if there is no such job. */
static struct background_job *named_job(struct call *call)
{
    const char *job_id = json_get_text(call->args, "job_id");
    struct list *jobs = own_jobs(call);
    if (jobs)
        list_each (job, jobs, struct background_job, link)
            if (strcmp(job->id, job_id) == 0)
                return job;
    struct error err;
    error_set_code(
        &err, ERR_NOT_FOUND, "job_not_found",
        "this key has no background job %s; one is kept for jobs.keep_s after its end, and not across a restart",
        job_id);
    call_fail(call, &err);
    return NULL;
}

static void get_job(struct call *call)
{
    struct background_job *job = named_job(call);
    if (job)
        reply_when_ended(call, job, (uint64_t)(json_get_number(call->args, "wait_s", 0) * 1000));
}

static void kill_job(struct call *call)
{
    struct background_job *job = named_job(call);
    if (!job)
        return;
    if (!job->ended_ms)
        background_job_kill(job);
    reply_when_ended(call, job, KILL_WAIT_MS);
}

static void list_jobs(struct call *call)
{
    json_auto_t *summaries = json_array();
    struct list *jobs = own_jobs(call);
    if (jobs)
        list_each (job, jobs, struct background_job, link)
            json_array_append_new(summaries, summary_of(job));
    call_reply(call, page_of(summaries, "jobs", "created_at", call->args));
}

// clang-format off
#define JOB_ID_FIELD { "job_id", FIELD_STRING, .required = true, .max = 128 }
// clang-format on

static const struct field get_fields[] = {
    JOB_ID_FIELD,
    { "wait_s", FIELD_NUMBER, .max = 300, .help = "Wait this long for it to end." },
    { 0 },
};

const struct operation background_job_operations[] = {
    { .name = "get_job",
      .method = "GET",
      .route = "/v1/jobs/{job_id}",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT,
      .summary = "Read a background job's state and result",
      .fields = get_fields,
      .reply = &background_job_shape,
      .run = get_job },
    { .name = "kill_job",
      .method = "DELETE",
      .route = "/v1/jobs/{job_id}",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_DESTRUCTIVE | OP_IDEMPOTENT,
      .summary = "End a background job, whether it runs or waits",
      .fields = (const struct field[]){ JOB_ID_FIELD, { 0 } },
      .reply = &background_job_shape,
      .run = kill_job },
    { .name = "list_jobs",
      .method = "GET",
      .route = "/v1/jobs",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT,
      .summary = "List the key's background jobs",
      .fields = (const struct field[]){ LIMIT_FIELD, CURSOR_FIELD, { 0 } },
      .reply = PAGE_OF("jobs", &job_summary_shape),
      .run = list_jobs },
    { 0 },
};
