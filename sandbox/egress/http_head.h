/* http_head.h: the head of an HTTP/1 request from a sandbox, read with http-parser. Pure. */
#pragma once

#include "base/error.h"
#include "base/string_list.h"

#define HTTP_MAX_HEAD_BYTES 32768

struct http_head {
    char *method, *target;
    int minor_version;
    struct strings names, values; /* Of the headers, in order. No control character but tab is in them. */
    size_t size;                  /* What follows is the body, or a tunnel's first bytes. */
};

/* Returns 1 once `data` starts with a whole, valid head, 0 if more is needed, or -1. `self` starts zeroed, and must be
 * freed in every case. */
MUST_USE int http_head_parse(struct http_head *self, const char *data, size_t size, struct error *err);
void http_head_free(struct http_head *self);
#define auto_http_head __attribute__((cleanup(http_head_free)))

/* The status in a response's first line, or 0 if it is not such a line. */
int http_status_of(const char *line, size_t size);
/* The status once `data` starts with a response's whole head, 0 if more is needed, or -1. */
int http_response_status(const char *data, size_t size, size_t *head_size);
