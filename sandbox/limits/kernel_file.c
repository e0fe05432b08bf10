#include "sandbox/limits/kernel_file.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int kernel_file_read(int folder, const char *path, char *out, size_t size)
{
    out[0] = '\0';
    auto_fd int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
    ssize_t count = fd < 0 ? -1 : read(fd, out, size - 1);
    if (count < 0)
        return -1;
    out[count] = '\0';
    return 0;
}

int kernel_file_write(int folder, const char *path, const char *format, ...)
{
    char text[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    auto_fd int fd = openat(folder, path, O_WRONLY | O_CLOEXEC);
    return fd < 0 || write(fd, text, strlen(text)) < 0 ? -1 : 0;
}

uint64_t kernel_file_number(int folder, const char *path, const char *key)
{
    char text[4096];
    if (kernel_file_read(folder, path, text, sizeof text) < 0)
        return 0;
    char *rest = text;
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (strncmp(line, key, strlen(key)) == 0)
            return strtoull(line + strlen(key), NULL, 10);
    return 0;
}
