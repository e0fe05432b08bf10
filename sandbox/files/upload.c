#include "sandbox/files/upload.h"

#include "base/buffer.h"
#include "base/events.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "sandbox/files/attributes.h"
#include "sandbox/files/draft.h"

#define MAX_WAITING_BYTES (1 << 20)

struct file_upload {
    const struct file_upload_events *events; /* NULL once destroyed. */
    void *arg;
    struct buffer waiting;
    bool finishing;
    bool owner_waits;
    bool over;
    bool on_pool;
    struct error abandoned; /* Its kind is ERR_NONE unless the owner gave up. */

    /* The pool's, while `on_pool`. */
    struct file_root root;
    char *path;
    mode_t mode;
    json_t *attributes;
    struct draft draft;
    struct buffer writing;
    bool publishes;
    int result;
    struct error err;
};

static void discard_work(void *arg)
{
    struct file_upload *self = arg;
    draft_close(&self->draft);
    fd_close(&self->root.fd);
    buffer_free(&self->waiting);
    buffer_free(&self->writing);
    json_decref(self->attributes);
    free(self->path);
    free(self);
}

static int write_step(struct file_upload *self)
{
    if (file_root_enter(&self->root, &self->err) < 0)
        return -1;
    if (self->draft.fd < 0 && (draft_open(&self->draft, &self->root, self->path, self->mode, &self->err) < 0 ||
                               attributes_write(self->draft.fd, self->attributes, self->path, &self->err) < 0))
        return -1;
    if (fd_write_all(self->draft.fd, self->writing.data, self->writing.size) < 0)
        return path_error(&self->err, self->path);
    return self->publishes ? draft_publish(&self->draft, self->path, &self->err) : 0;
}

static void step_work(void *arg)
{
    struct file_upload *self = arg;
    if (self->result == 0)
        self->result = write_step(self);
    /* The room that a failed upload took is free again by the time its owner hears of it. */
    if (self->result < 0)
        draft_close(&self->draft);
    file_root_leave();
    buffer_free(&self->writing);
}

static void step_done(void *arg);

static void start_step(struct file_upload *self)
{
    if (self->on_pool || self->over)
        return;
    self->on_pool = true;
    self->writing = self->waiting;
    self->waiting = (struct buffer){ 0 };
    self->publishes = self->finishing;
    if (self->abandoned.kind != ERR_NONE) {
        self->result = -1;
        self->err = self->abandoned;
    }
    pool_run(self->root.loop, step_work, step_done, self);
}

static void step_done(void *arg)
{
    struct file_upload *self = arg;
    self->on_pool = false;
    if (!self->events) {
        pool_run(self->root.loop, discard_work, NULL, self);
        return;
    }
    if (self->result < 0 || self->publishes) {
        self->over = true;
        struct error err = self->err; /* The owner may destroy the upload while it still reads this. */
        self->events->done(self->arg, self->result < 0 ? &err : NULL);
        return;
    }
    if (self->waiting.size > 0 || self->finishing)
        start_step(self);
    if (self->owner_waits && !self->finishing) {
        self->owner_waits = false;
        self->events->wants_more(self->arg);
    }
}

struct file_upload *file_upload_new(const struct file_root *root, const char *path, mode_t mode,
                                    const json_t *attributes, const struct file_upload_events *events, void *arg)
{
    struct file_upload *self = xnew(struct file_upload);
    *self = (struct file_upload){
        .events = events,
        .arg = arg,
        .owner_waits = true,
        .root = file_root_copy(root),
        .path = xstrdup(path),
        .mode = mode,
        .attributes = json_deep_copy(attributes),
        .draft = DRAFT_EMPTY,
    };
    start_step(self);
    return self;
}

bool file_upload_write(struct file_upload *self, const char *data, size_t size)
{
    buffer_append(&self->waiting, data, size);
    start_step(self);
    self->owner_waits |= self->waiting.size >= MAX_WAITING_BYTES;
    return !self->owner_waits;
}

void file_upload_finish(struct file_upload *self)
{
    self->finishing = true;
    start_step(self);
}

void file_upload_abandon(struct file_upload *self, const struct error *cause)
{
    if (self->abandoned.kind == ERR_NONE)
        self->abandoned = *cause;
    file_upload_finish(self);
}

void file_upload_destroy(struct file_upload **address)
{
    struct file_upload *self = take_ptr(address);
    if (!self)
        return;
    self->events = NULL;
    /* Closing the last descriptor of a large file frees its pages, which takes too long for the loop. */
    if (!self->on_pool)
        pool_run(self->root.loop, discard_work, NULL, self);
}
