/* server.h: the HTTP server, on the broker's event loop. Doors mount themselves at a prefix. Loop thread only. */
#pragma once

#include "base/schema.h"

#include <uv.h>

struct http_request;
struct http_server;

struct http_mount {
    /* A literal. "/mcp" takes /mcp and /mcp/...; "" takes all. The longest match wins. */
    const char *prefix;
    /* Runs when the headers are in and no byte of the body has been read. It answers, reads the body or waits: see
     * request.h. A request from a web page of a foreign Origin never gets here. */
    void (*handle)(void *arg, struct http_request *request);
    void *arg;
    /* Optional. A new body for a refusal, in the door's own shape. The default is json_refusal. */
    json_t *(*describe_error)(const struct http_request *request, const struct error *err);
};

/* The config section "http". */
extern const struct field http_settings[];

/* Listens on `address`: HOST:PORT, [IPV6]:PORT or PORT. `settings` is the checked section, and is referenced. */
struct http_server *http_server_new(uv_loop_t *loop, const char *address, json_t *settings, struct error *err);
/* Copies `mount`. */
void http_server_mount(struct http_server *self, const struct http_mount *mount);
/* Reports each refusal that no call has counted. */
void http_server_on_refusal(struct http_server *self, void (*refused)(void *arg, const struct error *err), void *arg);
/* "http://HOST:PORT", with the port that was bound. */
const char *http_server_url(const struct http_server *self);
/* Requests whose reply is complete but has not yet all been sent. */
size_t http_server_unsent_replies(const struct http_server *self);
/* Ends every request, running its `closed` hook, and every upgraded socket. Destroy the doors afterwards. */
void http_server_destroy(struct http_server **self);
