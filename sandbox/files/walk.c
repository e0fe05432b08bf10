#include "sandbox/files/walk.h"

#include "base/memory.h"
#include "base/string_list.h"
#include "sandbox/files/resolve.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#define FEWEST_REMEMBERED_NAMES 256
#define MAX_REMEMBERED_BYTES (8 << 20) /* Of one folder. */

char *path_below(const char *folder, const char *name)
{
    bool needs_slash = *folder && *name && folder[strlen(folder) - 1] != '/';
    return xasprintf("%s%s%s", folder, needs_slash ? "/" : "", name);
}

bool path_within(const char *path, const char *folder)
{
    size_t size = strlen(folder);
    return size == 0 || (strncmp(path, folder, size) == 0 && (path[size] == '\0' || path[size] == '/'));
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void read_names(struct walk *self, int folder_fd, struct strings *names)
{
    auto_fd int fd = fcntl(folder_fd, F_DUPFD_CLOEXEC, 0);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        self->error = errno;
        return;
    }
    take_fd(&fd);
    for (const struct dirent *entry; (errno = 0, entry = readdir(folder));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        if (self->budget == 0) {
            self->exhausted = true;
            break;
        }
        self->budget--;
        strings_add(names, entry->d_name);
    }
    if (errno != 0 && errno != ENOENT)
        self->error = errno;
    closedir(folder);
    if (names->count > 1)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
}

bool walk_memory_is_empty(const struct walk_memory *self)
{
    for (size_t i = 0; i < COUNT_OF(self->folders); i++)
        if (self->folders[i].names.count > 0)
            return false;
    return true;
}

void walk_memory_free(struct walk_memory *self)
{
    for (size_t i = 0; i < COUNT_OF(self->folders); i++)
        strings_free(&self->folders[i].names);
    *self = (struct walk_memory){ 0 };
}

/* Takes the names out of the walk's memory, or else reads them. */
static struct remembered_folder open_names(struct walk *self, int folder_fd)
{
    struct remembered_folder folder = { 0 };
    struct stat status;
    if (self->memory && fstat(folder_fd, &status) == 0) {
        for (size_t i = 0; i < COUNT_OF(self->memory->folders); i++) {
            struct remembered_folder *known = &self->memory->folders[i];
            if (known->device == status.st_dev && stamp_matches(&known->stamp, &status)) {
                folder = *known;
                *known = (struct remembered_folder){ 0 };
                return folder;
            }
        }
        folder = (struct remembered_folder){ .device = status.st_dev, .stamp = stamp_of(&status, false) };
        stamp_settle(&folder.stamp);
    }
    read_names(self, folder_fd, &folder.names);
    size_t bytes = 0;
    for (size_t i = 0; self->memory && i < folder.names.count; i++)
        bytes += strlen(folder.names.items[i]);
    if (self->exhausted || self->error || bytes > MAX_REMEMBERED_BYTES)
        folder.stamp = (struct file_stamp){ 0 };
    return folder;
}

static void remember(struct walk *self, struct remembered_folder *folder)
{
    for (size_t i = 0; self->memory && i < COUNT_OF(self->memory->folders); i++) {
        if (folder->stamp.inode == 0 || folder->names.count < FEWEST_REMEMBERED_NAMES)
            return;
        if (self->memory->folders[i].names.count == 0) {
            self->memory->folders[i] = *folder;
            *folder = (struct remembered_folder){ 0 };
        }
    }
}

static size_t first_not_before(const struct strings *names, const char *name)
{
    size_t low = 0, high = names->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(names->items[middle], name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool walk_folder(struct walk *self, int folder_fd, const char *prefix, const char *after, int depth);

/* `rest` is NULL, unless the walk's `after` is this entry or lies below it: then it is the way down from here. */
static bool walk_entry(struct walk *self, struct walk_entry *entry, const char *rest, int depth)
{
    if (fstatat(entry->folder_fd, entry->name, &entry->status, AT_SYMLINK_NOFOLLOW) < 0) {
        self->error = errno == ENOENT ? self->error : errno;
        return true;
    }
    enum walk_step step = rest ? WALK_ON : self->visit(self, entry);
    /* Whatever has not been taken out by now is out of date, or was for another walk. */
    if (step == WALK_STOP && self->memory)
        walk_memory_free(self->memory);
    if (step != WALK_ON || !S_ISDIR(entry->status.st_mode) || depth >= self->max_depth)
        return step != WALK_STOP;
    auto_fd int child_fd = open_folder_beneath(entry->folder_fd, entry->name);
    return child_fd < 0 || walk_folder(self, child_fd, entry->path, rest ? rest : "", depth + 1);
}

/* Returns false once the visitor has asked to stop. */
static bool walk_folder(struct walk *self, int folder_fd, const char *prefix, const char *after, int depth)
{
    if (self->enter)
        self->enter(self, folder_fd, prefix);
    struct remembered_folder folder = open_names(self, folder_fd);
    auto_free char *passed = xmemdup(after, strcspn(after, "/"));
    const char *rest = after + strlen(passed) + (after[strlen(passed)] == '/');
    bool goes_on = true;
    for (size_t i = first_not_before(&folder.names, passed); goes_on && i < folder.names.count; i++) {
        auto_free char *path = path_below(prefix, folder.names.items[i]);
        struct walk_entry entry = { .folder_fd = folder_fd, .name = folder.names.items[i], .path = path };
        goes_on = walk_entry(self, &entry, strcmp(entry.name, passed) == 0 ? rest : NULL, depth);
    }
    if (!goes_on)
        remember(self, &folder);
    strings_free(&folder.names);
    return goes_on;
}

void walk_tree(struct walk *self, int folder_fd, const char *prefix)
{
    walk_folder(self, folder_fd, prefix, self->after ? self->after : "", 1);
}
