#include "sandbox/files/packer.h"

#include "base/map.h"
#include "base/memory.h"
#include "sandbox/files/resolve.h"

#include <string.h>
#include <zlib.h>

#define USUAL_SHARED_BYTES (1 << 20)
#define BYTES_PER_NAME 4096 /* So that tiny files end a blob too. */

struct member {
    size_t entry, piece;
    const struct tree_piece *earlier; /* Where its bytes are, if they were not read. */
};

/* The blob that is being gathered. */
struct pack {
    struct buffer data;
    struct buffer members;
};

struct packer {
    struct tree_index *index;
    const struct tree_index *earlier;
    const struct tree_store *store;
    const struct file_root *root;
    struct pack shared, own;
    struct map blob_numbers; /* Of size_t. */
};

struct packer *packer_new(struct tree_index *index, const struct tree_index *earlier, const struct tree_store *store,
                          const struct file_root *root)
{
    struct packer *self = xnew(struct packer);
    *self = (struct packer){ .index = index, .earlier = earlier, .store = store, .root = root };
    return self;
}

void packer_destroy(struct packer **pointer)
{
    auto_free struct packer *self = take_ptr(pointer);
    buffer_free(&self->shared.data);
    buffer_free(&self->shared.members);
    buffer_free(&self->own.data);
    buffer_free(&self->own.members);
    map_free(&self->blob_numbers, free);
}

static uint32_t number_of(struct packer *self, const struct tree_blob *blob)
{
    size_t *number = map_get(&self->blob_numbers, blob->name);
    if (!number) {
        number = xnew(size_t);
        *number = self->index->blob_count;
        map_put(&self->blob_numbers, blob->name, number);
        tree_index_add_blob(self->index, blob);
    }
    return (uint32_t)*number;
}

static struct member *member_at(const struct pack *pack, size_t i)
{
    return i < pack->members.size / sizeof(struct member) ? (struct member *)(void *)pack->members.data + i : NULL;
}

static struct tree_piece *piece_of(const struct packer *self, const struct member *member)
{
    return &self->index->entries[member->entry].pieces[member->piece];
}

/* The earlier blob that has exactly these members, or NULL. */
static const struct tree_blob *unchanged_blob(const struct packer *self, const struct pack *pack)
{
    const struct tree_piece *first = member_at(pack, 0)->earlier;
    const struct member *member;
    for (size_t i = 0; (member = member_at(pack, i)); i++) {
        if (!first || !member->earlier || member->earlier->blob != first->blob ||
            member->earlier->blob_offset != piece_of(self, member)->blob_offset)
            return NULL;
    }
    return first && self->earlier->blobs[first->blob].size == pack->data.size ? &self->earlier->blobs[first->blob]
                                                                              : NULL;
}

static int copy_unread_members(struct packer *self, struct pack *pack, struct error *err)
{
    auto_buffer struct buffer content = { 0 };
    const struct tree_blob *loaded = NULL;
    const struct member *member;
    for (size_t i = 0; (member = member_at(pack, i)); i++) {
        if (!member->earlier)
            continue;
        if (loaded != &self->earlier->blobs[member->earlier->blob]) {
            loaded = &self->earlier->blobs[member->earlier->blob];
            auto_fd int fd = self->store->get(self->store->arg, loaded, &content, err);
            if (fd < 0)
                return -1;
        }
        memcpy(pack->data.data + piece_of(self, member)->blob_offset,
               buffer_text(&content) + member->earlier->blob_offset, member->earlier->size);
    }
    return 0;
}

/* `fd` is the file that all the members are from, or -1. */
static int flush(struct packer *self, struct pack *pack, int fd, struct error *err)
{
    if (pack->data.size == 0)
        return 0;
    const struct tree_blob *unchanged = unchanged_blob(self, pack);
    struct tree_blob blob = unchanged ? *unchanged : (struct tree_blob){ .size = pack->data.size };
    if (!unchanged) {
        file_root_leave();
        bool stored = copy_unread_members(self, pack, err) == 0 &&
                      self->store->put(self->store->arg, &blob, pack->data.data, member_at(pack, 1) ? -1 : fd,
                                       piece_of(self, member_at(pack, 0))->offset, err) == 0;
        if (file_root_enter(self->root, err) < 0 || !stored)
            return -1;
    }
    uint32_t number = number_of(self, &blob);
    const struct member *member;
    for (size_t i = 0; (member = member_at(pack, i)); i++)
        piece_of(self, member)->blob = number;
    buffer_resize(&pack->data, 0);
    buffer_resize(&pack->members, 0);
    return 0;
}

static struct tree_entry *last_entry(const struct packer *self)
{
    return &self->index->entries[self->index->count - 1];
}

/* The room for it has been reserved. */
static void add_member(struct packer *self, struct pack *pack, int64_t offset, size_t size,
                       const struct tree_piece *earlier)
{
    struct member member = { self->index->count - 1, last_entry(self)->piece_count, earlier };
    buffer_append(&pack->members, &member, sizeof member);
    tree_index_add_piece(
        self->index, last_entry(self),
        (struct tree_piece){ .offset = offset, .size = (uint32_t)size, .blob_offset = (uint32_t)pack->data.size });
    buffer_resize(&pack->data, pack->data.size + size);
}

static int end_small_file(struct packer *self, struct error *err)
{
    const struct tree_entry *entry = last_entry(self);
    uLong chance = crc32_z(0, (const Bytef *)entry->path, strlen(entry->path)) % USUAL_SHARED_BYTES;
    bool ends = (int64_t)chance < entry->size + BYTES_PER_NAME ||
                self->shared.data.size > TREE_MAX_BLOB_BYTES - TREE_LARGE_FILE_BYTES;
    return ends ? flush(self, &self->shared, -1, err) : 0;
}

/* Reads up to the next hole or the end of the blob. Returns the offset to go on from. */
static int64_t read_piece(struct packer *self, struct pack *pack, int fd, int64_t from, struct error *err)
{
    struct tree_entry *entry = last_entry(self);
    if (self->index->piece_count >= TREE_MAX_PIECES)
        return error_set(err, ERR_TOO_LARGE, "the files have over %d runs of data between holes", TREE_MAX_PIECES);
    int64_t start = lseek(fd, from, SEEK_DATA), end = start < 0 ? -1 : lseek(fd, start, SEEK_HOLE);
    if (end < 0 && errno != ENXIO)
        return error_errno(err, "read %.400s", entry->path);
    if (end < 0 || start >= entry->size)
        return entry->size;
    int64_t wanted = (end > start && end < entry->size ? end : entry->size) - start;
    size_t room = TREE_MAX_BLOB_BYTES - pack->data.size, size = (uint64_t)wanted < room ? (size_t)wanted : room;
    ssize_t count = pread(fd, buffer_reserve(&pack->data, size), size, start);
    if (count < 0)
        return error_errno(err, "read %.400s", entry->path);
    if (count == 0)
        return entry->size = start;
    add_member(self, pack, start, (size_t)count, NULL);
    return start + count;
}

int packer_read_file(struct packer *self, int fd, struct error *err)
{
    bool large = last_entry(self)->size >= TREE_LARGE_FILE_BYTES;
    struct pack *pack = large ? &self->own : &self->shared;
    for (int64_t offset = 0; offset < last_entry(self)->size;) {
        if ((offset = read_piece(self, pack, fd, offset, err)) < 0 ||
            (pack->data.size == TREE_MAX_BLOB_BYTES && flush(self, pack, fd, err) < 0))
            return -1;
    }
    return large ? flush(self, pack, fd, err) : end_small_file(self, err);
}

int packer_reuse_file(struct packer *self, const struct tree_entry *earlier, struct error *err)
{
    bool large = earlier->size >= TREE_LARGE_FILE_BYTES;
    for (size_t i = 0; i < earlier->piece_count; i++) {
        struct tree_piece piece = earlier->pieces[i];
        if (large) {
            piece.blob = number_of(self, &self->earlier->blobs[piece.blob]);
            tree_index_add_piece(self->index, last_entry(self), piece);
        } else {
            buffer_reserve(&self->shared.data, piece.size);
            add_member(self, &self->shared, piece.offset, piece.size, &earlier->pieces[i]);
        }
    }
    return large ? 0 : end_small_file(self, err);
}

int packer_finish(struct packer *self, struct error *err)
{
    if (self->index->piece_count > TREE_MAX_PIECES)
        return error_set(err, ERR_TOO_LARGE, "the files have over %d runs of data between holes", TREE_MAX_PIECES);
    return flush(self, &self->shared, -1, err);
}
