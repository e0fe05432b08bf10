#include "broker/mcp_client/inbox.h"

#include "base/events.h"
#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"

#define MAX_VALUES ((size_t)1 << 20)
#define MAX_WAITING_BYTES (8 * MCP_MESSAGE_BYTES)

struct item {
    struct list link;
    struct mcp_inbox *inbox; /* NULL once that is destroyed. */
    char *text;
    size_t size;
    json_t *message;
    json_int_t id;
    struct error err;
};

struct mcp_inbox {
    uv_loop_t *loop;
    const struct mcp_inbox_events *events;
    void *arg;
    struct list items; /* The pool has the first. */
    size_t waiting_bytes;
};

static void item_free(struct item *item)
{
    json_decref(item->message);
    free(item->text);
    free(item);
}

static void parse(void *arg)
{
    struct item *item = arg;
    if (item->text)
        item->message = json_parse_within(item->text, item->size, JSON_MAX_DEPTH, MAX_VALUES, &item->err);
    if (item->text && !item->message)
        error_wrap(&item->err, "it sent a message that cannot be read");
}

static void deliver(void *arg)
{
    struct item *item = arg;
    struct mcp_inbox *self = item->inbox;
    list_remove(&item->link);
    if (self) {
        self->waiting_bytes -= sizeof(*item) + item->size;
        if (!list_empty(&self->items))
            pool_run(self->loop, parse, deliver, list_first(&self->items, struct item, link));
        if (item->message)
            self->events->message(self->arg, item->message);
        else if (!item->text || *item->text == '{')
            self->events->ended(self->arg, item->id, &item->err);
    }
    item_free(item);
}

static struct item *add_item(struct mcp_inbox *self, json_int_t id, size_t size)
{
    struct item *item = xnew(struct item);
    *item = (struct item){ .inbox = self, .id = id, .size = size };
    self->waiting_bytes += sizeof(*item) + size;
    list_append(&self->items, &item->link);
    return item;
}

static void start_if_first(struct mcp_inbox *self, struct item *item)
{
    if (self->items.next == &item->link)
        pool_run(self->loop, parse, deliver, item);
}

void mcp_inbox_add(struct mcp_inbox *self, const char *text, size_t size)
{
    bool fits = text && self->waiting_bytes < MAX_WAITING_BYTES;
    struct item *item = add_item(self, MCP_WHOLE_LINK, fits ? size : 0);
    if (fits)
        item->text = xmemdup(text, size);
    else
        error_set(&item->err, ERR_TOO_LARGE, "it sent more than the limit of %zu bytes at once", MCP_MESSAGE_BYTES);
    start_if_first(self, item);
}

void mcp_inbox_end(struct mcp_inbox *self, json_int_t id, const struct error *why)
{
    struct item *item = add_item(self, id, 0);
    item->err = *why;
    start_if_first(self, item);
}

struct mcp_inbox *mcp_inbox_new(uv_loop_t *loop, const struct mcp_inbox_events *events, void *arg)
{
    struct mcp_inbox *self = xnew(struct mcp_inbox);
    *self = (struct mcp_inbox){ .loop = loop, .events = events, .arg = arg };
    list_init(&self->items);
    return self;
}

void mcp_inbox_destroy(struct mcp_inbox **pointer)
{
    auto_free struct mcp_inbox *self = take_ptr(pointer);
    if (!self)
        return;
    const struct item *parsing = list_first(&self->items, struct item, link);
    list_each (item, &self->items, struct item, link) {
        list_remove(&item->link);
        item->inbox = NULL;
        if (item != parsing)
            item_free(item);
    }
}
