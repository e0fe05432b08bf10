/* The input is tried as a manifest's JSON and as a list of files, each inside a true checksum, as a forger would send
 * it. */
#include "base/crypto.h"
#include "broker/snapshots/manifest.h"
#include "sandbox/files/tree_index.h"

#include <assert.h>
#include <endian.h>
#include <string.h>
#include <zlib.h>

static void try_manifest(const char *data, size_t size)
{
    struct error err;
    json_decref(manifest_parse(data, size, &err));
    char hash[SHA256_HEX_SIZE];
    sha256_hex(hash, data, size);
    auto_buffer struct buffer text = { 0 };
    buffer_printf(&text, "cellblock-save 1 %s\n", hash);
    buffer_append(&text, data, size);
    json_auto_t *manifest = manifest_parse(text.data, text.size, &err);
    if (!manifest)
        return;
    json_auto_t *description = manifest_describe(manifest), *sizes = json_object();
    assert(description);
    manifest_add_blobs(manifest, sizes);
    const char *name;
    json_t *blob_size;
    json_object_foreach (sizes, name, blob_size)
        assert(is_blob_name(name) && json_integer_value(blob_size) >= 0);
}

static void try_index(const char *data, size_t size)
{
    auto_buffer struct buffer stored = { 0 }, again = { 0 };
    buffer_append(&stored, &(uint64_t){ htole64(size) }, sizeof(uint64_t));
    uLongf room = compressBound(size);
    assert(compress2((Bytef *)buffer_reserve(&stored, room), &room, (const Bytef *)data, size, Z_BEST_SPEED) == Z_OK);
    buffer_resize(&stored, stored.size + room);
    auto_tree_index struct tree_index index = { 0 };
    tree_index_add_blob(&index, &(struct tree_blob){ .size = 100 });
    struct error err;
    if (tree_index_decode(&index, stored.data, stored.size, &err) < 0)
        return;
    for (size_t n = 0; n < index.count; n++) {
        const struct tree_entry *entry = &index.entries[n];
        assert(!strstr(entry->path, "/../") && strcmp(strrchr(entry->path, '/'), "/..") != 0);
        assert(tree_index_find(&index, entry->path) == entry);
        for (size_t i = 0; i < entry->piece_count; i++)
            assert(entry->pieces[i].blob == 0 && entry->pieces[i].blob_offset + entry->pieces[i].size <= 100);
    }
    assert(tree_index_encode(&index, &again, &err) == 0);
    assert(again.size == stored.size && memcmp(again.data, stored.data, again.size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    try_manifest((const char *)input, size);
    try_index((const char *)input, size);
    return 0;
}
