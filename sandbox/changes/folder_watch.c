#include "sandbox/changes/folder_watch.h"

#include "base/buffer.h"
#include "base/events.h"
#include "base/memory.h"
#include "sandbox/changes/tree_watch.h"
#include "sandbox/files/resolve.h"

#include <string.h>

#define MAX_WATCHED_FOLDERS 2048
#define MAX_QUEUED_BYTES (4 << 20)

struct folder_watch {
    struct tree_watch *tree;
    const struct folder_watch_events *events;
    void *arg;
    bool ready;
    uint32_t upload_cookie;
    bool upload_replaces;
    /* Changes wait here, as pairs of C strings, because the owner may not act inside an inotify callback. */
    struct buffer queue;
    struct timer *flush;
    bool *destroyed_while_flushing;
};

static void enqueue(struct folder_watch *self, const char *kind, const char *path)
{
    if (self->queue.size < MAX_QUEUED_BYTES) {
        buffer_append(&self->queue, kind, strlen(kind) + 1);
        buffer_append(&self->queue, path, strlen(path) + 1);
    }
}

static bool name_starts(const char *path, const char *prefix)
{
    return strncmp(basename(path), prefix, strlen(prefix)) == 0;
}

/* The kernel reports the mode and attributes of a draft that has no name yet under "#inode". */
static bool is_nameless(const char *path)
{
    const char *name = basename(path);
    return name[0] == '#' && name[1] != '\0' && name[1 + strspn(name + 1, "0123456789")] == '\0';
}

static void on_event(void *arg, const char *path, uint32_t mask, uint32_t cookie)
{
    static const struct {
        uint32_t mask;
        const char *kind;
    } kinds[] = {
        { IN_CREATE | IN_MOVED_TO, "create" }, { IN_MODIFY, "write" }, { IN_DELETE, "remove" },
        { IN_MOVED_FROM, "rename" },           { IN_ATTRIB, "chmod" },
    };
    struct folder_watch *self = arg;
    if (!self->ready)
        return;
    timer_start(self->flush, 0);
    if (name_starts(path, UPLOAD_NAME_PREFIX)) {
        self->upload_cookie = cookie;
        self->upload_replaces = name_starts(path, REPLACEMENT_NAME_PREFIX);
        return;
    }
    /* An upload is renamed into place, but to its watchers it is a write. */
    if ((mask & IN_MOVED_TO) && cookie == self->upload_cookie)
        mask = IN_MODIFY | (self->upload_replaces ? 0 : IN_CREATE);
    if ((mask & IN_ATTRIB) && is_nameless(path))
        return;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (mask & kinds[i].mask)
            enqueue(self, kinds[i].kind, path);
}

static void on_found(void *arg, const struct tree_finding *finding)
{
    struct folder_watch *self = arg;
    if (!self->ready || name_starts(finding->path, UPLOAD_NAME_PREFIX))
        return;
    enqueue(self, "create", finding->path);
    if (!finding->is_folder)
        enqueue(self, "write", finding->path);
}

static void fail(struct folder_watch *self, const struct error *err)
{
    tree_watch_destroy(&self->tree);
    timer_stop(self->flush);
    self->events->failed(self->arg, err);
}

static void on_flush(void *arg)
{
    struct folder_watch *self = arg;
    auto_buffer struct buffer queue = self->queue;
    self->queue = (struct buffer){ 0 };
    bool destroyed = false;
    self->destroyed_while_flushing = &destroyed;
    for (size_t at = 0; at < queue.size;) {
        const char *kind = queue.data + at, *path = kind + strlen(kind) + 1;
        at += strlen(kind) + strlen(path) + 2;
        self->events->changed(self->arg, kind, path);
        if (destroyed)
            return;
    }
    self->destroyed_while_flushing = NULL;
    if (queue.size >= MAX_QUEUED_BYTES || !tree_watch_is_complete(self->tree)) {
        struct error err;
        error_set(&err, ERR_UNAVAILABLE, "changes were lost: they came too fast, or there are more than %d folders",
                  MAX_WATCHED_FOLDERS);
        fail(self, &err);
    }
}

static void on_scanned(void *arg, uint64_t ticket, const struct error *err)
{
    (void)ticket;
    struct folder_watch *self = arg;
    struct error limit;
    if (self->ready) {
        timer_start(self->flush, 0);
    } else if (err) {
        fail(self, err);
    } else if (!tree_watch_is_complete(self->tree)) {
        error_set(&limit, ERR_TOO_LARGE, "a watch covers at most %d folders, within the host's inotify limits",
                  MAX_WATCHED_FOLDERS);
        fail(self, &limit);
    } else {
        tree_watch_catch_up(self->tree);
        self->ready = true;
        self->events->ready(self->arg);
    }
}

#define RULES(depth)                                                                                                   \
    {                                                                                                                  \
        .max_depth = (depth), .max_folders = MAX_WATCHED_FOLDERS, .event = on_event, .found = on_found,                \
        .scanned = on_scanned                                                                                          \
    }

struct folder_watch *folder_watch_new(struct file_watcher *watcher, const struct file_root *root, const char *path,
                                      bool recursive, const struct folder_watch_events *events, void *arg)
{
    static const struct tree_rules flat = RULES(1), deep = RULES(FILES_MAX_DEPTH);
    struct folder_watch *self = xnew(struct folder_watch);
    self->events = events;
    self->arg = arg;
    self->flush = timer_new(root->loop, on_flush, self);
    self->tree = tree_watch_new(watcher, root, path, recursive ? &deep : &flat, self);
    tree_watch_scan(self->tree, INT64_MAX);
    return self;
}

void folder_watch_destroy(struct folder_watch **address)
{
    auto_free struct folder_watch *self = take_ptr(address);
    if (!self)
        return;
    if (self->destroyed_while_flushing)
        *self->destroyed_while_flushing = true;
    tree_watch_destroy(&self->tree);
    timer_destroy(&self->flush);
    buffer_free(&self->queue);
}
