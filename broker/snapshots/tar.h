/* tar.h: a snapshot as a tar, which holds the file `manifest` and a file `blobs/HASH` for each blob. These block. */
#pragma once

#include "broker/snapshots/save_folder.h"

/* Exactly how many bytes tar_write writes. */
MUST_USE int64_t tar_size(const json_t *manifest, struct error *err);
/* Hashes each blob on its way, and stops short at one that is damaged. */
MUST_USE int tar_write(const struct save_folder *folder, const json_t *manifest, int fd, struct error *err);

/* Reads a hostile tar, which may be gzipped and in any order, into the held and empty `folder`. No name from it is ever
 * used as a path. Returns the manifest, whose blobs are all there and true to their hashes. */
json_t *tar_read(const struct save_folder *folder, int fd, struct error *err);
