#include "sandbox/changes/change_log.h"

#include "base/memory.h"

#include <search.h>
#include <string.h>
#include <sys/inotify.h>

/* Of each set. */
#define MAX_PATHS 10000
#define MAX_BYTES (1 << 20)

/* A folder's path ends with a slash, so that it sorts first among all that is below it. */
struct member {
    char *path;
    bool is_new; /* Nothing had this path when the log began. */
};

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct member *)a)->path, ((const struct member *)b)->path);
}

static int compare_prefix(const void *prefix, const void *member)
{
    return strncmp(prefix, ((const struct member *)member)->path, strlen(prefix));
}

static void member_free(void *member)
{
    free(((struct member *)member)->path);
    free(member);
}

static struct member *find(const struct path_set *set, const char *path)
{
    struct member **found = tfind(&(struct member){ .path = (char *)path }, &set->tree, compare_paths);
    return found ? *found : NULL;
}

static void put(struct change_log *self, struct path_set *set, const char *path, bool is_new)
{
    if (find(set, path))
        return;
    if (set->count == MAX_PATHS || set->bytes > MAX_BYTES) {
        self->is_incomplete = true;
        return;
    }
    struct member *member = xnew(struct member);
    *member = (struct member){ xstrdup(path), is_new };
    if (!tsearch(member, &set->tree, compare_paths))
        abort();
    set->count++;
    set->bytes += strlen(path);
}

static void drop(struct path_set *set, struct member *member)
{
    if (!member)
        return;
    tdelete(member, &set->tree, compare_paths);
    set->count--;
    set->bytes -= strlen(member->path);
    member_free(member);
}

static void drop_below(struct path_set *set, const char *prefix)
{
    for (struct member **found; (found = tfind(prefix, &set->tree, compare_prefix));)
        drop(set, *found);
}

/* What is made in a new folder may go before that is watched, so its creation need not have been seen. */
static bool lies_in_new_folder(const struct change_log *self, const char *path)
{
    auto_free char *folder = xstrdup(path);
    for (char *slash; (slash = memrchr(folder, '/', strlen(folder) - 1));) {
        slash[1] = '\0';
        if (find(&self->present, folder))
            return true;
    }
    return false;
}

static void note_arrival(struct change_log *self, const char *path, uint32_t mask)
{
    if (mask & IN_ISDIR) {
        if (!lies_in_new_folder(self, path))
            put(self, &self->present, path, true);
        return;
    }
    struct member *deleted = find(&self->deleted, path);
    /* A rename does not tell whether it replaced a file. */
    put(self, &self->present, path, !deleted && ((mask & IN_CREATE) || lies_in_new_folder(self, path)));
    drop(&self->deleted, deleted);
}

static void note_departure(struct change_log *self, const char *path, uint32_t mask)
{
    struct member *known = find(&self->present, path);
    bool was_new = known ? known->is_new : lies_in_new_folder(self, path);
    drop(&self->present, known);
    if (mask & IN_ISDIR)
        drop_below(&self->present, path);
    /* Only an empty folder can be deleted, so its files have been named already. */
    if (!was_new && (!(mask & IN_ISDIR) || (mask & IN_MOVED_FROM)))
        put(self, &self->deleted, path, false);
}

void change_log_add(struct change_log *self, const char *path, uint32_t mask)
{
    auto_free char *key = xasprintf("%s%s", path, mask & IN_ISDIR ? "/" : "");
    if (mask & (IN_DELETE | IN_MOVED_FROM))
        note_departure(self, key, mask);
    else if (mask & (IN_CREATE | IN_MOVED_TO) || (mask & IN_MODIFY && !(mask & IN_ISDIR)))
        note_arrival(self, key, mask);
}

void change_log_withdraw(struct change_log *self, const char *path)
{
    auto_free char *prefix = xasprintf("%s%s", path, *path ? "/" : "");
    drop(&self->present, find(&self->present, path));
    drop_below(&self->present, prefix);
}

static void collect_path(const void *node, VISIT visit, void *paths)
{
    if (visit == postorder || visit == leaf)
        strings_add(paths, (*(const struct member *const *)node)->path);
}

static void collect_file(const void *node, VISIT visit, void *paths)
{
    const char *path = (*(const struct member *const *)node)->path;
    if (path[strlen(path) - 1] != '/')
        collect_path(node, visit, paths);
}

struct file_changes change_log_read(const struct change_log *self)
{
    struct file_changes changes = { .is_incomplete = self->is_incomplete };
    twalk_r(self->present.tree, collect_file, &changes.changed);
    twalk_r(self->deleted.tree, collect_path, &changes.deleted);
    return changes;
}

void change_log_free(struct change_log *self)
{
    tdestroy(self->present.tree, member_free);
    tdestroy(self->deleted.tree, member_free);
    *self = (struct change_log){ 0 };
}

void file_changes_free(struct file_changes *self)
{
    strings_free(&self->changed);
    strings_free(&self->deleted);
}
