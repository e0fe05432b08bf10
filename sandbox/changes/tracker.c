#include "sandbox/changes/tracker.h"

#include "base/list.h"
#include "base/memory.h"
#include "sandbox/changes/tree_watch.h"
#include "sandbox/files/resolve.h"
#include "sandbox/files/walk.h"

#include <string.h>
#include <time.h>

#define ASSURED_FOLDERS 8192
#define MOST_FOLDERS 32768

struct file_tracker {
    struct tree_watch *tree;
    struct list marks;
    uint64_t scanned_ticket;
};

struct file_mark {
    struct file_tracker *tracker; /* NULL once that is destroyed. */
    struct list link;
    int64_t began_us;
    uint64_t began_ticket;
    bool missed_events;
    struct change_log log;

    uint64_t rescan_ticket; /* What earlier scans found may have gone unnoticed. */
    uint64_t awaited_ticket;
    file_changes_fn *done;
    void *arg;
};

bool tracker_skips_folder(const char *folder_name)
{
    static const char *const package_folders[] = { "node_modules", "__pycache__", "site-packages", "dist-packages" };
    for (size_t i = 0; i < COUNT_OF(package_folders); i++)
        if (strcmp(folder_name, package_folders[i]) == 0)
            return true;
    /* The workspace is also the home folder, where any program may keep a dot-folder of its own. */
    static const char *const project_folders[] = { ".github",       ".gitlab",    ".gitea",     ".forgejo",
                                                   ".circleci",     ".ci",        ".buildkite", ".husky",
                                                   ".devcontainer", ".changeset", ".storybook", ".vscode",
                                                   ".well-known" };
    for (size_t i = 0; i < COUNT_OF(project_folders); i++)
        if (strcmp(folder_name, project_folders[i]) == 0)
            return false;
    return folder_name[0] == '.';
}

/* Files are stamped from this clock, which lags the precise one by up to a tick. */
static int64_t file_clock_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void mark_report(struct file_mark *self)
{
    struct file_changes changes = change_log_read(&self->log);
    changes.is_incomplete |= self->missed_events;
    file_changes_fn *done = self->done;
    void *arg = self->arg;
    file_mark_drop(&self);
    done(arg, &changes);
    file_changes_free(&changes);
}

static bool is_upload(const char *path)
{
    return strncmp(basename(path), UPLOAD_NAME_PREFIX, strlen(UPLOAD_NAME_PREFIX)) == 0;
}

static void on_event(void *arg, const char *path, uint32_t mask, uint32_t cookie)
{
    (void)cookie;
    struct file_tracker *self = arg;
    list_each (mark, &self->marks, struct file_mark, link) {
        if (mask & IN_Q_OVERFLOW)
            mark->missed_events = true;
        else if (!mark->done && !is_upload(path))
            change_log_add(&mark->log, path, mask);
        else if (mask & (IN_DELETE | IN_MOVED_FROM))
            change_log_withdraw(&mark->log, path);
    }
}

static void on_found(void *arg, const struct tree_finding *finding)
{
    struct file_tracker *self = arg;
    list_each (mark, &self->marks, struct file_mark, link) {
        if (finding->ticket < mark->rescan_ticket ||
            (finding->appeared <= mark->began_ticket && finding->changed_us < mark->began_us))
            continue;
        mark->log.is_incomplete |= finding->has_more;
        if (!finding->is_folder && !is_upload(finding->path))
            change_log_add(&mark->log, finding->path, IN_MODIFY);
    }
}

static struct file_mark *first_answerable(struct file_tracker *self)
{
    list_each (mark, &self->marks, struct file_mark, link)
        if (mark->done && mark->awaited_ticket <= self->scanned_ticket)
            return mark;
    return NULL;
}

/* The marks move to a list of their own first, since a callback may drop other marks or destroy the tracker. */
static void report_answerable(struct file_tracker *self)
{
    struct list ready;
    list_init(&ready);
    for (struct file_mark *mark; (mark = first_answerable(self));) {
        list_remove(&mark->link);
        list_append(&ready, &mark->link);
    }
    while (!list_empty(&ready))
        mark_report(list_first(&ready, struct file_mark, link));
}

static void on_scanned(void *arg, uint64_t ticket, const struct error *err)
{
    (void)err;
    struct file_tracker *self = arg;
    self->scanned_ticket = ticket;
    /* Files that went away during the scan must not be reported. */
    tree_watch_catch_up(self->tree);
    if (!tree_watch_is_complete(self->tree))
        list_each (mark, &self->marks, struct file_mark, link)
            mark->missed_events = true;
    report_answerable(self);
}

static const struct tree_rules rules = {
    .max_depth = FILES_MAX_DEPTH,
    .max_folders = ASSURED_FOLDERS,
    .borrowed_folders = MOST_FOLDERS - ASSURED_FOLDERS,
    .skips_folder = tracker_skips_folder,
    .event = on_event,
    .found = on_found,
    .scanned = on_scanned,
};

struct file_tracker *file_tracker_new(struct file_watcher *watcher, const struct file_root *root)
{
    struct file_tracker *self = xnew(struct file_tracker);
    list_init(&self->marks);
    self->tree = tree_watch_new(watcher, root, FILES_WORKSPACE, &rules, self);
    tree_watch_scan(self->tree, file_clock_us());
    return self;
}

void file_tracker_destroy(struct file_tracker **address)
{
    auto_free struct file_tracker *self = take_ptr(address);
    if (!self)
        return;
    tree_watch_catch_up(self->tree);
    tree_watch_destroy(&self->tree);
    list_each (mark, &self->marks, struct file_mark, link) {
        mark->tracker = NULL;
        if (!mark->done)
            list_remove(&mark->link);
    }
    self->scanned_ticket = UINT64_MAX;
    report_answerable(self);
}

struct file_mark *file_tracker_begin(struct file_tracker *self)
{
    struct file_mark *mark = xnew(struct file_mark);
    mark->tracker = self;
    mark->began_ticket = tree_watch_catch_up(self->tree);
    mark->began_us = file_clock_us();
    /* A first scan that is still running will find this call's files by their times. */
    mark->missed_events = self->scanned_ticket > 0 && !tree_watch_is_complete(self->tree);
    list_append(&self->marks, &mark->link);
    return mark;
}

void file_mark_end(struct file_mark *self, file_changes_fn *done, void *arg)
{
    struct file_tracker *tracker = self->tracker;
    if (tracker) {
        self->awaited_ticket = tree_watch_catch_up(tracker->tree);
        if (self->missed_events || (tracker->scanned_ticket > 0 && !tree_watch_is_complete(tracker->tree))) {
            /* Deletions may have been missed too, so the scan starts from nothing. */
            change_log_withdraw(&self->log, "");
            self->log.is_incomplete = true;
            self->awaited_ticket = self->rescan_ticket = tree_watch_scan(tracker->tree, self->began_us);
        }
    }
    self->done = done;
    self->arg = arg;
    if (!tracker || self->awaited_ticket <= tracker->scanned_ticket)
        mark_report(self);
}

void file_tracker_settle(struct file_tracker *self, file_changes_fn *done, void *arg)
{
    struct file_mark *mark = xnew(struct file_mark);
    *mark = (struct file_mark){ .tracker = self,
                                .rescan_ticket = UINT64_MAX,
                                .awaited_ticket = tree_watch_catch_up(self->tree),
                                .done = done,
                                .arg = arg };
    list_append(&self->marks, &mark->link);
    if (mark->awaited_ticket <= self->scanned_ticket)
        mark_report(mark);
}

void file_mark_drop(struct file_mark **address)
{
    auto_free struct file_mark *self = take_ptr(address);
    if (!self)
        return;
    list_remove(&self->link);
    change_log_free(&self->log);
}
