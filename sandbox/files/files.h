/* files.h: a sandbox's files, reached from the host. Call from the loop thread; the work runs on the thread pool with
 * the sandbox's ids.
 *
 * A path is as the sandbox sees it, and a relative one starts at /workspace. It must end on one of the sandbox's
 * writable mounts, unless a `reach` allows more; anything else is ERR_FORBIDDEN. Arguments are copied. Each `done` runs
 * exactly once, on a later turn of the loop, even if the sandbox has ended meanwhile; `err` is NULL on success, and all
 * it is given is borrowed. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/string_list.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <uv.h>

#define FILES_WORKSPACE "/workspace"
#define FILES_HOME "/home/user" /* The same folder. */
#define FILES_MAX_DEPTH 64

/* Where a sandbox's files are. Only borrowed: whatever needs `fd` later holds a duplicate. */
struct file_root {
    uv_loop_t *loop;
    int fd;    /* The sandbox's root folder. */
    uid_t uid; /* The sandbox's user, as the host sees it. */
    gid_t gid;
};

/* Which mounts a path may end on. The kernel's own, such as /proc, are never among them. */
enum file_reach { REACH_WRITABLE, REACH_READABLE };

struct file_info {
    char *name;         /* In a listing, the path below the listed folder. Any bytes. */
    char *link_target;  /* NULL unless it is a symbolic link. */
    json_t *attributes; /* See attributes.h. NULL if it has none. */
    bool leads_to_folder;
    mode_t mode;
    int64_t size;
    int64_t modified_us;
};

struct file_listing {
    struct file_info *entries; /* Depth first, in name order. */
    size_t count;
    size_t hidden_count;
    bool truncated; /* By the limit, or sooner by the size of the attributes. */
};

struct walk_memory;

struct listing_range {
    int depth; /* 1 gives the children. Links are not descended through. */
    size_t limit;
    enum file_reach reach;
    const char *after;          /* Optional: the last name of the previous page. */
    bool hides_ignored;         /* See ignore.h. A folder that is ignored itself is listed whole. */
    struct walk_memory *memory; /* Optional, and the pool's until `done`. */
};

struct file_content {
    const char *path;
    const void *data;
    size_t size;
    mode_t mode; /* 0 keeps that of the file it replaces, and is 0644 for a new one. */
};

typedef void files_done_fn(void *arg, const struct error *err);
typedef void files_info_fn(void *arg, const struct file_info *info, const struct error *err);
typedef void files_listing_fn(void *arg, const struct file_listing *listing, const struct error *err);

/* Runs on the thread pool: appends what is to take the place of `old`. */
typedef int files_rewrite_fn(void *arg, const struct buffer *old, struct buffer *out, struct error *err);

/* Replaces a regular file of up to `max_bytes`, keeping its mode and attributes. If code changes the file meanwhile, it
 * is ERR_CONFLICT. */
void files_rewrite(const struct file_root *root, const char *path, size_t max_bytes, files_rewrite_fn *rewrite,
                   files_done_fn *done, void *arg);
/* Removes from both lists what git ignores. They are the pool's until `done`. A folder's path ends with a slash. */
void files_drop_ignored(const struct file_root *root, struct strings *first, struct strings *second,
                        files_done_fn *done, void *arg);
/* Writes a few small files in order, making their parents, and stops at the first failure. */
void files_write(const struct file_root *root, const struct file_content *files, size_t count, files_done_fn *done,
                 void *arg);
/* Does not follow a link in the last component. */
void files_stat(const struct file_root *root, const char *path, enum file_reach reach, files_info_fn *done, void *arg);
void files_list(const struct file_root *root, const char *path, struct listing_range range, files_listing_fn *done,
                void *arg);
/* Makes the parents too. A folder that is already there is ERR_CONFLICT with the code "already_exists". */
void files_make_folder(const struct file_root *root, const char *path, files_info_fn *done, void *arg);
/* Makes the parents too, and replaces a file or link that is there. */
void files_make_symlink(const struct file_root *root, const char *path, const char *target, files_info_fn *done,
                        void *arg);
/* Makes the destination's parents, and replaces a file that is there. */
void files_move(const struct file_root *root, const char *source, const char *destination, files_info_fn *done,
                void *arg);
/* Removes a file, a link, or a folder with all it holds. */
void files_remove(const struct file_root *root, const char *path, files_done_fn *done, void *arg);
