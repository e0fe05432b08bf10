#include "broker/environments/builds.h"
#include "broker/activity/feed.h"

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "broker/broker.h"
#include "broker/environments/build.h"
#include "broker/environments/environments.h"

#include <string.h>

#define MAX_RUNNING 4
#define MAX_REMEMBERED 16
#define LOG_BYTES (256 << 10)
#define RETRY_AFTER_S 10

struct builds {
    struct broker *broker;
    void (*built)(struct broker *broker, const char *name);
    struct list entries; /* The oldest first. */
    size_t running, count;
};

struct entry {
    struct list link;
    struct builds *owner;
    char *name;
    struct build *build; /* NULL once it has ended. */
    build_fn *answer;    /* NULL once it has been accepted. */
    void *answer_arg;
    char *failure;
    bool dropped;
    struct buffer log; /* Its end. */
    size_t log_start;
    struct list waiters;
};

static void entry_free(struct entry *self)
{
    list_remove(&self->link);
    self->owner->count--;
    buffer_free(&self->log);
    free(self->failure);
    free(self->name);
    free(self);
}

static struct entry *find(const struct builds *self, const char *name)
{
    list_each (entry, &((struct builds *)self)->entries, struct entry, link)
        if (!entry->answer && strcmp(entry->name, name) == 0)
            return entry;
    return NULL;
}

static void on_accepted(void *arg)
{
    struct entry *self = arg;
    list_each (entry, &self->owner->entries, struct entry, link)
        if (!entry->build && (strcmp(entry->name, self->name) == 0 || self->owner->count > MAX_REMEMBERED))
            entry_free(entry);
    build_fn *answer = self->answer;
    self->answer = NULL;
    answer(self->answer_arg, NULL);
}

static void on_said(void *arg, const char *text, size_t size)
{
    struct entry *self = arg;
    buffer_append(&self->log, text, size);
    if (self->log.size <= LOG_BYTES)
        return;
    size_t dropped = utf8_ceil(self->log.data, self->log.size, self->log.size - LOG_BYTES);
    buffer_consume(&self->log, dropped);
    self->log_start += dropped;
}

static void on_ended(void *arg, const struct error *err)
{
    struct entry *self = arg;
    struct builds *builds = self->owner;
    self->build = NULL;
    builds->running--;
    if (self->answer) {
        self->answer(self->answer_arg, err);
        entry_free(self);
        return;
    }
    self->failure = err ? xstrdup(err->message) : NULL;
    log_info(err ? "environment_failed" : "environment_built", "name", self->name, "cause", self->failure);
    if (!err && !self->dropped)
        builds->built(builds->broker, self->name);
    feed_publish(builds->broker->feed, NULL, json_pack("{ss ss}", "type", "environment", "name", self->name));
    /* A waiter may drop the entry. */
    struct list waiters;
    list_init(&waiters);
    list_append(&self->waiters, &waiters);
    list_remove(&self->waiters);
    if (self->dropped)
        entry_free(self);
    for (struct build_waiter *waiter; (waiter = list_first(&waiters, struct build_waiter, link));) {
        list_remove(&waiter->link);
        waiter->ended(waiter);
    }
}

struct builds *builds_new(struct broker *broker, void (*built)(struct broker *broker, const char *name))
{
    struct builds *self = xnew(struct builds);
    *self = (struct builds){ .broker = broker, .built = built };
    list_init(&self->entries);
    return self;
}

void builds_destroy(struct builds **pointer)
{
    struct builds *self = *pointer;
    if (!self)
        return;
    list_each (entry, &self->entries, struct entry, link)
        if (entry->build)
            build_cancel(entry->build, "the broker was shut down");
    while (self->running > 0)
        uv_run(self->broker->loop, UV_RUN_ONCE);
    list_each (entry, &self->entries, struct entry, link)
        entry_free(entry);
    free(take_ptr(pointer));
}

void builds_start(struct builds *self, const json_t *args, build_fn *answer, void *arg)
{
    static const struct build_events events = { on_accepted, on_said, on_ended };
    struct error err = { 0 };
    if (self->broker->draining)
        error_set_code(&err, ERR_UNAVAILABLE, "draining", "the broker is shutting down");
    else if (self->running == MAX_RUNNING)
        error_set(&err, ERR_UNAVAILABLE, "%d environments are being built, which is the limit", MAX_RUNNING);
    if (err.kind != ERR_NONE) {
        err.retry_after_s = RETRY_AFTER_S;
        answer(arg, &err);
        return;
    }
    struct entry *entry = xnew(struct entry);
    *entry = (struct entry){
        .owner = self, .name = xstrdup(json_get_text(args, "name")), .answer = answer, .answer_arg = arg
    };
    list_init(&entry->waiters);
    list_append(&self->entries, &entry->link);
    self->running++;
    self->count++;
    entry->build = build_start(self->broker, environments_root(self->broker->environments), args, &events, entry);
}

bool builds_await(struct builds *self, const char *name, struct build_waiter *waiter)
{
    struct entry *entry = find(self, name);
    if (entry && entry->build)
        list_append(&entry->waiters, &waiter->link);
    return entry && entry->build;
}

bool builds_drop(struct builds *self, const char *name)
{
    struct entry *entry = find(self, name);
    bool unready = entry && (entry->build || entry->failure);
    if (entry && entry->build) {
        entry->dropped = true;
        build_cancel(entry->build, "it was deleted");
    } else if (entry) {
        entry_free(entry);
    }
    return unready;
}

static const char *state_of(const struct entry *entry)
{
    return entry->build ? "building" : entry->failure ? "failed" : "ready";
}

json_t *builds_describe(const struct builds *self, const char *name, size_t log_from)
{
    const struct entry *entry = find(self, name);
    if (!entry)
        return NULL;
    size_t skipped = log_from > entry->log_start ? log_from - entry->log_start : 0;
    skipped = skipped < entry->log.size ? skipped : entry->log.size;
    return json_pack("{ss so* so sI}", "state", state_of(entry), "cause",
                     entry->failure ? json_text(entry->failure) : NULL, "log",
                     json_bytes(buffer_text(&entry->log) + skipped, entry->log.size - skipped), "log_end",
                     (json_int_t)entry->log_start + (json_int_t)entry->log.size);
}

json_t *builds_unready(const struct builds *self)
{
    json_t *states = json_object();
    list_each (entry, &((struct builds *)self)->entries, struct entry, link)
        if (!entry->answer && (entry->build || entry->failure))
            json_object_set_new(states, entry->name, json_string(state_of(entry)));
    return states;
}
