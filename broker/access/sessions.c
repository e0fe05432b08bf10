#include "broker/access/sessions.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/store/store.h"

#include <stdio.h>
#include <string.h>

#define TOKEN_PREFIX "cbs_"
#define TOKEN_SIZE 53
#define LIFETIME_US ((int64_t)12 * 3600 * 1000000)
#define ONCE_LIFETIME_US ((int64_t)120 * 1000000)
#define MAX_PER_KEY 32

struct row {
    char id[SHA256_HEX_SIZE]; /* The token's hash. */
    char key_sha256[SHA256_HEX_SIZE];
    int64_t expires_us;
};

struct session {
    struct row row;
    bool once;
    struct list link;
};

struct sessions {
    struct store *store;
    struct access *access;
    struct list all; /* Oldest first. */
    struct map by_id;
    struct store_job load;
};

struct change {
    struct store_job job;
    struct row row;
};

/* A session is removed by writing it as expired. */
static int write_change(struct store_job *job, struct database *database, struct error *err)
{
    const struct row *row = &container_of(job, struct change, job)->row;
    if (database_run(database, err, "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?)", "tti", row->id, row->key_sha256,
                     row->expires_us) < 0)
        return -1;
    return database_run(database, err, "DELETE FROM sessions WHERE expires_us <= ?", "i", clock_unix_us());
}

static void on_change_written(struct store_job *job, const struct error *err)
{
    if (err)
        log_warning("session_not_stored", "cause", err->message);
    free(container_of(job, struct change, job));
}

static void store_session(struct sessions *self, const struct session *session)
{
    if (session->once)
        return;
    struct change *change = xnew(struct change);
    *change = (struct change){ { .work = write_change, .done = on_change_written, .synced = true }, session->row };
    store_submit(self->store, &change->job);
}

static struct session *add(struct sessions *self, const struct row *row, bool once)
{
    struct session *session = xnew(struct session);
    *session = (struct session){ .row = *row, .once = once };
    list_append(&self->all, &session->link);
    map_put(&self->by_id, row->id, session);
    return session;
}

static void end(struct sessions *self, struct session *session)
{
    session->row.expires_us = 0;
    store_session(self, session);
    map_remove(&self->by_id, session->row.id);
    list_remove(&session->link);
    free(session);
}

/* The loop waits meanwhile, so the store's thread may fill the tables. */
static int read_rows(struct store_job *job, struct database *database, struct error *err)
{
    struct sessions *self = container_of(job, struct sessions, load);
    auto_statement sqlite3_stmt *stored =
        database_query(database, err, "SELECT id, key_sha256, expires_us FROM sessions ORDER BY expires_us", "");
    int more = 0;
    while ((more = database_step(database, stored, err)) > 0) {
        struct row row = { .expires_us = sqlite3_column_int64(stored, 2) };
        snprintf(row.id, sizeof(row.id), "%s", column_text(stored, 0));
        snprintf(row.key_sha256, sizeof(row.key_sha256), "%s", column_text(stored, 1));
        if (!map_get(&self->by_id, row.id))
            add(self, &row, false);
    }
    return more;
}

struct sessions *sessions_new(struct store *store, struct access *access, struct error *err)
{
    struct sessions *self = xnew(struct sessions);
    *self = (struct sessions){ .store = store, .access = access, .load.work = read_rows };
    list_init(&self->all);
    if (!store_is_temporary(store) && store_run(store, &self->load, err) < 0)
        sessions_destroy(&self);
    return self;
}

void sessions_destroy(struct sessions **pointer)
{
    auto_free struct sessions *self = take_ptr(pointer);
    if (self)
        map_free(&self->by_id, free);
}

static void make_room(struct sessions *self, const char *key_sha256, int64_t now_us)
{
    struct session *oldest = NULL;
    size_t count = 0;
    list_each (session, &self->all, struct session, link) {
        if (session->row.expires_us <= now_us)
            end(self, session);
        else if (strcmp(session->row.key_sha256, key_sha256) == 0 && count++ == 0)
            oldest = session;
    }
    if (count >= MAX_PER_KEY)
        end(self, oldest);
}

json_t *sessions_open(struct sessions *self, const struct principal *holder, bool once)
{
    char token[TOKEN_SIZE] = TOKEN_PREFIX, expires_at[TIMESTAMP_SIZE];
    random_hex(token + strlen(TOKEN_PREFIX), sizeof(token) - strlen(TOKEN_PREFIX));
    int64_t now_us = clock_unix_us();
    struct row row = { .expires_us = now_us + (once ? ONCE_LIFETIME_US : LIFETIME_US) };
    sha256_hex(row.id, token, strlen(token));
    snprintf(row.key_sha256, sizeof(row.key_sha256), "%s", access_hash_of(self->access, holder));
    make_room(self, row.key_sha256, now_us);
    store_session(self, add(self, &row, once));
    clock_format(expires_at, row.expires_us);
    return json_pack("{ss ss ss}", "session_id", row.id, "token", token, "expires_at", expires_at);
}

int sessions_close(struct sessions *self, const struct principal *holder, const char *session_id, struct error *err)
{
    struct session *session = map_get(&self->by_id, session_id);
    if (!session || strcmp(session->row.key_sha256, access_hash_of(self->access, holder)) != 0)
        return error_set(err, ERR_NOT_FOUND, "this key has no session with that id");
    end(self, session);
    return 0;
}

struct principal *sessions_authenticate(struct sessions *self, const char *secret, struct error *err)
{
    struct principal *holder = access_authenticate(self->access, secret, err);
    if (holder || !secret || strncmp(secret, TOKEN_PREFIX, strlen(TOKEN_PREFIX)) != 0)
        return holder;
    char id[SHA256_HEX_SIZE];
    sha256_hex(id, secret, strlen(secret));
    struct session *session = map_get(&self->by_id, id);
    if (!session || session->row.expires_us <= clock_unix_us()) {
        error_set(err, ERR_UNAUTHENTICATED, "this session has expired, was closed, or was for one use");
        return NULL;
    }
    holder = access_authenticate_hash(self->access, session->row.key_sha256, err);
    if (session->once)
        end(self, session);
    return holder;
}
