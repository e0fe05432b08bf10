/* multipart.h: a multipart/form-data body (RFC 7578) read as it arrives, in bounded memory. Pure. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdbool.h>

enum multipart_event {
    MULTIPART_NEEDS_INPUT,
    MULTIPART_PART, /* `name` and `filename` are set, each to NULL if the part has none. */
    MULTIPART_DATA, /* `data` and `size` are set, until the next call. */
    MULTIPART_PART_END,
    MULTIPART_END,
    MULTIPART_ERROR,
};

struct multipart {
    char *name, *filename;
    const char *data;
    size_t size;

    int state;
    struct buffer delimiter, input;
    size_t position, preamble_size;
};

/* Fails if `content_type` has no usable boundary. Needs multipart_free either way. */
MUST_USE int multipart_init(struct multipart *self, const char *content_type, struct error *err);
/* Copies the bytes. Feed more only after MULTIPART_NEEDS_INPUT. */
void multipart_feed(struct multipart *self, const char *data, size_t size);
/* Do not call it again after MULTIPART_END or MULTIPART_ERROR. */
enum multipart_event multipart_next(struct multipart *self, struct error *err);
void multipart_free(struct multipart *self);
