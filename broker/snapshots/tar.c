#include "broker/snapshots/tar.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/snapshots/blobs.h"
#include "broker/snapshots/manifest.h"
#include "broker/snapshots/saved_files.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>

#define BLOBS "blobs/"
#define RECORD_BYTES 512
#define PIECE_BYTES (256 << 10)
#define MOST_FOLDER_ENTRIES 2

static void archive_release(struct archive **self)
{
    archive_free(*self);
}
#define auto_archive __attribute__((cleanup(archive_release)))

static const char *fault_of(struct archive *archive)
{
    return archive_error_string(archive) ? archive_error_string(archive) : "it ends too soon";
}

static int64_t member_bytes(int64_t size)
{
    return RECORD_BYTES + (size + RECORD_BYTES - 1) / RECORD_BYTES * RECORD_BYTES;
}

int64_t tar_size(const json_t *manifest, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (manifest_encode(manifest, &text, err) < 0)
        return -1;
    json_auto_t *sizes = json_object();
    manifest_add_blobs(manifest, sizes);
    int64_t bytes = member_bytes((int64_t)text.size) + (int64_t)2 * RECORD_BYTES;
    const char *name;
    json_t *size;
    json_object_foreach (sizes, name, size)
        bytes += member_bytes(json_integer_value(size));
    return bytes;
}

struct writer {
    struct archive *archive;
    int fd; /* -1 once nothing more is to be written. */
    int64_t saved_s;
};

/* It hides a failure from libarchive, which leaks its buffer after one. */
static la_ssize_t send_block(struct archive *archive, void *arg, const void *data, size_t size)
{
    (void)archive;
    struct writer *self = arg;
    if (self->fd >= 0 && fd_write_all(self->fd, data, size) < 0)
        self->fd = -1;
    return (la_ssize_t)size;
}

static int check_written(const struct writer *self, bool accepted, struct error *err)
{
    if (!accepted)
        return error_set(err, ERR_INTERNAL, "cannot make the tar: %s", fault_of(self->archive));
    return self->fd >= 0 ? 0 : error_set_code(err, ERR_GONE, "cancelled", "the export was cut short");
}

static int write_header(const struct writer *self, const char *path, int64_t size, struct error *err)
{
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, AE_IFREG | 0600);
    archive_entry_set_size(entry, size);
    archive_entry_set_mtime(entry, self->saved_s, 0);
    int result = archive_write_header(self->archive, entry);
    archive_entry_free(entry);
    return check_written(self, result == ARCHIVE_OK, err);
}

static int write_piece(void *arg, const char *data, size_t size, struct error *err)
{
    const struct writer *self = arg;
    return check_written(self, archive_write_data(self->archive, data, size) == (la_ssize_t)size, err);
}

static int write_members(struct writer *self, const struct save_folder *folder, const json_t *manifest,
                         struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (manifest_encode(manifest, &text, err) < 0 || write_header(self, MANIFEST_NAME, (int64_t)text.size, err) < 0 ||
        write_piece(self, text.data, text.size, err) < 0)
        return -1;
    json_auto_t *sizes = json_object();
    manifest_add_blobs(manifest, sizes);
    const char *name;
    json_t *size;
    json_object_foreach (sizes, name, size) {
        auto_free char *path = xasprintf(BLOBS "%s", name);
        auto_fd int fd = write_header(self, path, json_integer_value(size), err) < 0
                             ? -1
                             : blob_read(folder, name, json_integer_value(size), write_piece, self, err);
        if (fd < 0)
            return -1;
    }
    return check_written(self, archive_write_close(self->archive) == ARCHIVE_OK, err);
}

int tar_write(const struct save_folder *folder, const json_t *manifest, int fd, struct error *err)
{
    struct writer self = { archive_write_new(), fd, json_get_integer(manifest, "saved_us", 0) / 1000000 };
    /* GNU's format takes any size in one header, and with no padding at the end the length is known beforehand. */
    bool opened = archive_write_set_format_gnutar(self.archive) == ARCHIVE_OK &&
                  archive_write_set_bytes_per_block(self.archive, PIECE_BYTES) == ARCHIVE_OK &&
                  archive_write_set_bytes_in_last_block(self.archive, 1) == ARCHIVE_OK &&
                  archive_write_open(self.archive, &self, NULL, send_block, NULL) == ARCHIVE_OK;
    int result = check_written(&self, opened, err) < 0 ? -1 : write_members(&self, folder, manifest, err);
    self.fd = -1; /* Or freeing it would give a failed tar a proper end. */
    archive_write_free(self.archive);
    return result;
}

struct reader {
    struct archive *archive;
    const struct save_folder *folder;
    json_t *manifest;
    json_t *wanted; /* Sizes by name, once the manifest has come. */
    json_t *found;
    size_t folder_entries;
    struct error *err;
};

static int refuse(const struct reader *self, const char *path, const char *fault)
{
    return error_set(self->err, ERR_INVALID, "this is not a snapshot's tar: \"%.100s\" %s", path, fault);
}

static int unreadable(const struct reader *self)
{
    return error_set(self->err, ERR_INVALID, "this is not a whole tar: %s", fault_of(self->archive));
}

static int read_manifest(struct reader *self, int64_t size)
{
    if (self->manifest || size > MANIFEST_MAX_BYTES)
        return refuse(self, MANIFEST_NAME, self->manifest ? "comes twice" : "is too large");
    auto_free char *text = xcalloc((size_t)size + 1, 1);
    if (archive_read_data(self->archive, text, (size_t)size) != size)
        return unreadable(self);
    if (!(self->manifest = manifest_parse(text, (size_t)size, self->err)))
        return -1;
    manifest_add_blobs(self->manifest, self->wanted);
    return 0;
}

static int read_blob(struct reader *self, const char *name, int64_t size)
{
    if (json_object_get(self->found, name))
        return refuse(self, name, "comes twice");
    if (self->manifest ? json_get_integer(self->wanted, name, -1) != size
                       : json_object_size(self->found) >= MANIFEST_MAX_BLOBS)
        return refuse(self, name, "is not a blob of that size in the manifest");
    auto_blob_writer struct blob_writer writer = BLOB_WRITER_IDLE;
    auto_free char *piece = xrealloc(NULL, PIECE_BYTES);
    if (blob_begin(&writer, self->folder, size, self->err) < 0)
        return -1;
    while (writer.written < size) {
        la_ssize_t count = archive_read_data(self->archive, piece, PIECE_BYTES);
        if (count <= 0)
            return unreadable(self);
        if (blob_write(&writer, piece, (size_t)count, self->err) < 0)
            return -1;
    }
    char hash[SHA256_HEX_SIZE];
    if (blob_end(&writer, hash, self->err) < 0)
        return -1;
    if (strcmp(hash, name) != 0)
        return error_damaged(self->err, "the blob %.12s does not match its hash", name);
    return json_object_set_new(self->found, name, json_integer(size));
}

static int read_member(struct reader *self, struct archive_entry *entry)
{
    const char *path = archive_entry_pathname(entry) ? archive_entry_pathname(entry) : "";
    const char *name = strncmp(path, "./", 2) == 0 ? path + 2 : path;
    int64_t size = archive_entry_size(entry);
    /* tar itself adds these when someone packs the files again. */
    if (archive_entry_filetype(entry) == AE_IFDIR && (!*name || strcmp(name, ".") == 0 || strcmp(name, BLOBS) == 0) &&
        size == 0 && ++self->folder_entries <= MOST_FOLDER_ENTRIES)
        return 0;
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) ||
        archive_entry_sparse_count(entry) > 0 || size < 0)
        return refuse(self, path, "is not a plain file");
    if (strcmp(name, MANIFEST_NAME) == 0)
        return read_manifest(self, size);
    if (strncmp(name, BLOBS, strlen(BLOBS)) == 0 && is_blob_name(name + strlen(BLOBS)))
        return read_blob(self, name + strlen(BLOBS), size);
    return refuse(self, path, "is neither the manifest nor a blob");
}

static int read_members(struct reader *self, int fd)
{
    if (archive_read_support_format_tar(self->archive) != ARCHIVE_OK ||
        archive_read_support_filter_gzip(self->archive) != ARCHIVE_OK ||
        archive_read_open_fd(self->archive, fd, PIECE_BYTES) != ARCHIVE_OK)
        return unreadable(self);
    struct archive_entry *entry;
    for (int status; (status = archive_read_next_header(self->archive, &entry)) != ARCHIVE_EOF;) {
        if (status != ARCHIVE_OK)
            return unreadable(self);
        if (read_member(self, entry) < 0)
            return -1;
    }
    if (!self->manifest)
        return refuse(self, MANIFEST_NAME, "is missing");
    if (!json_equal(self->found, self->wanted))
        return error_damaged(self->err, "the tar's blobs are not those that its manifest names");
    return saved_files_check(self->folder, json_object_get(json_object_get(self->manifest, "files"), "record"),
                             self->err);
}

json_t *tar_read(const struct save_folder *folder, int fd, struct error *err)
{
    auto_archive struct archive *archive = archive_read_new();
    json_auto_t *wanted = json_object(), *found = json_object();
    struct reader self = { .archive = archive, .folder = folder, .wanted = wanted, .found = found, .err = err };
    if (read_members(&self, fd) == 0)
        return self.manifest;
    json_decref(self.manifest);
    /* Here the fault lies with the request. */
    if (err->kind == ERR_CONFLICT)
        err->kind = ERR_INVALID;
    return NULL;
}
