/* blobs.h: the content of saves, in files that are named by their SHA-256 and never change. Each key has its own, so
 * sharing tells a sandbox nothing about another key. These block.
 *
 * A blob is durable before it gets its name, and is then given a fixed date, its seal. One whose seal is broken is
 * hashed before it is trusted, and one that is found damaged is not shared again. */
#pragma once

#include "base/buffer.h"
#include "base/crypto.h"
#include "broker/snapshots/save_folder.h"

#include <openssl/types.h>

/* Up to this size, a blob is hashed whenever it is opened. */
#define BLOB_ALWAYS_HASHED_BYTES (16 << 20)

/* Start with BLOB_WRITER_IDLE. */
struct blob_writer {
    const struct save_folder *folder;
    int fd;
    char temporary_name[40];
    int64_t size, written;
    EVP_MD_CTX *hash;
};

#define BLOB_WRITER_IDLE ((struct blob_writer){ .fd = -1 })

/* Whether the held `folder` has the blob, if need be from another save of its key. Both arguments may be hostile. */
bool blob_find(const struct save_folder *folder, const char *name, int64_t size);

/* Takes the room for exactly `size` bytes. After any failure, the writer is idle. */
MUST_USE int blob_begin(struct blob_writer *self, const struct save_folder *folder, int64_t size, struct error *err);
MUST_USE int blob_write(struct blob_writer *self, const void *data, size_t size, struct error *err);
MUST_USE int blob_end(struct blob_writer *self, char name[SHA256_HEX_SIZE], struct error *err);
/* Safe to repeat. */
void blob_abandon(struct blob_writer *self);
#define auto_blob_writer __attribute__((cleanup(blob_abandon)))

/* All three steps, and none if the key has it. Unless `source_fd` is -1, it is cloned from there if it can be. */
MUST_USE int blob_put(const struct save_folder *folder, const char *data, size_t size, int source_fd,
                      int64_t source_offset, char name[SHA256_HEX_SIZE], struct error *err);

/* The rest fail with 409 snapshot_damaged. `sizes` is as manifest_add_blobs makes it. */

/* Looks at sizes and seals. */
MUST_USE int blobs_check(const struct save_folder *folder, json_t *sizes, struct error *err);
/* The same, and gives them to another folder of the key. */
MUST_USE int blobs_share(const struct save_folder *from, const struct save_folder *to, json_t *sizes,
                         struct error *err);
/* A descriptor that may go into a sandbox. */
MUST_USE int blob_open_sealed(const struct save_folder *folder, const char *name, struct error *err);

/* Reads it in pieces, and at the end checks its hash. Returns a descriptor of it. */
typedef int blob_piece_fn(void *arg, const char *data, size_t size, struct error *err);
MUST_USE int blob_read(const struct save_folder *folder, const char *name, int64_t size, blob_piece_fn *take, void *arg,
                       struct error *err);
/* The same, in place of the content of `out`. */
MUST_USE int blob_load(const struct save_folder *folder, const char *name, int64_t size, struct buffer *out,
                       struct error *err);
