#include "broker/snapshots/manifest.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"

#include <string.h>

#define MAGIC "cellblock-save "
#define VERSION 1
#define MAX_BLOB_BYTES ((int64_t)1 << 44)
#define MAX_CONTEXTS 1024
#define MAX_CONTEXT_ID_BYTES 128
#define LATEST_US 253402300799000000 /* The end of the year 9999. */

int error_damaged(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *fault = xvasprintf(format, args);
    va_end(args);
    return error_set_code(err, ERR_CONFLICT, "snapshot_damaged", "the saved data is damaged: %s", fault);
}

bool is_blob_name(const char *name)
{
    return name && strlen(name) == SHA256_HEX_SIZE - 1 && strspn(name, "0123456789abcdef") == SHA256_HEX_SIZE - 1;
}

/* A blob has one size, however often it is named. */
static bool check_blob(const json_t *blob, json_t *sizes)
{
    const char *name = json_get_text(blob, "name");
    int64_t size = json_get_integer(blob, "size", -1);
    return is_blob_name(name) && size >= 0 && size <= MAX_BLOB_BYTES && json_get_integer(sizes, name, size) == size &&
           json_object_set_new(sizes, name, json_integer(size)) == 0;
}

static bool check_part(const json_t *part, bool is_files, json_t *sizes)
{
    const json_t *record = json_object_get(part, "record"), *blobs = json_object_get(record, "blobs"), *blob;
    if (!record)
        return json_is_object(part);
    size_t i;
    json_array_foreach (blobs, i, blob)
        if (!check_blob(blob, sizes))
            return false;
    return json_is_object(record) && (!blobs || json_is_array(blobs)) &&
           (!is_files || check_blob(json_object_get(record, "index"), sizes));
}

static int check_manifest(const json_t *manifest, struct error *err)
{
    json_auto_t *sizes = json_object();
    json_t *contexts = json_object_get(manifest, "contexts"), *context;
    if (!json_is_object(contexts) || json_object_size(contexts) > MAX_CONTEXTS ||
        !json_is_object(json_object_get(manifest, "sandbox")) ||
        (uint64_t)json_get_integer(manifest, "saved_us", -1) > LATEST_US)
        return error_damaged(err, "its manifest needs `sandbox`, `saved_us` and at most %d `contexts`", MAX_CONTEXTS);
    if (!check_part(json_object_get(manifest, "files"), true, sizes))
        return error_damaged(err, "its manifest's `files` is not valid");
    const char *id;
    json_object_foreach (contexts, id, context) {
        if (!*id || strlen(id) > MAX_CONTEXT_ID_BYTES || !json_is_object(json_object_get(context, "settings")) ||
            !check_part(context, false, sizes))
            return error_damaged(err, "one of its manifest's `contexts` is not valid");
    }
    return json_object_size(sizes) > MANIFEST_MAX_BLOBS
               ? error_damaged(err, "its manifest names more than %d blobs", MANIFEST_MAX_BLOBS)
               : 0;
}

static void append_heading(struct buffer *out, const char *body, size_t size)
{
    char hash[SHA256_HEX_SIZE];
    sha256_hex(hash, body, size);
    buffer_printf(out, MAGIC "%d %s\n", VERSION, hash);
}

json_t *manifest_parse(const char *data, size_t size, struct error *err)
{
    const char *body = memchr(data, '\n', size);
    auto_free char *line = xmemdup(data, body ? (size_t)(++body - data) : 0);
    long version = strncmp(line, MAGIC, strlen(MAGIC)) == 0 ? strtol(line + strlen(MAGIC), NULL, 10) : 0;
    if (version > VERSION) {
        error_set_code(err, ERR_CONFLICT, "snapshot_too_new",
                       "it was saved in format %ld by a newer cellblock, and this one reads format %d", version,
                       VERSION);
        return NULL;
    }
    auto_buffer struct buffer heading = { 0 };
    if (body)
        append_heading(&heading, body, size - (size_t)(body - data));
    if (!body || size > MANIFEST_MAX_BYTES || strcmp(line, heading.data) != 0) {
        error_damaged(err, "its manifest does not match its checksum");
        return NULL;
    }
    struct error fault;
    json_auto_t *manifest = json_parse_request(body, size - (size_t)(body - data), &fault);
    if (!manifest)
        error_damaged(err, "its manifest cannot be read: %s", fault.message);
    return manifest && check_manifest(manifest, err) == 0 ? take_ptr(&manifest) : NULL;
}

int manifest_encode(const json_t *manifest, struct buffer *out, struct error *err)
{
    auto_buffer struct buffer body = { 0 };
    json_append(&body, manifest, 0);
    append_heading(out, body.data, body.size);
    buffer_append(out, body.data, body.size);
    json_auto_t *read_back = manifest_parse(out->data, out->size, err);
    return read_back ? 0
                     : error_set(err, ERR_TOO_LARGE, "a save can have %d blobs and a manifest of %d MiB",
                                 MANIFEST_MAX_BLOBS, MANIFEST_MAX_BYTES >> 20);
}

void manifest_add_record_blobs(const json_t *record, json_t *sizes)
{
    size_t i;
    const json_t *blob;
    json_array_foreach (json_object_get(record, "blobs"), i, blob)
        check_blob(blob, sizes);
    check_blob(json_object_get(record, "index"), sizes);
}

void manifest_add_blobs(const json_t *manifest, json_t *sizes)
{
    manifest_add_record_blobs(json_object_get(json_object_get(manifest, "files"), "record"), sizes);
    const char *id;
    json_t *context;
    json_object_foreach (json_object_get(manifest, "contexts"), id, context)
        manifest_add_record_blobs(json_object_get(context, "record"), sizes);
}

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);
    return text ? text : "";
}

json_t *manifest_record_lost(const json_t *record, const char *context_id)
{
    json_t *lost = json_array(), *item;
    size_t i;
    json_array_foreach (json_object_get(record, "lost"), i, item)
        json_array_append_new(lost, json_pack("{ss? ss ss ss}", "context_id", context_id, "name", text_of(item, "name"),
                                              "type", text_of(item, "type"), "reason", text_of(item, "reason")));
    return lost;
}

json_t *manifest_describe(const json_t *manifest)
{
    const json_t *files = json_object_get(json_object_get(manifest, "files"), "record");
    json_t *contexts = json_array(), *lost = manifest_record_lost(files, NULL), *value;
    const char *name;
    json_object_foreach (json_object_get(manifest, "contexts"), name, value) {
        json_auto_t *more = manifest_record_lost(json_object_get(value, "record"), name);
        json_array_extend(lost, more);
        json_array_append_new(contexts, json_string(name));
    }
    json_auto_t *sizes = json_object();
    manifest_add_blobs(manifest, sizes);
    json_int_t bytes = 0;
    json_object_foreach (sizes, name, value)
        bytes += json_integer_value(value);
    char created_at[TIMESTAMP_SIZE];
    clock_format(created_at, json_get_integer(manifest, "saved_us", 0));
    return json_pack("{ss? ss sI sI so so}", "sandbox_id", json_get_text(manifest, "sandbox_id"), "created_at",
                     created_at, "size_bytes", bytes, "file_count", (json_int_t)json_get_integer(files, "count", 0),
                     "contexts", contexts, "lost", lost);
}
