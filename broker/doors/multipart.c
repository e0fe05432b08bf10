#include "broker/doors/multipart.h"

#include "base/memory.h"

#include <string.h>

#define MAX_BOUNDARY_BYTES 200
#define MAX_HEADER_BYTES 16384

enum state { IN_PREAMBLE, AFTER_DELIMITER, IN_CONTENT };

/* Browsers, fetch and httpx escape these three by percent signs, and httpx and curl escape by backslash too. */
static const char *read_quoted(const char *at, struct buffer *out)
{
    static const struct {
        const char *escape, *text;
    } escapes[] = { { "%22", "\"" }, { "%0D", "\r" }, { "%0A", "\n" }, { "\\\"", "\"" }, { "\\\\", "\\" } };
    while (*at && *at != '"') {
        size_t i = 0;
        while (i < COUNT_OF(escapes) && strncmp(at, escapes[i].escape, strlen(escapes[i].escape)) != 0)
            i++;
        buffer_append(out, i < COUNT_OF(escapes) ? escapes[i].text : at, 1);
        at += i < COUNT_OF(escapes) ? strlen(escapes[i].escape) : 1;
    }
    return at;
}

/* A new copy of one parameter of a header such as `form-data; name="a"`, or NULL. */
static char *header_parameter(const char *header, const char *wanted)
{
    for (const char *at = strchr(header, ';'); at; at = strchr(at, ';')) {
        at += strspn(at, "; \t");
        size_t name_size = strcspn(at, "=;");
        bool matches = name_size == strlen(wanted) && strncasecmp(at, wanted, name_size) == 0;
        at += name_size;
        if (*at != '=')
            continue;
        auto_buffer struct buffer value = { 0 };
        if (*++at == '"')
            at = read_quoted(at + 1, &value);
        else
            buffer_append(&value, at, strcspn(at, "; \t"));
        if (matches)
            return buffer_take(&value);
    }
    return NULL;
}

int multipart_init(struct multipart *self, const char *content_type, struct error *err)
{
    *self = (struct multipart){ .state = IN_PREAMBLE };
    auto_free char *boundary = header_parameter(content_type, "boundary");
    if (!boundary || !*boundary || strlen(boundary) > MAX_BOUNDARY_BYTES)
        return error_set(err, ERR_INVALID, "the multipart Content-Type needs a boundary of 1 to %d bytes",
                         MAX_BOUNDARY_BYTES);
    buffer_printf(&self->delimiter, "\r\n--%s", boundary);
    /* The first delimiter may stand at the very start, with no line break before it. */
    buffer_append_text(&self->input, "\r\n");
    return 0;
}

void multipart_feed(struct multipart *self, const char *data, size_t size)
{
    buffer_consume(&self->input, self->position);
    self->position = 0;
    buffer_append(&self->input, data, size);
}

static enum multipart_event malformed(struct error *err, const char *cause)
{
    error_set(err, ERR_INVALID, "the multipart body is malformed: %s", cause);
    return MULTIPART_ERROR;
}

/* Takes the bytes that are certain to come before the next delimiter. Returns whether the delimiter follows them. */
static bool take_content(struct multipart *self)
{
    size_t left = self->input.size - self->position;
    self->data = self->input.data + self->position;
    const char *found = memmem(self->data, left, self->delimiter.data, self->delimiter.size);
    if (found)
        self->size = (size_t)(found - self->data);
    else
        self->size = left >= self->delimiter.size ? left - self->delimiter.size + 1 : 0;
    self->position += self->size;
    return found != NULL;
}

static void pass_delimiter(struct multipart *self)
{
    self->position += self->delimiter.size;
    self->state = AFTER_DELIMITER;
}

static enum multipart_event read_headers(struct multipart *self, struct error *err)
{
    static const char disposition[] = "\r\nContent-Disposition:";
    const char *start = self->input.data + self->position;
    size_t left = self->input.size - self->position;
    if (left >= 2 && memcmp(start, "--", 2) == 0)
        return MULTIPART_END;
    const char *end = memmem(start, left < MAX_HEADER_BYTES ? left : MAX_HEADER_BYTES, "\r\n\r\n", 4);
    if (!end)
        return left < MAX_HEADER_BYTES ? MULTIPART_NEEDS_INPUT : malformed(err, "a part's headers are over 16 KiB");
    size_t size = (size_t)(end - start);
    auto_free char *headers = xmemdup(start, size + 2);
    if (strlen(headers) < size || strncmp(headers + strspn(headers, " \t"), "\r\n", 2) != 0)
        return malformed(err, "stray bytes follow a boundary");

    free(take_ptr(&self->name));
    free(take_ptr(&self->filename));
    char *line = strcasestr(headers, disposition);
    if (line) {
        line += strlen(disposition);
        line[strcspn(line, "\r")] = '\0';
        self->name = header_parameter(line, "name");
        self->filename = header_parameter(line, "filename");
    }
    self->position += size + 4;
    self->state = IN_CONTENT;
    return MULTIPART_PART;
}

enum multipart_event multipart_next(struct multipart *self, struct error *err)
{
    if (self->state == IN_PREAMBLE) {
        bool found = take_content(self);
        self->preamble_size += self->size;
        if (self->preamble_size > MAX_HEADER_BYTES)
            return malformed(err, "its boundary does not appear");
        if (!found)
            return MULTIPART_NEEDS_INPUT;
        pass_delimiter(self);
    }
    if (self->state == AFTER_DELIMITER)
        return read_headers(self, err);
    bool found = take_content(self);
    if (self->size > 0)
        return MULTIPART_DATA;
    if (!found)
        return MULTIPART_NEEDS_INPUT;
    pass_delimiter(self);
    return MULTIPART_PART_END;
}

void multipart_free(struct multipart *self)
{
    free(take_ptr(&self->name));
    free(take_ptr(&self->filename));
    buffer_free(&self->delimiter);
    buffer_free(&self->input);
}
