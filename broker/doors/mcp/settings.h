/* settings.h: how much a model is given. */
#pragma once

#include "base/schema.h"

struct answer_limits {
    size_t text_bytes, error_text_bytes;
    size_t image_side, image_bytes, image_count;
};

/* The config section "mcp". */
extern const struct field mcp_settings[];

/* `settings` is the checked section. */
struct answer_limits answer_limits_from(const json_t *settings);
