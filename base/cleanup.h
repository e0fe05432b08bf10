/* cleanup.h: scoped ownership. Acquire into an `auto_*` variable; hand over with `take_fd` or `take_ptr`. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

#define MUST_USE __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_index, first_index) __attribute__((format(printf, format_index, first_index)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Closes and sets to -1. Skips -1; preserves errno. */
static inline void fd_close(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void pointer_free(void *address_of_pointer)
{
    free(*(void **)address_of_pointer);
}

#define take_ptr(address)                                                                                              \
    __extension__({                                                                                                    \
        __typeof__(*(address)) taken_ = *(address);                                                                    \
        *(address) = NULL;                                                                                             \
        taken_;                                                                                                        \
    })

#define auto_fd __attribute__((cleanup(fd_close)))
#define auto_free __attribute__((cleanup(pointer_free)))
