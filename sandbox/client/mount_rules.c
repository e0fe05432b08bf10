#include "sandbox/client/mount_rules.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "sandbox/client/jail.h"
#include "sandbox/limits/confine.h"

#include <assert.h>
#include <limits.h>
#include <string.h>

/* No mount may cover one of these. */
static const struct {
    const char *path;
    bool closed; /* Nor lie inside it. */
} reserved[] = {
    { "/proc", true },      { "/dev", true },      { SANDBOX_LIBEXEC, true },    { FORBID_EXEC_FOLDER, true },
    { "/tmp", false },      { "/var/tmp", false }, { SANDBOX_WORKSPACE, false }, { SANDBOX_HOME, false },
    { SANDBOX_RUN, false },
};

struct entry {
    const char *host_path, *inside_path;
};

static bool contains(const char *folder, const char *path)
{
    size_t size = strlen(folder);
    return strncmp(folder, path, size) == 0 && (path[size] == '/' || path[size] == '\0');
}

/* Drops empty and "." parts, so "/" becomes "". */
static int tidy(const char *path, struct buffer *out, struct error *err)
{
    auto_free char *copy = xstrdup(path);
    char *rest = copy;
    for (const char *part; (part = strsep(&rest, "/"));) {
        if (strcmp(part, "..") == 0)
            return error_set_code(err, ERR_INVALID, "bad_mount", "cannot mount at %s: the path holds \"..\"", path);
        if (part[0] && strcmp(part, ".") != 0)
            buffer_printf(out, "/%s", part);
    }
    return 0;
}

static int add_inside_path(const struct jail_mount *mount, struct strings *paths, struct error *err)
{
    const char *path = mount->inside_path ? mount->inside_path : mount->host_path;
    if (mount->host_path[0] != '/' || path[0] != '/' || strlen(mount->host_path) >= PATH_MAX ||
        strlen(path) >= PATH_MAX)
        return error_set_code(err, ERR_INVALID, "bad_mount",
                              "cannot mount %.200s at %.200s: both must be absolute paths of under %d bytes",
                              mount->host_path, path, PATH_MAX);
    auto_buffer struct buffer tidied = { 0 };
    if (tidy(path, &tidied, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (contains(buffer_text(&tidied), reserved[i].path) ||
            (reserved[i].closed && contains(reserved[i].path, buffer_text(&tidied))))
            return error_set_code(err, ERR_INVALID, "bad_mount",
                                  "cannot mount at %s: the sandbox has its own %s; choose another place, such as /data",
                                  path, reserved[i].path);
    strings_add(paths, buffer_text(&tidied));
    return 0;
}

static int by_inside_path(const void *a, const void *b)
{
    return strcmp(((const struct entry *)a)->inside_path, ((const struct entry *)b)->inside_path);
}

int mount_rules_list(const struct jail_mount *mounts, size_t count, struct strings *out, struct error *err)
{
    if (count > JAIL_MAX_MOUNTS)
        return error_set_code(err, ERR_INVALID, "bad_mount", "a sandbox takes at most %d mounts", JAIL_MAX_MOUNTS);
    auto_strings struct strings inside_paths = { 0 };
    struct entry entries[JAIL_MAX_MOUNTS];
    for (size_t i = 0; i < count; i++) {
        if (add_inside_path(&mounts[i], &inside_paths, err) < 0)
            return -1;
        assert(inside_paths.items);
        entries[i] = (struct entry){ mounts[i].host_path, inside_paths.items[i] };
    }
    qsort(entries, count, sizeof entries[0], by_inside_path);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || by_inside_path(&entries[i - 1], &entries[i]) != 0) {
            strings_add(out, entries[i].host_path);
            strings_add(out, entries[i].inside_path);
        } else if (strcmp(entries[i - 1].host_path, entries[i].host_path) != 0) {
            return error_set_code(err, ERR_INVALID, "bad_mount", "cannot mount both %s and %s at %s",
                                  entries[i - 1].host_path, entries[i].host_path, entries[i].inside_path);
        }
    }
    return 0;
}

int jail_check_mounts(const struct jail_mount *mounts, size_t count, struct error *err)
{
    auto_strings struct strings unused = { 0 };
    return mount_rules_list(mounts, count, &unused, err);
}
