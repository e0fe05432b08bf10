/* manifest.h: the one file that says what a save or a snapshot holds. Safe on any thread.
 *
 * Its first line is "cellblock-save VERSION SHA256", with the hash of the rest, which is JSON:
 *     {sandbox, sandbox_id, saved_us,
 *      files: {record: {blobs, index, count, lost}, STANDING},
 *      contexts: {ID: {settings, record: {blobs, lost, ...}, STANDING}}}
 * `files` and each context are its parts. A part has no `record` until it is first saved. `blobs` is [{name, size}],
 * and the files' `index` is one more of those: see tree_index.h. STANDING is {outdated, slot, serial}: see
 * save_draft.h. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define MANIFEST_NAME "manifest"
#define MANIFEST_MAX_BYTES (16 << 20)
#define MANIFEST_MAX_BLOBS 60000

/* Refuses what manifest_parse would. */
MUST_USE int manifest_encode(const json_t *manifest, struct buffer *out, struct error *err);
/* `data` may be hostile. 409 snapshot_damaged or snapshot_too_new. */
json_t *manifest_parse(const char *data, size_t size, struct error *err);

/* Adds each blob's size under its name to the object `sizes`: of a whole manifest, or of one part's record. */
void manifest_add_blobs(const json_t *manifest, json_t *sizes);
void manifest_add_record_blobs(const json_t *record, json_t *sizes);
/* A new array of {context_id, name, type, reason}, from one part's record. `context_id` may be NULL. */
json_t *manifest_record_lost(const json_t *record, const char *context_id);
/* {sandbox_id, created_at, size_bytes, file_count, contexts, lost} */
json_t *manifest_describe(const json_t *manifest);

bool is_blob_name(const char *name);
/* Sets 409 snapshot_damaged. */
PRINTF_LIKE(2, 3) int error_damaged(struct error *err, const char *format, ...);
