/* target.h: the path and query of a request line. Pure. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

#define HTTP_REST_OF_PATH "/{path}"

struct http_target {
    char *authority; /* NULL unless the target was a whole URL. It then stands for the Host header. */
    char *raw_path;
    char *raw_query; /* With its question mark, or empty. */
    char *path;      /* Decoded: valid UTF-8 with no NUL. */
    json_t *query;   /* An array of [name, value], decoded in the same way. */
};

/* Fills every member even when it fails, so that a refusal can still be routed and logged. */
MUST_USE int http_target_parse(struct http_target *self, const char *text, struct error *err);
void http_target_free(struct http_target *self);

/* Whether the path, as it was sent, fits `pattern`, with or without a last slash. Each {name} takes a segment, and a
 * final {path} the rest, or nothing. If `params` is not NULL, it gets them, decoded. The path must decode to UTF-8. */
bool http_path_match(const char *pattern, const char *raw_path, json_t *params);
/* With the slash that it starts at. */
size_t http_segment_size(const char *segment);
