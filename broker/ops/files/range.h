/* range.h: the part of a file that an HTTP Range header asks for (RFC 9110, section 14). Pure. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct byte_range {
    int64_t start, size; /* A size of 0 means that none of it lies within the file. */
};

/* False for anything but one well-formed range of bytes: the whole file is then the answer. */
bool byte_range_parse(struct byte_range *out, const char *header, int64_t file_size);
