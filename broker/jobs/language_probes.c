#include "broker/jobs/language_probes.h"

#include "base/clock.h"
#include "base/events.h"
#include "base/json.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "broker/broker.h"
#include "broker/jobs/stage.h"
#include "broker/languages/inventory.h"
#include "kernel_mgr/context/context.h"
#include "sandbox/client/jail.h"

#include <ctype.h>
#include <string.h>

enum { MAX_RUNNING = 4, RETRY_AFTER_MS = 60000, VERSION_SIZE = 32 };
enum probe_kind { PROBE_JOB, PROBE_KERNEL };
enum probe_state { PROBE_WAITING, PROBE_RUNNING, PROBE_WORKED, PROBE_FAILED };

struct probe {
    struct list link; /* In `queue` while it waits. */
    struct language_probes *owner;
    const struct profile *profile;
    const char *language; /* Borrowed from the inventory. */
    enum probe_kind kind;
    enum probe_state state;
    uint64_t ended_ms;
    char version[VERSION_SIZE];

    struct stage *stage;
    struct jail *jail;
    struct context *context;
    struct kernel_start *start;
};

/* A context's callback outlives it, so it holds this in place of the probe. */
struct kernel_start {
    struct probe *probe;
};

struct waiter {
    struct list link;
    struct language_query query;
    language_list_fn *done;
    void *arg;
};

struct language_probes {
    struct broker *broker;
    struct map probes;
    struct list queue, waiters;
    size_t running;
    struct timer *advance;
};

/* The first number with a dot in it, or else the first number. */
static void find_version(const char *text, char out[VERSION_SIZE])
{
    for (const char *at = text; at && *at && !strchr(out, '.');) {
        size_t size = 0;
        while (isdigit((unsigned char)at[size]) || (size && at[size] == '.' && isdigit((unsigned char)at[size + 1])))
            size++;
        if (size && (!*out || memchr(at, '.', size)))
            (void)snprintf(out, VERSION_SIZE, "%.*s", (int)size, at);
        at += size ? size : 1;
    }
}

static void release(struct probe *self)
{
    if (self->start)
        take_ptr(&self->start)->probe = NULL;
    stage_destroy(&self->stage);
    context_destroy(&self->context, "the probe is over");
    jail_destroy(&self->jail);
}

static void end_probe(struct probe *self, const char *failure)
{
    if (failure)
        log_warning("language_probe_failed", "language", self->language, "kind",
                    self->kind == PROBE_JOB ? "job" : "kernel", "cause", failure);
    self->state = failure ? PROBE_FAILED : PROBE_WORKED;
    self->ended_ms = clock_monotonic_ms();
    self->owner->running--;
    timer_start(self->owner->advance, 0);
    release(self);
}

static void job_ended(void *arg, json_t *reply, const struct error *err)
{
    struct probe *self = arg;
    json_auto_t *owned = reply;
    find_version(json_get_text(owned, "stdout"), self->version);
    find_version(json_get_text(owned, "stderr"), self->version);
    bool worked = json_get_integer(owned, "exit_code", -1) == 0;
    const char *limit = json_get_text(owned, "limit");
    auto_free char *said = xasprintf("%s%s%s", limit ? limit : "", limit ? " limit: " : "",
                                     err ? err->message : json_get_text(owned, "stderr"));
    end_probe(self, worked ? NULL : said);
}

static void start_job(struct probe *self)
{
    static const struct stage_listener listener = { .done = job_ended };
    const json_t *row = json_object_get(inventory_of(self->profile->runtime)->jobs, self->language);
    self->stage = stage_new(self->owner->broker, stage_plan_for_probe(self->profile, row), NULL);
    stage_run(self->stage, NULL, &listener, self);
}

static void kernel_started(void *arg, json_t *reply, const struct error *err)
{
    (void)reply;
    auto_free struct kernel_start *start = arg;
    struct probe *self = start->probe;
    if (!self)
        return;
    self->start = NULL;
    const json_t *info = json_object_get(context_kernel_info(self->context), "language_info");
    find_version(json_get_text(info, "version"), self->version);
    end_probe(self, err ? err->message : NULL);
}

static void jail_ended(void *arg, enum jail_end cause, const struct error *err)
{
    (void)cause;
    end_probe(arg, err->message);
}

static int start_kernel(struct probe *self, struct error *err)
{
    static const struct jail_events events = { .ended = jail_ended };
    struct broker *broker = self->owner->broker;
    struct jail_spec jail_spec;
    profile_jail_spec(self->profile, &self->profile->limits, &jail_spec);
    self->jail = jail_new(broker->spawner, &jail_spec, &events, self, err);
    struct kernel_spec spec;
    if (!self->jail || profile_kernel_spec(self->profile, broker->languages, self->language, &spec, err) < 0)
        return -1;
    struct context_config config = { .id = self->language, .spec = &spec, .jail_spec = &jail_spec };
    self->context = context_new(broker->kernels, self->jail, &config);
    kernel_spec_free(&spec);
    self->start = xnew(struct kernel_start);
    self->start->probe = self;
    context_start(self->context, kernel_started, self->start);
    return 0;
}

/* Queues the probe if it is new; or, with `retry`, if it failed long enough ago that the cause may have passed. */
static const struct probe *probe_for(struct language_probes *self, const struct profile *profile, const char *language,
                                     enum probe_kind kind, bool retry)
{
    auto_free char *key = xasprintf("%d %s %p", (int)kind, language, (const void *)profile);
    struct probe *probe = map_get(&self->probes, key);
    if (probe && !(retry && probe->state == PROBE_FAILED && clock_monotonic_ms() - probe->ended_ms > RETRY_AFTER_MS))
        return probe;
    if (!probe)
        probe = xnew(struct probe);
    *probe = (struct probe){ .owner = self, .profile = profile, .language = language, .kind = kind };
    map_put(&self->probes, key, probe);
    list_append(&self->queue, &probe->link);
    timer_start(self->advance, 0);
    return probe;
}

static void note_result(json_t *found, const char *language, const char *ability, const char *version)
{
    json_t *entry = json_object_get(found, language);
    if (!entry) {
        entry = json_pack("{s:s,s:s,s:b,s:b}", "name", language, "version", *version ? version : "0", "stateful", false,
                          "jobs", false);
        json_object_set_new(found, language, entry);
    }
    json_object_set_new(entry, ability, json_true());
}

/* Adds to `found` those of one kind that worked. Returns whether all have ended. */
static bool gather(struct language_probes *self, const struct language_query *query, enum probe_kind kind, bool retry,
                   json_t *found)
{
    const struct inventory *inventory = inventory_of(query->profile->runtime);
    bool complete = true;
    const char *language;
    json_t *unused;
    json_object_foreach (kind == PROBE_JOB ? inventory->jobs : inventory->kernels, language, unused) {
        if (query->language && strcmp(language, query->language) != 0)
            continue;
        const struct probe *probe = probe_for(self, query->profile, language, kind, retry);
        if (probe->state == PROBE_WORKED)
            note_result(found, language, kind == PROBE_JOB ? "jobs" : "stateful", probe->version);
        complete &= probe->state == PROBE_WORKED || probe->state == PROBE_FAILED;
    }
    return complete;
}

static json_t *as_sorted_list(const struct language_probes *self, const struct runtime *runtime, json_t *found)
{
    json_t *list = json_array();
    const char *name;
    json_t *entry;
    json_object_foreach (found, name, entry) {
        const json_t *row = json_object_get(inventory_of(runtime)->jobs, name);
        json_object_set_new(entry, "aliases", languages_aliases(self->broker->languages, runtime, name));
        json_object_set_new(entry, "compiled", json_boolean(json_object_get(row, "compile")));
        size_t place = json_array_size(list);
        while (place > 0 && strcmp(json_get_text(json_array_get(list, place - 1), "name"), name) > 0)
            place--;
        json_array_insert(list, place, entry);
    }
    return list;
}

/* NULL while a probe is outstanding. */
static json_t *try_answer(struct language_probes *self, const struct language_query *query, bool retry)
{
    json_auto_t *found = json_object();
    bool complete = true;
    if (!query->profile->forbid_programs) {
        complete &= gather(self, query, PROBE_JOB, retry, found);
        complete &= query->jobs_only || gather(self, query, PROBE_KERNEL, retry, found);
    }
    /* The broker does not start without a Python that has ipykernel. */
    if (!query->jobs_only && (!query->language || strcmp(query->language, "python") == 0))
        note_result(found, "python", "stateful", inventory_of(query->profile->runtime)->python_version);
    return complete ? as_sorted_list(self, query->profile->runtime, found) : NULL;
}

static void advance(void *arg)
{
    struct language_probes *self = arg;
    for (struct probe *probe; self->running < MAX_RUNNING && (probe = list_first(&self->queue, struct probe, link));) {
        list_remove(&probe->link);
        probe->state = PROBE_RUNNING;
        self->running++;
        struct error err;
        if (probe->kind == PROBE_JOB)
            start_job(probe);
        else if (start_kernel(probe, &err) < 0)
            end_probe(probe, err.message);
    }
    list_each (waiter, &self->waiters, struct waiter, link) {
        json_t *languages = try_answer(self, &waiter->query, false);
        if (!languages)
            continue;
        list_remove(&waiter->link);
        waiter->done(waiter->arg, languages, NULL);
        free(waiter);
    }
}

void language_probes_list(struct language_probes *self, const struct language_query *query, language_list_fn *done,
                          void *arg)
{
    json_t *languages = try_answer(self, query, true);
    if (languages) {
        done(arg, languages, NULL);
        return;
    }
    struct waiter *waiter = xnew(struct waiter);
    *waiter = (struct waiter){ .query = *query, .done = done, .arg = arg };
    list_append(&self->waiters, &waiter->link);
}

struct language_probes *language_probes_new(struct broker *broker)
{
    struct language_probes *self = xnew(struct language_probes);
    self->broker = broker;
    list_init(&self->queue);
    list_init(&self->waiters);
    self->advance = timer_new(broker->loop, advance, self);
    return self;
}

static void free_probe(void *probe)
{
    release(probe);
    free(probe);
}

void language_probes_destroy(struct language_probes **self)
{
    struct language_probes *probes = take_ptr(self);
    if (!probes)
        return;
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "the broker is shutting down");
    list_each (waiter, &probes->waiters, struct waiter, link) {
        waiter->done(waiter->arg, NULL, &err);
        free(waiter);
    }
    map_free(&probes->probes, free_probe);
    timer_destroy(&probes->advance);
    free(probes);
}
