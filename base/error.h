/* error.h: a failure as a code for programs and a message for people. The caller owns the struct.
 * The setters return -1, so that `return error_set(...)` reads well. */
#pragma once

#include "base/cleanup.h"

enum error_kind {
    ERR_NONE,
    ERR_INTERNAL,        /* 500 */
    ERR_INVALID,         /* 400 */
    ERR_UNAUTHENTICATED, /* 401 */
    ERR_FORBIDDEN,       /* 403 */
    ERR_NOT_FOUND,       /* 404 */
    ERR_CONFLICT,        /* 409 */
    ERR_GONE,            /* 410 */
    ERR_TOO_LARGE,       /* 413 */
    ERR_RATE_LIMITED,    /* 429 */
    ERR_UNSUPPORTED,     /* 501 */
    ERR_UNAVAILABLE,     /* 503 */
    ERR_NO_SPACE,        /* 507 */
};

struct error {
    enum error_kind kind;
    const char *code;  /* A string literal that error_codes.c lists. */
    int system_errno;  /* Set by error_errno; otherwise 0. */
    int retry_after_s; /* For ERR_RATE_LIMITED and ERR_UNAVAILABLE; 0 if unknown. */
    char message[768]; /* May end inside a character: make JSON of it with json_text. */
};

/* Uses the kind's general code. */
PRINTF_LIKE(3, 4) int error_set(struct error *err, enum error_kind kind, const char *format, ...);
PRINTF_LIKE(4, 5)
int error_set_code(struct error *err, enum error_kind kind, const char *code, const char *format, ...);
/* Appends ": strerror(errno)". The kind is ERR_NO_SPACE for a full disk, else ERR_INTERNAL. */
PRINTF_LIKE(2, 3) int error_errno(struct error *err, const char *format, ...);
/* Puts "context: " before the message. */
PRINTF_LIKE(2, 3) int error_wrap(struct error *err, const char *format, ...);

int error_http_status(const struct error *err);
