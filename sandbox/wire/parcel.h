/* parcel.h: a struct followed by lists of strings, too large for a message, passed as a memory file. */
#pragma once

#include "base/error.h"

#define PARCEL_MAX_LISTS 3

struct parcel {
    char *data;
    char **lists[PARCEL_MAX_LISTS]; /* Each ends with NULL. */
};

/* Each of the PARCEL_MAX_LISTS `lists` may be NULL, as may `lists` itself. Returns a descriptor or -1. */
MUST_USE int parcel_write(const void *head, size_t head_size, char *const *const *lists, struct error *err);
MUST_USE int parcel_read(int fd, void *head, size_t head_size, struct parcel *out, struct error *err);
void parcel_free(struct parcel *self);

#define auto_parcel __attribute__((cleanup(parcel_free)))
