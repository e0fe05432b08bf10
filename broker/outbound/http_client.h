/* http_client.h: the broker's own HTTP requests, to addresses that the operator configured. It follows no redirect, as
 * the headers may hold credentials. Loop thread only. */
#pragma once

#include "base/error.h"
#include "base/string_list.h"

#include <uv.h>

struct http_client;
struct http_post;

struct http_post_events {
    /* Optional. It runs inside libcurl: of this header, use only http_post_status and http_post_header there. */
    void (*content)(void *arg, const char *data, size_t size);
    /* Once, unless it is destroyed first. `err` is NULL if a whole reply came, whatever its status. */
    void (*done)(void *arg, const struct error *err);
};

struct http_client *http_client_new(uv_loop_t *loop);
/* Destroy its posts first. */
void http_client_destroy(struct http_client **self);

/* Copies `url`, `headers` (each "Name: value") and `body`. A `timeout_ms` of 0 is none. */
struct http_post *http_post_new(struct http_client *client, const char *url, const struct strings *headers,
                                const char *body, size_t size, long timeout_ms, const struct http_post_events *events,
                                void *arg);
/* Allowed inside `done`. */
void http_post_destroy(struct http_post **self);
long http_post_status(const struct http_post *self);
/* Of the reply; NULL if absent. Valid until the next call. */
const char *http_post_header(const struct http_post *self, const char *name);
