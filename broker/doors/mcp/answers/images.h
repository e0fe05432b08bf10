/* images.h: which images a model can be shown. Only their headers and last bytes are read here: scaling them is
 * left to the sandbox. Pure. */
#pragma once

#include "broker/doors/mcp/answers/answer.h"

struct image_shape {
    const char *media_type;
    unsigned width, height;
};

/* Whether this looks like a whole PNG or JPEG file. */
bool image_measure(const unsigned char *data, size_t size, struct image_shape *shape);
/* Whether every one of an answer's `images` can be shown as it is. */
bool images_fit(const struct answer *answer);
/* Returns a new array of MCP image blocks for those that can, and adds notes on the scaled and the missing. */
json_t *images_admit(struct answer *answer);
