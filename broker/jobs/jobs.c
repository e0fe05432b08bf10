#include "broker/jobs/jobs.h"

#include "base/events.h"
#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "broker/broker.h"
#include "broker/environments/environments.h"
#include "broker/jobs/background.h"
#include "broker/jobs/compiler.h"
#include "broker/jobs/language_probes.h"
#include "broker/jobs/python_templates.h"
#include "broker/languages/languages.h"
#include "broker/sandboxes/registry.h"

#include <math.h>

enum { JOBS_PER_CORE = 4, RETRY_AFTER_S = 1 };

struct jobs {
    struct broker *broker;
    const json_t *settings;
    size_t concurrency;
    struct list running, waiting; /* Of tickets, oldest first. */
    size_t running_count, waiting_count;
    struct job_host host;
    struct background *background;
    struct language_probes *probes;
};

struct ticket {
    struct list link;
    struct jobs *jobs;
    const struct principal *owner;
    struct job_plan plan;
    const struct environment *environment; /* Held, since a reload may take it from the profile. */
    const struct job_listener *listener;
    void *arg;
    struct job *job;        /* NULL while it waits. */
    struct timer *patience; /* Only if it had to wait. */
    bool cancelled;
};

// clang-format off
const struct field jobs_settings[] = {
    { .name = "concurrency", .type = FIELD_INTEGER, .min = 1, .max = 4096,
      .help = "Jobs that run at once. The default is four for each core." },
    { .name = "queue", .type = FIELD_INTEGER, .min = 0, .max = 65536, .fallback = "256",
      .help = "Jobs that may wait for their turn." },
    { .name = "max_wait_s", .type = FIELD_NUMBER, .min = 0.001, .max = 86400, .fallback = "60",
      .help = "How long a job may wait for its turn, unless it is in the background." },
    { .name = "max_timeout_s", .type = FIELD_NUMBER, .min = 0.001, .max = 86400, .fallback = "600",
      .help = "The longest wall time that a stage may ask for." },
    { .name = "output_bytes", .type = FIELD_INTEGER, .min = 256, .max = 64 << 20, .fallback = "1048576",
      .help = "Bytes kept of each stream of each stage." },
    { .name = "fetch_bytes", .type = FIELD_INTEGER, .min = 1, .max = 256 << 20, .fallback = "16777216",
      .help = "Bytes of `fetch_files` that a job returns, over all its cases." },
    { .name = "build_mb", .type = FIELD_INTEGER, .min = 1, .max = 1 << 16, .fallback = "512",
      .help = "The largest compiled program, with its job's files. The broker holds it in memory while the job runs." },
    { .name = "cache_mb", .type = FIELD_INTEGER, .min = 0, .max = 1 << 20, .fallback = "128",
      .help = "The broker's memory for each key's compiled programs, used again for the same sources. 0 keeps none." },
    { .name = "precompile_headers", .type = FIELD_BOOLEAN, .fallback = "true",
      .help = "Precompile C++'s `<bits/stdc++.h>` when a job first includes it, into the state folder." },
    { .name = "keep_s", .type = FIELD_NUMBER, .min = 0.001, .max = 604800, .fallback = "3600",
      .help = "How long a background job's result is kept." },
    { .name = "keep_mb", .type = FIELD_INTEGER, .min = 1, .max = 1 << 20, .fallback = "128",
      .help = "The broker's memory for each key's background results." },
    { .name = "piston_key", .type = FIELD_STRING, .min = 1,
      .help = "The name of the key that Piston requests with no key act as." },
    { 0 },
};
// clang-format on

static int make_plan(struct ticket *ticket, const json_t *args, struct error *err)
{
    struct broker *broker = ticket->jobs->broker;
    const struct profile *profile =
        profiles_choose(broker->profiles, ticket->owner, json_get_text(args, "profile"), err);
    if (!profile)
        return -1;
    if (profile->forbid_programs)
        return error_set_code(err, ERR_FORBIDDEN, "exec_forbidden", "profile %s forbids programs, and a job is one",
                              profile->name);
    const json_t *first_file = json_object_get(args, "code") ? NULL : json_array_get(json_object_get(args, "files"), 0);
    const json_t *row = languages_job_row(broker->languages, profile->runtime, json_get_text(args, "language"),
                                          json_get_text(first_file, "name"), err);
    ticket->environment = environment_hold(profile->environment);
    ticket->plan = (struct job_plan){ .profile = profile, .row = row };
    return row ? job_plan_read(&ticket->plan, ticket->jobs->settings, args, err) : -1;
}

static void ticket_free(struct ticket *self)
{
    timer_destroy(&self->patience);
    job_plan_free(&self->plan);
    environment_release(&self->environment);
    free(self);
}

static void end_ticket(struct ticket *self, json_t *reply, const struct error *err)
{
    struct jobs *jobs = self->jobs;
    list_remove(&self->link);
    if (self->job) {
        registry_unreserve(jobs->broker->registry, self->owner, &self->plan.largest);
        jobs->running_count--;
    } else {
        jobs->waiting_count--;
    }
    job_destroy(&self->job);
    self->listener->done(self->arg, reply, err);
    ticket_free(self);
}

static size_t running_for(const struct jobs *self, const struct principal *owner)
{
    size_t count = 0;
    list_each (ticket, &self->running, struct ticket, link)
        count += ticket->owner == owner;
    return count;
}

static void start_waiting_jobs(struct jobs *self);

static void job_text(void *arg, const char *stream, const char *text, size_t size)
{
    struct ticket *self = arg;
    self->listener->text(self->arg, stream, text, size);
}

static void job_used(void *arg, int64_t cpu_ms, double memory_mb)
{
    struct ticket *self = arg;
    self->listener->used(self->arg, cpu_ms, memory_mb);
}

static void job_judged(void *arg, size_t index, const json_t *result)
{
    struct ticket *self = arg;
    self->listener->judged(self->arg, index, result);
}

static void job_done(void *arg, json_t *reply, const struct error *err)
{
    struct jobs *jobs = ((struct ticket *)arg)->jobs;
    struct error copy = err ? *err : (struct error){ 0 }; /* `err` may be the job's own. */
    end_ticket(arg, reply, err ? &copy : NULL);
    start_waiting_jobs(jobs);
}

enum start { START_FAILED, START_LATER, STARTED };

/* A job that only its key's other jobs keep out waits for them. */
static enum start try_start(struct ticket *self, struct error *err)
{
    static const struct job_listener listener = { job_text, job_used, job_judged, job_done };
    struct jobs *jobs = self->jobs;
    if (jobs->running_count >= jobs->concurrency)
        return START_LATER;
    if (registry_reserve(jobs->broker->registry, self->owner, &self->plan.largest, err) < 0)
        return running_for(jobs, self->owner) > 0 ? START_LATER : START_FAILED;
    self->job = job_start(&jobs->host, self->owner->key_id, &self->plan, &listener, self);
    timer_destroy(&self->patience);
    list_remove(&self->link);
    list_append(&jobs->running, &self->link);
    jobs->running_count++;
    return STARTED;
}

/* Keys with nothing running go first, so that one key's long queue does not hold up the others. */
static void start_waiting_jobs(struct jobs *self)
{
    for (int pass = 0; pass < 2; pass++) {
        list_each (ticket, &self->waiting, struct ticket, link) {
            if (self->running_count >= self->concurrency)
                return;
            if (ticket->cancelled || (pass == 0 && running_for(self, ticket->owner) > 0))
                continue;
            struct error err;
            enum start outcome = try_start(ticket, &err);
            if (outcome == STARTED)
                self->waiting_count--;
            else if (outcome == START_FAILED)
                end_ticket(ticket, NULL, &err);
        }
    }
}

static void stop_waiting(void *arg)
{
    struct ticket *self = arg;
    struct error err;
    if (self->cancelled) {
        error_set_code(&err, ERR_CONFLICT, "cancelled", "the job was cancelled before it ran");
    } else {
        error_set_code(&err, ERR_UNAVAILABLE, "queue_timeout", "the job waited %g s for its turn, and never ran",
                       json_get_number(self->jobs->settings, "max_wait_s", 0));
        err.retry_after_s = RETRY_AFTER_S;
    }
    end_ticket(self, NULL, &err);
}

static int enqueue(struct ticket *self, struct error *err)
{
    struct jobs *jobs = self->jobs;
    if (jobs->waiting_count >= (size_t)json_get_integer(jobs->settings, "queue", 0)) {
        error_set_code(err, ERR_UNAVAILABLE, "queue_full", "the job queue is full: %zu run and %zu wait",
                       jobs->running_count, jobs->waiting_count);
        err->retry_after_s = RETRY_AFTER_S;
        return -1;
    }
    list_append(&jobs->waiting, &self->link);
    jobs->waiting_count++;
    self->patience = timer_new(jobs->broker->loop, stop_waiting, self);
    if (!json_get_bool(self->plan.args, "background"))
        timer_start(self->patience, (uint64_t)ceil(json_get_number(jobs->settings, "max_wait_s", 0) * 1000));
    return 0;
}

struct ticket *jobs_submit(struct jobs *self, const struct principal *owner, const json_t *args,
                           const struct job_listener *listener, void *arg, struct error *err)
{
    if (self->broker->draining) {
        error_set_code(err, ERR_UNAVAILABLE, "draining", "the broker is shutting down, and takes no new job");
        return NULL;
    }
    struct ticket *ticket = xnew(struct ticket);
    *ticket = (struct ticket){ .jobs = self, .owner = owner, .listener = listener, .arg = arg };
    list_init(&ticket->link);
    enum start outcome = make_plan(ticket, args, err) < 0 ? START_FAILED : try_start(ticket, err);
    if (outcome == START_FAILED || (outcome == START_LATER && enqueue(ticket, err) < 0))
        ticket_free(take_ptr(&ticket));
    return ticket;
}

bool ticket_is_waiting(const struct ticket *self)
{
    return !self->job;
}

void ticket_cancel(struct ticket *self)
{
    self->cancelled = true;
    if (self->job)
        job_kill(self->job);
    else
        timer_start(self->patience, 0);
}

static size_t concurrency_of(const json_t *settings)
{
    return (size_t)json_get_integer(settings, "concurrency", JOBS_PER_CORE * (int64_t)uv_available_parallelism());
}

void jobs_reconfigure(struct jobs *self)
{
    self->concurrency = concurrency_of(self->settings);
    start_waiting_jobs(self);
}

struct jobs *jobs_new(struct broker *broker, bool lasts, const char *state_folder)
{
    struct jobs *self = xnew(struct jobs);
    self->broker = broker;
    self->settings = json_object_get(broker->config, "jobs");
    self->concurrency = concurrency_of(self->settings);
    list_init(&self->running);
    list_init(&self->waiting);
    bool has_headers = state_folder && json_get_bool(self->settings, "precompile_headers");
    auto_free char *headers = has_headers ? xasprintf("%s/headers", state_folder) : NULL;
    size_t cache_bytes = (size_t)json_get_integer(self->settings, "cache_mb", 0) << 20;
    self->host = (struct job_host){ broker, compiler_new(broker, cache_bytes, headers),
                                    lasts ? python_templates_new(broker) : NULL };
    self->background = background_new(broker->loop, self->settings);
    self->probes = language_probes_new(broker);
    return self;
}

void jobs_destroy(struct jobs **self)
{
    struct jobs *jobs = take_ptr(self);
    if (!jobs)
        return;
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "the broker shut down before the job ended");
    list_each (ticket, &jobs->waiting, struct ticket, link)
        end_ticket(ticket, NULL, &err);
    list_each (ticket, &jobs->running, struct ticket, link)
        end_ticket(ticket, NULL, &err);
    language_probes_destroy(&jobs->probes);
    background_destroy(&jobs->background);
    compiler_destroy(&jobs->host.compiler);
    templates_destroy(&jobs->host.templates);
    free(jobs);
}

void jobs_forget_mount(struct jobs *self, const char *host_path)
{
    if (self->host.templates)
        templates_forget(self->host.templates, host_path);
}

size_t jobs_running(const struct jobs *self)
{
    return self->running_count;
}

size_t jobs_waiting(const struct jobs *self)
{
    return self->waiting_count;
}

struct background *jobs_background(struct jobs *self)
{
    return self->background;
}

struct language_probes *jobs_probes(struct jobs *self)
{
    return self->probes;
}
