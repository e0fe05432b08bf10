#include "sandbox/changes/tree_watch.h"

#include "base/events.h"
#include "base/map.h"
#include "base/memory.h"
#include "sandbox/files/resolve.h"
#include "sandbox/files/walk.h"

#include <fcntl.h>
#include <string.h>

#define MAX_WAITING_FOLDERS 4096
#define MAX_NAMES_PER_SCAN 200000
#define MAX_FINDINGS 10000
/* A tree that is busier than this loses its watches, or it would fill the queue and the loop that all share. */
#define MAX_EVENTS_PER_SECOND 50000
/* Forgetting a moved folder looks at every watched one; this many cost as much as an event. */
#define FOLDERS_PER_EVENT 16
#define PATH_WORK_PER_EVENT 1024

struct scan_target {
    char *path;
    uint64_t appeared;
    int64_t since_us;
};

/* The folders asked for while the previous scan was running, which go to the pool together. */
struct scan {
    struct tree_watch *tree;
    struct file_root root;
    struct scan_target *targets;
    size_t target_count;
    uint64_t ticket;
    bool covers_everything;
    struct map removed; /* Paths that went away while it ran. Only the loop uses this. */

    struct walk walk;
    const struct scan_target *current;
    struct tree_finding *findings;
    size_t finding_count, findings_weight;
    size_t folder_count;
    bool met_limit;
    int result;
    struct error err;
};

struct tree_watch {
    struct subscriber subscriber;
    struct file_root root;
    char *top;
    const struct tree_rules *rules;
    void *arg;
    struct scan *running, *waiting;
    uint64_t last_ticket;
    uint64_t lost_at_ticket; /* Only a later scan of everything makes up for the loss. */
    uint64_t second, events_this_second;
    size_t unwatched_folders; /* How many there were at the last scan of everything, if they were too many. */
    bool complete;
    bool destroyed;
};

static void scan_free(struct scan *self)
{
    if (!self)
        return;
    for (size_t i = 0; i < self->target_count; i++)
        free(self->targets[i].path);
    for (size_t i = 0; i < self->finding_count; i++)
        free(self->findings[i].path);
    map_free(&self->removed, NULL);
    free(self->targets);
    free(self->findings);
    free(self);
}

static bool skips(const struct tree_watch *self, const char *name)
{
    return self->rules->skips_folder && self->rules->skips_folder(name);
}

static int depth_of(const char *path)
{
    int depth = *path != '\0';
    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

/* How many ordinary events or findings one with this path counts for. The loop goes over it for each of its folders. */
static size_t weight_of(const char *path)
{
    return 1 + strlen(path) * (size_t)depth_of(path) / PATH_WORK_PER_EVENT;
}

static void scan_enter(struct walk *walk, int folder_fd, const char *path)
{
    struct scan *self = container_of(walk, struct scan, walk);
    self->folder_count++;
    if (!self->met_limit && subscriber_add_folder(&self->tree->subscriber, folder_fd, path) < 0)
        self->met_limit = true;
}

static enum walk_step scan_visit(struct walk *walk, const struct walk_entry *entry)
{
    struct scan *self = container_of(walk, struct scan, walk);
    bool is_folder = S_ISDIR(entry->status.st_mode);
    if (is_folder && skips(self->tree, entry->name))
        return WALK_SKIP_CHILDREN;
    int64_t changed_us = entry->status.st_ctim.tv_sec * 1000000 + entry->status.st_ctim.tv_nsec / 1000;
    if (changed_us < self->current->since_us || self->findings_weight >= MAX_FINDINGS)
        return WALK_ON;
    self->findings_weight += weight_of(entry->path);
    if ((self->finding_count & (self->finding_count + 1)) == 0)
        self->findings = xrealloc(self->findings, (2 * self->finding_count + 1) * sizeof *self->findings);
    self->findings[self->finding_count++] = (struct tree_finding){
        .path = xstrdup(entry->path),
        .is_folder = is_folder,
        .changed_us = changed_us,
        .ticket = self->ticket,
        .appeared = self->current->appeared,
    };
    return WALK_ON;
}

static int scan_targets(struct scan *self)
{
    if (file_root_enter(&self->root, &self->err) < 0)
        return -1;
    auto_fd int top_fd = resolve_path(&self->root, self->tree->top, REACH_WRITABLE, O_PATH | O_DIRECTORY, &self->err);
    if (top_fd < 0)
        return -1;
    self->walk = (struct walk){ .budget = MAX_NAMES_PER_SCAN, .enter = scan_enter, .visit = scan_visit };
    for (size_t i = 0; i < self->target_count; i++) {
        self->current = &self->targets[i];
        self->walk.max_depth = self->tree->rules->max_depth - depth_of(self->current->path);
        auto_fd int fd = open_folder_beneath(top_fd, self->current->path);
        if (fd >= 0)
            walk_tree(&self->walk, fd, self->current->path);
        else if (!self->current->path[0])
            return path_error(&self->err, self->tree->top);
    }
    return 0;
}

static void scan_work(void *arg)
{
    struct scan *self = arg;
    self->result = scan_targets(self);
    file_root_leave();
    fd_close(&self->root.fd);
}

static void tree_free(struct tree_watch *self)
{
    subscriber_leave(&self->subscriber);
    scan_free(self->waiting);
    free(self->top);
    free(self);
}

static void scan_done(void *arg);

static void start_waiting_scan(struct tree_watch *self)
{
    if (self->running || !self->waiting)
        return;
    self->running = take_ptr(&self->waiting);
    self->running->root = file_root_copy(&self->root);
    /* Adding watches only to drop them again would cost more than the scan. */
    self->running->met_limit =
        self->unwatched_folders > 0 && !subscriber_has_room(&self->subscriber, self->unwatched_folders);
    pool_run(self->root.loop, scan_work, scan_done, self->running);
}

static void lose_track(struct tree_watch *self)
{
    self->complete = false;
    self->lost_at_ticket = self->last_ticket;
}

static bool was_removed(const struct scan *self, const char *path)
{
    auto_free char *ancestor = xstrdup(path);
    for (char *end = strchr(ancestor, '\0'); end; end = strrchr(ancestor, '/')) {
        *end = '\0';
        if (map_get(&self->removed, ancestor))
            return true;
    }
    return false;
}

static void scan_done(void *arg)
{
    struct scan *scan = arg;
    struct tree_watch *self = scan->tree;
    self->running = NULL;
    if (self->destroyed) {
        tree_free(self);
        scan_free(scan);
        return;
    }
    if (scan->result < 0 || scan->met_limit || scan->walk.exhausted)
        lose_track(self);
    else if (scan->covers_everything && scan->ticket > self->lost_at_ticket)
        self->complete = true;
    /* Watches that cover only part of a tree are of no use, and other sandboxes need them. */
    if (scan->met_limit)
        subscriber_forget(&self->subscriber, "");
    if (scan->covers_everything)
        self->unwatched_folders = scan->met_limit ? scan->folder_count : 0;
    for (size_t i = 0; i < scan->finding_count; i++) {
        scan->findings[i].has_more = scan->findings_weight >= MAX_FINDINGS;
        if (!was_removed(scan, scan->findings[i].path))
            self->rules->found(self->arg, &scan->findings[i]);
    }
    start_waiting_scan(self);
    self->rules->scanned(self->arg, scan->ticket, scan->result < 0 ? &scan->err : NULL);
    scan_free(scan);
}

static void ask_for_scan(struct tree_watch *self, const char *path, int64_t since_us)
{
    if (!self->waiting) {
        self->waiting = xnew(struct scan);
        self->waiting->tree = self;
    }
    struct scan *scan = self->waiting;
    scan->ticket = ++self->last_ticket;
    if (!*path && scan->covers_everything) {
        for (size_t i = 0; i < scan->target_count; i++)
            if (since_us < scan->targets[i].since_us)
                scan->targets[i].since_us = since_us;
        return;
    }
    scan->covers_everything |= !*path;
    scan->targets = xrealloc(scan->targets, (scan->target_count + 1) * sizeof *scan->targets);
    scan->targets[scan->target_count++] =
        (struct scan_target){ .path = xstrdup(path), .appeared = *path ? scan->ticket : 0, .since_us = since_us };
    start_waiting_scan(self);
}

static void on_folder_event(struct tree_watch *self, const char *path, uint32_t mask)
{
    if (mask & IN_MOVED_FROM)
        subscriber_forget(&self->subscriber, path);
    if (!(mask & (IN_CREATE | IN_MOVED_TO)) || depth_of(path) >= self->rules->max_depth)
        return;
    if (self->waiting && self->waiting->target_count >= MAX_WAITING_FOLDERS)
        lose_track(self);
    else
        ask_for_scan(self, path, 0);
}

static bool is_too_busy(struct tree_watch *self, const char *path, uint32_t mask)
{
    uint64_t second = uv_now(self->root.loop) / 1000;
    if (second != self->second)
        self->events_this_second = 0;
    self->second = second;
    bool moves_folder = (mask & IN_ISDIR) && (mask & IN_MOVED_FROM);
    self->events_this_second +=
        weight_of(path) * (1 + (moves_folder ? self->subscriber.folder_count / FOLDERS_PER_EVENT : 0));
    return self->events_this_second > MAX_EVENTS_PER_SECOND;
}

static void on_event(struct subscriber *subscriber, const char *path, uint32_t mask, uint32_t cookie)
{
    struct tree_watch *self = container_of(subscriber, struct tree_watch, subscriber);
    if (self->destroyed)
        return;
    if (is_too_busy(self, path, mask)) {
        subscriber_forget(subscriber, "");
        mask = IN_Q_OVERFLOW;
    }
    if ((mask & IN_ISDIR) && skips(self, basename(path)))
        return;
    if (self->running && (mask & (IN_DELETE | IN_MOVED_FROM)) && self->running->removed.count < MAX_FINDINGS)
        map_put(&self->running->removed, path, self);
    if (mask & IN_Q_OVERFLOW)
        lose_track(self);
    else if (mask & IN_ISDIR)
        on_folder_event(self, path, mask);
    self->rules->event(self->arg, path, mask, cookie);
}

struct tree_watch *tree_watch_new(struct file_watcher *watcher, const struct file_root *root, const char *top,
                                  const struct tree_rules *rules, void *arg)
{
    struct tree_watch *self = xnew(struct tree_watch);
    *self = (struct tree_watch){
        .subscriber = { .event = on_event,
                        .max_folders = rules->max_folders,
                        .borrowed_folders = rules->borrowed_folders },
        .root = *root,
        .top = xstrdup(top),
        .rules = rules,
        .arg = arg,
    };
    subscriber_join(&self->subscriber, watcher);
    return self;
}

void tree_watch_destroy(struct tree_watch **address)
{
    struct tree_watch *self = take_ptr(address);
    if (!self)
        return;
    self->destroyed = true;
    if (!self->running)
        tree_free(self);
}

uint64_t tree_watch_scan(struct tree_watch *self, int64_t since_us)
{
    ask_for_scan(self, "", since_us);
    return self->last_ticket;
}

uint64_t tree_watch_catch_up(struct tree_watch *self)
{
    file_watcher_catch_up(self->subscriber.watcher);
    return self->last_ticket;
}

bool tree_watch_is_complete(const struct tree_watch *self)
{
    return self->complete;
}
