/* kernel_file.h: the one-line files of /proc and cgroupfs. Failures return -1 with errno set. */
#pragma once

#include "base/cleanup.h"

#include <stdint.h>

/* `folder` may be AT_FDCWD. Reads up to `size - 1` bytes and adds a NUL. */
int kernel_file_read(int folder, const char *path, char *out, size_t size);
PRINTF_LIKE(3, 4) int kernel_file_write(int folder, const char *path, const char *format, ...);
/* The number after `key` at the start of a line, or the first number if `key` is "". 0 if it cannot be read. */
uint64_t kernel_file_number(int folder, const char *path, const char *key);
