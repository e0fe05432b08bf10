#include "broker/environments/folders.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "sandbox/storage/walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define MANIFEST "environment.json"
#define FORMAT_VERSION 1
#define MAX_NAME_BYTES 63

static int check_absolute(const json_t *value, struct error *err)
{
    return *json_string_value(value) == '/' ? 0 : error_set(err, ERR_INVALID, "must be an absolute path");
}

static const struct field word_field = { .type = FIELD_STRING, .max = 200 };
static const struct field value_field = { .type = FIELD_STRING, .max = 32768 };
static const struct field package_fields[] = {
    { "name", FIELD_STRING, .required = true, .max = 200 },
    { "version", FIELD_STRING, .required = true, .max = 200 },
    { 0 },
};
static const struct field python_fields[] = {
    { "path", FIELD_STRING, .required = true, .max = 1000, .check = check_absolute },
    { "prefix", FIELD_STRING, .required = true, .max = 1000, .check = check_absolute },
    { "version", FIELD_STRING, .required = true, .max = 32 },
    { "has_kernel", FIELD_BOOLEAN, .required = true },
    { 0 },
};

const struct field environment_contents_fields[] = {
    { "python", FIELD_OBJECT, .fields = python_fields },
    { "packages", ARRAY_OF(.type = FIELD_OBJECT, .fields = package_fields), .required = true, .max = 20000 },
    { "requested", FIELD_ARRAY, .required = true, .item = &word_field, .max = 20000 },
    { "preload", FIELD_ARRAY, .required = true, .item = &word_field, .max = 64 },
    { "env", FIELD_MAP, .required = true, .item = &value_field, .max = 256 },
    { "lock", FIELD_STRING, .required = true },
    { 0 },
};

static const struct field manifest_fields[] = {
    { "version", FIELD_INTEGER, .required = true },
    { "id", FIELD_STRING, .required = true, .min = 1, .max = ENVIRONMENT_ID_SIZE - 1 },
    { "created_at", FIELD_STRING, .required = true },
    { "kind", FIELD_STRING, .required = true, CHOICES("venv", "conda", "image") },
    { "size_bytes", FIELD_INTEGER, .required = true },
    { "contents", FIELD_OBJECT, .required = true, .fields = environment_contents_fields },
    { 0 },
};

static bool is_name(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_-");
    return length > 0 && length <= MAX_NAME_BYTES && !name[length] && *name != '-' && *name != '_';
}

int check_environment_name(const json_t *value, struct error *err)
{
    if (is_name(json_string_value(value)))
        return 0;
    return error_set(err, ERR_INVALID,
                     "must be 1 to %d lowercase letters, digits, hyphens and underscores, beginning with a letter or "
                     "a digit",
                     MAX_NAME_BYTES);
}

static int refuse_unknown(const char *name, struct error *err)
{
    return error_set_code(err, ERR_NOT_FOUND, "environment_not_found",
                          "there is no environment %.64s: `cellblock env list` names those that exist", name);
}

/* -1 with errno: ENOENT if there is no such folder, EWOULDBLOCK if the lock is taken. */
static int lock_folder(const char *root, const char *name, int kind)
{
    auto_free char *path = xasprintf("%s/%s", root, name);
    errno = ENOENT;
    auto_fd int fd = is_name(name) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    struct stat locked, named;
    if (fd < 0 || flock(fd, kind | LOCK_NB) < 0 || fstat(fd, &locked) < 0 || stat(path, &named) < 0)
        return -1;
    /* It may have been deleted, and made again, between the opening and the lock. */
    errno = EWOULDBLOCK;
    return locked.st_ino == named.st_ino ? take_fd(&fd) : -1;
}

static bool has_manifest(const char *root, const char *name)
{
    auto_free char *path = xasprintf("%s/%s/" MANIFEST, root, name);
    return access(path, F_OK) == 0 || errno != ENOENT;
}

static json_t *read_manifest(const char *root, const char *name, struct error *err)
{
    auto_free char *path = xasprintf("%s/%s/" MANIFEST, root, name);
    json_error_t fault;
    json_auto_t *manifest = json_load_file(path, 0, &fault);
    if (!manifest)
        error_set(err, ERR_INVALID, "%s", fault.text);
    else if (json_get_integer(manifest, "version", 0) != FORMAT_VERSION)
        error_set(err, ERR_INVALID, "this release reads only version %d", FORMAT_VERSION);
    else if (schema_check(manifest_fields, manifest, NULL, err) == 0)
        return take_ptr(&manifest);
    error_wrap(err, "cannot read the environment %s; delete it and build it again: " MANIFEST, name);
    return NULL;
}

int environment_folder_open(const char *root, const char *name, json_t **manifest, struct error *err)
{
    auto_fd int lock = lock_folder(root, name, LOCK_SH);
    if (lock < 0 && errno == EWOULDBLOCK)
        return error_set_code(err, ERR_CONFLICT, "environment_not_ready",
                              "the environment %s is being built or deleted", name);
    if (lock < 0 && errno != ENOENT)
        return error_errno(err, "open the environment %s in %s", name, root);
    if (lock < 0 || !has_manifest(root, name))
        return refuse_unknown(name, err);
    return (*manifest = read_manifest(root, name, err)) ? take_fd(&lock) : -1;
}

json_t *environment_folder_read(const char *root, const char *name, struct error *err)
{
    json_t *manifest = is_name(name) ? read_manifest(root, name, err) : NULL;
    /* Only the lock tells why there is none. */
    int lock = manifest ? -1 : environment_folder_open(root, name, &manifest, err);
    fd_close(&lock);
    return manifest;
}

json_t *environment_folders_list(const char *root)
{
    json_t *names = json_array();
    struct dirent **entries = NULL;
    int count = scandir(root, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        if (is_name(entries[i]->d_name))
            json_array_append_new(names, json_string(entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return names;
}

void environment_folder_discard(const char *root, const char *name)
{
    auto_free char *folder = xasprintf("%s/%s", root, name);
    auto_free char *manifest = xasprintf("%s/" MANIFEST, folder);
    /* First, so that a deletion that is cut short leaves something to sweep, not half an environment. */
    unlink(manifest);
    walk_remove(AT_FDCWD, folder);
}

/* Held while folders are made or swept, so that a new folder is not swept before it has its own lock. */
static int lock_root(const char *root)
{
    auto_fd int fd = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || flock(fd, LOCK_EX) < 0 ? -1 : take_fd(&fd);
}

static void sweep(const char *root)
{
    json_auto_t *names = environment_folders_list(root);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        auto_fd int lock = has_manifest(root, name) ? -1 : lock_folder(root, name, LOCK_EX);
        if (lock >= 0 && !has_manifest(root, name))
            environment_folder_discard(root, name);
    }
}

void environment_folders_sweep(const char *root)
{
    auto_fd int guard = lock_root(root);
    if (guard >= 0)
        sweep(root);
}

int environment_folder_claim(const char *root, const char *name, const char *id, struct error *err)
{
    if (make_folders(root, 0700, err) < 0)
        return -1;
    auto_fd int guard = lock_root(root);
    if (guard < 0)
        return error_errno(err, "lock %s", root);
    sweep(root);
    if (mkdirat(guard, name, 0755) < 0)
        return errno != EEXIST
                   ? error_errno(err, "create %s/%s", root, name)
                   : error_set_code(err, ERR_CONFLICT, "environment_exists",
                                    "the environment %s exists, or is being built: delete it, or choose another name",
                                    name);
    /* This waits only for a reader that is finding out that there is no manifest. */
    auto_fd int lock = openat(guard, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock >= 0 && flock(lock, LOCK_EX) == 0 && mkdirat(lock, id, 0755) == 0)
        return take_fd(&lock);
    error_errno(err, "create %s/%s", root, name);
    environment_folder_discard(root, name);
    return -1;
}

int environment_folder_publish(const char *root, const char *name, const char *id, const char *kind,
                               const json_t *contents, struct error *err)
{
    auto_free char *software = xasprintf("%s/%s/%s", root, name, id);
    auto_fd int folder = open(software, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Under root, the build's uid will be some sandbox's next. */
    if (folder < 0 || (geteuid() == 0 && walk_chown(folder, 0, getegid()) < 0) || syncfs(folder) < 0)
        return error_errno(err, "finish %s", software);
    char now[TIMESTAMP_SIZE];
    clock_format(now, clock_unix_us());
    json_auto_t *manifest = json_pack("{si ss ss ss sI sO}", "version", FORMAT_VERSION, "id", id, "created_at", now,
                                      "kind", kind, "size_bytes", (json_int_t)walk_size(folder), "contents", contents);
    auto_buffer struct buffer text = { 0 };
    json_append(&text, manifest, 0);
    auto_free char *path = xasprintf("%s/%s/" MANIFEST, root, name);
    return file_replace(path, text.data, text.size, 0644, err);
}

int environment_folder_delete(const char *root, const char *name, struct error *err)
{
    auto_fd int lock = lock_folder(root, name, LOCK_EX);
    if (lock < 0 && errno == EWOULDBLOCK)
        return error_set_code(err, ERR_CONFLICT, "environment_in_use",
                              "the environment %s is in use: another cellblock process is running or building it",
                              name);
    if (lock < 0)
        return errno == ENOENT ? refuse_unknown(name, err) : error_errno(err, "open the environment %s", name);
    environment_folder_discard(root, name);
    auto_free char *folder = xasprintf("%s/%s", root, name);
    struct stat left, locked;
    if (stat(folder, &left) == 0 && fstat(lock, &locked) == 0 && left.st_ino == locked.st_ino)
        return error_set(err, ERR_INTERNAL, "could not remove all of %s", folder);
    return 0;
}
