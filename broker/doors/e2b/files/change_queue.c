#include "broker/doors/e2b/files/change_queue.h"

#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "broker/doors/e2b/entries.h"

#include <ctype.h>
#include <string.h>

/* An event's entry is optional, so past this many the waiting changes go without. */
#define MAX_WAITING_CHANGES 256

struct change_queue {
    struct chain chain; /* Describes the first that waits. */
    char *folder;
    bool wants_entries;
    change_fn *deliver;
    void *arg;

    json_t *waiting;
    uint64_t delivered;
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

static chain_next_fn on_described;

static void describe(struct change_queue *self, const char *name)
{
    chain_call(&self->chain, "stat_file", json_pack("{so}", "path", json_textf("%s/%s", self->folder, name)),
               on_described);
}

static void advance(struct change_queue *self)
{
    while (!self->chain.call && json_array_size(self->waiting) > 0) {
        const json_t *change = json_array_get(self->waiting, 0);
        const char *kind = json_get_text(change, "kind");
        /* After these, the name is free or belongs to another file. */
        if (!self->wants_entries || strcmp(kind, "remove") == 0 || strcmp(kind, "rename") == 0)
            deliver_first(self, NULL);
        else
            describe(self, json_get_text(change, "path"));
    }
}

static void on_described(struct chain *chain, int status, const json_t *entry, const struct error *err)
{
    (void)status;
    struct change_queue *self = container_of(chain, struct change_queue, chain);
    deliver_first(self, err ? NULL : entry);
    advance(self);
}

struct change_queue *change_queue_new(const struct visit *visit, change_fn *deliver, void *arg)
{
    struct change_queue *self = xnew(struct change_queue);
    *self = (struct change_queue){
        .folder = entries_absolute_path(visit->pass.home, json_get_text(visit->body, "path")),
        .wants_entries = json_get_bool(visit->body, "includeEntry"),
        .deliver = deliver,
        .arg = arg,
        .waiting = json_array(),
    };
    chain_branch(&self->chain, &visit->chain);
    return self;
}

void change_queue_add(struct change_queue *self, const json_t *change)
{
    if (json_array_size(self->waiting) == MAX_WAITING_CHANGES) {
        chain_leave(&self->chain);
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
    chain_free(&self->chain);
    json_decref(self->waiting);
    free(self->folder);
}
