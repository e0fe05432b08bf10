#include "kernel_mgr/context/save_intake.h"

#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "jmsg/repair.h"
#include "kernel_mgr/context/save_record.h"

#include <string.h>
#include <sys/socket.h>

#define CHUNK_BYTES ((size_t)256 << 10)
#define MAX_LINE_BYTES 16384
#define MAX_LINE_VALUES 32
#define MAX_LINES 100000
/* Then other work gets the thread. */
#define STEPS_AT_ONCE 256
#define TIMEOUT_S 600

enum progress { PROGRESS_MORE, PROGRESS_WAITING, PROGRESS_BEGUN, PROGRESS_DONE, PROGRESS_FAILED };

struct save_intake {
    struct save_intake_config config;
    struct save_store store;
    struct watch *watch;
    struct timer *timeout;
    bool on_pool, destroyed;

    /* The pool's, while it has the intake. */
    struct save_session *session;
    struct history *history;
    struct buffer unread;
    size_t lines;
    bool may_give_way;
    uint64_t blob_size, blob_left, new_bytes;
    json_t *stored;
    enum progress progress;
    struct error err;
};

/* On the pool */

static enum progress fail(struct save_intake *self, const char *cause)
{
    error_set_code(&self->err, ERR_CONFLICT, "save_failed", "%s", cause);
    return PROGRESS_FAILED;
}

static enum progress give_way(struct save_intake *self)
{
    error_set_code(&self->err, ERR_CONFLICT, "cancelled", "the save gave way to other work");
    return PROGRESS_FAILED;
}

static json_t *end_blob(struct save_intake *self, uint64_t size)
{
    char name[SHA256_HEX_SIZE];
    if (self->store.end_blob(self->session, name, &self->err) < 0)
        return NULL;
    return json_pack("{ss sI}", "name", name, "size", (json_int_t)size);
}

static enum progress store_history(struct save_intake *self)
{
    auto_buffer struct buffer text = { 0 };
    history_store(self->history, &text);
    char name[SHA256_HEX_SIZE];
    sha256_hex(name, text.data, text.size);
    json_t *blob = NULL;
    if (self->store.has(self->session, name, text.size))
        blob = json_pack("{ss sI}", "name", name, "size", (json_int_t)text.size);
    else if (self->store.begin_blob(self->session, text.size, &self->err) == 0 &&
             self->store.write(self->session, text.data, text.size, &self->err) == 0)
        blob = end_blob(self, text.size);
    return json_object_set_new(self->stored, "history", blob) == 0 ? PROGRESS_DONE : PROGRESS_FAILED;
}

/* A blob that is offered by name waits for a yes or a no. The name is used only to find one that is stored. */
static enum progress take_offer(struct save_intake *self, const json_t *line)
{
    json_t *blobs = json_object_get(self->stored, "blobs");
    const char *name = json_get_text(line, "name");
    int64_t size = json_get_integer(line, "size", 0);
    if (size <= 0 || (name && !blob_is_valid(line)) || json_array_size(blobs) == SAVE_MAX_BLOBS - 1)
        return fail(self, "the kernel offered a malformed part, or too many");
    bool is_stored = name && self->store.has(self->session, name, (uint64_t)size);
    if (name && send(self->config.fd, is_stored ? "n" : "y", 1, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 && errno != EPIPE)
        return fail(self, "the kernel does not read its answers");
    if (is_stored) {
        json_array_append_new(blobs, json_pack("{ss sI}", "name", name, "size", (json_int_t)size));
        return PROGRESS_MORE;
    }
    if ((uint64_t)size > self->config.max_bytes - self->new_bytes) {
        error_set_code(&self->err, ERR_CONFLICT, "save_failed", "the save is over its limit of %ju MB",
                       (uintmax_t)(self->config.max_bytes >> 20));
        return PROGRESS_FAILED;
    }
    self->blob_size = self->blob_left = (uint64_t)size;
    self->new_bytes += self->blob_size;
    return self->store.begin_blob(self->session, self->blob_size, &self->err) < 0 ? PROGRESS_FAILED : PROGRESS_MORE;
}

static enum progress take_line(struct save_intake *self, size_t length)
{
    auto_buffer struct buffer text = { 0 };
    json_auto_t *line = jmsg_parse_object(&text, self->unread.data, length, MAX_LINE_VALUES, &self->err);
    buffer_consume(&self->unread, length + 1);
    const char *event = json_get_text(line, "event"), *cause = json_get_text(line, "cause");
    if (!event || ++self->lines > MAX_LINES)
        return fail(self, "the kernel sent a malformed line, or too many");
    if (strcmp(event, "gave_way") == 0)
        return give_way(self);
    if (self->lines == 1 && strcmp(event, "begun") == 0) {
        self->may_give_way = json_get_bool(line, "may_give_way");
        return PROGRESS_BEGUN;
    }
    if (self->lines > 1 && strcmp(event, "blob") == 0)
        return take_offer(self, line);
    if (strcmp(event, "done") == 0 && save_has_variables(self->stored))
        return store_history(self);
    if (strcmp(event, "lost") != 0)
        return fail(self, cause ? cause : "the kernel sent a line out of order");
    losses_add(json_object_get(self->stored, "lost"), line);
    return PROGRESS_MORE;
}

static enum progress take_bytes(struct save_intake *self)
{
    size_t size = self->unread.size < self->blob_left ? self->unread.size : (size_t)self->blob_left;
    if (self->store.write(self->session, self->unread.data, size, &self->err) < 0)
        return PROGRESS_FAILED;
    buffer_consume(&self->unread, size);
    self->blob_left -= size;
    if (self->blob_left > 0)
        return PROGRESS_MORE;
    json_t *blob = end_blob(self, self->blob_size);
    return json_array_append_new(json_object_get(self->stored, "blobs"), blob) == 0 ? PROGRESS_MORE : PROGRESS_FAILED;
}

static enum progress receive(struct save_intake *self)
{
    size_t room = self->blob_left > 0 ? CHUNK_BYTES : MAX_LINE_BYTES;
    ssize_t size = recv(self->config.fd, buffer_reserve(&self->unread, room), room, MSG_DONTWAIT);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return PROGRESS_WAITING;
    if (size <= 0 && self->may_give_way)
        return give_way(self);
    if (size <= 0)
        return fail(self, "the process that was saving ended early, perhaps at the sandbox's memory limit");
    buffer_resize(&self->unread, self->unread.size + (size_t)size);
    return PROGRESS_MORE;
}

static enum progress step(struct save_intake *self)
{
    if (self->config.fd < 0)
        return store_history(self);
    if (self->unread.size == 0)
        return receive(self);
    if (self->blob_left > 0)
        return take_bytes(self);
    const char *end = memchr(self->unread.data, '\n', self->unread.size);
    if (end)
        return take_line(self, (size_t)(end - self->unread.data));
    return self->unread.size < MAX_LINE_BYTES ? receive(self) : fail(self, "the kernel sent too long a line");
}

static void work(void *arg)
{
    struct save_intake *self = arg;
    self->progress = PROGRESS_MORE;
    for (unsigned i = 0; i < STEPS_AT_ONCE && self->progress == PROGRESS_MORE; i++)
        self->progress = step(self);
}

/* On the loop */

static void release(struct save_intake *self)
{
    if (self->session)
        self->store.close(self->session);
    fd_close(&self->config.fd);
    history_destroy(&self->history);
    buffer_free(&self->unread);
    json_decref(self->stored);
    free(self);
}

static void on_worked(void *arg);

static void go_on(struct save_intake *self)
{
    self->on_pool = true;
    pool_run(self->config.loop, work, on_worked, self);
}

static void on_worked(void *arg)
{
    struct save_intake *self = arg;
    enum progress progress = self->progress;
    self->on_pool = false;
    if (self->destroyed) {
        release(self);
    } else if (progress == PROGRESS_WAITING) {
        watch_set(self->watch, UV_READABLE);
    } else if (progress == PROGRESS_MORE || progress == PROGRESS_BEGUN) {
        go_on(self);
        if (progress == PROGRESS_BEGUN)
            self->config.events->begun(self->config.arg);
    } else {
        struct error err = self->err;
        json_auto_t *stored = progress == PROGRESS_DONE ? json_incref(self->stored) : NULL;
        timer_stop(self->timeout);
        self->config.events->ended(self->config.arg, stored, stored ? NULL : &err);
    }
}

static void on_readable(void *arg, int events)
{
    (void)events;
    struct save_intake *self = arg;
    watch_set(self->watch, 0);
    go_on(self);
}

static void on_timeout(void *arg)
{
    const struct save_intake *self = arg;
    struct error err;
    error_set_code(&err, ERR_CONFLICT, "save_failed", "the save took more than %d s", TIMEOUT_S);
    self->config.events->ended(self->config.arg, NULL, &err);
}

struct save_intake *save_intake_new(const struct save_intake_config *config, struct error *err)
{
    struct save_intake *self = xnew(struct save_intake);
    *self = (struct save_intake){ .config = *config,
                                  .store = *config->store,
                                  .session = config->store->open(config->store_arg, err) };
    if (!self->session) {
        release(self);
        return NULL;
    }
    self->history = history_copy(config->history);
    self->stored = json_pack("{s[] s[]}", "blobs", "lost");
    self->watch = config->fd < 0 ? NULL : watch_new(config->loop, config->fd, on_readable, self);
    self->timeout = timer_new(config->loop, on_timeout, self);
    timer_start(self->timeout, (uint64_t)TIMEOUT_S * 1000);
    go_on(self);
    return self;
}

void save_intake_destroy(struct save_intake **self)
{
    struct save_intake *intake = take_ptr(self);
    if (!intake)
        return;
    watch_destroy(&intake->watch);
    timer_destroy(&intake->timeout);
    if (intake->config.fd >= 0)
        shutdown(intake->config.fd, SHUT_RDWR);
    intake->destroyed = true;
    if (!intake->on_pool)
        release(intake);
}
