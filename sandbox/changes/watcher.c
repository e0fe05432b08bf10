#include "sandbox/changes/watcher.h"

#include "base/buffer.h"
#include "base/events.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "sandbox/files/walk.h"
#include "sandbox/limits/kernel_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

/* Resting between reads lets the kernel merge the repeated events of a busy writer. */
#define REST_MS 5
#define KEY_SIZE 16
/* Each removal of a watch is an event too, and the queue holds 16,384. */
#define REMOVALS_PER_READ 2048
#define EVENTS_WANTED (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_EXCL_UNLINK | IN_ONLYDIR)

struct file_watcher {
    int fd;
    struct watch *readable;
    struct timer *rest;
    struct list subscribers;
    struct buffer backlog; /* Events that have been read, and not delivered yet. */
    size_t host_limit;     /* Of watches, for all of this user's programs. */
    bool destroyed;
    /* Guards `fd`, `folders` and the subscribers' folders. A scan holds it from adding a watch to recording it, so no
     * event arrives for a watch that is not yet known. Recursive, since `event` may forget folders. */
    pthread_mutex_t lock;
    struct map folders;
};

struct watched_folder {
    int descriptor;
    struct list subscriptions;
};

struct subscription {
    struct watched_folder *folder;
    struct subscriber *subscriber;
    struct list in_folder, in_subscriber;
    char *label;
};

static const char *key_of(char key[KEY_SIZE], int descriptor)
{
    snprintf(key, KEY_SIZE, "%d", descriptor);
    return key;
}

static void subscription_free(struct subscription *self)
{
    struct file_watcher *watcher = self->subscriber->watcher;
    list_remove(&self->in_folder);
    list_remove(&self->in_subscriber);
    self->subscriber->folder_count--;
    if (list_empty(&self->folder->subscriptions)) {
        char key[KEY_SIZE];
        inotify_rm_watch(watcher->fd, self->folder->descriptor);
        free(map_remove(&watcher->folders, key_of(key, self->folder->descriptor)));
    }
    free(self->label);
    free(self);
}

static void deliver(struct file_watcher *self, const struct inotify_event *event)
{
    if (event->mask & IN_Q_OVERFLOW) {
        list_each (subscriber, &self->subscribers, struct subscriber, link)
            subscriber->event(subscriber, "", IN_Q_OVERFLOW, 0);
        return;
    }
    char key[KEY_SIZE];
    struct watched_folder *folder = map_get(&self->folders, key_of(key, event->wd));
    if (!folder)
        return;
    list_each (subscription, &folder->subscriptions, struct subscription, in_folder) {
        if (event->mask & IN_IGNORED) {
            subscription_free(subscription);
        } else if (event->len > 0) {
            auto_free char *path = path_below(subscription->label, event->name);
            subscription->subscriber->event(subscription->subscriber, path, event->mask, event->cookie);
        }
    }
}

/* Reads only what is queued on entry, so that a busy writer cannot hold the loop. Returns whether there was any. */
static bool read_into_backlog(struct file_watcher *self)
{
    int queued = 0;
    if (self->fd < 0 || ioctl(self->fd, FIONREAD, &queued) < 0 || queued <= 0)
        return false;
    ssize_t size = read(self->fd, buffer_reserve(&self->backlog, (size_t)queued), (size_t)queued);
    if (size > 0)
        buffer_resize(&self->backlog, self->backlog.size + (size_t)size);
    return size > 0;
}

void file_watcher_catch_up(struct file_watcher *self)
{
    read_into_backlog(self);
    auto_buffer struct buffer events = self->backlog;
    self->backlog = (struct buffer){ 0 };
    for (size_t at = 0; at < events.size;) {
        const struct inotify_event *event = (const void *)(events.data + at);
        pthread_mutex_lock(&self->lock);
        deliver(self, event);
        pthread_mutex_unlock(&self->lock);
        at += sizeof *event + event->len;
    }
}

static void on_readable(void *arg, int events)
{
    (void)events;
    struct file_watcher *self = arg;
    file_watcher_catch_up(self);
    watch_set(self->readable, 0);
    timer_start(self->rest, REST_MS);
}

static void on_rested(void *arg)
{
    struct file_watcher *self = arg;
    if (self->backlog.size > 0)
        on_readable(self, 0);
    else
        watch_set(self->readable, UV_READABLE);
}

struct file_watcher *file_watcher_new(uv_loop_t *loop)
{
    struct file_watcher *self = xnew(struct file_watcher);
    self->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    list_init(&self->subscribers);
    self->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (self->fd < 0) {
        log_warning("no_inotify", "cause", strerror(errno), "effect", "workspaces are scanned after each call");
        return self;
    }
    self->host_limit = kernel_file_number(AT_FDCWD, "/proc/sys/fs/inotify/max_user_watches", "");
    self->rest = timer_new(loop, on_rested, self);
    self->readable = watch_new(loop, self->fd, on_readable, self);
    watch_set(self->readable, UV_READABLE);
    return self;
}

static void free_if_unused(struct file_watcher *self)
{
    if (!self->destroyed || !list_empty(&self->subscribers))
        return;
    map_free(&self->folders, NULL);
    buffer_free(&self->backlog);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

void file_watcher_destroy(struct file_watcher **address)
{
    struct file_watcher *self = take_ptr(address);
    if (!self)
        return;
    watch_destroy(&self->readable);
    timer_destroy(&self->rest);
    pthread_mutex_lock(&self->lock);
    fd_close(&self->fd);
    pthread_mutex_unlock(&self->lock);
    self->destroyed = true;
    free_if_unused(self);
}

void subscriber_join(struct subscriber *self, struct file_watcher *watcher)
{
    self->watcher = watcher;
    list_init(&self->folders);
    list_append(&watcher->subscribers, &self->link);
}

void subscriber_leave(struct subscriber *self)
{
    subscriber_forget(self, "");
    list_remove(&self->link);
    free_if_unused(self->watcher);
}

static struct subscription *subscription_for(struct subscriber *self, int descriptor)
{
    char key[KEY_SIZE];
    struct watched_folder *folder = map_get(&self->watcher->folders, key_of(key, descriptor));
    if (!folder) {
        folder = xnew(struct watched_folder);
        folder->descriptor = descriptor;
        list_init(&folder->subscriptions);
        map_put(&self->watcher->folders, key, folder);
    }
    list_each (subscription, &folder->subscriptions, struct subscription, in_folder)
        if (subscription->subscriber == self)
            return subscription;
    struct subscription *subscription = xnew(struct subscription);
    *subscription = (struct subscription){ .folder = folder, .subscriber = self };
    list_append(&folder->subscriptions, &subscription->in_folder);
    list_append(&self->folders, &subscription->in_subscriber);
    self->folder_count++;
    return subscription;
}

bool subscriber_has_room(const struct subscriber *self, size_t folder_count)
{
    struct file_watcher *watcher = self->watcher;
    pthread_mutex_lock(&watcher->lock);
    bool may_borrow = watcher->folders.count + folder_count <= watcher->host_limit / 2 + self->folder_count;
    pthread_mutex_unlock(&watcher->lock);
    return folder_count <= self->max_folders + (may_borrow ? self->borrowed_folders : 0);
}

int subscriber_add_folder(struct subscriber *self, int folder_fd, const char *label)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", folder_fd);
    pthread_mutex_lock(&self->watcher->lock);
    int descriptor = subscriber_has_room(self, self->folder_count + 1)
                         ? inotify_add_watch(self->watcher->fd, path, EVENTS_WANTED)
                         : -1;
    if (descriptor >= 0) {
        struct subscription *subscription = subscription_for(self, descriptor);
        free(subscription->label);
        subscription->label = xstrdup(label);
    }
    pthread_mutex_unlock(&self->watcher->lock);
    return descriptor < 0 ? -1 : 0;
}

void subscriber_forget(struct subscriber *self, const char *label)
{
    pthread_mutex_lock(&self->watcher->lock);
    size_t removed = 0;
    list_each (subscription, &self->folders, struct subscription, in_subscriber) {
        if (!path_within(subscription->label, label))
            continue;
        subscription_free(subscription);
        if (++removed % REMOVALS_PER_READ == 0 && read_into_backlog(self->watcher))
            timer_start(self->watcher->rest, REST_MS);
    }
    pthread_mutex_unlock(&self->watcher->lock);
}
