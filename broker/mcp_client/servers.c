#include "broker/mcp_client/servers.h"

#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "base/whole_file.h"

#include <string.h>

#define MAX_INSTANCES 128
#define MAX_FILE_BYTES ((size_t)4 << 20)

/* Settings */

static int check_header(const json_t *value, struct error *err)
{
    return strpbrk(json_string_value(value), "\r\n") ? error_set(err, ERR_INVALID, "must be one line") : 0;
}

static int check_server(const json_t *value, struct error *err)
{
    if (!json_object_get(value, "command") == !json_object_get(value, "url"))
        return error_set(err, ERR_INVALID, "needs either a command or a url");
    return 0;
}

static const struct field text_field = { .type = FIELD_STRING, .max = 128 << 10 };
static const struct field header_field = { .type = FIELD_STRING, .max = 16 << 10, .check = check_header };

static const struct field server_fields[] = {
    { "command", FIELD_STRING, .min = 1, .help = "A program that speaks MCP on stdio. It runs outside the sandbox." },
    { "args", FIELD_ARRAY, .max = 256, .item = &text_field, .help = "The command's arguments." },
    { "env", FIELD_MAP, .max = 256, .item = &text_field,
      .help = "The command's variables. Of the broker's own, it gets only PATH, HOME and their like." },
    { "cwd", FIELD_STRING, .help = "The command's folder." },
    { "url", FIELD_STRING, .min = 1, .help = "In place of a command: a server that speaks Streamable HTTP." },
    { "headers", FIELD_MAP, .max = 64, .item = &header_field, .help = "Sent to the url, such as Authorization." },
    { "type", FIELD_STRING, CHOICES("stdio", "http", "streamable-http", "streamableHttp"),
      .help = "Optional, as the command or url decides. The older `sse` transport is not spoken." },
    { 0 },
};

const struct field mcp_server_field = { .type = FIELD_OBJECT, .fields = server_fields, .check = check_server };

static int expand_text(json_t *string, struct error *err)
{
    auto_buffer struct buffer out = { 0 };
    const char *rest = json_string_value(string), *start = NULL, *end = NULL;
    for (; (start = strstr(rest, "${")) && (end = strchr(start, '}')); rest = end + 1) {
        auto_free char *name = xmemdup(start + 2, (size_t)(end - start - 2));
        char *fallback = strstr(name, ":-");
        if (fallback)
            *fallback = '\0';
        if (!getenv(name) && !fallback)
            return error_set(err, ERR_INVALID, "the variable %s is not set", name);
        buffer_printf(&out, "%.*s%s", (int)(start - rest), rest, getenv(name) ? getenv(name) : fallback + 2);
    }
    buffer_append_text(&out, rest);
    return json_string_set(string, buffer_text(&out)) < 0 ? error_set(err, ERR_INVALID, "a variable is not UTF-8") : 0;
}

static int expand(json_t *value, struct error *err)
{
    size_t index = 0;
    const char *key = NULL;
    json_t *member = NULL;
    json_array_foreach (value, index, member)
        if (expand(member, err) < 0)
            return -1;
    json_object_foreach (value, key, member)
        if (expand(member, err) < 0)
            return error_wrap(err, "%s", key);
    return json_is_string(value) ? expand_text(value, err) : 0;
}

json_t *mcp_servers_from_file(const char *path, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (file_read_text(path, MAX_FILE_BYTES, &text, err) < 0)
        return NULL;
    json_auto_t *file = json_parse_request(buffer_text(&text), text.size, err), *servers = json_object();
    json_t *listed = json_object_get(file, "mcpServers"), *entry = NULL;
    const char *name = NULL;
    if (file && !json_is_object(listed))
        error_set(err, ERR_INVALID, "it needs an object named mcpServers");
    json_object_foreach (listed, name, entry) {
        if (json_get_bool(entry, "disabled"))
            continue;
        json_t *known = json_object();
        for (const struct field *field = server_fields; field->name; field++)
            json_object_set(known, field->name, json_object_get(entry, field->name));
        json_object_set_new(servers, name, known);
    }
    return json_is_object(listed) && expand(servers, err) == 0 ? take_ptr(&servers) : NULL;
}

/* Instances */

struct instance {
    struct list link;
    char *key_id, *name;
    struct mcp_peer *server;
};

struct mcp_servers {
    uv_loop_t *loop;
    struct list instances; /* Least recently used first. */
    size_t count;
};

static void remove_instance(struct mcp_servers *self, struct instance *instance)
{
    self->count--;
    list_remove(&instance->link);
    mcp_peer_destroy(&instance->server);
    free(instance->key_id);
    free(instance->name);
    free(instance);
}

struct mcp_servers *mcp_servers_new(uv_loop_t *loop)
{
    struct mcp_servers *self = xnew(struct mcp_servers);
    self->loop = loop;
    list_init(&self->instances);
    return self;
}

void mcp_servers_destroy(struct mcp_servers **pointer)
{
    auto_free struct mcp_servers *self = take_ptr(pointer);
    if (self)
        list_each (instance, &self->instances, struct instance, link)
            remove_instance(self, instance);
}

struct mcp_peer *mcp_servers_get(struct mcp_servers *self, const char *key_id, const char *name, json_t *settings,
                                 struct error *err)
{
    list_each (instance, &self->instances, struct instance, link) {
        if (strcmp(instance->key_id, key_id) == 0 && strcmp(instance->name, name) == 0 &&
            json_equal(mcp_peer_settings(instance->server), settings)) {
            list_remove(&instance->link);
            list_append(&self->instances, &instance->link);
            return instance->server;
        }
    }
    list_each (instance, &self->instances, struct instance, link)
        if (self->count >= MAX_INSTANCES && mcp_peer_is_idle(instance->server))
            remove_instance(self, instance);
    if (self->count >= MAX_INSTANCES) {
        error_set(err, ERR_UNAVAILABLE, "the broker is at its limit of %d busy MCP servers", MAX_INSTANCES);
        return NULL;
    }
    struct instance *instance = xnew(struct instance);
    *instance = (struct instance){ .key_id = xstrdup(key_id),
                                   .name = xstrdup(name),
                                   .server = mcp_peer_new(self->loop, name, settings) };
    list_append(&self->instances, &instance->link);
    self->count++;
    return instance->server;
}
