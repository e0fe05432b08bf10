/* packer.h: gathering files' content into the blobs of a new index. It blocks, and runs with the sandbox's ids.
 *
 * Where a shared blob ends depends on the files' own names and sizes, so a change to one file makes one new blob. */
#pragma once

#include "sandbox/files/files.h"
#include "sandbox/files/tree_index.h"

struct packer;

/* Borrows all four. `earlier` may be empty. */
struct packer *packer_new(struct tree_index *index, const struct tree_index *earlier, const struct tree_store *store,
                          const struct file_root *root);
void packer_destroy(struct packer **self);

/* These give the index's last entry its pieces. Its `size` is set, and is lowered if the file has shrunk. */
MUST_USE int packer_read_file(struct packer *self, int fd, struct error *err);
MUST_USE int packer_reuse_file(struct packer *self, const struct tree_entry *earlier, struct error *err);
/* The index is whole only after this. */
MUST_USE int packer_finish(struct packer *self, struct error *err);
