/* entries.h: files as E2B describes them. */
#pragma once

#include <jansson.h>

struct http_request;

/* A new absolute path with no "." or "..". `path` may be NULL, relative to `home`, or start with "~". */
char *entries_absolute_path(const char *home, const char *path);
/* A new EntryInfo, from what stat_file gives for an absolute path. */
json_t *entries_describe(const json_t *entry);
/* A new object of the metadata among a file's attributes, or NULL if there is none. */
json_t *entries_metadata(const json_t *attributes);
/* A new object of the attributes that an upload's headers ask for, or NULL if there are none. */
json_t *entries_requested_attributes(const struct http_request *request);
