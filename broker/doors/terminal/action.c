#include "broker/doors/terminal/action.h"

#include "base/crypto.h"
#include "base/json.h"
#include "base/memory.h"

#include <stdio.h>
#include <string.h>

#define WORKSPACE_PREFIX "webui"
#define MAX_PLAIN_ID_BYTES 56
#define MAX_FOLDERS 10000

static const struct field no_fields[] = { { 0 } };

static const struct field *fields_of(const struct route *route)
{
    const struct action *action = route->detail;
    return action->fields ? action->fields : no_fields;
}

/* Open WebUI puts a list into a query as Python prints it: ['*.py', '*.md']. */
static void add_items(json_t *items, const char *text)
{
    if (strncmp(text, "['", 2) != 0 && strncmp(text, "[\"", 2) != 0 && strcmp(text, "[]") != 0) {
        json_array_append_new(items, json_text(text));
        return;
    }
    for (const char *end = NULL; (text = strpbrk(text, "'\"")) && (end = strchr(text + 1, *text)); text = end + 1)
        json_array_append_new(items, json_bytes(text + 1, (size_t)(end - text - 1)));
}

static json_t *value_of_text(const struct field *field, const char *text)
{
    bool is_text = field->type == FIELD_STRING || field->type == FIELD_TEXT;
    if (!is_text && (!*text || strcmp(text, "None") == 0))
        return NULL;
    if (field->type == FIELD_BOOLEAN && (strcmp(text, "True") == 0 || strcmp(text, "False") == 0))
        return json_boolean(*text == 'T');
    return schema_value_from_text(field, text);
}

static json_t *value_in_query(const struct http_request *request, const struct field *field)
{
    const char *text = http_query(request, field->name);
    if (!text || field->type != FIELD_ARRAY)
        return text ? value_of_text(field, text) : NULL;
    json_t *items = json_array(), *pair = NULL;
    size_t index = 0;
    json_array_foreach (http_query_pairs(request), index, pair)
        if (strcmp(json_string_value(json_array_get(pair, 0)), field->name) == 0)
            add_items(items, json_string_value(json_array_get(pair, 1)));
    return items;
}

/* What no field names is passed over, as Open Terminal does. */
static int gather_arguments(struct visit *visit, struct error *err)
{
    if (visit->body && !json_is_object(visit->body))
        return error_set(err, ERR_INVALID, "the request body must be a JSON object");
    json_auto_t *in_path = visit->params;
    visit->params = json_object();
    for (const struct field *field = fields_of(visit->route); field->name; field++) {
        const char *text = json_get_text(in_path, field->name);
        json_t *value = text ? value_of_text(field, text) : value_in_query(visit->request, field);
        json_object_set_new(visit->params, field->name,
                            value ? value : json_incref(json_object_get(visit->body, field->name)));
    }
    return schema_check(fields_of(visit->route), visit->params, NULL, err);
}

void action_name_workspace(char out[WORKSPACE_NAME_SIZE], const char *user_id)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
    size_t size = user_id ? strlen(user_id) : 0;
    char digest[SHA256_HEX_SIZE];
    if (size == 0) {
        snprintf(out, WORKSPACE_NAME_SIZE, WORKSPACE_PREFIX);
    } else if (size <= MAX_PLAIN_ID_BYTES && strspn(user_id, plain) == size) {
        snprintf(out, WORKSPACE_NAME_SIZE, WORKSPACE_PREFIX "-%.*s", MAX_PLAIN_ID_BYTES, user_id);
    } else {
        sha256_hex(digest, user_id, size);
        snprintf(out, WORKSPACE_NAME_SIZE, WORKSPACE_PREFIX ".%.*s", MAX_PLAIN_ID_BYTES, digest);
    }
}

static json_t *workspace_of(const struct visit *visit)
{
    char name[WORKSPACE_NAME_SIZE];
    action_name_workspace(name, http_header(visit->request, "X-User-Id"));
    return json_string(name);
}

static void on_sandbox_known(struct visit *visit, const json_t *found)
{
    visit->chain.scope =
        json_pack("{sO so}", "sandbox_id", json_object_get(found, "sandbox_id"), "agent_id", workspace_of(visit));
    ((const struct action *)visit->route->detail)->run(visit);
}

static void on_sandbox_sought(struct visit *visit, const json_t *found)
{
    if (json_get_text(found, "sandbox_id"))
        on_sandbox_known(visit, found);
    else
        visit_call(visit, "ensure_workspace_sandbox",
                   json_pack("{so s{ss}}", "workspace", workspace_of(visit), "metadata", "created_by", TERMINAL_DOOR),
                   (struct step){ .done = on_sandbox_known });
}

static void on_body(struct visit *visit)
{
    struct error err;
    if (gather_arguments(visit, &err) < 0)
        visit_refuse(visit, &err);
    else
        visit_call(visit, "find_workspace_sandbox", json_pack("{so}", "workspace", workspace_of(visit)),
                   (struct step){ .done = on_sandbox_sought });
}

void action_serve(struct visit *visit)
{
    if (visit->route->reads_own_body)
        on_body(visit);
    else
        visit_read_json(visit, on_body);
}

const char *action_sandbox_id(const struct visit *visit)
{
    return json_get_text(visit->chain.scope, "sandbox_id");
}

void action_tag_chat(char out[CHAT_TAG_SIZE], const struct visit *visit)
{
    const char *chat_id = http_header(visit->request, "X-Session-Id");
    char digest[SHA256_HEX_SIZE];
    sha256_hex(digest, chat_id ? chat_id : "", chat_id ? strlen(chat_id) : 0);
    snprintf(out, CHAT_TAG_SIZE, "%.*s", CHAT_TAG_SIZE - 1, digest);
}

static char *folder_key(const struct visit *visit)
{
    char chat[CHAT_TAG_SIZE];
    action_tag_chat(chat, visit);
    return xasprintf("%s/%s", action_sandbox_id(visit), chat);
}

const char *action_folder(const struct visit *visit)
{
    const struct terminal_door *door = visit->shared;
    auto_free char *key = folder_key(visit);
    const char *folder = json_get_text(door->folders, key);
    return folder ? folder : TERMINAL_HOME;
}

void action_set_folder(struct visit *visit, const char *path)
{
    struct terminal_door *door = visit->shared;
    auto_free char *key = folder_key(visit);
    json_object_del(door->folders, key);
    if (json_object_size(door->folders) == MAX_FOLDERS)
        json_object_del(door->folders, json_object_iter_key(json_object_iter(door->folders)));
    json_object_set_new(door->folders, key, json_text(path));
}

char *action_resolve(const struct visit *visit, const char *path)
{
    path = path ? path : "";
    bool is_from_home = strcmp(path, "~") == 0 || strncmp(path, "~/", 2) == 0;
    auto_free char *whole = xasprintf("%s/%s",
                                      is_from_home   ? TERMINAL_HOME
                                      : *path == '/' ? ""
                                                     : action_folder(visit),
                                      path + is_from_home);
    struct buffer out = { 0 };
    char *rest = NULL;
    for (const char *name = strtok_r(whole, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        if (strcmp(name, "..") == 0 && out.size > 0)
            buffer_resize(&out, (size_t)(strrchr(out.data, '/') - out.data));
        else if (strcmp(name, "..") != 0 && strcmp(name, ".") != 0)
            buffer_printf(&out, "/%s", name);
    }
    buffer_append_text(&out, out.size > 0 ? "" : "/");
    return buffer_take(&out);
}

const char *action_path(struct visit *visit, const char *name)
{
    auto_free char *path = action_resolve(visit, json_get_text(visit->params, name));
    json_object_set_new(visit->params, name, json_text(path));
    return json_get_text(visit->params, name);
}

static json_t *describe_tool(const struct route *route)
{
    const struct action *action = route->detail;
    bool has_body = strcmp(route->method, "POST") == 0;
    json_t *parameters = json_array();
    struct field in_body[16] = { 0 }, *next_in_body = in_body;
    for (const struct field *field = fields_of(route); field->name; field++) {
        auto_free char *placeholder = xasprintf("{%s}", field->name);
        bool is_in_path = strstr(route->pattern, placeholder);
        if (has_body && !is_in_path)
            *next_in_body++ = *field;
        else
            json_array_append_new(parameters,
                                  json_pack("{ss ss sb ss* so}", "name", field->name, "in",
                                            is_in_path ? "path" : "query", "required", field->required, "description",
                                            field->help, "schema", schema_describe_field(field)));
    }
    json_t *body = has_body ? json_pack("{sb s{s{so}}}", "required", true, "content", "application/json", "schema",
                                        schema_describe(in_body, true))
                            : NULL;
    return json_pack("{ss ss so so* s{s{ss}}}", "operationId", action->tool, "description", action->help, "parameters",
                     parameters, "requestBody", body, "responses", "200", "description", "The result.");
}

json_t *actions_describe(const struct door *door)
{
    json_t *paths = json_object();
    for (size_t i = 0; i < COUNT_OF(door->routes); i++) {
        for (const struct route *route = door->routes[i]; route && route->pattern; route++) {
            if (!route->detail || !((const struct action *)route->detail)->tool)
                continue;
            const char *method = *route->method == 'G' ? "get" : *route->method == 'P' ? "post" : "delete";
            json_auto_t *path = json_pack("{s{so}}", route->pattern, method, describe_tool(route));
            json_object_update_recursive(paths, path);
        }
    }
    return json_pack("{ss s{ss ss} so}", "openapi", "3.1.0", "info", "title", "cellblock", "version", CELLBLOCK_VERSION,
                     "paths", paths);
}
