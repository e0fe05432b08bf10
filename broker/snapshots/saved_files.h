/* saved_files.h: a sandbox's files, to and from a save's blobs. These block. */
#pragma once

#include "broker/snapshots/save_folder.h"
#include "sandbox/files/files.h"
#include "sandbox/files/tree_index.h"

#include <stdatomic.h>

/* The files as they were last captured or restored. Zeroed, it knows none. */
struct known_files {
    json_t *record; /* As in manifest.h. The folder must keep its blobs. */
    struct tree_index index;
};

struct files_job {
    const struct save_folder *folder;
    struct file_root root;
    enum saved_folders folders;
    const atomic_bool *cancelled;
};

/* Each brings `known` up to date. After a failure it may know nothing. */
MUST_USE int saved_files_capture(const struct files_job *job, struct known_files *known, struct error *err);
MUST_USE int saved_files_restore(const struct files_job *job, json_t *record, int64_t max_bytes,
                                 struct known_files *known, struct error *err);
void known_files_free(struct known_files *self);

/* Whether a record, which may be NULL, has a valid index. */
MUST_USE int saved_files_check(const struct save_folder *folder, const json_t *record, struct error *err);
