/* fields.h: arguments that several operations share, and paging. */
#pragma once

#include "base/schema.h"
#include "broker/sandboxes/contexts.h"
#include "broker/sandboxes/env.h"

#define SANDBOX_ID_FIELD                                                                                               \
    {                                                                                                                  \
        .name = "sandbox_id", .type = FIELD_STRING, .max = 63, .fallback = "\"default\""                               \
    }
#define CONTEXT_ID_FIELD                                                                                               \
    {                                                                                                                  \
        .name = "context_id", .type = FIELD_STRING, .check = check_name, .fallback = "\"python\""                      \
    }
#define STDIN_FIELD                                                                                                    \
    {                                                                                                                  \
        .name = "stdin", .type = FIELD_TEXT                                                                            \
    }
#define HIDE_IGNORED_FIELD                                                                                             \
    {                                                                                                                  \
        .name = "hide_ignored", .type = FIELD_BOOLEAN, .internal = true,                                               \
        .help = "Do not name .git, or what git ignores. MCP sets it."                                                  \
    }
#define LIMIT_FIELD                                                                                                    \
    {                                                                                                                  \
        .name = "limit", .type = FIELD_INTEGER, .min = 1, .max = 1000, .fallback = "100"                               \
    }
#define CURSOR_FIELD                                                                                                   \
    {                                                                                                                  \
        .name = "cursor", .type = FIELD_STRING, .max = 1024, .check = check_cursor                                     \
    }

/* A cursor is a list's own position behind a mark, so that a made-up one is refused rather than obeyed. */
int check_cursor(const json_t *value, struct error *err);
json_t *cursor_at(const char *position);
/* The position in the `cursor` of checked arguments, or NULL. */
const char *cursor_position(const json_t *args);

/* Answers {list_name: [...], next_cursor} for the `limit` and `cursor` in `args`. `items` is an array of objects in
 * any order; pages follow the order of their string `sort_key`, so they hold while entries come and go. */
json_t *page_of(const json_t *items, const char *list_name, const char *sort_key, const json_t *args);
