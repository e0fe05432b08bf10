#include "broker/calls/retry_log.h"

#include "base/clock.h"
#include "base/memory.h"
#include "broker/store/store.h"

#include <stdio.h>

#define MAX_REMEMBERED INT64_C(100000)
/* The times rise even if the clock is set back, since the log is trimmed by them. */
#define NOW "max(?, (SELECT coalesce(max(ended_us), 0) + 1 FROM retries))"

struct change {
    struct store_job job;
    char name[SHA256_HEX_SIZE], fingerprint[SHA256_HEX_SIZE];
    retry_log_fn *done;
    void *arg;
};

static struct change *change_of(struct store_job *job)
{
    return container_of(job, struct change, job);
}

static void on_changed(struct store_job *job, const struct error *err)
{
    auto_free struct change *self = change_of(job);
    if (self->done)
        self->done(self->arg, err);
}

static void submit(struct store *store, const char *name, const struct change *wanted)
{
    struct change *self = xnew(struct change);
    *self = *wanted;
    self->job.done = on_changed;
    snprintf(self->name, sizeof(self->name), "%s", name);
    store_submit(store, &self->job);
}

static int write_beginning(struct store_job *job, struct database *database, struct error *err)
{
    return database_run(database, err, "INSERT OR REPLACE INTO retries (name, fingerprint) VALUES (?, ?)", "tt",
                        change_of(job)->name, change_of(job)->fingerprint);
}

void retry_log_begin(struct store *store, const char *name, const char *fingerprint, bool synced, retry_log_fn *done,
                     void *arg)
{
    struct change change = { { .work = write_beginning, .needs_room = true, .synced = synced },
                             .done = done,
                             .arg = arg };
    snprintf(change.fingerprint, sizeof(change.fingerprint), "%s", fingerprint);
    submit(store, name, &change);
}

static int write_end(struct store_job *job, struct database *database, struct error *err)
{
    return database_run(database, err, "UPDATE retries SET finished = 1, ended_us = " NOW " WHERE name = ?", "it",
                        clock_unix_us(), change_of(job)->name);
}

void retry_log_finish(struct store *store, const char *name)
{
    submit(store, name, &(struct change){ .job.work = write_end });
}

static int delete_named(struct store_job *job, struct database *database, struct error *err)
{
    return database_run(database, err, "DELETE FROM retries WHERE name = ?", "t", change_of(job)->name);
}

void retry_log_remove(struct store *store, const char *name)
{
    submit(store, name, &(struct change){ .job.work = delete_named });
}

static int delete_old(struct store_job *job, struct database *database, struct error *err)
{
    (void)job;
    return database_run(database, err,
                        "DELETE FROM retries WHERE ended_us <= max(?, coalesce((SELECT ended_us FROM retries "
                        "ORDER BY ended_us DESC LIMIT 1 OFFSET ?), 0))",
                        "ii", clock_unix_us() - RETRY_KEEP_US, MAX_REMEMBERED);
}

void retry_log_trim(struct store *store)
{
    submit(store, "", &(struct change){ .job.work = delete_old });
}

static int write_cancellation(struct store_job *job, struct database *database, struct error *err)
{
    return database_run(database, err,
                        "INSERT INTO retries (name, fingerprint, ended_us) VALUES (?, '', " NOW
                        ") ON CONFLICT (name) DO "
                        "UPDATE SET fingerprint = '', ended_us = excluded.ended_us WHERE ended_us <= ?",
                        "tii", change_of(job)->name, clock_unix_us(), clock_unix_us() - RETRY_KEEP_US);
}

void retry_log_forestall(struct store *store, const char *name)
{
    submit(store, name, &(struct change){ .job.work = write_cancellation });
}

static int end_unfinished(struct store_job *job, struct database *database, struct error *err)
{
    if (database_run(database, err, "UPDATE retries SET ended_us = " NOW " WHERE ended_us IS NULL", "i",
                     clock_unix_us()) < 0)
        return -1;
    return delete_old(job, database, err);
}

int retry_log_open(struct store *store, struct error *err)
{
    return store_run(store, &(struct store_job){ .work = end_unfinished }, err);
}

struct lookup {
    struct store_job job;
    char name[SHA256_HEX_SIZE];
    int found;
    struct retry_entry entry;
    retry_log_found_fn *done;
    void *arg;
};

static int read_entry(struct store_job *job, struct database *database, struct error *err)
{
    struct lookup *self = container_of(job, struct lookup, job);
    auto_statement sqlite3_stmt *row = database_query(
        database, err,
        "SELECT fingerprint, finished FROM retries WHERE name = ? AND (ended_us IS NULL OR ended_us > ?)", "ti",
        self->name, clock_unix_us() - RETRY_KEEP_US);
    self->found = database_step(database, row, err);
    if (self->found <= 0)
        return self->found;
    snprintf(self->entry.fingerprint, sizeof(self->entry.fingerprint), "%s", column_text(row, 0));
    self->entry.finished = sqlite3_column_int(row, 1);
    return 0;
}

static void on_read(struct store_job *job, const struct error *err)
{
    auto_free struct lookup *self = container_of(job, struct lookup, job);
    self->done(self->arg, self->found > 0 ? &self->entry : NULL, err);
}

void retry_log_find(struct store *store, const char *name, retry_log_found_fn *done, void *arg)
{
    struct lookup *self = xnew(struct lookup);
    *self = (struct lookup){ { .work = read_entry, .done = on_read }, .done = done, .arg = arg };
    snprintf(self->name, sizeof(self->name), "%s", name);
    store_submit(store, &self->job);
}
