#include "broker/store/store.h"

#include "base/clock.h"
#include "base/memory.h"

#include <pwd.h>
#include <string.h>

#define MAX_BATCH 64
#define CHECKPOINT_AFTER_IDLE_NS UINT64_C(2000000000)

struct store {
    char *folder;
    bool temporary;
    uv_async_t wake;
    size_t unanswered; /* Jobs whose `done` has not run. */

    bool thread_started;
    uv_thread_t thread;
    struct database *database; /* The thread's own, once it has started. */

    uv_mutex_t mutex; /* Guards the rest. */
    uv_cond_t has_work, has_finished;
    struct list queued, finished;
    bool stopping;
};

static void move_jobs(struct list *from, struct list *to, size_t max)
{
    for (size_t i = 0; i < max && !list_empty(from); i++) {
        struct list *link = from->next;
        list_remove(link);
        list_append(to, link);
    }
}

static int work_and_commit(struct database *database, struct list *batch, struct error *err)
{
    bool synced = false;
    list_each (job, batch, struct store_job, link) {
        if (job->needs_room && database_hold_reserve(database, err) < 0)
            return -1;
        synced |= job->synced;
    }
    if (database_begin(database, synced, err) < 0)
        return -1;
    list_each (job, batch, struct store_job, link) {
        if (job->work(job, database, err) < 0)
            return -1;
    }
    return database_commit(database, err);
}

static int run_transaction(struct store *self, struct list *batch, struct error *err)
{
    if (!self->database && !(self->database = database_open(NULL, err)))
        return -1;
    if (work_and_commit(self->database, batch, err) == 0)
        return 0;
    database_rollback(self->database);
    /* After a checkpoint the log is written from its start again, in space that it already has. */
    if (err->kind == ERR_NO_SPACE)
        database_checkpoint(self->database);
    return -1;
}

static void run_alone(struct store *self, struct list *one_job)
{
    struct store_job *job = list_first(one_job, struct store_job, link);
    struct error err;
    int result = run_transaction(self, one_job, &err);
    if (result < 0 && err.kind == ERR_NO_SPACE) {
        /* Whatever filled the disk can take freed space too, so the reserve goes only when it is needed. */
        if (!job->needs_room)
            database_spend_reserve(self->database);
        result = run_transaction(self, one_job, &err);
    }
    if (result < 0)
        job->err = err;
}

/* After a failure each job gets a transaction of its own, so that only those at fault fail. */
static void run_batch(struct store *self, struct list *batch)
{
    struct error err;
    if (batch->next != batch->previous && run_transaction(self, batch, &err) == 0)
        return;
    struct list waiting, one_job;
    list_init(&waiting);
    list_init(&one_job);
    move_jobs(batch, &waiting, SIZE_MAX);
    while (!list_empty(&waiting)) {
        move_jobs(&waiting, &one_job, 1);
        run_alone(self, &one_job);
        move_jobs(&one_job, batch, 1);
    }
}

/* With the mutex held. Returns false when the thread is to end. */
static bool wait_for_work(struct store *self)
{
    bool checkpointed = self->temporary;
    while (list_empty(&self->queued) && !self->stopping) {
        if (checkpointed) {
            uv_cond_wait(&self->has_work, &self->mutex);
        } else if (uv_cond_timedwait(&self->has_work, &self->mutex, CHECKPOINT_AFTER_IDLE_NS) == UV_ETIMEDOUT) {
            uv_mutex_unlock(&self->mutex);
            database_checkpoint(self->database);
            checkpointed = true;
            uv_mutex_lock(&self->mutex);
        }
    }
    return !list_empty(&self->queued);
}

static void thread_main(void *arg)
{
    struct store *self = arg;
    struct list batch;
    list_init(&batch);
    uv_mutex_lock(&self->mutex);
    while (wait_for_work(self)) {
        move_jobs(&self->queued, &batch, MAX_BATCH);
        uv_mutex_unlock(&self->mutex);
        run_batch(self, &batch);
        uv_mutex_lock(&self->mutex);
        move_jobs(&batch, &self->finished, SIZE_MAX);
        uv_cond_signal(&self->has_finished);
        uv_mutex_unlock(&self->mutex);
        uv_async_send(&self->wake);
        uv_mutex_lock(&self->mutex);
    }
    uv_mutex_unlock(&self->mutex);
}

static void answer_finished(struct store *self)
{
    struct list finished;
    list_init(&finished);
    uv_mutex_lock(&self->mutex);
    move_jobs(&self->finished, &finished, SIZE_MAX);
    uv_mutex_unlock(&self->mutex);
    list_each (job, &finished, struct store_job, link) {
        self->unanswered--;
        job->done(job, job->err.kind == ERR_NONE ? NULL : &job->err);
    }
    if (self->unanswered == 0)
        uv_unref((uv_handle_t *)&self->wake);
}

static void on_wake(uv_async_t *handle)
{
    answer_finished(container_of(handle, struct store, wake));
}

void store_submit(struct store *self, struct store_job *job)
{
    if (!self->thread_started && uv_thread_create(&self->thread, thread_main, self) != 0)
        abort();
    self->thread_started = true;
    self->unanswered++;
    uv_ref((uv_handle_t *)&self->wake);
    job->err.kind = ERR_NONE;
    uv_mutex_lock(&self->mutex);
    list_append(&self->queued, &job->link);
    uv_mutex_unlock(&self->mutex);
    uv_cond_signal(&self->has_work);
}

void store_flush(struct store *self)
{
    while (self->unanswered > 0) {
        uv_mutex_lock(&self->mutex);
        while (list_empty(&self->finished))
            uv_cond_wait(&self->has_finished, &self->mutex);
        uv_mutex_unlock(&self->mutex);
        answer_finished(self);
    }
}

static void leave_to_caller(struct store_job *job, const struct error *err)
{
    (void)job;
    (void)err;
}

int store_run(struct store *self, struct store_job *job, struct error *err)
{
    job->done = leave_to_caller;
    store_submit(self, job);
    store_flush(self);
    if (job->err.kind == ERR_NONE)
        return 0;
    *err = job->err;
    return -1;
}

char *store_default_folder(void)
{
    const char *chosen = getenv("CELLBLOCK_STATE_DIR");
    if (chosen && *chosen)
        return xstrdup(chosen);
    const char *state_home = getenv("XDG_STATE_HOME");
    if (state_home && *state_home == '/')
        return xasprintf("%s/cellblock", state_home);
    const char *home = getenv("HOME");
    if (!home || !*home) {
        const struct passwd *account = getpwuid(getuid());
        home = account ? account->pw_dir : "";
    }
    return xasprintf("%s/.local/state/cellblock", home);
}

static char *absolute_folder(const char *folder)
{
    auto_free char *chosen = folder ? xstrdup(folder) : store_default_folder();
    auto_free char *current = *chosen == '/' ? NULL : getcwd(NULL, 0);
    return current ? xasprintf("%s/%s", current, chosen) : take_ptr(&chosen);
}

static struct store *store_new(uv_loop_t *loop, const char *folder)
{
    struct store *self = xnew(struct store);
    self->folder = absolute_folder(folder);
    list_init(&self->queued);
    list_init(&self->finished);
    if (uv_mutex_init(&self->mutex) || uv_cond_init(&self->has_work) || uv_cond_init(&self->has_finished) ||
        uv_async_init(loop, &self->wake, on_wake))
        abort();
    uv_unref((uv_handle_t *)&self->wake);
    return self;
}

struct store *store_open_temporary(uv_loop_t *loop, const char *folder)
{
    struct store *self = store_new(loop, folder);
    self->temporary = true;
    return self;
}

/* No sandbox outlives the broker that held the lock before us. */
static int end_stale_sandboxes(struct store_job *job, struct database *database, struct error *err)
{
    (void)job;
    return database_run(database, err, "UPDATE sandboxes SET ended_us = ? WHERE ended_us IS NULL AND stored IS NULL",
                        "i", clock_unix_us());
}

struct store *store_open(uv_loop_t *loop, const char *folder, struct error *err)
{
    struct store *self = store_new(loop, folder);
    if (!(self->database = database_open(self->folder, err)) ||
        store_run(self, &(struct store_job){ .work = end_stale_sandboxes }, err) < 0)
        store_destroy(&self);
    return self;
}

const char *store_folder(const struct store *self)
{
    return self->folder;
}

bool store_is_temporary(const struct store *self)
{
    return self->temporary;
}

static void free_store(uv_handle_t *handle)
{
    free(container_of(handle, struct store, wake));
}

void store_destroy(struct store **self)
{
    if (!*self)
        return;
    store_flush(*self);
    struct store *store = take_ptr(self);
    if (store->thread_started) {
        uv_mutex_lock(&store->mutex);
        store->stopping = true;
        uv_cond_signal(&store->has_work);
        uv_mutex_unlock(&store->mutex);
        uv_thread_join(&store->thread);
    }
    database_close(&store->database);
    uv_cond_destroy(&store->has_work);
    uv_cond_destroy(&store->has_finished);
    uv_mutex_destroy(&store->mutex);
    free(store->folder);
    uv_close((uv_handle_t *)&store->wake, free_store);
}
