/* rewriter.h: the requests of one connection, each read and written anew with its secrets. Pure.
 *
 * If the server saw a body where the rewriter saw a head, a secret would land in that body. Servers do lose their place
 * in a body, as when they answer without reading it. So a request that has one is its connection's last. */
#pragma once

#include "sandbox/egress/secrets.h"

struct rewriter;

struct rewriting {
    struct destination destination; /* What every Host header must name. */
    struct secrets *secrets;        /* May be NULL. */
    bool is_exposed;                /* Others could read the connection, so a request with a secret is refused. */
    bool is_single;                 /* Whatever follows the first request is dropped. */
    const char *proxy_headers;      /* If not NULL, the request is for an upstream proxy and gains these lines. */
};

/* Takes `secrets`, and borrows `proxy_headers`. */
struct rewriter *rewriter_new(const struct rewriting *how);
void rewriter_destroy(struct rewriter **self);

/* Appends to `out` what the server is to get. After a failure, send none of `out` and feed no more. The message holds
 * nothing of the request. */
MUST_USE int rewriter_feed(struct rewriter *self, const char *data, size_t size, struct buffer *out, struct error *err);
/* Whether it has taken the head of a request after which the connection ends. */
bool rewriter_has_taken_last(const struct rewriter *self);
