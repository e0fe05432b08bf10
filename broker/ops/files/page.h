/* page.h: a piece of a file as text that a model can read. Pure functions. */
#pragma once

#include "base/buffer.h"

#include <stdbool.h>

/* How much of a file's start decides its form. */
#define FILE_HEAD_BYTES 8192

enum file_form { FORM_UTF8, FORM_UTF16_LITTLE, FORM_UTF16_BIG, FORM_IMAGE, FORM_BINARY };

struct text_page {
    size_t skipped;  /* Leading bytes that were a byte order mark, or the end of the previous character. */
    size_t consumed; /* Bytes of the file covered, `skipped` included. */
    bool repaired;
};

/* Sets `*mime_type` for an image. */
enum file_form file_form_of(const char *head, size_t size, const char **mime_type);

/* Appends at most `max` bytes of UTF-8 for `data`, which starts at `offset` in its file. Give it 4 bytes more than
 * `max` where the file has them, so that no character is taken for a broken one. `max` is at least 16. */
struct text_page text_page_decode(struct buffer *out, enum file_form form, const char *data, size_t size,
                                  unsigned long long offset, size_t max);
