/* server_request.h: a libcurl request to a cellblock server. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/lines.h"

#include <curl/curl.h>
#include <stdbool.h>

struct server_request {
    CURL *handle;
    CURLM *group;
    struct curl_slist *headers;
    struct buffer received;
    struct lines lines; /* For a reply that is a stream. */
    char failure[CURL_ERROR_SIZE];
};

/* `write` is a CURLOPT_WRITEFUNCTION. It gets `owner`, which is also the handle's CURLOPT_PRIVATE. */
void server_request_init(struct server_request *self, const char *url, const char *key, curl_write_callback write,
                         void *owner);
/* Does nothing if `value` is NULL. Cuts it at a line break. */
void server_request_add_header(struct server_request *self, const char *name, const char *value);
/* Copies the body. */
void server_request_set_json(struct server_request *self, const char *text, size_t size);
void server_request_start(struct server_request *self, CURLM *group);
/* Closes its connection if it has not ended. */
void server_request_free(struct server_request *self);

int server_request_status(const struct server_request *self);
bool server_request_type_is(const struct server_request *self, const char *content_type);
/* Explains a transfer that ended with `code`. */
int server_request_failure(const struct server_request *self, const char *url, CURLcode code, struct error *err);

/* Moves the group's transfers on, and calls `ended` for each that has. Returns how many did. */
int server_requests_advance(CURLM *group, void (*ended)(void *owner, CURLcode code));
/* Blocks until a transfer can move on or `fd` (may be -1) is readable, or the time has passed. */
void server_requests_wait(CURLM *group, int fd, int timeout_ms);
