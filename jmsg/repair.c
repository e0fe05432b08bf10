#include "jmsg/repair.h"

#include "base/memory.h"
#include "base/utf8.h"

#include <math.h>
#include <string.h>

/* Shorter numbers with no exponent always fit. */
#define SAFE_NUMBER_SIZE 18

struct scanner {
    const char *at, *end;
    struct buffer *out;
};

static size_t remaining(const struct scanner *self)
{
    return (size_t)(self->end - self->at);
}

static void copy(struct scanner *self, size_t size)
{
    buffer_append(self->out, self->at, size);
    self->at += size;
}

static void replace(struct scanner *self, size_t size, const char *text)
{
    buffer_append_text(self->out, text);
    self->at += size;
}

static bool is_one_of(char c, const char *set)
{
    return c != '\0' && strchr(set, c);
}

/* The code unit of a \uXXXX escape at `offset`, or -1. */
static long escaped_unit(const struct scanner *self, size_t offset)
{
    if (remaining(self) < offset + 6 || memcmp(self->at + offset, "\\u", 2) != 0)
        return -1;
    char digits[5] = { 0 };
    memcpy(digits, self->at + offset + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static bool is_high_surrogate(long unit)
{
    return unit >= 0xD800 && unit <= 0xDBFF;
}

static bool is_low_surrogate(long unit)
{
    return unit >= 0xDC00 && unit <= 0xDFFF;
}

/* Returns whether the escape was a NUL. */
static bool repair_escape(struct scanner *self, bool keep_nul)
{
    long unit = escaped_unit(self, 0);
    if (unit < 0)
        copy(self, remaining(self) > 1 && is_one_of(self->at[1], "\"\\") ? 2 : 1);
    else if (is_high_surrogate(unit) && is_low_surrogate(escaped_unit(self, 6)))
        copy(self, 12);
    else if (is_high_surrogate(unit) || is_low_surrogate(unit) || (unit == 0 && !keep_nul))
        replace(self, 6, UTF8_REPLACEMENT);
    else
        copy(self, 6);
    return unit == 0;
}

/* Returns whether the byte was a NUL. */
static bool repair_control(struct scanner *self, bool keep_nul)
{
    char c = *self->at++;
    if (c == '\0' && !keep_nul)
        buffer_append_text(self->out, UTF8_REPLACEMENT);
    else
        buffer_printf(self->out, "\\u%04x", (unsigned)c);
    return c == '\0';
}

static void repair_plain_run(struct scanner *self)
{
    const char *stop = self->at;
    unsigned char seen = 0;
    while (stop < self->end && (unsigned char)*stop >= ' ' && *stop != '"' && *stop != '\\')
        seen |= (unsigned char)*stop++;
    if (seen & 0x80)
        utf8_repair(self->out, self->at, (size_t)(stop - self->at));
    else
        buffer_append(self->out, self->at, (size_t)(stop - self->at));
    self->at = stop;
}

/* Returns whether the string held a NUL. */
static bool repair_characters(struct scanner *self, bool keep_nul)
{
    bool has_nul = false;
    copy(self, 1);
    while (self->at < self->end && *self->at != '"') {
        if (*self->at == '\\')
            has_nul |= repair_escape(self, keep_nul);
        else if ((unsigned char)*self->at < ' ')
            has_nul |= repair_control(self, keep_nul);
        else
            repair_plain_run(self);
    }
    if (self->at < self->end)
        copy(self, 1);
    return has_nul;
}

static bool colon_follows(const struct scanner *self)
{
    const char *next = self->at;
    while (next < self->end && is_one_of(*next, " \t\r\n"))
        next++;
    return next < self->end && *next == ':';
}

static void repair_string(struct scanner *self)
{
    const char *start = self->at;
    size_t written = self->out->size;
    if (repair_characters(self, true) && colon_follows(self)) {
        self->at = start;
        buffer_resize(self->out, written);
        repair_characters(self, false);
    }
}

static bool number_fits(const char *token, size_t size)
{
    if (size <= SAFE_NUMBER_SIZE && !memchr(token, 'e', size) && !memchr(token, 'E', size))
        return true;
    auto_free char *text = xmemdup(token, size);
    if (strpbrk(text, ".eE"))
        return !isinf(strtod(text, NULL));
    errno = 0;
    long long value = strtoll(text, NULL, 10);
    (void)value;
    return errno != ERANGE;
}

static void repair_number(struct scanner *self)
{
    size_t size = 1;
    while (size < remaining(self) && is_one_of(self->at[size], "0123456789.eE+-"))
        size++;
    const char *quote = number_fits(self->at, size) ? "" : "\"";
    buffer_append_text(self->out, quote);
    copy(self, size);
    buffer_append_text(self->out, quote);
}

static bool repair_word(struct scanner *self)
{
    static const char *const words[][2] = {
        { "true", "true" }, { "false", "false" },   { "null", "null" },
        { "NaN", "null" },  { "Infinity", "null" }, { "-Infinity", "null" },
    };
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        size_t size = strlen(words[i][0]);
        if (remaining(self) >= size && memcmp(self->at, words[i][0], size) == 0) {
            replace(self, size, words[i][1]);
            return true;
        }
    }
    return false;
}

static void skip_container(struct scanner *self)
{
    size_t depth = 0;
    bool quoted = false;
    do {
        char c = *self->at++;
        if (quoted && c == '\\' && self->at < self->end)
            self->at++;
        else if (c == '"')
            quoted = !quoted;
        else if (!quoted && (c == '[' || c == '{'))
            depth++;
        else if (!quoted && (c == ']' || c == '}'))
            depth--;
    } while (depth > 0 && self->at < self->end);
}

/* Returns whether the token starts a value or is a key. */
static bool repair_token(struct scanner *self, size_t *depth)
{
    char c = *self->at;
    if (c == '"') {
        repair_string(self);
    } else if ((c == '[' || c == '{') && *depth == JMSG_MAX_DEPTH) {
        skip_container(self);
        buffer_append_text(self->out, "\"" JMSG_TOO_DEEP "\"");
    } else if (c == '[' || c == '{') {
        ++*depth;
        copy(self, 1);
    } else if (is_one_of(c, "tfnNI-") && repair_word(self)) {
        return true;
    } else if (c == '-' || (c >= '0' && c <= '9')) {
        repair_number(self);
    } else {
        if ((c == ']' || c == '}') && *depth > 0)
            --*depth;
        /* jansson overlooks some stray NULs, which the next parser of this text would not. */
        if (c == '\0' || (unsigned char)c >= 0x80)
            replace(self, 1, "?");
        else
            copy(self, 1);
        return false;
    }
    return true;
}

int jmsg_repair(struct buffer *out, const char *data, size_t size, size_t max_values, struct error *err)
{
    if (size == 0)
        return 0;
    struct scanner scanner = { .at = data, .end = data + size, .out = out };
    size_t depth = 0;
    size_t values = 0;
    buffer_reserve(out, size);
    while (scanner.at < scanner.end)
        if (repair_token(&scanner, &depth) && ++values > max_values)
            return error_set(err, ERR_TOO_LARGE, "more than %zu JSON values", max_values);
    return 0;
}

json_t *jmsg_parse_object(struct buffer *text, const char *data, size_t size, size_t max_values, struct error *err)
{
    if (jmsg_repair(text, data, size, max_values, err) < 0)
        return NULL;
    json_error_t fault;
    json_auto_t *value = json_loadb(buffer_text(text), text->size, JSON_ALLOW_NUL | JSON_DECODE_ANY, &fault);
    if (json_is_object(value))
        return take_ptr(&value);
    if (value)
        error_set(err, ERR_INVALID, "not a JSON object");
    else
        error_set(err, ERR_INVALID, "not JSON: line %d: %s", fault.line, fault.text);
    return NULL;
}
