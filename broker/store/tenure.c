#include "broker/store/tenure.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/whole_file.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <uv.h>

#define ASK_MS 100
#define PROOF_MS 500
#define EXIT_FENCED 70

const struct field handover_settings[] = {
    { "enabled", FIELD_BOOLEAN, .fallback = "false",
      .help = "A server whose state folder is in use stands by, and takes over when it is free. One that is told to "
              "stop closes its port at once, so that a proxy holds new requests for its successor." },
    { "fence_s", FIELD_NUMBER, .min = 2, .max = 3600, .fallback = "30",
      .help = "A server that cannot confirm its lock on the state folder for this long exits. Keep it below the time "
              "after which the file system gives a silent machine's locks away." },
    { 0 },
};

struct tenure {
    char *path;
    int fd;
    bool was_waited_for;

    uint64_t fence_ms; /* 0 while the threads do not run. */
    _Atomic uint64_t proved_ms;
    uv_thread_t prover, watcher;
    uv_mutex_t mutex;
    uv_cond_t stopped;
    bool is_stopping;
};

static bool is_still_named(const struct tenure *self)
{
    /* Opened, since a network file system may answer a mere stat from its cache. */
    auto_fd int fd = open(self->path, O_RDONLY | O_CLOEXEC);
    struct stat held, named;
    if (fd < 0)
        return errno == EMFILE || errno == ENFILE;
    return fstat(self->fd, &held) == 0 && fstat(fd, &named) == 0 && held.st_ino == named.st_ino &&
           held.st_dev == named.st_dev;
}

/* Nothing is saved first: the folder may already be another's. The sandboxes die with the process. */
static void fence(const char *cause)
{
    log_error("state_folder_lost", "cause", cause, "action", "exiting");
    _exit(EXIT_FENCED);
}

/* False once it is to stop. */
static bool pause_thread(struct tenure *self)
{
    uv_mutex_lock(&self->mutex);
    if (!self->is_stopping)
        uv_cond_timedwait(&self->stopped, &self->mutex, PROOF_MS * UINT64_C(1000000));
    bool goes_on = !self->is_stopping;
    uv_mutex_unlock(&self->mutex);
    return goes_on;
}

/* A network file system fails a write under a lock that it has taken back, and hangs while it is out of reach. */
static void keep_proving(void *arg)
{
    struct tenure *self = arg;
    do {
        uint64_t began_ms = clock_monotonic_ms();
        if ((pwrite(self->fd, "\n", 1, 0) < 0 || fdatasync(self->fd) < 0) && errno != ENOSPC && errno != EDQUOT)
            fence(strerror(errno));
        if (!is_still_named(self))
            fence("its lock file was removed or replaced");
        if (began_ms > self->proved_ms + self->fence_ms)
            fence("its lock went unconfirmed for handover.fence_s");
        self->proved_ms = began_ms;
    } while (pause_thread(self));
}

static void keep_watching(void *arg)
{
    struct tenure *self = arg;
    while (pause_thread(self)) {
        if (clock_monotonic_ms() > self->proved_ms + self->fence_ms)
            fence("its lock went unconfirmed for handover.fence_s");
    }
}

static int lock(struct tenure *self, const char *folder, struct error *err)
{
    fd_close(&self->fd);
    self->fd = open(self->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (self->fd < 0)
        return error_errno(err, "open %s", self->path);
    if (flock(self->fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (errno != EWOULDBLOCK)
        return error_errno(err, "lock %s", self->path);
    return error_set(err, ERR_CONFLICT,
                     "another cellblock server is using the state folder %s; stop it, or choose "
                     "another folder with --state-dir",
                     folder);
}

static void leave(int number)
{
    (void)number;
    _exit(EXIT_SUCCESS);
}

/* A container's first process ignores every signal for which it has no handler. */
static int stand_by(struct tenure *self, const char *folder, struct error *err)
{
    struct sigaction before;
    sigaction(SIGTERM, &(struct sigaction){ .sa_handler = leave }, &before);
    log_info("standing_by", "state_dir", folder);
    self->was_waited_for = true;
    int result = 0;
    while ((result = lock(self, folder, err)) < 0 && err->kind == ERR_CONFLICT)
        uv_sleep(ASK_MS);
    sigaction(SIGTERM, &before, NULL);
    if (result == 0)
        log_info("taking_over", "state_dir", folder);
    return result;
}

static void begin_fencing(struct tenure *self, double fence_s)
{
    /* The file is new. If an earlier one was removed from under its holder, that server needs a moment to find out. */
    struct stat status;
    if (fstat(self->fd, &status) < 0 || status.st_size == 0)
        uv_sleep(3 * PROOF_MS);
    self->fence_ms = (uint64_t)(fence_s * 1000);
    self->proved_ms = clock_monotonic_ms();
    if (uv_mutex_init(&self->mutex) || uv_cond_init(&self->stopped) ||
        uv_thread_create(&self->prover, keep_proving, self) || uv_thread_create(&self->watcher, keep_watching, self))
        abort();
}

struct tenure *tenure_new(const char *folder, const json_t *settings, struct error *err)
{
    if (make_folders(folder, 0700, err) < 0) {
        error_wrap(err, "make the state folder");
        return NULL;
    }
    struct tenure *self = xnew(struct tenure);
    self->path = xasprintf("%s/lock", folder);
    self->fd = -1;
    bool hands_over = json_get_bool(settings, "enabled");
    if (lock(self, folder, err) < 0 && (!hands_over || err->kind != ERR_CONFLICT || stand_by(self, folder, err) < 0))
        tenure_destroy(&self);
    else if (hands_over)
        begin_fencing(self, json_get_number(settings, "fence_s", 0));
    return self;
}

bool tenure_was_waited_for(const struct tenure *self)
{
    return self->was_waited_for;
}

void tenure_destroy(struct tenure **pointer)
{
    auto_free struct tenure *self = take_ptr(pointer);
    if (!self)
        return;
    if (self->fence_ms) {
        uv_mutex_lock(&self->mutex);
        self->is_stopping = true;
        uv_cond_broadcast(&self->stopped);
        uv_mutex_unlock(&self->mutex);
        uv_thread_join(&self->prover);
        uv_thread_join(&self->watcher);
        uv_cond_destroy(&self->stopped);
        uv_mutex_destroy(&self->mutex);
    }
    fd_close(&self->fd);
    free(self->path);
}
