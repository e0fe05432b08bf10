/* message.h: one Jupyter message, shared by reference count. It belongs to one thread at a time: a pool thread may
 * make it and hand it to the loop. */
#pragma once

#include "base/buffer.h"

#include <jansson.h>
#include <stdbool.h>

#define JMSG_PROTOCOL_VERSION "5.3"

enum jmsg_channel { JMSG_SHELL, JMSG_IOPUB, JMSG_STDIN, JMSG_CONTROL, JMSG_CHANNEL_COUNT };
enum jmsg_part { JMSG_HEADER, JMSG_PARENT, JMSG_METADATA, JMSG_CONTENT, JMSG_PART_COUNT };

/* Read the fields freely, and change them only through the functions below. */
struct jmsg {
    json_t *header, *parent, *metadata, *content; /* Always objects. */
    const char *id, *type, *parent_id;            /* From the headers; "" if absent. */
    struct buffer *buffers;
    size_t buffer_count;

    struct buffer text[JMSG_PART_COUNT]; /* See jmsg_text. */
    unsigned references;
};

/* A message with a fresh id. `parent` is another message's header, or NULL. Steals `content`; NULL means {}. */
struct jmsg *jmsg_new(const char *type, const char *session, json_t *parent, json_t *content);
/* Takes its own reference to each part. Any that is not an object becomes {}. */
struct jmsg *jmsg_from_parts(json_t *header, json_t *parent, json_t *metadata, json_t *content);
struct jmsg *jmsg_ref(struct jmsg *self);
/* Drops one reference and clears the pointer. Safe to repeat. */
void jmsg_unref(struct jmsg **self);

#define auto_jmsg __attribute__((cleanup(jmsg_unref)))

/* Sets one key of a part, stealing `value`; NULL removes the key. Every holder of the message sees the change. */
void jmsg_set(struct jmsg *self, enum jmsg_part part, const char *key, json_t *value);
/* Copies the bytes. */
void jmsg_add_buffer(struct jmsg *self, const void *data, size_t size);

bool jmsg_is(const struct jmsg *self, const char *type);
/* Whether this is a `status` message with that execution state. */
bool jmsg_is_status(const struct jmsg *self, const char *state);
/* One part as valid JSON text, until the next jmsg_set. A decoded message keeps the repaired bytes that it was parsed
 * from, so passing it on costs no encoding. */
const struct buffer *jmsg_text(struct jmsg *self, enum jmsg_part part);
/* The bytes of the four parts and the buffers. */
size_t jmsg_size(struct jmsg *self);

/* "shell", "iopub", "stdin" or "control". */
const char *jmsg_channel_name(enum jmsg_channel channel);
/* JMSG_CHANNEL_COUNT for NULL or any other name. */
enum jmsg_channel jmsg_channel_named(const char *name);
