/* request.h: one HTTP request and its reply. Loop thread only.
 *
 * A request, and every string got from it, lives until its `closed` hook has run. A door that answers inside its
 * handler needs no hooks; any other sets them first. No hook ever runs inside a function of this header. Once the
 * reply is complete or the client has gone, further replies and writes are ignored. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct budget;
struct http_request;

/* All are optional. */
struct http_hooks {
    /* After http_read_json: the parsed body, borrowed; the door may change it. NULL if the body was empty. */
    void (*json)(void *arg, json_t *body);
    /* After http_read_all: the whole body, borrowed, with a NUL after it. */
    void (*content)(void *arg, const char *data, size_t size);
    /* After http_read_stream: the next bytes. Return false to get no more until http_read_stream is called again. */
    bool (*chunk)(void *arg, const char *data, size_t size);
    /* The streamed body is whole. A body that is cut short gives only `closed`. */
    void (*chunks_ended)(void *arg);
    /* All that was written to a streamed reply has left the queue. */
    void (*drained)(void *arg);
    /* The client has read none of its reply for http.stall_timeout_s. Return true to wait as long again. */
    bool (*stalled)(void *arg);
    /* Exactly once, last: the reply was sent, the client hung up or timed out, or the server stops. */
    void (*closed)(void *arg);
};

/* `hooks` must outlive the request. May be called again to hand the request to other code. */
void http_set_hooks(struct http_request *self, const struct http_hooks *hooks, void *arg);

/* A new body for a refusal. */
typedef json_t *http_describe_fn(const struct http_request *request, const struct error *err);

/* For the router: takes `prefix` off the path, and gives refusals a shape. A NULL `describe` is json_refusal. */
void http_mount(struct http_request *self, const char *prefix, http_describe_fn *describe);

/* What was asked. */

const char *http_method(const struct http_request *self);
bool http_method_is(const struct http_request *self, const char *method);
/* The path after the mount's prefix, without the query: as sent, and percent-decoded (no NUL, valid UTF-8). */
const char *http_raw_path(const struct http_request *self);
const char *http_path(const struct http_request *self);
/* As sent, with its question mark; empty if there is none. */
const char *http_raw_query(const struct http_request *self);
/* Whether it can be passed on as it came: any fault lies only in its URL's escapes, which another server may take. */
bool http_can_be_relayed(const struct http_request *self);
/* The first value, decoded; "" for a bare name; NULL if absent. */
const char *http_query(const struct http_request *self, const char *name);
/* An array of [name, value] in the order sent. */
const json_t *http_query_pairs(const struct http_request *self);
/* NULL if absent. The name's case is ignored. */
const char *http_header(const struct http_request *self, const char *name);
/* A new array of [name, value] for every header, in the order sent. */
json_t *http_header_pairs(const struct http_request *self);
/* Whether a comma-separated header lists `item`, ignoring case and ";parameters". */
bool http_header_has(const struct http_request *self, const char *name, const char *item);
/* The client's X-Request-Id if that is short and plain, else a new one. Every reply carries it. */
const char *http_request_id(const struct http_request *self);
/* From Authorization ("Bearer KEY", "token KEY" or the bare key) or X-API-Key. NULL if there is none. */
const char *http_api_key(const struct http_request *self);
/* Whether the client is on this machine. */
bool http_peer_is_loopback(const struct http_request *self);
/* Of the server that took the request: its config section, and whether it listens on loopback alone. */
const json_t *http_server_settings(const struct http_request *self);
bool http_server_is_on_loopback(const struct http_request *self);
/* For whatever queues bytes on an upgraded socket. */
struct budget *http_server_budget(const struct http_request *self);

/* The body. Nothing is read, and no "100 Continue" is sent, until one of the http_read_* functions is called. */

/* The announced size: 0 if there is no body, -1 if it is chunked. */
int64_t http_body_size(const struct http_request *self);
/* These two refuse by themselves a body that is malformed or too large. A `limit` of 0 is http.max_json_bytes. */
void http_read_json(struct http_request *self, size_t limit);
void http_read_all(struct http_request *self, size_t limit);
/* Starts the stream of chunks, or resumes it. */
void http_read_stream(struct http_request *self);

/* Whole replies. They may come at any time, even in the middle of the body. */

/* For the reply to come. Copies both; control characters in `value` become spaces. */
void http_add_header(struct http_request *self, const char *name, const char *value);
/* Copies `data`. `content_type` may be NULL. */
void http_reply(struct http_request *self, int status, const char *content_type, const char *data, size_t size);
/* NULL sends no body. */
void http_reply_json(struct http_request *self, int status, const json_t *body);
/* In the mount's shape, with Retry-After or WWW-Authenticate where they apply. Aborts a reply that has begun. */
void http_refuse(struct http_request *self, const struct error *err);
void http_refuse_as(struct http_request *self, int status, const struct error *err);
/* Keeps the refusal to come from the handler's `refused`: a call has counted it already, or it only answers a probe. */
void http_leave_refusal_uncounted(struct http_request *self);
/* Whether a reply of any kind has begun. */
bool http_has_replied(const struct http_request *self);

/* Streamed replies. */

/* A writer should pause or skip while more than this is queued. */
#define HTTP_QUEUE_FULL_BYTES ((size_t)1 << 20)

/* Sends the headers at once. `size` is the length of the content, or -1 for a chunked reply. */
void http_stream_begin(struct http_request *self, int status, const char *content_type, int64_t size);
/* Copies `data` into the queue, whatever its size. */
void http_stream_write(struct http_request *self, const void *data, size_t size);
/* Writes compact JSON and a newline, without holding up the loop if it is large. */
void http_stream_json_line(struct http_request *self, const json_t *value);
size_t http_stream_queued(const struct http_request *self);
/* All that http_stream_write and the keepalives have written. */
size_t http_stream_written(const struct http_request *self);
/* Writes a copy of `data` whenever the stream has been quiet for `interval_ms` (0 is http.keepalive_s). */
void http_stream_keep_alive(struct http_request *self, const void *data, size_t size, uint64_t interval_ms);
/* The interval that 0 stands for. */
uint64_t http_keep_alive_ms(const struct http_request *self);
void http_stream_end(struct http_request *self);
/* Writes a last JSON line and ends the stream. */
void http_stream_end_with_json(struct http_request *self, const json_t *value);
/* Sends what is queued, then closes the connection without the final chunk, so that the client sees a failure. */
void http_abort(struct http_request *self);

/* Upgrades. */

/* `fd` is non-blocking and borrowed; `early` holds bytes that the client had already sent. */
typedef void http_upgraded_fn(void *arg, int fd, const char *early, size_t early_size);

/* Sends 101 with "Connection: Upgrade" and "Upgrade: `protocol`"; add the other headers first. Then `upgraded` runs
 * with the hooks' `arg`, unless `closed` comes first. The request lives on until http_upgrade_close or the server's
 * end. Stop watching the descriptor before http_upgrade_close, and in `closed` at the latest. */
void http_upgrade(struct http_request *self, const char *protocol, http_upgraded_fn *upgraded);
/* Closes the socket. `closed` follows. */
void http_upgrade_close(struct http_request *self);
