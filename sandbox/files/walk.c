#include "sandbox/files/walk.h"

#include "base/memory.h"
#include "base/string_list.h"
#include "sandbox/files/resolve.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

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

/* Returns false once the visitor has asked to stop. */
static bool walk_folder(struct walk *self, int folder_fd, const char *prefix, int depth)
{
    if (self->enter)
        self->enter(self, folder_fd, prefix);
    auto_strings struct strings names = { 0 };
    read_names(self, folder_fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        auto_free char *path = path_below(prefix, names.items[i]);
        struct walk_entry entry = { .folder_fd = folder_fd, .name = names.items[i], .path = path };
        if (fstatat(folder_fd, entry.name, &entry.status, AT_SYMLINK_NOFOLLOW) < 0) {
            self->error = errno == ENOENT ? self->error : errno;
            continue;
        }
        enum walk_step step = self->visit(self, &entry);
        if (step == WALK_STOP)
            return false;
        if (step == WALK_SKIP_CHILDREN || !S_ISDIR(entry.status.st_mode) || depth >= self->max_depth)
            continue;
        auto_fd int child_fd = open_folder_beneath(folder_fd, entry.name);
        if (child_fd >= 0 && !walk_folder(self, child_fd, path, depth + 1))
            return false;
    }
    return true;
}

void walk_tree(struct walk *self, int folder_fd, const char *prefix)
{
    walk_folder(self, folder_fd, prefix, 1);
}
