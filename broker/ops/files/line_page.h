/* line_page.h: some of a text's lines, picked while the text passes by in pieces. Pure. */
#pragma once

#include "base/buffer.h"

#include <stdbool.h>
#include <stdint.h>

/* Set the first three. Lines count from 1. */
struct line_page {
    int64_t first, most;
    size_t room; /* In bytes. Each line also takes what its number will. */

    struct buffer text;
    int64_t passed_count, count; /* Of the lines that have ended before the page, and within it. */
    size_t line_start;
    bool is_in_line;
    bool is_cut;   /* Its only line did not fit. */
    bool has_more; /* It is full, and needs no more text. */
};

/* `data` is whole characters of UTF-8. */
void line_page_feed(struct line_page *self, const char *data, size_t size);
/* At the end of the text, whose last line may lack a line end. */
void line_page_finish(struct line_page *self);
