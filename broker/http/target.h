/* target.h: the path and query of a request line. Pure. */
#pragma once

#include "base/error.h"

#include <jansson.h>

struct http_target {
    char *raw_path;
    char *path;    /* Decoded: valid UTF-8 with no NUL. */
    json_t *query; /* An array of [name, value], decoded in the same way. */
};

/* Fills every member even when it fails, so that a refusal can still be routed and logged. */
MUST_USE int http_target_parse(struct http_target *self, const char *text, struct error *err);
void http_target_free(struct http_target *self);
