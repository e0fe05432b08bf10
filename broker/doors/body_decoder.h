/* body_decoder.h: a request body with its Content-Encoding undone, a bounded piece at a time. Pure. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdbool.h>

struct body_decoder;

/* `encoding` may be NULL. Fails for any but gzip and identity. */
struct body_decoder *body_decoder_new(const char *encoding, struct error *err);
void body_decoder_destroy(struct body_decoder **address);

void body_decoder_feed(struct body_decoder *self, const char *data, size_t size);
/* Replaces the content of `out` with the next piece, which is empty when more input is needed. */
MUST_USE int body_decoder_next(struct body_decoder *self, struct buffer *out, struct error *err);
/* Whether the body may end here. */
bool body_decoder_is_whole(const struct body_decoder *self);
