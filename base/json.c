#include "base/json.h"

#include "base/memory.h"
#include "base/utf8.h"

#include <ctype.h>
#include <string.h>

/* jansson takes about 80 times the size of small values in heap. */
json_t *json_bytes(const char *data, size_t size)
{
    if (utf8_valid_prefix(data, size) == size)
        return json_stringn_nocheck(size ? data : "", size);
    auto_buffer struct buffer repaired = { 0 };
    utf8_repair(&repaired, data, size);
    return json_stringn_nocheck(repaired.data, repaired.size);
}

json_t *json_text(const char *text)
{
    return text ? json_bytes(text, strlen(text)) : json_null();
}

json_t *json_textf(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *text = xvasprintf(format, args);
    va_end(args);
    return json_text(text);
}

const char *json_get_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int64_t json_get_integer(const json_t *object, const char *key, int64_t fallback)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : fallback;
}

double json_get_number(const json_t *object, const char *key, double fallback)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : fallback;
}

bool json_get_bool(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static int append_chunk(const char *data, size_t size, void *out)
{
    buffer_append(out, data, size);
    return 0;
}

void json_append(struct buffer *out, const json_t *value, size_t flags)
{
    size_t before = out->size;
    if (json_dump_callback(value, append_chunk, out, flags | JSON_COMPACT | JSON_ENCODE_ANY) < 0) {
        buffer_resize(out, before);
        buffer_append_text(out, "null");
    }
}

json_t *json_refusal(const struct error *err)
{
    return json_pack("{s{ssso}}", "error", "code", err->code ? err->code : "internal", "message",
                     json_text(err->message));
}

enum surrogate { NO_SURROGATE, HIGH_SURROGATE, LOW_SURROGATE };

static enum surrogate surrogate_at(const char *data, size_t size, size_t at)
{
    if (at + 6 > size || data[at] != '\\' || data[at + 1] != 'u' || tolower((unsigned char)data[at + 2]) != 'd')
        return NO_SURROGATE;
    int digit = tolower((unsigned char)data[at + 3]);
    if (digit >= 'c' && digit <= 'f')
        return LOW_SURROGATE;
    return digit == '8' || digit == '9' || digit == 'a' || digit == 'b' ? HIGH_SURROGATE : NO_SURROGATE;
}

/* Returns the index of the closing quote. Lone surrogates are replaced in `*mended`, a copy made on first need. */
static size_t skip_string(const char *data, size_t size, size_t at, char **mended)
{
    for (; at < size && data[at] != '"'; at++) {
        if (data[at] != '\\')
            continue;
        enum surrogate surrogate = surrogate_at(data, size, at);
        if (surrogate == HIGH_SURROGATE && surrogate_at(data, size, at + 6) == LOW_SURROGATE) {
            at += 6;
        } else if (surrogate != NO_SURROGATE) {
            *mended = *mended ? *mended : xmemdup(data, size);
            memcpy(*mended + at + 2, (char[]){ 'f', 'f', 'f', 'd' }, 4);
        }
        at++;
    }
    return at;
}

static int check_shape(const char *data, size_t size, size_t max_depth, size_t max_values, char **mended,
                       struct error *err)
{
    size_t depth = 0, values = 0;
    for (size_t at = 0; at < size; at++) {
        char c = data[at];
        if (c == '"')
            at = skip_string(data, size, at + 1, mended);
        else if ((c == '[' || c == '{') && ++depth > max_depth)
            return error_set(err, ERR_INVALID, "the JSON is nested past the depth limit of %zu", max_depth);
        else if ((c == ']' || c == '}') && depth > 0)
            depth--;
        if ((c == ',' || c == '[' || c == '{') && ++values > max_values)
            return error_set(err, ERR_TOO_LARGE, "the JSON holds more than %zu values", max_values);
    }
    return 0;
}

json_t *json_parse_request(const char *data, size_t size, struct error *err)
{
    return json_parse_within(data, size, JSON_MAX_DEPTH, JSON_MAX_VALUES, err);
}

json_t *json_parse_within(const char *data, size_t size, size_t max_depth, size_t max_values, struct error *err)
{
    size_t mark = utf8_bom_size(data, size);
    data = size ? data + mark : "";
    size -= mark;
    auto_free char *mended = NULL;
    if (check_shape(data, size, max_depth, max_values, &mended, err) < 0)
        return NULL;
    json_error_t fault;
    json_t *value =
        json_loadb(mended ? mended : data, size, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault);
    if (value)
        return value;
    /* jansson quotes the token at fault, which may be a secret's value. */
    char *quotation = strstr(fault.text, " near '");
    if (quotation && json_error_code(&fault) != json_error_duplicate_key)
        *quotation = '\0';
    error_set_code(err, ERR_INVALID, "invalid_json", "invalid JSON at line %d, column %d: %s", fault.line, fault.column,
                   fault.text);
    return NULL;
}

size_t json_weight(const json_t *value)
{
    size_t weight = 80 + json_string_length(value), index = 0;
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach ((json_t *)value, key, member)
        weight += strlen(key) + json_weight(member);
    json_array_foreach (value, index, member)
        weight += json_weight(member);
    return weight;
}
