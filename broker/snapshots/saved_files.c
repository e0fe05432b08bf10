#include "broker/snapshots/saved_files.h"

#include "base/json.h"
#include "broker/snapshots/blobs.h"
#include "broker/snapshots/manifest.h"
#include "sandbox/files/capture.h"
#include "sandbox/files/restore.h"

#include <inttypes.h>
#include <string.h>

#define MAX_INDEX_BYTES (129 << 20)

static int put(void *arg, struct tree_blob *blob, const char *data, int source_fd, int64_t source_offset,
               struct error *err)
{
    const struct files_job *job = arg;
    if (*job->cancelled)
        return error_set_code(err, ERR_GONE, "cancelled", "the save was cancelled");
    return blob_put(job->folder, data, blob->size, source_fd, source_offset, blob->name, err);
}

static int get(void *arg, const struct tree_blob *blob, struct buffer *out, struct error *err)
{
    const struct files_job *job = arg;
    return blob_load(job->folder, blob->name, (int64_t)blob->size, out, err);
}

static bool cancelled(void *arg)
{
    return *((const struct files_job *)arg)->cancelled;
}

static struct tree_store store_of(const struct files_job *job)
{
    return (struct tree_store){ put, get, cancelled, (void *)job };
}

void known_files_free(struct known_files *self)
{
    json_decref(take_ptr(&self->record));
    tree_index_free(&self->index);
}

static void know(struct known_files *self, json_t *record, struct tree_index *index)
{
    json_incref(record);
    known_files_free(self);
    *self = (struct known_files){ record, *index };
    *index = (struct tree_index){ 0 };
}

static json_t *describe_blob(const struct tree_blob *blob)
{
    return json_pack("{ss sI}", "name", blob->name, "size", (json_int_t)blob->size);
}

static json_t *store_index(const struct files_job *job, const struct tree_index *index, json_t *lost, struct error *err)
{
    auto_buffer struct buffer encoded = { 0 };
    if (tree_index_encode(index, &encoded, err) < 0)
        return NULL;
    struct tree_blob blob = { .size = encoded.size };
    if (put((void *)job, &blob, encoded.data, -1, 0, err) < 0)
        return NULL;
    json_t *blobs = json_array();
    for (size_t i = 0; i < index->blob_count; i++)
        json_array_append_new(blobs, describe_blob(&index->blobs[i]));
    json_int_t count = 0;
    for (size_t i = 0; i < index->count; i++)
        count += index->entries[i].kind != TREE_FOLDER && index->entries[i].kind != TREE_UNSAVED;
    return json_pack("{so so sI sO}", "blobs", blobs, "index", describe_blob(&blob), "count", count, "lost", lost);
}

/* A blob that has been damaged since must not become part of a new save. */
static bool still_has(const struct save_folder *folder, const json_t *record)
{
    json_auto_t *sizes = json_object();
    manifest_add_record_blobs(record, sizes);
    struct error ignored;
    return blobs_check(folder, sizes, &ignored) == 0;
}

int saved_files_capture(const struct files_job *job, struct known_files *known, struct error *err)
{
    if (!still_has(job->folder, known->record))
        known_files_free(known);
    struct tree_store store = store_of(job);
    auto_tree_index struct tree_index index = { 0 };
    json_auto_t *lost = json_array();
    json_auto_t *record = tree_capture(&job->root, job->folders, &known->index, &store, &index, lost, err) < 0
                              ? NULL
                              : store_index(job, &index, lost, err);
    if (!record)
        return error_wrap(err, "save the files");
    know(known, record, &index);
    return 0;
}

static int load_index(const struct save_folder *folder, const json_t *record, struct tree_index *index,
                      struct error *err)
{
    size_t i;
    const json_t *listed, *own = json_object_get(record, "index");
    json_array_foreach (json_object_get(record, "blobs"), i, listed) {
        struct tree_blob blob = { .size = (size_t)json_get_integer(listed, "size", 0) };
        memcpy(blob.name, json_get_text(listed, "name"), sizeof blob.name);
        tree_index_add_blob(index, &blob);
    }
    int64_t size = json_get_integer(own, "size", 0);
    if (size > MAX_INDEX_BYTES)
        return error_damaged(err, "its list of files is too large");
    auto_buffer struct buffer encoded = { 0 };
    auto_fd int fd = blob_load(folder, json_get_text(own, "name"), size, &encoded, err);
    struct error fault;
    if (fd >= 0 && tree_index_decode(index, buffer_text(&encoded), encoded.size, &fault) < 0)
        return error_damaged(err, "%s", fault.message);
    return fd < 0 ? -1 : 0;
}

int saved_files_check(const struct save_folder *folder, const json_t *record, struct error *err)
{
    auto_tree_index struct tree_index index = { 0 };
    return record ? load_index(folder, record, &index, err) : 0;
}

int saved_files_restore(const struct files_job *job, json_t *record, int64_t max_bytes, struct known_files *known,
                        struct error *err)
{
    auto_tree_index struct tree_index index = { 0 };
    if (load_index(job->folder, record, &index, err) < 0)
        return -1;
    if (index.content_bytes > max_bytes)
        return error_set_code(err, ERR_NO_SPACE, "disk_full",
                              "the saved files have %" PRId64 " MiB, and the sandbox's disk holds %" PRId64,
                              (index.content_bytes >> 20) + 1, max_bytes >> 20);
    struct tree_store store = store_of(job);
    if (tree_restore(&job->root, job->folders, &index, &known->index, &store, err) < 0)
        return error_wrap(err, "put the files back, which may be partly done");
    know(known, record, &index);
    return 0;
}
