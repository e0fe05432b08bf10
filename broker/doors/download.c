#include "broker/doors/download.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"

#include <string.h>

void download_add_range(const struct http_request *request, json_t *args)
{
    const char *range = http_header(request, "Range"), *condition = http_header(request, "If-Range");
    if (!range || !http_method_is(request, "GET"))
        return;
    json_object_set_new(args, "range", json_text(range));
    json_object_set_new(args, "if_range", json_text(condition));
}

/* The content is the sandbox's, and the origin is the API's. */
static void add_safeguards(struct http_request *request, const char *name)
{
    auto_buffer struct buffer disposition = { 0 };
    buffer_append_text(&disposition, name ? "attachment; filename*=UTF-8''" : "attachment");
    percent_encode(&disposition, name ? name : "", "");
    http_add_header(request, "Content-Disposition", disposition.data);
    http_add_header(request, "Content-Security-Policy", "sandbox; default-src 'none'");
}

void download_begin_as(struct visit *visit, const json_t *event, const char *media_type)
{
    struct http_request *request = visit->request;
    long long size = json_get_integer(event, "size", -1), start = json_get_integer(event, "range_start", -1),
              file_size = json_get_integer(event, "file_size", 0);
    if (json_get_text(event, "version")) {
        http_add_header(request, "Accept-Ranges", "bytes");
        http_add_header(request, "ETag", json_get_text(event, "version"));
    }
    if (start >= 0) {
        auto_free char *range = size > 0 ? xasprintf("bytes %lld-%lld/%lld", start, start + size - 1, file_size)
                                         : xasprintf("bytes */%lld", file_size);
        http_add_header(request, "Content-Range", range);
    }
    if (start >= 0 && size == 0) {
        struct error err;
        error_set(&err, ERR_INVALID, "the range lies outside the file, which has %lld bytes", file_size);
        visit->refused = true;
        http_refuse_as(request, 416, &err);
        return;
    }
    if (media_type)
        http_add_header(request, "Content-Security-Policy", DOWNLOAD_PAGE_POLICY);
    else
        add_safeguards(request, json_get_text(event, "name"));
    http_stream_begin(request, start >= 0 ? 206 : 200, media_type ? media_type : "application/octet-stream", size);
}

void download_begin(struct visit *visit, const char *type, const json_t *event)
{
    if (strcmp(type, "download") == 0)
        download_begin_as(visit, event, NULL);
}
