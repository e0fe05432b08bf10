#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct {
    int status;
    const char *code;
} kinds[] = {
    [ERR_NONE] = { 500, "internal" },
    [ERR_INTERNAL] = { 500, "internal" },
    [ERR_INVALID] = { 400, "invalid_argument" },
    [ERR_UNAUTHENTICATED] = { 401, "unauthenticated" },
    [ERR_FORBIDDEN] = { 403, "forbidden" },
    [ERR_NOT_FOUND] = { 404, "not_found" },
    [ERR_CONFLICT] = { 409, "conflict" },
    [ERR_GONE] = { 410, "gone" },
    [ERR_TOO_LARGE] = { 413, "too_large" },
    [ERR_RATE_LIMITED] = { 429, "rate_limited" },
    [ERR_UNSUPPORTED] = { 501, "unsupported" },
    [ERR_UNAVAILABLE] = { 503, "unavailable" },
    [ERR_NO_SPACE] = { 507, "no_space" },
};

/* Formats into a copy, because the arguments may point into the error that is being replaced. */
PRINTF_LIKE(3, 0) static void fill(struct error *err, enum error_kind kind, const char *format, va_list args)
{
    struct error fresh = { .kind = kind, .code = kinds[kind].code };
    vsnprintf(fresh.message, sizeof(fresh.message), format, args);
    *err = fresh;
}

static void append_cause(struct error *err, const char *cause)
{
    size_t used = strlen(err->message);
    snprintf(err->message + used, sizeof(err->message) - used, ": %.*s", (int)sizeof(err->message) - 3, cause);
}

int error_set(struct error *err, enum error_kind kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fill(err, kind, format, args);
    va_end(args);
    return -1;
}

int error_set_code(struct error *err, enum error_kind kind, const char *code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fill(err, kind, format, args);
    va_end(args);
    err->code = code;
    return -1;
}

int error_errno(struct error *err, const char *format, ...)
{
    int cause = errno;
    va_list args;
    va_start(args, format);
    fill(err, cause == ENOSPC || cause == EDQUOT ? ERR_NO_SPACE : ERR_INTERNAL, format, args);
    va_end(args);
    char text[128];
    append_cause(err, strerror_r(cause, text, sizeof(text)));
    err->system_errno = errno = cause;
    return -1;
}

int error_wrap(struct error *err, const char *format, ...)
{
    struct error inner = *err;
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof(err->message), format, args);
    va_end(args);
    append_cause(err, inner.message);
    return -1;
}

int error_http_status(const struct error *err)
{
    return kinds[err->kind].status;
}
