#include "broker/calls/retry_log.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/memory.h"
#include "broker/store/store.h"

#include <stdio.h>

struct change {
    struct store_job job;
    char name[SHA256_HEX_SIZE], fingerprint[SHA256_HEX_SIZE];
    int64_t ended_us;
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
    return database_run(database, err, "UPDATE retries SET finished = 1, ended_us = ? WHERE name = ?", "it",
                        change_of(job)->ended_us, change_of(job)->name);
}

void retry_log_finish(struct store *store, const char *name, int64_t ended_us)
{
    submit(store, name, &(struct change){ .job.work = write_end, .ended_us = ended_us });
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
    return database_run(database, err, "DELETE FROM retries WHERE ended_us <= ?", "i", change_of(job)->ended_us);
}

void retry_log_remove_until(struct store *store, int64_t ended_us)
{
    submit(store, "", &(struct change){ .job.work = delete_old, .ended_us = ended_us });
}

struct reading {
    struct store_job job;
    json_t *entries;
};

static int read_entries(struct store_job *job, struct database *database, struct error *err)
{
    json_t *entries = container_of(job, struct reading, job)->entries;
    json_array_clear(entries);
    if (database_run(database, err, "UPDATE retries SET ended_us = ? WHERE ended_us IS NULL", "i", clock_unix_us()) < 0)
        return -1;
    auto_statement sqlite3_stmt *row = database_query(
        database, err, "SELECT name, fingerprint, ended_us, finished FROM retries ORDER BY ended_us", "");
    int found = 0;
    while ((found = database_step(database, row, err)) > 0)
        json_array_append_new(entries,
                              json_pack("{ss ss sI sb}", "name", column_text(row, 0), "fingerprint",
                                        column_text(row, 1), "ended_us", (json_int_t)sqlite3_column_int64(row, 2),
                                        "finished", sqlite3_column_int(row, 3)));
    return found;
}

json_t *retry_log_read(struct store *store, struct error *err)
{
    json_auto_t *entries = json_array();
    struct reading reading = { .job.work = read_entries, .entries = entries };
    return store_run(store, &reading.job, err) < 0 ? NULL : take_ptr(&entries);
}
