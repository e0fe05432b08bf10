/* utf8.h: turning any bytes into valid UTF-8, and cutting it between characters. */
#pragma once

#include "base/buffer.h"

#include <iconv.h>
#include <stdbool.h>

#define UTF8_REPLACEMENT "\xEF\xBF\xBD"

/* How many leading bytes are whole, valid characters. */
size_t utf8_valid_prefix(const char *data, size_t size);
/* Appends `data` with U+FFFD in place of each invalid sequence. */
void utf8_repair(struct buffer *out, const char *data, size_t size);
/* The nearest character boundary at or before (floor) or at or after (ceil) `offset`, in valid text. */
size_t utf8_floor(const char *text, size_t size, size_t offset);
size_t utf8_ceil(const char *text, size_t size, size_t offset);
/* The size of a leading byte order mark: 3 or 0. */
size_t utf8_bom_size(const char *data, size_t size);
bool utf8_has_utf16_mark(const char *data, size_t size);
/* Appends what `converter`, whose target is UTF-8, makes of `data`. Returns how many leading bytes it could take. */
size_t utf8_convert(struct buffer *out, iconv_t converter, const char *data, size_t size);
/* Appends a text file as UTF-8 with no byte order mark. UTF-16 is recognised by its mark; other bytes pass as is. */
void utf8_from_saved_file(struct buffer *out, const char *data, size_t size);

/* Repairs a stream whose characters may be split between chunks. A zeroed struct is ready. */
struct utf8_decoder {
    char pending[4];
    size_t pending_size;
};

void utf8_decoder_feed(struct utf8_decoder *self, struct buffer *out, const char *data, size_t size);
/* Ends the stream: an unfinished character becomes U+FFFD. */
void utf8_decoder_finish(struct utf8_decoder *self, struct buffer *out);
