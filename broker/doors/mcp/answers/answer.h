/* answer.h: what a model is told: parts of text that share one budget, then notes, then images. Pure. */
#pragma once

#include "base/buffer.h"
#include "broker/doors/mcp/settings.h"

#include <jansson.h>
#include <stdbool.h>

enum part { PART_COMPILER, PART_MAIN, PART_STDERR, PART_RESULTS, PART_ERROR, PART_COUNT };

struct answer {
    struct answer_limits limits;
    struct buffer parts[PART_COUNT];   /* Valid UTF-8. */
    struct buffer written[PART_COUNT]; /* Of output streams: as the program wrote them. */
    struct buffer notes;
    json_t *images;     /* An array of {format, data}, with data in base64. */
    size_t image_count; /* How many there were at first. */
    bool failed;
    bool worth_saving; /* Cut text could not be had by asking again. */
};

void answer_init(struct answer *self, struct answer_limits limits);
void answer_free(struct answer *self);

/* Appends a JSON string as a terminal would finally show it, on lines of its own. Any other value is passed over. */
void answer_add_terminal_text(struct answer *self, enum part part, const json_t *text);
/* Adds one line. */
PRINTF_LIKE(2, 3) void answer_note(struct answer *self, const char *format, ...);

bool answer_is_cut(const struct answer *self);
/* New JSON strings: within the budget, with the notes; and all of the parts, with the streams as they were written. */
json_t *answer_text(const struct answer *self);
json_t *answer_whole_text(const struct answer *self);
