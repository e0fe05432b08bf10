#include "broker/workspaces/workspace_folders.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/string_list.h"
#include "base/whole_file.h"
#include "broker/workspaces/disk_quota.h"
#include "sandbox/files/remove.h"
#include "sandbox/files/resolve.h"
#include "sandbox/files/walk.h"
#include "sandbox/storage/walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#define FORMAT "1\n"
#define DELETED_PREFIX ".deleted-"

char *workspace_folders_root(const char *state_folder)
{
    return path_below(state_folder, "workspaces");
}

/* Adds the names that start with `prefix`. The empty prefix stands for all that do not start with a dot. */
static int read_names(const char *path, const char *prefix, struct strings *names, struct error *err)
{
    DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT ? 0 : error_errno(err, "read %s", path);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (*prefix ? strncmp(entry->d_name, prefix, strlen(prefix)) == 0 : entry->d_name[0] != '.')
            strings_add(names, entry->d_name);
    }
    closedir(folder);
    return 0;
}

static int64_t measure(const char *key_folder, const char *name)
{
    auto_free char *path = xasprintf("%s/%s/files", key_folder, name);
    auto_fd int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? 0 : (int64_t)walk_size(fd);
}

static int refuse_in_use(const char *name, struct error *err)
{
    return error_set_code(err, ERR_CONFLICT, "workspace_in_use",
                          "the workspace %s is in use by a live sandbox; end that one first", name);
}

/* Locks of open descriptions, unlike flock, can be asked about without being taken. */
static int take_lock(const char *folder, const char *name, struct error *err)
{
    auto_free char *path = xasprintf("%s/lock", folder);
    auto_fd int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, "open %s", path);
    if (fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK }) < 0)
        return errno == EAGAIN || errno == EACCES ? refuse_in_use(name, err) : error_errno(err, "lock %s", path);
    /* A deletion may have moved the folder away between the two steps. */
    struct stat held, current;
    if (fstat(fd, &held) < 0 || stat(path, &current) < 0 || held.st_ino != current.st_ino)
        return refuse_in_use(name, err);
    return take_fd(&fd);
}

/* Comes before the lock, whose file a newer layout may not have. A folder with no format yet is still being made. */
static int check_format(const char *folder, struct error *err)
{
    auto_free char *path = path_below(folder, "format");
    if (access(path, F_OK) < 0)
        return 0;
    auto_buffer struct buffer format = { 0 };
    if (file_read(path, 4096, &format, err) < 0)
        return -1;
    if (strcmp(buffer_text(&format), FORMAT) != 0)
        return error_set(err, ERR_CONFLICT, "this workspace was written by a newer cellblock (see %s)", path);
    return 0;
}

static int write_format_once(const char *folder, struct error *err)
{
    auto_free char *path = path_below(folder, "format");
    return access(path, F_OK) == 0 ? 0 : file_replace(path, FORMAT, strlen(FORMAT), 0600, err);
}

/* Returns how much the workspace may hold, or -1 if it is new and the key has no room for it. */
static int64_t room_for(const char *key_folder, const char *name, const struct workspace_limits *limits,
                        struct error *err)
{
    auto_strings struct strings names = { 0 };
    if (read_names(key_folder, "", &names, err) < 0)
        return -1;
    bool is_new = !strings_contain(&names, name);
    if (is_new && (int64_t)names.count >= limits->count_per_key)
        return error_set_code(err, ERR_FORBIDDEN, "quota_exceeded",
                              "this key already has %zu workspaces, the most allowed; delete one", names.count);
    if (limits->key_bytes == 0)
        return limits->bytes;
    int64_t left = limits->key_bytes;
    for (size_t i = 0; i < names.count; i++)
        left -= strcmp(names.items[i], name) == 0 ? 0 : measure(key_folder, names.items[i]);
    /* An existing one opens all the same, so that files can be fetched from it or removed. */
    if (left <= 0 && is_new)
        return error_set_code(err, ERR_FORBIDDEN, "quota_exceeded",
                              "this key's workspaces already fill its disk quota of %lld MB; empty or delete one",
                              (long long)(limits->key_bytes >> 20));
    if (left < 0)
        return 0;
    return left < limits->bytes ? left : limits->bytes;
}

struct workspace *workspace_folder_acquire(const char *root, const char *key_id, const char *name,
                                           const struct workspace_limits *limits, struct error *err)
{
    auto_free char *key_folder = path_below(root, key_id);
    auto_free char *folder = path_below(key_folder, name);
    auto_free char *files = path_below(folder, "files");
    int64_t room = room_for(key_folder, name, limits, err);
    if (room < 0 || check_format(folder, err) < 0 || make_folders(folder, 0700, err) < 0)
        return NULL;
    auto_fd int lock_fd = take_lock(folder, name, err);
    if (lock_fd < 0 || write_format_once(folder, err) < 0)
        return NULL;
    auto_fd int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    auto_fd int quota_fd = disk_quota_open(folder_fd, "files");
    if (make_folders(files, 0755, err) < 0)
        return NULL;
    futimens(lock_fd, NULL);
    struct workspace *workspace = xnew(struct workspace);
    *workspace = (struct workspace){
        .name = xstrdup(name),
        .folder = take_ptr(&files),
        .disk_mb = room >> 20 > 0 ? room >> 20 : 1,
        .quota_fd = take_fd(&quota_fd),
        .lock_fd = take_fd(&lock_fd),
    };
    return workspace;
}

static json_t *date_of(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return json_null();
    char date[TIMESTAMP_SIZE];
    clock_format(date, (int64_t)status.st_mtim.tv_sec * 1000000 + status.st_mtim.tv_nsec / 1000);
    return json_string(date);
}

static json_t *describe(const char *key_folder, const char *key_id, const char *name)
{
    auto_free char *lock_path = xasprintf("%s/%s/lock", key_folder, name);
    auto_free char *format_path = xasprintf("%s/%s/format", key_folder, name);
    auto_fd int lock_fd = open(lock_path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    struct flock lock = { .l_type = F_WRLCK };
    bool in_use = lock_fd >= 0 && fcntl(lock_fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    return json_pack("{so so sI sb so so}", "name", json_text(name), "key_id", json_text(key_id), "size_bytes",
                     (json_int_t)measure(key_folder, name), "in_use", in_use, "created_at", date_of(format_path),
                     "last_used_at", date_of(lock_path));
}

json_t *workspace_folders_list(const char *root, const char *key_id, struct error *err)
{
    auto_strings struct strings owners = { 0 };
    if (key_id)
        strings_add(&owners, key_id);
    else if (read_names(root, "", &owners, err) < 0)
        return NULL;
    json_auto_t *descriptions = json_array();
    for (size_t i = 0; i < owners.count; i++) {
        auto_free char *key_folder = path_below(root, owners.items[i]);
        auto_strings struct strings names = { 0 };
        if (read_names(key_folder, "", &names, err) < 0)
            return NULL;
        for (size_t j = 0; j < names.count; j++)
            json_array_append_new(descriptions, describe(key_folder, owners.items[i], names.items[j]));
    }
    return take_ptr(&descriptions);
}

static int remove_files_then_folder(int root_fd, const char *name)
{
    auto_fd int folder_fd = open_folder_beneath(root_fd, name);
    if (folder_fd < 0)
        return -1;
    disk_quota_forget(folder_fd, "files");
    /* The lock file goes last, so that no sweep joins in meanwhile. */
    if (remove_tree_at(folder_fd, "files") < 0 && errno != ENOENT)
        return -1;
    return remove_tree_at(root_fd, name) < 0 && errno != ENOENT ? -1 : 0;
}

/* Finishes the deletions that a killed process left half done. */
static void sweep_deleted(const char *root, int root_fd)
{
    auto_strings struct strings names = { 0 };
    struct error ignored;
    if (read_names(root, DELETED_PREFIX, &names, &ignored) < 0)
        return;
    for (size_t i = 0; i < names.count; i++) {
        auto_free char *folder = path_below(root, names.items[i]);
        auto_fd int lock_fd = take_lock(folder, names.items[i], &ignored);
        if (lock_fd >= 0 && remove_files_then_folder(root_fd, names.items[i]) < 0)
            return;
    }
}

int workspace_folder_delete(const char *root, const char *key_id, const char *name, struct error *err)
{
    auto_free char *folder = xasprintf("%s/%s/%s", root, key_id, name);
    if (access(folder, F_OK) < 0)
        return error_set(err, ERR_NOT_FOUND, "there is no workspace named \"%s\"", name);
    if (check_format(folder, err) < 0)
        return -1;
    auto_fd int root_fd = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0)
        return error_errno(err, "open %s", root);
    auto_fd int lock_fd = take_lock(folder, name, err);
    if (lock_fd < 0)
        return -1;
    /* One rename ends the workspace, so a crash never leaves half of it under its name. */
    char doomed[sizeof(DELETED_PREFIX) + 16] = DELETED_PREFIX;
    random_hex(doomed + strlen(doomed), sizeof(doomed) - strlen(doomed));
    if (renameat(AT_FDCWD, folder, root_fd, doomed) < 0 || remove_files_then_folder(root_fd, doomed) < 0)
        return error_errno(err, "delete the workspace %s", name);
    sweep_deleted(root, root_fd);
    return 0;
}
