#include "broker/doors/e2b/files/watchers.h"

#include "base/crypto.h"
#include "base/events.h"
#include "base/json.h"
#include "base/list.h"
#include "base/map.h"
#include "base/memory.h"
#include "broker/doors/e2b/entries.h"
#include "broker/doors/e2b/files/change_queue.h"
#include "broker/doors/e2b/planes.h"

#include <string.h>

#define MAX_UNPOLLED_EVENTS 10000
/* How long a watch that has failed keeps its cause for the next poll. */
#define FAILURE_KEPT_MS 60000
#define ENTRY_WAIT_MS 2

/* A watch_files call that outlives the request that made it. */
struct watcher {
    struct map *all;
    char id[33];
    struct chain chain;    /* It has no call once it has failed. */
    struct visit *creator; /* Until the watch is ready. */
    struct change_queue *changes;
    json_t *events;
    struct error failure;
    struct timer *expiry;
};

static json_t *watch_arguments(const struct visit *visit)
{
    const char *given = json_get_text(visit->body, "path");
    auto_free char *path = entries_absolute_path(visit->pass.home, given);
    return json_pack("{ss sb}", "path", path, "recursive", json_get_bool(visit->body, "recursive"));
}

static void send_change(void *arg, json_t *event)
{
    struct visit *visit = arg;
    if (visit->refused)
        json_decref(event);
    else
        plane_send_message(visit, json_pack("{so}", "filesystem", event), NULL);
}

static void changes_free(void *state)
{
    struct change_queue *changes = state;
    change_queue_destroy(&changes);
}

static void on_stream_event(struct visit *visit, const char *type, const json_t *event)
{
    if (strcmp(type, "watching") == 0)
        plane_send_message(visit, json_pack("{s{}}", "start"), "{\"keepalive\":{}}");
    else if (strcmp(type, "change") == 0)
        change_queue_add(visit->state, event);
}

static void on_stream_timed_out(struct visit *visit, const json_t *reply)
{
    (void)reply;
    struct error err;
    error_set_code(&err, ERR_CONFLICT, "deadline_exceeded", "the watch reached its timeout");
    visit_refuse(visit, &err);
}

static void await_start(struct visit *visit)
{
    plane_await_start(visit, "{\"start\":{}}");
}

void watchers_stream(struct visit *visit)
{
    json_t *args = watch_arguments(visit), *timeout_s = plane_timeout_s(visit);
    if (timeout_s)
        json_object_set_new(args, "timeout_s", timeout_s);
    visit->state = change_queue_new(visit, send_change, visit);
    visit->free_state = changes_free;
    visit_call(visit, "watch_files", args,
               (struct step){ .event = on_stream_event, .done = on_stream_timed_out, .long_wait = await_start });
}

static void watcher_free(void *arg)
{
    auto_free struct watcher *self = arg;
    chain_free(&self->chain);
    change_queue_destroy(&self->changes);
    timer_destroy(&self->expiry);
    json_decref(self->events);
}

static void watcher_remove(void *arg)
{
    struct watcher *self = arg;
    watcher_free(map_remove(self->all, self->id));
}

static struct visit *take_creator(struct watcher *self)
{
    self->creator->state = NULL;
    return take_ptr(&self->creator);
}

static void watcher_fail(struct watcher *self, const struct error *err)
{
    self->failure = *err;
    timer_start(self->expiry, self->creator ? 0 : FAILURE_KEPT_MS);
    if (self->creator)
        visit_refuse(take_creator(self), err);
}

static void keep_change(void *arg, json_t *event)
{
    struct watcher *self = arg;
    json_array_append_new(self->events, event);
}

static void on_event(struct sink *sink, const json_t *event)
{
    struct watcher *self = container_of(sink, struct watcher, chain.sink);
    const char *type = json_get_text(event, "type");
    if (strcmp(type, "watching") == 0)
        visit_reply(take_creator(self), 200, json_pack("{ss}", "watcherId", self->id));
    if (strcmp(type, "change") != 0)
        return;
    change_queue_add(self->changes, event);
    if (json_array_size(self->events) > MAX_UNPOLLED_EVENTS) {
        struct error err;
        error_set(&err, ERR_CONFLICT, "changes were lost: over %d were waiting to be polled", MAX_UNPOLLED_EVENTS);
        chain_leave(&self->chain);
        watcher_fail(self, &err);
    }
}

static void on_done(struct chain *chain, int status, const json_t *reply, const struct error *err)
{
    (void)status, (void)reply;
    struct watcher *self = container_of(chain, struct watcher, chain);
    struct error ended;
    error_set(&ended, ERR_NOT_FOUND, "the watch has ended");
    watcher_fail(self, err ? err : &ended);
}

void watchers_create(struct visit *visit)
{
    struct watcher *self = xnew(struct watcher);
    *self = (struct watcher){
        .all = visit->shared,
        .creator = visit,
        .changes = change_queue_new(visit, keep_change, self),
        .events = json_array(),
        .expiry = timer_new(visit->chain.broker->loop, watcher_remove, self),
    };
    random_hex(self->id, sizeof self->id);
    chain_branch(&self->chain, &visit->chain);
    self->chain.sink.event = on_event;
    map_put(visit->shared, self->id, self);
    visit->state = self;
    visit->free_state = watcher_remove;
    chain_call(&self->chain, "watch_files", watch_arguments(visit), on_done);
}

/* On NULL the visit has been refused. */
static struct watcher *watcher_of(struct visit *visit)
{
    const char *id = json_get_text(visit->body, "watcherId");
    struct watcher *self = id ? map_get(visit->shared, id) : NULL;
    if (self && !self->creator && json_equal(self->chain.scope, visit->chain.scope))
        return self;
    visit_refuse_with(visit, ERR_NOT_FOUND, "no watcher has that id");
    return NULL;
}

static void answer_poll(struct visit *visit, struct watcher *self)
{
    if (!self->chain.call && json_array_size(self->events) == 0) {
        visit_refuse(visit, &self->failure);
        return;
    }
    visit_reply(visit, 200, json_pack("{so}", "events", self->events));
    self->events = json_array();
}

struct poll {
    struct timer *turn;
    unsigned turns;
    uint64_t awaited_changes;
};

static void poll_free(void *state)
{
    auto_free struct poll *self = state;
    timer_destroy(&self->turn);
}

/* Callbacks within one turn of the loop come in no set order, so only in the second have all watches reported. The
 * answer then waits for the entries of those changes. */
static void on_poll_turn(void *arg)
{
    struct visit *visit = arg;
    struct poll *self = visit->state;
    struct watcher *watcher = watcher_of(visit);
    if (!watcher)
        return;
    if (++self->turns == 2)
        self->awaited_changes = change_queue_added(watcher->changes);
    if (self->turns < 2)
        timer_start(self->turn, 0);
    else if (change_queue_delivered(watcher->changes) < self->awaited_changes)
        timer_start(self->turn, ENTRY_WAIT_MS);
    else
        answer_poll(visit, watcher);
}

static void on_caught_up(struct visit *visit, const json_t *reply)
{
    (void)reply;
    timer_start(((struct poll *)visit->state)->turn, 0);
}

/* A client that writes a file and then polls expects the change. */
void watchers_poll(struct visit *visit)
{
    struct poll *self = xnew(struct poll);
    self->turn = timer_new(visit->chain.broker->loop, on_poll_turn, visit);
    visit->state = self;
    visit->free_state = poll_free;
    visit_call(visit, "catch_up_watches", NULL, (struct step){ .done = on_caught_up });
}

void watchers_remove(struct visit *visit)
{
    struct watcher *self = watcher_of(visit);
    if (!self)
        return;
    watcher_remove(self);
    visit_reply(visit, 200, json_object());
}

void *watchers_open(struct broker *broker)
{
    (void)broker;
    return xnew(struct map);
}

void watchers_close(void *all)
{
    map_free(all, watcher_free);
    free(all);
}
