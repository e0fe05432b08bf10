/* server.h: the HTTP server, on the broker's event loop. Loop thread only. */
#pragma once

#include "base/schema.h"

#include <uv.h>

struct budget;
struct http_request;
struct http_server;

struct http_handler {
    /* Runs when the headers are in and no byte of the body has been read. It answers, reads the body or waits: see
     * request.h. If `fault` is set the request is malformed, and must be refused with it. */
    void (*handle)(void *arg, struct http_request *request, const struct error *fault);
    /* Hears of each refusal that no call has counted. */
    void (*refused)(void *arg, const struct error *err);
    void *arg;
};

/* The config section "http". */
extern const struct field http_settings[];

/* Listens on `address`: HOST:PORT, [IPV6]:PORT or PORT. `settings` is the checked section, and is referenced. */
struct http_server *http_server_new(uv_loop_t *loop, struct budget *budget, const char *address, json_t *settings,
                                    struct error *err);
/* Call it before the loop runs. */
void http_server_set_handler(struct http_server *self, struct http_handler handler);
/* "http://HOST:PORT", with the port that was bound. */
const char *http_server_url(const struct http_server *self);
/* Requests whose reply is complete but has not yet all been sent. */
size_t http_server_unsent_replies(const struct http_server *self);
/* Ends every request, running its `closed` hook, and every upgraded socket. Destroy the doors afterwards. */
void http_server_destroy(struct http_server **self);
/* New connections are refused from now on. Open ones are served. */
void http_server_stop_listening(struct http_server *self);
