#include "broker/http/target.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"

#include <string.h>
#include <strings.h>

#define AUTHORITY_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._:[]"

static int decode(struct buffer *out, const char *text, size_t size, const char *part, struct error *err)
{
    if (percent_decode(out, text, size) < 0)
        return error_set(err, ERR_INVALID, "the URL's %s holds a NUL or a broken %% escape", part);
    if (utf8_valid_prefix(buffer_text(out), out->size) != out->size)
        return error_set(err, ERR_INVALID, "the URL's %s is not valid UTF-8", part);
    return 0;
}

static int add_pair(json_t *query, const char *pair, struct error *err)
{
    size_t name_size = strcspn(pair, "=");
    const char *raw_value = pair[name_size] ? pair + name_size + 1 : "";
    auto_buffer struct buffer name = { 0 };
    auto_buffer struct buffer value = { 0 };
    if (decode(&name, pair, name_size, "query", err) < 0 ||
        decode(&value, raw_value, strlen(raw_value), "query", err) < 0)
        return -1;
    json_array_append_new(query, json_pack("[ss]", buffer_text(&name), buffer_text(&value)));
    return 0;
}

static int parse_query(json_t *query, const char *text, struct error *err)
{
    auto_free char *copy = xstrdup(text);
    for (char *plus = strchr(copy, '+'); plus; plus = strchr(plus, '+'))
        *plus = ' ';
    char *rest = NULL;
    for (char *pair = strtok_r(copy, "&", &rest); pair; pair = strtok_r(NULL, "&", &rest))
        if (add_pair(query, pair, err) < 0)
            return -1;
    return 0;
}

static int parse_path(struct http_target *self, const char *text, struct error *err)
{
    size_t path_size = strcspn(text, "?");
    *self = (struct http_target){ .raw_path = xmemdup(text, path_size),
                                  .raw_query = xstrdup(text + path_size),
                                  .query = json_array() };

    auto_buffer struct buffer path = { 0 };
    int decoded = decode(&path, text, path_size, "path", err);
    self->path = decoded < 0 ? xstrdup(self->raw_path) : buffer_take(&path);
    if (decoded < 0)
        return -1;
    if (text[0] != '/')
        return error_set(err, ERR_INVALID, "the request's target must be a path that starts with /");
    return text[path_size] ? parse_query(self->query, text + path_size + 1, err) : 0;
}

static size_t scheme_size(const char *text)
{
    return strncasecmp(text, "http://", 7) == 0 ? 7 : strncasecmp(text, "https://", 8) == 0 ? 8 : 0;
}

/* A target may be a whole URL (RFC 9112, 3.2.2). */
static int parse_url(struct http_target *self, const char *text, struct error *err)
{
    const char *authority = text + scheme_size(text), *rest = authority + strcspn(authority, "/?");
    auto_free char *path = xasprintf("%s%s", *rest == '/' ? "" : "/", rest);
    if (parse_path(self, path, err) < 0)
        return -1;
    if (rest == authority || authority + strspn(authority, AUTHORITY_CHARACTERS) != rest)
        return error_set(err, ERR_INVALID, "a URL as the request's target needs a host, with no user or password");
    self->authority = xmemdup(authority, (size_t)(rest - authority));
    return 0;
}

int http_target_parse(struct http_target *self, const char *text, struct error *err)
{
    return scheme_size(text) > 0 ? parse_url(self, text, err) : parse_path(self, text, err);
}

void http_target_free(struct http_target *self)
{
    free(self->authority);
    free(self->raw_path);
    free(self->raw_query);
    free(self->path);
    json_decref(self->query);
    *self = (struct http_target){ 0 };
}

size_t http_segment_size(const char *segment)
{
    return 1 + strcspn(segment + 1, "/");
}

static bool add_parameter(json_t *params, const char *pattern_segment, const char *text, size_t size)
{
    if (!params)
        return true;
    auto_free char *name = xmemdup(pattern_segment + 2, strcspn(pattern_segment + 2, "}"));
    auto_buffer struct buffer value = { 0 };
    return percent_decode(&value, text, size) == 0 &&
           json_object_set_new(params, name, json_text(buffer_text(&value))) == 0;
}

bool http_path_match(const char *pattern, const char *raw_path, json_t *params)
{
    const char *path = raw_path;
    for (; *pattern; pattern += http_segment_size(pattern), path += http_segment_size(path)) {
        if (strcmp(pattern, HTTP_REST_OF_PATH) == 0)
            return !*path || !path[1] || add_parameter(params, pattern, path + 1, strlen(path + 1));
        if (!*path)
            return false;
        size_t size = http_segment_size(path);
        bool fits = pattern[1] == '{' ? size > 1 && add_parameter(params, pattern, path + 1, size - 1)
                                      : size == http_segment_size(pattern) && memcmp(pattern, path, size) == 0;
        if (!fits)
            return false;
    }
    return !*path || strcmp(path, "/") == 0;
}
