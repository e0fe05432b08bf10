#include "broker/doors/rest/openapi.h"

#include "base/error_codes.h"
#include "base/memory.h"
#include "broker/doors/rest/rest_call.h"
#include "broker/doors/rest/routes.h"
#include "broker/ops/shapes.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define BYTES_TYPE "application/octet-stream"

static json_t *parameter(const char *name, const char *place, bool required, json_t *schema)
{
    return json_pack("{ss ss sb so}", "name", name, "in", place, "required", required, "schema", schema);
}

static json_t *describe_parameters(const struct operation *operation)
{
    json_t *parameters = json_array();
    for (const struct field *field = operation->fields; field && field->name; field++) {
        bool in_path = route_has_parameter(operation->route, field->name);
        if (in_path || !route_takes_json(operation))
            json_array_append_new(parameters, parameter(field->name, in_path ? "path" : "query",
                                                        in_path || field->required, schema_describe_field(field)));
    }
    if (strcmp(operation->method, "POST") == 0)
        json_array_append_new(parameters, parameter("Idempotency-Key", "header", false,
                                                    json_pack("{ss si}", "type", "string", "maxLength", 255)));
    return parameters;
}

static json_t *describe_arguments(const struct operation *operation)
{
    json_t *properties = json_object();
    json_t *required = json_array();
    for (const struct field *field = operation->fields; field && field->name; field++) {
        if (route_has_parameter(operation->route, field->name))
            continue;
        bool renamed = strncmp(field->name, "new_", 4) == 0 && route_has_parameter(operation->route, field->name + 4);
        json_object_set_new(properties, renamed ? field->name + 4 : field->name, schema_describe_field(field));
        if (field->required)
            json_array_append_new(required, json_string(field->name));
    }
    json_object_set_new(properties, "agent_id",
                        json_pack("{ss ss}", "type", "string", "description", "Recorded in the audit log."));
    return json_pack("{ss so so sb}", "type", "object", "properties", properties, "required", required,
                     "additionalProperties", false);
}

static json_t *describe_body(const struct operation *operation)
{
    if (operation->flags & OP_UPLOADS)
        return json_pack("{s{s{}}}", "content", BYTES_TYPE);
    if (!route_takes_json(operation))
        return NULL;
    json_t *arguments = describe_arguments(operation);
    return json_pack("{sb s{s{so}}}", "required", json_array_size(json_object_get(arguments, "required")) > 0,
                     "content", "application/json", "schema", arguments);
}

// clang-format off
/* The lines that the REST door adds to any stream. */
static const struct shape keepalive_event = { "KeepaliveEvent", MEMBERS(
    EVENT_TYPE("keepalive")) };

static const struct shape skipped_event = { "SkippedEvent", MEMBERS(
    EVENT_TYPE("skipped"),
    { "stdout_bytes", .type = FIELD_INTEGER },
    { "stderr_bytes", .type = FIELD_INTEGER },
    { "results", .type = FIELD_INTEGER }) };

static const struct shape refused_event = { "RefusedEvent", .base = &refusal_shape, MEMBERS(
    EVENT_TYPE("done"),
    { "status", FIELD_INTEGER, .help = "What it would have been, had the stream not begun." }) };

static const struct field done_members[] = { EVENT_TYPE("done"), { 0 } };
// clang-format on

/* One line of a stream that ends with `reply`. */
static json_t *describe_line(const struct shape *const *events, const struct shape *reply, json_t *schemas)
{
    const struct shape done = { .base = reply, .members = done_members };
    const struct shape *const always[] = { &keepalive_event, &skipped_event, &done, &refused_event };
    json_t *lines = json_array();
    for (; events && *events; events++)
        json_array_append_new(lines, shape_describe(*events, schemas));
    for (size_t i = 0; i < COUNT_OF(always); i++)
        json_array_append_new(lines, shape_describe(always[i], schemas));
    return json_pack("{ss so}", "description", "Each line. Ignore types that you do not know.", "anyOf", lines);
}

static json_t *describe_reply(const struct operation *operation, const struct shape *reply, json_t *schemas)
{
    json_t *content = json_object();
    if (reply)
        json_object_set_new(content, "application/json", json_pack("{so}", "schema", shape_describe(reply, schemas)));
    if (operation->raw_type)
        json_object_set_new(content, operation->raw_type, json_pack("{s{ss}}", "schema", "type", "string"));
    if (operation->flags & OP_STREAMS)
        json_object_set_new(content, NDJSON_TYPE,
                            json_pack("{so}", "schema", describe_line(operation->events, reply, schemas)));
    if (operation->flags & OP_DOWNLOADS)
        json_object_set_new(content, BYTES_TYPE, json_object());
    return json_pack("{ss so}", "description",
                     reply && reply == operation->accepted ? "It goes on in the background." : "The reply.", "content",
                     content);
}

static json_t *describe_responses(const struct operation *operation, json_t *schemas)
{
    char status[16];
    snprintf(status, sizeof status, "%d", operation->status ? operation->status : 200);
    json_t *success = operation->status == 204 ? json_pack("{ss}", "description", "Done.")
                                               : describe_reply(operation, operation->reply, schemas);
    json_t *part =
        schema_find(operation->fields, "range")
            ? json_pack("{ss s{s{}}}", "description", "The bytes that Range asked for.", "content", BYTES_TYPE)
            : NULL;
    return json_pack("{so so* so* s{ss}}", status, success, "206", part, "202",
                     operation->accepted ? describe_reply(operation, operation->accepted, schemas) : NULL, "default",
                     "$ref", "#/components/responses/Refusal");
}

static json_t *describe_error_codes(void)
{
    json_t *meanings = json_object();
    for (const struct error_code *row = error_codes; row->code; row++)
        json_object_set_new(meanings, row->code, json_string(row->meaning));
    return meanings;
}

static void add_operation(json_t *paths, const struct operation *operation, json_t *schemas)
{
    if (!json_object_get(paths, operation->route))
        json_object_set_new(paths, operation->route, json_object());
    auto_free char *method = xstrdup(operation->method);
    for (char *letter = method; *letter; letter++)
        *letter = (char)tolower(*letter);
    const char *audience = operation->audience == AUDIENCE_ADMIN ? "Needs the admin key." : NULL;
    json_object_set_new(json_object_get(paths, operation->route), method,
                        json_pack("{ss ss* ss* so so* so}", "operationId", operation->name, "summary",
                                  operation->summary, "description", audience, "parameters",
                                  describe_parameters(operation), "requestBody", describe_body(operation), "responses",
                                  describe_responses(operation, schemas)));
}

static void add_page(json_t *paths, const char *path, const char *name, const char *summary)
{
    json_object_set_new(paths, path,
                        json_pack("{s{ss ss s[] s{s{ss}}}}", "get", "operationId", name, "summary", summary, "security",
                                  "responses", "200", "description", "The reply."));
}

json_t *openapi_describe(void)
{
    json_t *paths = json_object(), *schemas = json_object();
    const struct operation *operation;
    for (size_t i = 0; (operation = operation_at(i)); i++)
        if (operation->method)
            add_operation(paths, operation, schemas);
    add_page(paths, "/healthz", "get_health", "Answers while the broker runs.");
    add_page(paths, "/readyz", "get_readiness", "Answers 503 once the broker is shutting down.");
    add_page(paths, "/metrics", "get_metrics", "Metrics in Prometheus's text format.");

    json_t *components =
        json_pack("{s{s{ss ss}} s{s{ss s{s{so}}}} so}", "securitySchemes", "key", "type", "http", "scheme", "bearer",
                  "responses", "Refusal", "description", "A refusal that names its cause.", "content",
                  "application/json", "schema", shape_describe(&refusal_shape, schemas), "schemas", schemas);
    return json_pack("{ss s{ss ss} s[{s[]}] so so so}", "openapi", "3.1.0", "info", "title", "cellblock", "version",
                     CELLBLOCK_VERSION, "security", "key", "paths", paths, "components", components, "x-error-codes",
                     describe_error_codes());
}
