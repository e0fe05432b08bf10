#include "broker/doors/mcp/resources.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "broker/doors/mcp/resource_uri.h"

#include <string.h>

/* In base64, or as text with its escapes, it then fits the 10 MiB that the official clients take on stdio. */
#define MAX_MB 7
#define MAX_TEXT_BYTES (4 << 20)
#define LISTED_DEPTH 8
#define PAGE_ENTRIES 1000

struct resource_call {
    struct chain chain;
    resource_done_fn *done;
    void *arg;
    json_t *cursor;
    char *uri;
    struct buffer content;
};

static struct resource_call *call_new(const struct chain *client, json_t *scope, resource_done_fn *done, void *arg)
{
    struct resource_call *self = xnew(struct resource_call);
    *self = (struct resource_call){ .done = done, .arg = arg };
    chain_init(&self->chain, client->broker, client->door, client->principal, client->request_id);
    self->chain.scope = scope;
    return self;
}

/* The workspace is also the home folder, where programs keep their own files. */
static bool is_listed(const json_t *entry)
{
    const char *path = json_get_text(entry, "path");
    return strcmp(json_get_text(entry, "type"), "file") == 0 && *path != '.' && !strstr(path, "/.");
}

static void after_listing(struct chain *chain, int status, const json_t *listing, const struct error *err)
{
    (void)status;
    struct resource_call *self = container_of(chain, struct resource_call, chain);
    if (err) {
        self->done(self->arg, NULL, err);
        return;
    }
    json_t *resources = json_array(), *entry;
    size_t index;
    json_array_foreach (json_object_get(listing, "entries"), index, entry) {
        if (!is_listed(entry))
            continue;
        json_t *resource = resource_describe(json_get_text(chain->scope, "sandbox_id"), json_get_text(entry, "path"));
        json_object_set(resource, "size", json_object_get(entry, "size"));
        json_array_append_new(resources, resource);
    }
    self->done(self->arg,
               json_pack("{so ss*}", "resources", resources, "nextCursor", json_get_text(listing, "next_cursor")),
               NULL);
}

/* Clients ask as soon as they connect, which must neither make a sandbox nor trouble a key that may not look. */
static void after_offer(struct chain *chain, int status, const json_t *offer, const struct error *err)
{
    struct resource_call *self = container_of(chain, struct resource_call, chain);
    if (!json_get_bool(offer, "has_files") || json_get_bool(json_object_get(offer, "withheld"), "list_files")) {
        after_listing(chain, status, NULL, err);
        return;
    }
    chain_call(chain, "list_files",
               json_pack("{si si sb sO*}", "depth", LISTED_DEPTH, "limit", PAGE_ENTRIES, "hide_ignored", true, "cursor",
                         self->cursor),
               after_listing);
}

struct resource_call *resource_list_new(const struct chain *client, const struct mcp_options *options, json_t *cursor,
                                        resource_done_fn *done, void *arg)
{
    json_t *scope = json_pack("{so}", "sandbox_id", json_text(*options->sandbox_id ? options->sandbox_id : "default"));
    struct resource_call *self = call_new(client, scope, done, arg);
    self->cursor = json_incref(cursor);
    chain_call(&self->chain, "describe_offer", NULL, after_offer);
    return self;
}

static void on_bytes(struct sink *sink, const char *data, size_t size)
{
    buffer_append(&container_of(sink, struct resource_call, chain.sink)->content, data, size);
}

static bool is_text(const struct buffer *content, const char *media_type)
{
    if (content->size > MAX_TEXT_BYTES || (media_type && strcmp(media_type, "application/pdf") == 0))
        return false;
    for (size_t i = 0; i < content->size; i++)
        if ((unsigned char)content->data[i] < ' ' && !(content->data[i] && strchr("\t\n\r", content->data[i])))
            return false;
    return utf8_valid_prefix(buffer_text(content), content->size) == content->size;
}

static json_t *contents_of(const struct resource_call *self)
{
    const char *media_type = resource_media_type(json_get_text(self->chain.scope, "path"));
    bool as_text = is_text(&self->content, media_type);
    auto_buffer struct buffer encoded = { 0 };
    if (!as_text)
        base64_encode(&encoded, self->content.data, self->content.size);
    const struct buffer *body = as_text ? &self->content : &encoded;
    media_type = media_type ? media_type : as_text ? "text/plain" : "application/octet-stream";
    return json_pack("{s[{ss ss so}]}", "contents", "uri", self->uri, "mimeType", media_type, as_text ? "text" : "blob",
                     json_stringn_nocheck(buffer_text(body), body->size));
}

static void after_reading(struct chain *chain, int status, const json_t *listing, const struct error *err)
{
    (void)status;
    struct resource_call *self = container_of(chain, struct resource_call, chain);
    struct error refusal = err ? *err : (struct error){ 0 };
    if (listing)
        error_set(&refusal, ERR_INVALID, "it is a folder");
    else if (self->content.size > MAX_MB << 20)
        error_set(&refusal, ERR_TOO_LARGE,
                  "a resource has at most %d MiB: use --output, a download link or cellblock cp", MAX_MB);
    bool failed = refusal.kind != ERR_NONE;
    self->done(self->arg, failed ? NULL : contents_of(self), failed ? &refusal : NULL);
}

struct resource_call *resource_read_new(const struct chain *client, const char *uri, resource_done_fn *done, void *arg)
{
    json_t *place = resource_locate(uri);
    if (!place)
        return NULL;
    struct resource_call *self = call_new(client, place, done, arg);
    self->uri = xstrdup(uri);
    self->chain.sink.bytes = on_bytes;
    chain_call(&self->chain, "read_file", json_pack("{si}", "max_bytes", (MAX_MB << 20) + 1), after_reading);
    return self;
}

void resource_call_destroy(struct resource_call **address)
{
    auto_free struct resource_call *self = take_ptr(address);
    if (!self)
        return;
    chain_free(&self->chain);
    json_decref(self->cursor);
    buffer_free(&self->content);
    free(self->uri);
}

json_t *resource_templates(void)
{
    return json_pack("{s[{ss ss ss}]}", "resourceTemplates", "uriTemplate", RESOURCE_SCHEME "{sandbox_id}/{+path}",
                     "name", "file", "description",
                     "A sandbox's file, as in " RESOURCE_SCHEME "default/workspace/report.pdf");
}
