/* sessions.h: tokens that stand in for a key for a while, so that a browser need not keep the key. A session belongs to
 * the key's secret, and so ends when that is rotated or revoked. Only hashes are kept. Loop thread only. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

struct access;
struct principal;
struct sessions;
struct store;

/* Blocks while it loads those that an earlier broker left. */
struct sessions *sessions_new(struct store *store, struct access *access, struct error *err);
void sessions_destroy(struct sessions **self);

/* A new {session_id, token, expires_at}. With `once` it serves a single request, and is not stored. A key's oldest
 * session makes way if it has too many. */
json_t *sessions_open(struct sessions *self, const struct principal *holder, bool once);
/* 404 unless it is the holder's own. */
MUST_USE int sessions_close(struct sessions *self, const struct principal *holder, const char *session_id,
                            struct error *err);

/* As access_authenticate, for a key or a session's token. */
struct principal *sessions_authenticate(struct sessions *self, const char *secret, struct error *err);
