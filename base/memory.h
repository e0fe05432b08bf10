/* memory.h: allocators that abort on failure. Sizes from outside are bounded before they get here. */
#pragma once

#include "base/cleanup.h"

#include <stdarg.h>

#define NEVER_NULL __attribute__((returns_nonnull))

NEVER_NULL void *xcalloc(size_t count, size_t size);
NEVER_NULL void *xrealloc(void *pointer, size_t size);
/* Copies `size` bytes and adds a NUL. */
NEVER_NULL char *xmemdup(const void *data, size_t size);
/* NULL gives NULL. */
char *xstrdup(const char *text);
NEVER_NULL PRINTF_LIKE(1, 2) char *xasprintf(const char *format, ...);
NEVER_NULL PRINTF_LIKE(1, 0) char *xvasprintf(const char *format, va_list args);

/* One zeroed `type`. */
#define xnew(type) ((type *)xcalloc(1, sizeof(type)))
