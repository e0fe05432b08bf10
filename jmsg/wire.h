/* wire.h: messages as signed ZeroMQ frames. Knows no sockets, and is safe on any thread. */
#pragma once

#include "base/error.h"
#include "jmsg/message.h"

#define JMSG_DELIMITER "<IDS|MSG>"
#define JMSG_SIGNATURE_SIZE 65
/* A message with more buffers is refused. */
#define JMSG_MAX_BUFFERS 1024

struct jmsg_frame {
    const void *data;
    size_t size;
};

/* The delimiter, the signature, the four parts and the buffers. It points into itself and into the message. */
struct jmsg_wire {
    struct jmsg_frame *frames;
    size_t count;
    char signature[JMSG_SIGNATURE_SIZE];
};

/* `out` is valid while `message` lives unchanged; release it with jmsg_wire_free. */
void jmsg_encode(struct jmsg *message, const char *key, struct jmsg_wire *out);
void jmsg_wire_free(struct jmsg_wire *self);

#define auto_jmsg_wire __attribute__((cleanup(jmsg_wire_free)))

/* Skips routing frames, checks the signature, then repairs and parses the parts (see repair.h). Copies what it keeps.
 * Returns NULL with ERR_UNAUTHENTICATED for a wrong signature, ERR_TOO_LARGE past a limit, else ERR_INVALID.
 * Content that is only past a limit does not lose the message: it becomes what jmsg_content_dropped describes. */
struct jmsg *jmsg_decode(const struct jmsg_frame *frames, size_t count, const char *key, struct error *err);

/* The parsing step alone, for parts that came by another way. */
struct jmsg *jmsg_parse_parts(const struct jmsg_frame frames[JMSG_PART_COUNT], struct error *err);

/* Why the content of a decoded message was replaced by a stand-in, or NULL if it was not. The stand-in of an output
 * message is a plain-text bundle that gives the reason. */
const char *jmsg_content_dropped(const struct jmsg *message);

/* The index of the delimiter, or `count` if there is none. The frames before it are the route. */
size_t jmsg_find_delimiter(const struct jmsg_frame *frames, size_t count);
/* Lower-case hex HMAC-SHA256 of the four parts. An empty key signs like any other: signing is never off. */
void jmsg_sign(char out[JMSG_SIGNATURE_SIZE], const char *key, const struct jmsg_frame parts[JMSG_PART_COUNT]);
