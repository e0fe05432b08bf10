#include "jmsg/message.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"

#include <string.h>

static const char *const channel_names[JMSG_CHANNEL_COUNT] = {
    [JMSG_SHELL] = "shell",
    [JMSG_IOPUB] = "iopub",
    [JMSG_STDIN] = "stdin",
    [JMSG_CONTROL] = "control",
};

static json_t **part_slot(struct jmsg *self, enum jmsg_part part)
{
    json_t **slots[JMSG_PART_COUNT] = { &self->header, &self->parent, &self->metadata, &self->content };
    return slots[part];
}

static const char *text_or_empty(const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);
    return text ? text : "";
}

static void read_headers(struct jmsg *self)
{
    self->id = text_or_empty(self->header, "msg_id");
    self->type = text_or_empty(self->header, "msg_type");
    self->parent_id = text_or_empty(self->parent, "msg_id");
}

static json_t *object_or_empty(json_t *value)
{
    return json_is_object(value) ? json_incref(value) : json_object();
}

struct jmsg *jmsg_from_parts(json_t *header, json_t *parent, json_t *metadata, json_t *content)
{
    struct jmsg *self = xnew(struct jmsg);
    self->references = 1;
    self->header = object_or_empty(header);
    self->parent = object_or_empty(parent);
    self->metadata = object_or_empty(metadata);
    self->content = object_or_empty(content);
    read_headers(self);
    return self;
}

struct jmsg *jmsg_new(const char *type, const char *session, json_t *parent, json_t *content)
{
    char id[UUID_TEXT_SIZE];
    char date[TIMESTAMP_SIZE];
    random_uuid(id);
    clock_format(date, clock_unix_us());
    json_auto_t *header = json_pack("{ss ss ss ss ss ss}", "msg_id", id, "msg_type", type, "session", session,
                                    "username", "cellblock", "date", date, "version", JMSG_PROTOCOL_VERSION);
    struct jmsg *self = jmsg_from_parts(header, parent, NULL, content);
    json_decref(content);
    return self;
}

struct jmsg *jmsg_ref(struct jmsg *self)
{
    self->references++;
    return self;
}

void jmsg_unref(struct jmsg **self)
{
    struct jmsg *message = take_ptr(self);
    if (!message || --message->references > 0)
        return;
    for (enum jmsg_part part = 0; part < JMSG_PART_COUNT; part++) {
        json_decref(*part_slot(message, part));
        buffer_free(&message->text[part]);
    }
    for (size_t i = 0; i < message->buffer_count; i++)
        buffer_free(&message->buffers[i]);
    free(message->buffers);
    free(message);
}

void jmsg_set(struct jmsg *self, enum jmsg_part part, const char *key, json_t *value)
{
    /* The object may be another message's part too: a header is its replies' parent. */
    json_t **slot = part_slot(self, part);
    json_auto_t *shared = *slot;
    *slot = json_copy(shared);
    if (value)
        json_object_set_new(*slot, key, value);
    else
        json_object_del(*slot, key);
    buffer_free(&self->text[part]);
    read_headers(self);
}

void jmsg_add_buffer(struct jmsg *self, const void *data, size_t size)
{
    self->buffers = xrealloc(self->buffers, (self->buffer_count + 1) * sizeof(*self->buffers));
    struct buffer *added = &self->buffers[self->buffer_count++];
    *added = (struct buffer){ 0 };
    buffer_append(added, size ? data : "", size);
}

bool jmsg_is(const struct jmsg *self, const char *type)
{
    return strcmp(self->type, type) == 0;
}

bool jmsg_is_status(const struct jmsg *self, const char *state)
{
    return jmsg_is(self, "status") && strcmp(text_or_empty(self->content, "execution_state"), state) == 0;
}

const struct buffer *jmsg_text(struct jmsg *self, enum jmsg_part part)
{
    if (self->text[part].size == 0)
        json_append(&self->text[part], *part_slot(self, part), 0);
    return &self->text[part];
}

size_t jmsg_size(struct jmsg *self)
{
    size_t size = 0;
    for (enum jmsg_part part = 0; part < JMSG_PART_COUNT; part++)
        size += jmsg_text(self, part)->size;
    for (size_t i = 0; i < self->buffer_count; i++)
        size += self->buffers[i].size;
    return size;
}

const char *jmsg_channel_name(enum jmsg_channel channel)
{
    return channel_names[channel];
}

enum jmsg_channel jmsg_channel_named(const char *name)
{
    for (enum jmsg_channel channel = 0; name && channel < JMSG_CHANNEL_COUNT; channel++)
        if (strcmp(name, channel_names[channel]) == 0)
            return channel;
    return JMSG_CHANNEL_COUNT;
}
