/* tree_index.h: a saved tree of files: every name, with its mode and time, and where in which blobs its content lies.
 * Small files share a blob, and a large one is cut into several. Safe on any thread. */
#pragma once

#include "base/buffer.h"
#include "base/crypto.h"
#include "base/error.h"
#include "sandbox/files/stamp.h"

#define TREE_TOP_COUNT 3
#define TREE_MAX_ENTRIES 500000
#define TREE_MAX_PIECES 1000000
#define TREE_MAX_BLOB_BYTES (8 << 20)
#define TREE_LARGE_FILE_BYTES (1 << 20) /* From here on, a file has blobs of its own. */

/* Which of a sandbox's folders. The scratch folders are /tmp and /var/tmp. */
enum saved_folders { SAVE_WORKSPACE = 1 << 0, SAVE_SCRATCH = 1 << 1, SAVE_ALL_FOLDERS = SAVE_WORKSPACE | SAVE_SCRATCH };

struct tree_top {
    const char *path;
    enum saved_folders folders;
};

/* In the index's order, and ended by `{ 0 }`. */
extern const struct tree_top tree_tops[TREE_TOP_COUNT + 1];

/* These values are on disk. */
enum tree_kind {
    TREE_FOLDER = 1,
    TREE_FILE = 2,      /* `text` is its extended attributes as JSON, or empty. */
    TREE_SYMLINK = 3,   /* `text` is its target. */
    TREE_HARD_LINK = 4, /* `text` is the path of an earlier TREE_FILE. */
    TREE_UNSAVED = 5,   /* Something was here that could not be saved. */
};

/* A run of a file's bytes. What no piece covers is a hole. */
struct tree_piece {
    int64_t offset;
    uint32_t size;
    uint32_t blob, blob_offset;
};

struct tree_entry {
    char *path; /* As the sandbox sees it. Any bytes. */
    char *text;
    enum tree_kind kind;
    mode_t mode;
    struct timespec modified;
    int64_t size;
    struct tree_piece *pieces;
    size_t piece_count;
    struct file_stamp stamp; /* Of the live file that had this content. Never stored. */
};

struct tree_blob {
    char name[SHA256_HEX_SIZE];
    size_t size;
};

/* Zeroed, it is empty. */
struct tree_index {
    struct tree_entry *entries; /* Depth first, in name order. */
    size_t count;
    struct tree_blob *blobs;
    size_t blob_count;
    size_t piece_count;
    int64_t content_bytes;
};

/* Where the blobs are kept. These block, and are called with the broker's own ids. */
struct tree_store {
    /* Sets `blob->name`. Unless `source_fd` is -1, the bytes were read there at `source_offset`. */
    int (*put)(void *arg, struct tree_blob *blob, const char *data, int source_fd, int64_t source_offset,
               struct error *err);
    /* Replaces `out` by the blob, checked against its name, and returns a descriptor of it. */
    int (*get)(void *arg, const struct tree_blob *blob, struct buffer *out, struct error *err);
    /* Whether the work is no longer wanted. */
    bool (*cancelled)(void *arg);
    void *arg;
};

/* The new entry is valid until the next one is added. */
struct tree_entry *tree_index_add(struct tree_index *self, enum tree_kind kind, const char *path, const char *text);
void tree_index_add_piece(struct tree_index *self, struct tree_entry *entry, struct tree_piece piece);
void tree_index_add_blob(struct tree_index *self, const struct tree_blob *blob);
/* NULL if there is none. */
struct tree_entry *tree_index_find(const struct tree_index *self, const char *path);
/* Leaves it empty. */
void tree_index_free(struct tree_index *self);
#define auto_tree_index __attribute__((cleanup(tree_index_free)))

/* The stored form has the entries; the list of blobs is kept beside it. */
MUST_USE int tree_index_encode(const struct tree_index *self, struct buffer *out, struct error *err);
/* Add the blobs first. `data` may be hostile: on success each path lies in a folder that came before it, below one of
 * tree_tops, and each piece lies inside its file and its blob. */
MUST_USE int tree_index_decode(struct tree_index *self, const char *data, size_t size, struct error *err);
