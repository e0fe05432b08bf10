#include "broker/doors/e2b/change_queue.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/doors/e2b/entries.h"

#include <ctype.h>
#include <string.h>

/* An event's entry is optional, so past this many the waiting changes go without. */
#define MAX_WAITING_CHANGES 256

struct change_queue {
    struct broker *broker;
    struct principal *principal;
    const char *door;
    char sandbox_id[SANDBOX_ID_SIZE];
    char *folder, *request_id;
    bool wants_entries;
    change_fn *deliver;
    void *arg;

    json_t *waiting;
    uint64_t delivered;
    struct sink sink;
    struct call *call; /* Describes the first that waits. */
};

static void deliver_first(struct change_queue *self, const json_t *entry)
{
    const json_t *change = json_array_get(self->waiting, 0);
    auto_free char *type = xasprintf("EVENT_TYPE_%s", json_get_text(change, "kind"));
    for (char *letter = type; *letter; letter++)
        *letter = (char)toupper(*letter);
    json_t *event = json_pack("{sO ss so*}", "name", json_object_get(change, "path"), "type", type, "entry",
                              entry ? entries_describe(entry) : NULL);
    json_array_remove(self->waiting, 0);
    self->delivered++;
    self->deliver(self->arg, event);
}

static void describe(struct change_queue *self, const char *name)
{
    auto_free char *path = xasprintf("%s/%s", self->folder, name);
    json_auto_t *args = json_pack("{ss ss}", "sandbox_id", self->sandbox_id, "path", path);
    struct call_request request = {
        .operation = operation_named("stat_file"),
        .principal = self->principal,
        .args = args,
        .door = self->door,
        .request_id = self->request_id,
    };
    self->call = call_start(self->broker, &request, &self->sink);
}

static void advance(struct change_queue *self)
{
    while (!self->call && json_array_size(self->waiting) > 0) {
        const json_t *change = json_array_get(self->waiting, 0);
        const char *kind = json_get_text(change, "kind");
        /* After these, the name is free or belongs to another file. */
        if (!self->wants_entries || strcmp(kind, "remove") == 0 || strcmp(kind, "rename") == 0)
            deliver_first(self, NULL);
        else
            describe(self, json_get_text(change, "path"));
    }
}

static void on_described(struct sink *sink, int status, const json_t *entry, const struct error *err)
{
    (void)status;
    struct change_queue *self = container_of(sink, struct change_queue, sink);
    self->call = NULL;
    deliver_first(self, err ? NULL : entry);
    advance(self);
}

struct change_queue *change_queue_new(const struct visit *visit, change_fn *deliver, void *arg)
{
    struct change_queue *self = xnew(struct change_queue);
    *self = (struct change_queue){
        .broker = visit->door->broker,
        .principal = principal_ref(visit->exchange.principal),
        .door = visit->exchange.door,
        .folder = entries_absolute_path(visit->home, json_get_text(visit->body, "path")),
        .request_id = xstrdup(http_request_id(visit->request)),
        .wants_entries = json_get_bool(visit->body, "includeEntry"),
        .deliver = deliver,
        .arg = arg,
        .waiting = json_array(),
        .sink.done = on_described,
    };
    memcpy(self->sandbox_id, visit->sandbox_id, sizeof self->sandbox_id);
    return self;
}

void change_queue_add(struct change_queue *self, const json_t *change)
{
    if (json_array_size(self->waiting) == MAX_WAITING_CHANGES) {
        call_leave(take_ptr(&self->call));
        while (json_array_size(self->waiting) > 0)
            deliver_first(self, NULL);
    }
    json_array_append(self->waiting, (json_t *)change);
    advance(self);
}

uint64_t change_queue_added(const struct change_queue *self)
{
    return self->delivered + json_array_size(self->waiting);
}

uint64_t change_queue_delivered(const struct change_queue *self)
{
    return self->delivered;
}

void change_queue_destroy(struct change_queue **address)
{
    auto_free struct change_queue *self = take_ptr(address);
    if (!self)
        return;
    if (self->call)
        call_leave(self->call);
    principal_unref(&self->principal);
    json_decref(self->waiting);
    free(self->folder);
    free(self->request_id);
}
