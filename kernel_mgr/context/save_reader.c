#include "kernel_mgr/context/save_reader.h"

#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct save_reader {
    uv_loop_t *loop;
    struct save_store store;
    save_reader_fn *done;
    void *arg;
    bool on_pool, destroyed;

    /* The pool's, while it has the reader. */
    struct save_session *session;
    char name[SHA256_HEX_SIZE];
    size_t size, history_limit;
    bool verify, wants_history;
    int fd;
    struct history *history;
    struct error err;
};

static int damaged(struct save_reader *self)
{
    return error_set_code(&self->err, ERR_CONFLICT, "save_unreadable",
                          "the save is damaged: its part %.12s has changed on the disk", self->name);
}

static int check_content(struct save_reader *self)
{
    void *data = mmap(NULL, self->size, PROT_READ, MAP_PRIVATE, self->fd, 0);
    if (data == MAP_FAILED)
        return error_errno(&self->err, "read the save");
    char name[SHA256_HEX_SIZE];
    sha256_hex(name, data, self->size);
    int result = strcmp(name, self->name) == 0 ? 0 : damaged(self);
    if (result == 0 && self->wants_history) {
        self->history = history_load(data, self->size, self->history_limit, &self->err);
        result = self->history ? 0 : -1;
    }
    munmap(data, self->size);
    return result;
}

static void work(void *arg)
{
    struct save_reader *self = arg;
    self->fd = self->store.open_blob(self->session, self->name, &self->err);
    if (self->fd < 0)
        return;
    struct stat status;
    int result = fstat(self->fd, &status) < 0 || (size_t)status.st_size != self->size ? damaged(self) : 0;
    if (result < 0 || (self->verify && check_content(self) < 0))
        fd_close(&self->fd);
}

static void release(struct save_reader *self)
{
    self->store.close(self->session);
    history_destroy(&self->history);
    free(self);
}

static void on_worked(void *arg)
{
    struct save_reader *self = arg;
    auto_fd int fd = take_fd(&self->fd);
    struct error err = self->err;
    self->on_pool = false;
    if (self->destroyed)
        release(self);
    else
        self->done(self->arg, fd, take_ptr(&self->history), fd < 0 ? &err : NULL);
}

struct save_reader *save_reader_new(uv_loop_t *loop, const struct save_store *store, void *store_arg,
                                    save_reader_fn *done, void *arg, struct error *err)
{
    struct save_session *session = store->open(store_arg, err);
    if (!session)
        return NULL;
    struct save_reader *self = xnew(struct save_reader);
    *self = (struct save_reader){ .loop = loop, .store = *store, .done = done, .arg = arg, .session = session };
    return self;
}

void save_reader_destroy(struct save_reader **self)
{
    struct save_reader *reader = take_ptr(self);
    if (reader && reader->on_pool)
        reader->destroyed = true;
    else if (reader)
        release(reader);
}

void save_reader_open(struct save_reader *self, const json_t *blob, bool verify)
{
    snprintf(self->name, sizeof self->name, "%s", json_get_text(blob, "name"));
    self->size = (size_t)json_get_integer(blob, "size", 0);
    self->verify = verify;
    self->on_pool = true;
    pool_run(self->loop, work, on_worked, self);
}

void save_reader_read_history(struct save_reader *self, const json_t *blob, size_t limit_bytes)
{
    self->wants_history = true;
    self->history_limit = limit_bytes;
    save_reader_open(self, blob, true);
}

bool save_reader_is_busy(const struct save_reader *self)
{
    return self->on_pool;
}
