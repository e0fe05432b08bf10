/* download.h: a call's raw bytes as an HTTP reply: ranges, and the headers that make a browser save it, never run it.
 */
#pragma once

#include "broker/doors/visit.h"

/* Adds the request's Range and If-Range to the arguments of read_file. */
void download_add_range(const struct http_request *request, json_t *args);
/* A step's `event`, for one that has `downloads`. */
void download_begin(struct visit *visit, const char *type, const json_t *event);

/* A sandbox's page that is served on another's origin runs in none. */
#define DOWNLOAD_PAGE_POLICY "sandbox allow-scripts allow-forms allow-popups allow-downloads"
/* For the `download` event of a file that is to be shown. With a NULL `media_type` it is saved after all. */
void download_begin_as(struct visit *visit, const json_t *event, const char *media_type);
