/* outbox.h: the bytes of a reply that have yet to leave, in the order written. Writing out tens of megabytes of JSON
 * takes long enough to stall other calls, so the pool does that. Loop thread only. */
#pragma once

#include "base/events.h"

#include <jansson.h>
#include <stdbool.h>

struct outbox;

/* `filled` runs whenever more bytes are ready, even inside a write. */
struct outbox *outbox_new(uv_loop_t *loop, event_fn *filled, void *arg);
void outbox_destroy(struct outbox **self);

/* Both copy, but a value's strings and numbers may be shared: replace them, and do not set them. */
void outbox_write(struct outbox *self, const void *data, size_t size);
void outbox_write_json_line(struct outbox *self, const json_t *value);
/* Whether that line would go to the pool. */
bool outbox_defers(const json_t *value);

/* With an estimate for the lines that the pool still has. */
size_t outbox_size(const struct outbox *self);
/* The same, with what has left but is not yet freed. 0 if nothing waits. */
size_t outbox_memory(const struct outbox *self);
/* The bytes that can leave now, until the next change. */
const char *outbox_ready(const struct outbox *self, size_t *size);
void outbox_consume(struct outbox *self, size_t size);
