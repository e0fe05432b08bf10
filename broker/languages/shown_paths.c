#include "broker/languages/shown_paths.h"

#include "base/memory.h"

#include <dirent.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>

enum { MAX_LINK_HOPS = 16, MAX_NAMESPACE_DEPTH = 3 };

static const char *const base_system[] = { "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives" };
static const char *const program_parts[] = { "bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg" };
/* Folders that many things share, and marks of a folder that holds someone's own files. */
static const char *const shared_folders[] = { "/opt", "/srv", "/var", "/tmp", "/var/tmp", "/mnt", "/home", "/snap" };
static const char *const private_marks[] = { ".git", ".ssh", ".env", "pyproject.toml", "setup.py", "requirements.txt" };

bool path_is_within(const char *path, const char *folder)
{
    size_t size = strlen(folder);
    return strncmp(path, folder, size) == 0 && (path[size] == '\0' || path[size] == '/');
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && slash != path ? xmemdup(path, (size_t)(slash - path)) : xstrdup("/");
}

bool path_is_shown(const struct strings *shown, const char *path)
{
    for (size_t i = 0; i < COUNT_OF(base_system); i++)
        if (path_is_within(path, base_system[i]))
            return true;
    for (size_t i = 0; i < shown->count; i++)
        if (path_is_within(path, shown->items[i]))
            return true;
    return false;
}

/* Resolves ".", ".." and doubled slashes by name, as a mount point must be plain. */
static char *normalise(const char *path)
{
    char *plain = xcalloc(strlen(path) + 2, 1);
    size_t size = 0;
    while (*(path += strspn(path, "/"))) {
        size_t length = strcspn(path, "/");
        if (length == 2 && strncmp(path, "..", 2) == 0) {
            while (size > 0 && plain[--size] != '/') {
            }
        } else if (length != 1 || *path != '.') {
            plain[size++] = '/';
            memcpy(plain + size, path, length);
            size += length;
        }
        path += length;
    }
    plain[size] = '\0';
    return plain;
}

void show_path(struct strings *shown, const char *path)
{
    auto_free char *plain = normalise(path);
    if (*plain && !path_is_shown(shown, plain) && access(plain, F_OK) == 0)
        strings_add(shown, plain);
}

static bool holds(const char *folder, const char *name)
{
    auto_free char *path = xasprintf("%s/%s", folder, name);
    return access(path, F_OK) == 0;
}

static bool holds_home(const char *folder, const char *home)
{
    if (!home)
        return false;
    auto_free char *state = xasprintf("%s/.local/state", home);
    return path_is_within(state, folder);
}

static bool holds_more_than_programs(const char *prefix)
{
    for (size_t i = 0; i < COUNT_OF(shared_folders); i++)
        if (strcmp(prefix, shared_folders[i]) == 0)
            return true;
    for (size_t i = 0; i < COUNT_OF(private_marks); i++)
        if (holds(prefix, private_marks[i]))
            return true;
    const struct passwd *user = getpwuid(geteuid());
    return holds_home(prefix, getenv("HOME")) || holds_home(prefix, user ? user->pw_dir : NULL);
}

static void show_prefix_as_named(struct strings *shown, const char *prefix)
{
    if (strcmp(prefix, "/") == 0 || path_is_shown(shown, prefix))
        return;
    if (!holds_more_than_programs(prefix)) {
        show_path(shown, prefix);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(program_parts); i++) {
        auto_free char *part = xasprintf("%s/%s", prefix, program_parts[i]);
        show_path(shown, part);
    }
}

void show_prefix(struct strings *shown, const char *prefix)
{
    auto_free char *real = realpath(prefix, NULL);
    if (!real)
        return;
    show_prefix_as_named(shown, real);
    show_prefix_as_named(shown, prefix);
}

/* Whether `name` in `folder` is a module, or holds one within `depth` levels, as a namespace package does. */
static bool is_importable(const char *folder, const char *name, int depth)
{
    const char *dot = strchr(name, '.');
    if (dot)
        return dot != name && (strcmp(dot, ".py") == 0 || strcmp(strrchr(name, '.'), ".so") == 0);
    auto_free char *path = xasprintf("%s/%s", folder, name);
    DIR *listing = depth > 0 ? opendir(path) : NULL;
    bool found = false;
    for (const struct dirent *entry; listing && !found && (entry = readdir(listing));)
        found = is_importable(path, entry->d_name, depth - 1);
    if (listing)
        closedir(listing);
    return found;
}

void show_modules(struct strings *shown, const char *path)
{
    if (*path != '/' || path_is_shown(shown, path))
        return;
    if (!holds_more_than_programs(path)) {
        show_path(shown, path);
        return;
    }
    DIR *listing = opendir(path);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        auto_free char *module = xasprintf("%s/%s", path, entry->d_name);
        if (is_importable(path, entry->d_name, MAX_NAMESPACE_DEPTH))
            show_path(shown, module);
    }
    if (listing)
        closedir(listing);
}

/* NULL unless `path` is a link. */
static char *follow_link(const char *path)
{
    char target[PATH_MAX];
    ssize_t size = readlink(path, target, sizeof target - 1);
    if (size <= 0)
        return NULL;
    target[size] = '\0';
    auto_free char *folder = path_parent(path);
    auto_free char *joined = xasprintf("%s/%s", target[0] == '/' ? "" : folder, target);
    return normalise(joined);
}

void show_program(struct strings *shown, const char *program)
{
    auto_free char *hop = xstrdup(program);
    for (int i = 0; hop && i < MAX_LINK_HOPS; i++) {
        char *next = follow_link(hop);
        auto_free char *folder = path_parent(hop);
        auto_free char *prefix = path_parent(folder);
        /* A lone link, such as one in ~/.local/bin, does not make its surroundings part of the program. */
        bool installed_here = !next || holds(prefix, "pyvenv.cfg");
        if (installed_here && strcmp(strrchr(folder, '/'), "/bin") == 0)
            show_prefix(shown, prefix);
        if (!next || !path_is_within(next, prefix))
            show_path(shown, hop);
        free(hop);
        hop = next;
    }
    /* A link that stays within its prefix is shown by now; this catches one whose prefix was not. */
    show_path(shown, program);
}
