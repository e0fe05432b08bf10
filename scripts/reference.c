/* reference.c: prints a page of docs/reference from the product's own tables. scripts/update-docs runs it.
 * Usage: reference routes|settings|codes|openapi, or reference check CONFIG_FILE */
#include "base/error_codes.h"
#include "base/memory.h"
#include "broker/calls/operation.h"
#include "broker/config.h"
#include "broker/doors/mcp/tools.h"
#include "broker/doors/rest/openapi.h"

#include <stdio.h>
#include <string.h>

#define MAX_SEEN 256
#define GENERATED "<!-- scripts/update-docs writes this page from the tables in the source. -->\n\n"

/* The tables that have been printed or queued, so that each stands once. */
struct seen {
    const void *tables[MAX_SEEN];
    char *names[MAX_SEEN];
    size_t count;
};

/* Returns the name under which `table` was seen before, or NULL. */
static const char *see(struct seen *seen, const void *table, const char *name)
{
    for (size_t i = 0; i < seen->count; i++)
        if (seen->tables[i] == table)
            return seen->names[i];
    if (seen->count == MAX_SEEN)
        abort();
    seen->tables[seen->count] = table;
    seen->names[seen->count++] = xstrdup(name);
    return NULL;
}

static void print_cell(const char *text)
{
    for (const char *at = text; at && *at; at++)
        printf(*at == '|' || *at == '<' ? "\\%c" : "%c", *at);
}

static void print_type(const struct field *field)
{
    static const char *const names[] = { "any", "string", "string", "integer", "number", "boolean", "object" };
    if (field->type == FIELD_MAP || field->type == FIELD_ARRAY) {
        printf(field->type == FIELD_MAP ? "map of " : "list of ");
        print_type(field->item);
    } else if (field->choices) {
        for (const char *const *choice = field->choices; *choice; choice++)
            printf("%s`%s`", choice == field->choices ? "" : " / ", *choice);
    } else {
        printf("%s", names[field->type]);
    }
}

static void print_bounds(const struct field *field)
{
    bool is_text = field->type == FIELD_STRING || field->type == FIELD_TEXT;
    bool is_number = field->type == FIELD_INTEGER || field->type == FIELD_NUMBER;
    if (is_number && field->max > 0)
        printf(", %.15g to %.15g", field->min, field->max);
    else if (field->max > 0)
        printf(" (at most %.15g%s)", field->max, is_text ? " bytes" : "");
}

static void print_fields(const struct field *fields, const char *prefix, struct seen *seen)
{
    for (const struct field *field = fields; field && field->name; field++) {
        const struct field *inner = field->item ? field->item->fields : field->fields;
        const char *step = field->type == FIELD_MAP ? ".NAME" : field->type == FIELD_ARRAY ? "[]" : "";
        auto_free char *inner_prefix = xasprintf("%s%s%s.", prefix, field->name, step);
        const char *earlier = inner ? see(seen, inner, inner_prefix) : NULL;
        if (!inner || field->help || earlier) {
            printf("| `%s%s` | ", prefix, field->name);
            print_type(field);
            print_bounds(field);
            if (field->required)
                printf(" | required | ");
            else if (field->fallback && !inner)
                printf(" | `%s` | ", field->fallback);
            else
                printf(" | | ");
            print_cell(field->help);
            if (earlier)
                printf(" Its members are those of `%.*s`.", (int)strlen(earlier) - 1, earlier);
            printf(" |\n");
        }
        if (inner && !earlier)
            print_fields(inner, inner_prefix, seen);
    }
}

static void seen_free(struct seen *self)
{
    while (self->count > 0)
        free(self->names[--self->count]);
}

static void print_settings(void)
{
    static const char heading[] = "| Key | Type | Default | Meaning |\n|---|---|---|---|\n";
    __attribute__((cleanup(seen_free))) struct seen seen = { 0 };
    printf(
        "# Settings\n\n" GENERATED
        "Every key of the configuration file. [Operating](../guides/operating.md#configuring) shows how to give one.\n"
        "A dot stands for nesting, and `NAME` for a name that you choose.\n\n## The broker\n\n%s",
        heading);
    for (const struct field *field = config_fields; field->name; field++)
        if (!field->fields && !field->item)
            print_fields((struct field[]){ *field, { 0 } }, "", &seen);
    for (const struct field *field = config_fields; field->name; field++) {
        if (field->fields || field->item) {
            printf("\n## %s\n\n%s", field->name, heading);
            print_fields((struct field[]){ *field, { 0 } }, "", &seen);
        }
    }
}

static void print_members(const struct shape *shape, const char **separator)
{
    if (shape->base)
        print_members(shape->base, separator);
    for (const struct field *member = shape->members; member && member->name; member++) {
        printf("%s`%s`", *separator, member->name);
        *separator = ", ";
    }
    for (const struct shape *const *choice = shape->any_of; choice && *choice; choice++) {
        print_members(*choice, separator);
        *separator = "; or ";
    }
}

static void print_operation(const struct operation *row)
{
    __attribute__((cleanup(seen_free))) struct seen seen = { 0 };
    printf("\n## %s\n\n", row->name);
    if (row->method)
        printf("`%s %s`\n\n", row->method, row->route);
    bool has_full_stop = row->summary[strlen(row->summary) - 1] == '.';
    printf("%s%s%s%s", row->summary, has_full_stop ? "" : ".", row->audience == AUDIENCE_ADMIN ? " Admins only." : "",
           row->flags & OP_STREAMS ? " It can stream." : "");
    if (row->tool_group != TOOL_NONE)
        printf(" An MCP tool of the group `%s`.", mcp_tool_group_name(row->tool_group));
    if (row->governed_by)
        printf(" A policy's rule for `%s` covers it.", row->governed_by);
    if (row->fields && row->fields->name) {
        printf("\n\n| Argument | Type | Default | Meaning |\n|---|---|---|---|\n");
        print_fields(row->fields, "", &seen);
    } else {
        printf("\n");
    }
    const char *separator = ", with ";
    printf("\nIt answers %d", row->status ? row->status : 200);
    if (row->reply)
        print_members(row->reply, &separator);
    if (row->raw_type)
        printf("%s `%s`", row->reply ? "; or" : ", as", row->raw_type);
    printf(".\n");
}

static void print_routes(void)
{
    printf("# Operations and routes\n\n" GENERATED
           "An operation has the same name in policies, in the audit log and as an MCP tool. Its arguments come from\n"
           "the route, the query and a JSON body, and each also takes an `agent_id`. [The REST API](api.md) has the\n"
           "rules that they share, and `/openapi.json` the whole shape of each reply.\n\n"
           "| Operation | Route |\n|---|---|\n");
    const struct operation *row = NULL;
    for (size_t i = 0; (row = operation_at(i)); i++)
        if (row->method)
            printf("| [%s](#%s) | `%s %s` |\n", row->name, row->name, row->method, row->route);
    for (size_t i = 0; (row = operation_at(i)); i++)
        if (row->method || !(row->flags & OP_INTERNAL))
            print_operation(row);
}

static void print_code(const char *code, const char *meaning)
{
    printf("| `%s` | ", code);
    print_cell(meaning);
    printf(" |\n");
}

static void print_codes(void)
{
    printf("# Error and notice codes\n\n" GENERATED
           "Codes are stable, so programs should match them. The sentences beside them may change.\n\n"
           "## Errors\n\nA refusal's `error.code`.\n\n| Code | Meaning |\n|---|---|\n");
    for (const struct error_code *row = error_codes; row->code; row++)
        print_code(row->code, row->meaning);
    printf(
        "\n## Notices\n\nA reply's `notice_codes`, one for each of its `notices`.\n\n| Code | Meaning |\n|---|---|\n");
#define NOTICE(name, code, sender, meaning) print_code(code, meaning);
#include "base/notice_codes.h"
}

static void print_openapi(void)
{
    json_auto_t *document = openapi_describe();
    json_dumpf(document, stdout, JSON_INDENT(1));
}

int main(int argc, char **argv)
{
    const char *page = argc > 1 ? argv[1] : "";
    struct error err;
    error_set(&err, ERR_INVALID, "usage: reference routes|settings|codes|openapi, or reference check CONFIG_FILE");
    json_auto_t *config = argc == 3 && strcmp(page, "check") == 0 ? config_load(argv[2], &err) : NULL;
    if (strcmp(page, "routes") == 0)
        print_routes();
    else if (strcmp(page, "settings") == 0)
        print_settings();
    else if (strcmp(page, "codes") == 0)
        print_codes();
    else if (strcmp(page, "openapi") == 0)
        print_openapi();
    else if (!config)
        return fprintf(stderr, "%s\n", err.message), EXIT_FAILURE;
    return EXIT_SUCCESS;
}
