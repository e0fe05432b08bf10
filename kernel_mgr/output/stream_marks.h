/* stream_marks.h: the marks that our kernel writes into its stdout and stderr to show where each iopub message falls
 * among the bytes: ESC _, a tag, the message's number in hex, ESC \. Pure functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MARK_BYTES 32
#define MARK_TAG_BYTES 16

enum mark_match { MARK_NONE, MARK_PARTIAL, MARK_WHOLE };

struct mark_search {
    enum mark_match match; /* MARK_PARTIAL: the data ends with what could begin a mark. */
    size_t offset;         /* How many bytes of plain output come first. */
    uint64_t number;
};

/* Finds the first mark that carries `tag`. */
struct mark_search mark_find(const char *data, size_t size, const char tag[MARK_TAG_BYTES]);
