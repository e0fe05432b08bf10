#include "sandbox/files/tree_index.h"

#include "base/memory.h"
#include "sandbox/files/files.h"
#include "sandbox/files/walk.h"

#include <endian.h>
#include <limits.h>
#include <string.h>
#include <zlib.h>

/* The stored form is the size of what follows once inflated, then a zlib stream of entries. An entry is its path and
 * text, each ended by NUL; its kind, mode, seconds, nanoseconds, size and number of pieces; and four numbers for each
 * piece. Every number has 64 bits, lowest byte first. */
#define MAX_INFLATED_BYTES (128 << 20)
#define MAX_TEXT_BYTES 32768

const struct tree_top tree_tops[] = {
    { "/tmp", SAVE_SCRATCH }, { "/var/tmp", SAVE_SCRATCH }, { FILES_WORKSPACE, SAVE_WORKSPACE }, { 0 }
};

/* Doubles an array whenever its count reaches a power of two. */
static void *with_room(void *items, size_t count, size_t item_size)
{
    return count & (count - 1) ? items : xrealloc(items, (count ? count * 2 : 1) * item_size);
}

struct tree_entry *tree_index_add(struct tree_index *self, enum tree_kind kind, const char *path, const char *text)
{
    self->entries = with_room(self->entries, self->count, sizeof *self->entries);
    self->entries[self->count] = (struct tree_entry){ .kind = kind, .path = xstrdup(path), .text = xstrdup(text) };
    return &self->entries[self->count++];
}

void tree_index_add_piece(struct tree_index *self, struct tree_entry *entry, struct tree_piece piece)
{
    entry->pieces = with_room(entry->pieces, entry->piece_count, sizeof piece);
    entry->pieces[entry->piece_count++] = piece;
    self->piece_count++;
    self->content_bytes += piece.size;
}

void tree_index_add_blob(struct tree_index *self, const struct tree_blob *blob)
{
    self->blobs = with_room(self->blobs, self->blob_count, sizeof *blob);
    self->blobs[self->blob_count++] = *blob;
}

/* A folder's content comes before its next sibling, so a slash sorts below every byte of a name. */
static int compare_paths(const char *a, const char *b)
{
    for (; *a && *a == *b; a++)
        b++;
    int left = *a == '/' ? 1 : 2 * (unsigned char)*a, right = *b == '/' ? 1 : 2 * (unsigned char)*b;
    return left - right;
}

static int compare_to_entry(const void *path, const void *entry)
{
    return compare_paths(path, ((const struct tree_entry *)entry)->path);
}

struct tree_entry *tree_index_find(const struct tree_index *self, const char *path)
{
    return self->count ? bsearch(path, self->entries, self->count, sizeof *self->entries, compare_to_entry) : NULL;
}

void tree_index_free(struct tree_index *self)
{
    for (size_t i = 0; i < self->count; i++) {
        free(self->entries[i].path);
        free(self->entries[i].text);
        free(self->entries[i].pieces);
    }
    free(self->entries);
    free(self->blobs);
    *self = (struct tree_index){ 0 };
}

static void put_numbers(struct buffer *out, const int64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffer_append(out, &(uint64_t){ htole64((uint64_t)numbers[i]) }, sizeof(uint64_t));
}

static void put_entry(struct buffer *out, const struct tree_entry *entry)
{
    buffer_append(out, entry->path, strlen(entry->path) + 1);
    buffer_append(out, entry->text, strlen(entry->text) + 1);
    int64_t head[] = { entry->kind,
                       entry->mode,
                       entry->modified.tv_sec,
                       entry->modified.tv_nsec,
                       entry->size,
                       (int64_t)entry->piece_count };
    put_numbers(out, head, COUNT_OF(head));
    for (size_t i = 0; i < entry->piece_count; i++) {
        const struct tree_piece *piece = &entry->pieces[i];
        put_numbers(out, (int64_t[]){ piece->offset, piece->size, piece->blob, piece->blob_offset }, 4);
    }
}

int tree_index_encode(const struct tree_index *self, struct buffer *out, struct error *err)
{
    auto_buffer struct buffer plain = { 0 };
    for (size_t i = 0; i < self->count && plain.size <= MAX_INFLATED_BYTES; i++)
        put_entry(&plain, &self->entries[i]);
    if (plain.size > MAX_INFLATED_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the list of files is over %d MiB", MAX_INFLATED_BYTES >> 20);
    put_numbers(out, &(int64_t){ (int64_t)plain.size }, 1);
    uLongf size = compressBound(plain.size);
    if (compress2((Bytef *)buffer_reserve(out, size), &size, (const Bytef *)buffer_text(&plain), plain.size,
                  Z_BEST_SPEED) != Z_OK)
        return error_set(err, ERR_INTERNAL, "cannot compress the list of files");
    buffer_resize(out, out->size + size);
    return 0;
}

struct cursor {
    const char *at, *end;
};

static bool take_numbers(struct cursor *self, int64_t *numbers, size_t count)
{
    if ((size_t)(self->end - self->at) < count * sizeof(uint64_t))
        return false;
    for (size_t i = 0; i < count; i++, self->at += sizeof(uint64_t)) {
        uint64_t stored;
        memcpy(&stored, self->at, sizeof stored);
        numbers[i] = (int64_t)le64toh(stored);
    }
    return true;
}

static const char *take_text(struct cursor *self, size_t limit)
{
    const char *text = self->at, *end = memchr(text, '\0', (size_t)(self->end - text));
    if (!end || (size_t)(end - text) >= limit)
        return NULL;
    self->at = end + 1;
    return text;
}

static const struct tree_top *top_of(const char *path)
{
    for (const struct tree_top *top = tree_tops; top->path; top++)
        if (path_within(path, top->path))
            return top;
    return NULL;
}

static bool may_come_next(const struct tree_index *self, int64_t kind, const char *path)
{
    const struct tree_top *top = top_of(path);
    if (!top || self->count >= TREE_MAX_ENTRIES ||
        (self->count > 0 && compare_paths(self->entries[self->count - 1].path, path) >= 0))
        return false;
    if (strcmp(path, top->path) == 0)
        return kind == TREE_FOLDER;
    int depth = 0;
    for (const char *at = path + strlen(top->path); *at; at++)
        depth += *at == '/';
    const char *name = strrchr(path, '/') + 1;
    auto_free char *parent_path = xmemdup(path, (size_t)(name - 1 - path));
    const struct tree_entry *parent = tree_index_find(self, parent_path);
    return parent && parent->kind == TREE_FOLDER && depth <= FILES_MAX_DEPTH + (kind == TREE_UNSAVED) && *name &&
           strlen(name) <= NAME_MAX && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static bool text_fits(const struct tree_index *self, int64_t kind, const char *path, const char *text)
{
    if (kind == TREE_HARD_LINK) {
        const struct tree_entry *first = tree_index_find(self, text);
        return first && first->kind == TREE_FILE && top_of(text) == top_of(path);
    }
    return kind == TREE_SYMLINK ? *text && strlen(text) < PATH_MAX : kind == TREE_FILE || !*text;
}

static bool take_pieces(struct tree_index *self, struct tree_entry *entry, struct cursor *cursor, int64_t count)
{
    for (int64_t i = 0, covered = 0; i < count; i++) {
        int64_t numbers[4];
        if (!take_numbers(cursor, numbers, COUNT_OF(numbers)) || self->piece_count >= TREE_MAX_PIECES)
            return false;
        int64_t offset = numbers[0], size = numbers[1], blob = numbers[2], blob_offset = numbers[3];
        if (offset < covered || size <= 0 || size > entry->size - offset || (uint64_t)blob >= self->blob_count ||
            self->blobs[blob].size > TREE_MAX_BLOB_BYTES || blob_offset < 0 ||
            size > (int64_t)self->blobs[blob].size - blob_offset)
            return false;
        tree_index_add_piece(self, entry,
                             (struct tree_piece){ offset, (uint32_t)size, (uint32_t)blob, (uint32_t)blob_offset });
        covered = offset + size;
    }
    return true;
}

static bool take_entry(struct tree_index *self, struct cursor *cursor)
{
    const char *path = take_text(cursor, PATH_MAX + NAME_MAX + 1);
    const char *text = path ? take_text(cursor, MAX_TEXT_BYTES) : NULL;
    int64_t head[6];
    if (!text || !take_numbers(cursor, head, COUNT_OF(head)))
        return false;
    int64_t kind = head[0], mode = head[1], nanoseconds = head[3], size = head[4];
    if (kind < TREE_FOLDER || kind > TREE_UNSAVED || (uint64_t)mode > ALLPERMS || (uint64_t)nanoseconds >= 1000000000 ||
        size < 0 || (size > 0 && kind != TREE_FILE) || !may_come_next(self, kind, path) ||
        !text_fits(self, kind, path, text))
        return false;
    struct tree_entry *entry = tree_index_add(self, (enum tree_kind)kind, path, text);
    entry->mode = (mode_t)mode;
    entry->modified = (struct timespec){ head[2], nanoseconds };
    entry->size = size;
    return take_pieces(self, entry, cursor, head[5]);
}

int tree_index_decode(struct tree_index *self, const char *data, size_t size, struct error *err)
{
    struct cursor cursor = { data, data + size };
    int64_t claimed;
    if (!take_numbers(&cursor, &claimed, 1) || (uint64_t)claimed > MAX_INFLATED_BYTES)
        return error_set(err, ERR_INVALID, "the list of files has no valid size");
    uLongf plain_size = (uLongf)claimed;
    auto_free char *plain = xcalloc(plain_size + 1, 1);
    if (uncompress((Bytef *)plain, &plain_size, (const Bytef *)cursor.at, (uLong)(cursor.end - cursor.at)) != Z_OK)
        return error_set(err, ERR_INVALID, "the list of files cannot be inflated");
    for (cursor = (struct cursor){ plain, plain + plain_size }; cursor.at < cursor.end;) {
        size_t number = self->count + 1;
        if (!take_entry(self, &cursor))
            return error_set(err, ERR_INVALID, "entry %zu of the list of files is not valid", number);
    }
    return 0;
}
