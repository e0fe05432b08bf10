#include "sandbox/wire/parcel.h"

#include "base/buffer.h"
#include "base/memory.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* The file holds the head, the length of each list, and then the strings with their NULs. */

int parcel_write(const void *head, size_t head_size, char *const *const *lists, struct error *err)
{
    size_t counts[PARCEL_MAX_LISTS] = { 0 };
    auto_buffer struct buffer content = { 0 };
    buffer_append(&content, head, head_size);
    buffer_append(&content, counts, sizeof counts);
    for (size_t i = 0; lists && i < PARCEL_MAX_LISTS; i++)
        for (char *const *text = lists[i]; text && *text; text++, counts[i]++)
            buffer_append(&content, *text, strlen(*text) + 1);
    memcpy(content.data + head_size, counts, sizeof counts);

    auto_fd int fd = memfd_create("cellblock-parcel", MFD_CLOEXEC);
    if (fd < 0 || write(fd, content.data, content.size) != (ssize_t)content.size)
        return error_errno(err, "write a memory file");
    return take_fd(&fd);
}

int parcel_read(int fd, void *head, size_t head_size, struct parcel *out, struct error *err)
{
    size_t counts[PARCEL_MAX_LISTS];
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_errno(err, "receive a memory file");
    size_t size = (size_t)status.st_size, offset = head_size + sizeof counts;
    out->data = xcalloc(size + 1, 1);
    if (size < offset || pread(fd, out->data, size, 0) != status.st_size)
        return error_set(err, ERR_INTERNAL, "a memory file is cut short");
    memcpy(head, out->data, head_size);
    memcpy(counts, out->data + head_size, sizeof counts);

    for (size_t i = 0; i < PARCEL_MAX_LISTS; i++) {
        out->lists[i] = xcalloc((counts[i] < size ? counts[i] : size) + 1, sizeof(char *));
        for (size_t j = 0; j < counts[i] && offset < size; j++) {
            out->lists[i][j] = out->data + offset;
            offset += strlen(out->data + offset) + 1;
        }
    }
    return 0;
}

void parcel_free(struct parcel *self)
{
    free(self->data);
    for (size_t i = 0; i < PARCEL_MAX_LISTS; i++)
        free(self->lists[i]);
    *self = (struct parcel){ 0 };
}
