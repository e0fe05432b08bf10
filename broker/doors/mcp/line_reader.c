#include "broker/doors/mcp/line_reader.h"

#include "base/json.h"
#include "base/lines.h"
#include "base/memory.h"
#include "base/string_list.h"
#include "broker/doors/mcp/protocol.h"

#include <string.h>

#define MAX_MEMBER_BYTES 1024
#define ID_KEY "\"id\":"

/* Follows only quotes and brackets, so it gets through text that no parser would. */
struct id_search {
    size_t depth;
    bool is_batch, in_string, is_escaped;
    struct buffer member; /* Of a request, without the spaces outside its strings. */
    struct strings ids;   /* As JSON text, which an integer of any size survives. */
};

struct line_reader {
    const struct line_reader_hooks *hooks;
    void *arg;
    struct lines lines;
    struct id_search search;
};

static bool is_id(const char *text, size_t size)
{
    json_auto_t *value = json_loadb(text, size, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    return strlen(text) == size && (json_is_string(value) || (value && strspn(text, "-0123456789") == size));
}

static void end_member(struct id_search *self)
{
    const char *text = buffer_text(&self->member);
    size_t key_size = strlen(ID_KEY);
    if (self->member.size < MAX_MEMBER_BYTES && self->ids.count < (self->is_batch ? MCP_MAX_BATCH_SIZE : 1) &&
        strncmp(text, ID_KEY, key_size) == 0 && is_id(text + key_size, self->member.size - key_size))
        strings_add(&self->ids, text + key_size);
    buffer_free(&self->member);
}

static void search_byte(struct id_search *self, char byte)
{
    bool is_in_request = self->depth == (self->is_batch ? 2 : 1), is_kept = self->in_string;
    if (self->in_string) {
        self->in_string = self->is_escaped || byte != '"';
        self->is_escaped = !self->is_escaped && byte == '\\';
    } else if (byte == '{' || byte == '[') {
        self->is_batch |= self->depth++ == 0 && byte == '[';
    } else if (byte == '}' || byte == ']' || byte == ',') {
        if (is_in_request)
            end_member(self);
        self->depth -= byte != ',' && self->depth > 0;
    } else {
        self->in_string = byte == '"';
        is_kept = byte != ' ' && byte != '\t' && byte != '\r';
    }
    if (is_kept && is_in_request && self->member.size < MAX_MEMBER_BYTES)
        buffer_append(&self->member, &byte, 1);
}

static void search(void *arg, const char *data, size_t size)
{
    struct line_reader *self = arg;
    for (size_t i = 0; i < size; i++)
        search_byte(&self->search, data[i]);
}

static void end_search(struct id_search *self)
{
    buffer_free(&self->member);
    strings_free(&self->ids);
    *self = (struct id_search){ 0 };
}

static void refuse(struct line_reader *self, const struct error *err)
{
    const struct strings *ids = &self->search.ids;
    json_auto_t *refusal = rpc_error(NULL, RPC_PARSE_ERROR, "%s", err->message);
    auto_buffer struct buffer nameless = { 0 };
    auto_buffer struct buffer named = { 0 };
    json_append(&nameless, refusal, 0);
    for (size_t i = 0; i < ids->count; i++)
        buffer_printf(&named, "%s{" ID_KEY "%s,%s", i > 0 ? "," : "", ids->items[i], nameless.data + 1);
    auto_free char *line = ids->count > 0 && self->search.is_batch
                               ? xasprintf("[%s]\n", named.data)
                               : xasprintf("%s\n", ids->count > 0 ? named.data : nameless.data);
    end_search(&self->search);
    self->hooks->refusal(self->arg, line, strlen(line));
}

static void take_line(void *arg, const char *line, size_t size)
{
    struct line_reader *self = arg;
    struct error err;
    json_auto_t *message = line ? json_parse_request(line, size, &err) : NULL;
    if (message) {
        self->hooks->message(self->arg, message, line, size);
        return;
    }
    if (line)
        search(self, line, size);
    else
        error_set(&err, ERR_TOO_LARGE, "a message is larger than the limit of %zu bytes", MCP_MAX_LINE_BYTES);
    refuse(self, &err);
}

struct line_reader *line_reader_new(const struct line_reader_hooks *hooks, void *arg)
{
    struct line_reader *self = xnew(struct line_reader);
    *self = (struct line_reader){ hooks, arg, .lines = { .limit = MCP_MAX_LINE_BYTES, .spill = search } };
    return self;
}

void line_reader_feed(struct line_reader *self, const char *data, size_t size)
{
    lines_feed(&self->lines, data, size, take_line, self);
}

void line_reader_finish(struct line_reader *self)
{
    lines_finish(&self->lines, take_line, self);
}

void line_reader_destroy(struct line_reader **self)
{
    auto_free struct line_reader *reader = take_ptr(self);
    lines_free(&reader->lines);
    end_search(&reader->search);
}
