/* What the store remembers of sandboxes, so that after a restart they can be taken up, or their end told. */
#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/store/store.h"

#define KEEP_ENDED_US (INT64_C(7) * 24 * 3600 * 1000000)

struct sandbox_job {
    struct store_job job;
    char *id, *owner;
    char *default_ending;
    struct buffer text, stored;
    struct strings *lasting;
    bool live;
    json_t *found;
    store_sandbox_fn *done;
    void *arg;
};

static void on_done(struct store_job *job, const struct error *err)
{
    struct sandbox_job *self = container_of(job, struct sandbox_job, job);
    if (self->done)
        self->done(self->arg, err ? NULL : self->owner, err ? NULL : self->found, err);
    else if (err)
        log_error("sandbox_not_recorded", "sandbox_id", self->id, "error", err->message);
    free(self->id);
    free(self->owner);
    free(self->default_ending);
    buffer_free(&self->text);
    buffer_free(&self->stored);
    json_decref(self->found);
    free(self);
}

static int write_sandbox(struct store_job *job, struct database *database, struct error *err)
{
    struct sandbox_job *self = container_of(job, struct sandbox_job, job);
    int64_t now_us = clock_unix_us();
    if (database_run(database, err,
                     "INSERT INTO sandboxes VALUES (?, ?, ?, nullif(?, 0), ?) ON CONFLICT (id) DO UPDATE SET "
                     "description = excluded.description, ended_us = excluded.ended_us, stored = excluded.stored",
                     "tttit", self->id, self->owner, self->text.data, self->live ? INT64_C(0) : now_us,
                     self->stored.data) < 0)
        return -1;
    if (self->default_ending && database_run(database, err, "INSERT OR REPLACE INTO default_endings VALUES (?, ?)",
                                             "tt", self->owner, self->default_ending) < 0)
        return -1;
    if (self->live)
        return 0;
    /* Each new record clears out a few old ones, so no sweep is ever long. */
    return database_run(database, err,
                        "DELETE FROM sandboxes WHERE rowid IN (SELECT rowid FROM sandboxes WHERE ended_us < ? LIMIT 8)",
                        "i", now_us - KEEP_ENDED_US);
}

void store_put_sandbox(struct store *self, const struct sandbox_row *row)
{
    struct sandbox_job *put = xnew(struct sandbox_job);
    *put = (struct sandbox_job){
        .job = { .work = write_sandbox,
                 .done = on_done,
                 .needs_room = row->live && !row->stored,
                 .synced = row->synced },
        .id = xstrdup(row->id),
        .owner = xstrdup(row->owner),
        .live = row->live,
    };
    if (row->ends_default)
        put->default_ending = xstrdup(json_get_text(row->description, "message"));
    json_append(&put->text, row->description, 0);
    if (row->stored)
        json_append(&put->stored, row->stored, 0);
    store_submit(self, &put->job);
}

static int read_lasting(struct store_job *job, struct database *database, struct error *err)
{
    struct strings *out = container_of(job, struct sandbox_job, job)->lasting;
    auto_statement sqlite3_stmt *row = database_query(
        database, err, "SELECT stored FROM sandboxes WHERE ended_us IS NULL AND stored IS NOT NULL ORDER BY rowid", "");
    strings_free(out);
    int found = 0;
    while ((found = database_step(database, row, err)) > 0)
        strings_add(out, column_text(row, 0));
    return found;
}

int store_lasting_sandboxes(struct store *self, struct strings *out, struct error *err)
{
    struct sandbox_job get = { .job.work = read_lasting, .lasting = out };
    return store_run(self, &get.job, err);
}

static int read_sandbox(struct store_job *job, struct database *database, struct error *err)
{
    struct sandbox_job *self = container_of(job, struct sandbox_job, job);
    if (self->found)
        return 0;
    auto_statement sqlite3_stmt *row =
        database_query(database, err, "SELECT owner, description FROM sandboxes WHERE id = ?", "t", self->id);
    int found = database_step(database, row, err);
    if (found <= 0)
        return found;
    if (!(self->found = column_object(database, row, 1, err)))
        return -1;
    self->owner = xstrdup(column_text(row, 0));
    return 0;
}

void store_get_sandbox(struct store *self, const char *id, store_sandbox_fn *done, void *arg)
{
    struct sandbox_job *get = xnew(struct sandbox_job);
    *get = (struct sandbox_job){
        .job = { .work = read_sandbox, .done = on_done },
        .id = xstrdup(id),
        .done = done,
        .arg = arg,
    };
    store_submit(self, &get->job);
}

static int read_default_endings(struct store_job *job, struct database *database, struct error *err)
{
    json_t *endings = container_of(job, struct sandbox_job, job)->found;
    auto_statement sqlite3_stmt *row = database_query(database, err, "SELECT owner, message FROM default_endings", "");
    int found = 0;
    while ((found = database_step(database, row, err)) > 0)
        json_object_set_new(endings, column_text(row, 0), json_text(column_text(row, 1)));
    return found;
}

json_t *store_default_endings(struct store *self, struct error *err)
{
    json_auto_t *endings = json_object();
    struct sandbox_job get = { .job.work = read_default_endings, .found = endings };
    return store_run(self, &get.job, err) < 0 ? NULL : take_ptr(&endings);
}
