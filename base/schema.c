#include "base/schema.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/near_match.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *schema_name, *phrase;
} types[] = {
    [FIELD_ANY] = { NULL, "a value" },          [FIELD_STRING] = { "string", "a string" },
    [FIELD_TEXT] = { "string", "a string" },    [FIELD_INTEGER] = { "integer", "a whole number" },
    [FIELD_NUMBER] = { "number", "a number" },  [FIELD_BOOLEAN] = { "boolean", "true or false" },
    [FIELD_OBJECT] = { "object", "an object" }, [FIELD_MAP] = { "object", "an object" },
    [FIELD_ARRAY] = { "array", "an array" },
};

static const char *const found_phrases[] = {
    [JSON_OBJECT] = "an object", [JSON_ARRAY] = "an array", [JSON_STRING] = "a string", [JSON_INTEGER] = "a number",
    [JSON_REAL] = "a fraction",  [JSON_TRUE] = "true",      [JSON_FALSE] = "false",     [JSON_NULL] = "null",
};

static int check_value(const struct field *field, json_t *value, json_t *path, struct error *err);

static bool has_type(const json_t *value, enum field_type type)
{
    switch (type) {
    case FIELD_STRING:
    case FIELD_TEXT:
        return json_is_string(value);
    case FIELD_INTEGER:
        return json_is_integer(value);
    case FIELD_NUMBER:
        return json_is_number(value);
    case FIELD_BOOLEAN:
        return json_is_boolean(value);
    case FIELD_OBJECT:
    case FIELD_MAP:
        return json_is_object(value);
    case FIELD_ARRAY:
        return json_is_array(value);
    default:
        return true;
    }
}

static int check_bounds(const struct field *field, double size, const char *unit, struct error *err)
{
    if (size < field->min && size == 0 && *unit)
        return error_set(err, ERR_INVALID, "must not be empty");
    if (size < field->min)
        return error_set(err, ERR_INVALID, "must be at least %.15g%s, not %.15g", field->min, unit, size);
    if (field->max != 0 && size > field->max) {
        bool is_bulk = (field->type == FIELD_STRING || field->type == FIELD_TEXT) && field->max >= 65536;
        return error_set(err, is_bulk ? ERR_TOO_LARGE : ERR_INVALID, "the limit is %.15g%s, and this is %.15g",
                         field->max, unit, size);
    }
    return 0;
}

static int check_string(const struct field *field, const json_t *value, struct error *err)
{
    const char *text = json_string_value(value);
    if (check_bounds(field, (double)json_string_length(value), " bytes", err) < 0)
        return -1;
    if (field->type == FIELD_STRING && strlen(text) != json_string_length(value))
        return error_set(err, ERR_INVALID, "must not hold a NUL character");
    if (!field->choices)
        return 0;
    auto_buffer struct buffer known = { 0 };
    for (const char *const *choice = field->choices; *choice; choice++) {
        if (strcmp(*choice, text) == 0)
            return 0;
        buffer_printf(&known, "%s%s", known.size ? ", " : "", *choice);
    }
    return error_set(err, ERR_INVALID, "must be one of %s, not \"%.64s\"", buffer_text(&known), text);
}

/* Steals `step`, which stays on the path if the value is at fault. */
static int check_member(const struct field *field, json_t *value, json_t *step, json_t *path, struct error *err)
{
    json_array_append_new(path, step);
    if (field && check_value(field, value, path, err) < 0)
        return -1;
    return json_array_remove(path, json_array_size(path) - 1);
}

static int refuse_unknown(const struct field *fields, const char *key, struct error *err)
{
    auto_buffer struct buffer known = { 0 };
    for (const struct field *field = fields; field && field->name; field++) {
        if (near_match(key, field->name))
            return error_set(err, ERR_INVALID, "unknown name; did you mean %s?", field->name);
        buffer_printf(&known, "%s%s", known.size ? ", " : "", field->name);
    }
    return error_set(err, ERR_INVALID, "unknown name; expected %s", known.size ? known.data : "none");
}

/* Some encoders write every number with a decimal point. */
static bool is_whole_real(const json_t *value)
{
    double number = json_real_value(value);
    return json_is_real(value) && fabs(number) < 1e15 && (double)(json_int_t)number == number;
}

static int check_object(const struct field *fields, json_t *object, json_t *path, struct error *err)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (object, key, value) {
        if (!schema_find(fields, key)) {
            json_array_append_new(path, json_text(key));
            return refuse_unknown(fields, key, err);
        }
    }
    for (const struct field *field = fields; field && field->name; field++) {
        if (field->nullable && json_is_null(json_object_get(object, field->name)))
            continue;
        if (json_is_null(json_object_get(object, field->name)))
            json_object_del(object, field->name);
        value = json_object_get(object, field->name);
        if (!value && field->fallback)
            json_object_set_new(object, field->name, value = json_loads(field->fallback, JSON_DECODE_ANY, NULL));
        if (field->type == FIELD_INTEGER && is_whole_real(value))
            json_object_set_new(object, field->name, value = json_integer((json_int_t)json_real_value(value)));
        if (!value && field->required) {
            json_array_append_new(path, json_text(field->name));
            return error_set(err, ERR_INVALID, "is required");
        }
        if (value && check_member(field, value, json_text(field->name), path, err) < 0)
            return -1;
    }
    return 0;
}

static int check_entries(const struct field *field, json_t *container, json_t *path, struct error *err)
{
    if (check_bounds(field, (double)(json_object_size(container) + json_array_size(container)), " entries", err) < 0)
        return -1;
    const char *key = NULL;
    size_t index = 0;
    json_t *value = NULL;
    json_object_foreach (container, key, value) {
        if (check_member(field->item, value, json_text(key), path, err) < 0)
            return -1;
    }
    json_array_foreach (container, index, value) {
        if (check_member(field->item, value, json_integer((json_int_t)index), path, err) < 0)
            return -1;
    }
    return 0;
}

static int check_value(const struct field *field, json_t *value, json_t *path, struct error *err)
{
    if (!has_type(value, field->type))
        return error_set(err, ERR_INVALID, "must be %s, not %s", types[field->type].phrase,
                         found_phrases[json_typeof(value)]);
    int result = 0;
    if (field->type == FIELD_STRING || field->type == FIELD_TEXT)
        result = check_string(field, value, err);
    else if (field->type == FIELD_INTEGER || field->type == FIELD_NUMBER)
        result = check_bounds(field, json_number_value(value), "", err);
    else if (field->type == FIELD_OBJECT)
        result = check_object(field->fields, value, path, err);
    else if (field->type == FIELD_MAP || field->type == FIELD_ARRAY)
        result = check_entries(field, value, path, err);
    return result == 0 && field->check ? field->check(value, err) : result;
}

int schema_check(const struct field *fields, json_t *object, json_t *fault_path, struct error *err)
{
    if (!json_is_object(object))
        return error_set(err, ERR_INVALID, "expected a JSON object");
    json_auto_t *path = fault_path ? json_incref(fault_path) : json_array();
    if (check_object(fields, object, path, err) == 0)
        return 0;
    auto_buffer struct buffer where = { 0 };
    size_t index = 0;
    json_t *step = NULL;
    json_array_foreach (path, index, step) {
        if (json_is_integer(step))
            buffer_printf(&where, "[%" JSON_INTEGER_FORMAT "]", json_integer_value(step));
        else
            buffer_printf(&where, "%s%.80s", index ? "." : "", json_string_value(step));
    }
    return error_wrap(err, "%s", buffer_text(&where));
}

const struct field *schema_find(const struct field *fields, const char *name)
{
    for (const struct field *field = fields; field && field->name; field++) {
        if (strcmp(field->name, name) == 0)
            return field;
    }
    return NULL;
}

json_t *schema_value_from_text(const struct field *field, const char *text)
{
    if (!field || field->type == FIELD_STRING || field->type == FIELD_TEXT)
        return json_text(text);
    if (field->type == FIELD_BOOLEAN && (strcmp(text, "1") == 0 || strcmp(text, "0") == 0))
        return json_boolean(*text == '1');
    struct error ignored;
    json_t *value = json_parse_request(text, strlen(text), &ignored);
    return value ? value : json_text(text);
}

static json_t *describe_bound(double bound)
{
    return (double)(json_int_t)bound == bound ? json_integer((json_int_t)bound) : json_real(bound);
}

static json_t *describe(const struct field *field, bool with_internal)
{
    json_t *schema = field->type == FIELD_OBJECT ? schema_describe(field->fields, with_internal)
                                                 : json_pack("{ss*}", "type", types[field->type].schema_name);
    if (field->help)
        json_object_set_new(schema, "description", json_text(field->help));
    if (field->fallback)
        json_object_set_new(schema, "default", json_loads(field->fallback, JSON_DECODE_ANY, NULL));
    if (field->type == FIELD_INTEGER || field->type == FIELD_NUMBER) {
        json_object_set_new(schema, "minimum", describe_bound(field->min));
        if (field->max != 0)
            json_object_set_new(schema, "maximum", describe_bound(field->max));
    }
    if (field->choices) {
        json_t *choices = json_array();
        for (const char *const *choice = field->choices; *choice; choice++)
            json_array_append_new(choices, json_text(*choice));
        json_object_set_new(schema, "enum", choices);
    }
    if (field->item)
        json_object_set_new(schema, field->type == FIELD_ARRAY ? "items" : "additionalProperties",
                            describe(field->item, with_internal));
    return schema;
}

json_t *schema_describe_field(const struct field *field)
{
    return describe(field, true);
}

json_t *schema_describe(const struct field *fields, bool with_internal)
{
    json_t *properties = json_object();
    json_auto_t *required = json_array();
    for (const struct field *field = fields; field && field->name; field++) {
        if (field->internal && !with_internal)
            continue;
        json_t *schema = describe(field, with_internal);
        if (field->nullable)
            json_object_set_new(schema, "type", json_pack("[ss]", types[field->type].schema_name, "null"));
        json_object_set_new(properties, field->name, schema);
        if (field->required)
            json_array_append_new(required, json_text(field->name));
    }
    return json_pack("{sssosO*}", "type", "object", "properties", properties, "required",
                     json_array_size(required) ? required : NULL);
}

static json_t *describe_member(const struct field *member, json_t *components)
{
    struct field plain = { .type = member->type, .choices = member->choices, .fields = member->fields };
    json_t *schema = member->shape ? shape_describe(member->shape, components) : describe(&plain, true);
    json_object_del(schema, "minimum");
    if (member->item)
        json_object_set_new(schema, member->type == FIELD_ARRAY ? "items" : "additionalProperties",
                            describe_member(member->item, components));
    else if (member->type == FIELD_MAP)
        json_object_set_new(schema, "additionalProperties", json_true());
    if (member->nullable && (member->shape || member->choices))
        schema = json_pack("{s[o{ss}]}", "anyOf", schema, "type", "null");
    else if (member->nullable)
        json_object_set_new(schema, "type", json_pack("[ss]", types[member->type].schema_name, "null"));
    if (member->help)
        json_object_set_new(schema, "description", json_text(member->help));
    return schema;
}

static void add_members(const struct shape *shape, json_t *schema, json_t *components)
{
    if (shape->base)
        add_members(shape->base, schema, components);
    for (const struct field *member = shape->members; member && member->name; member++) {
        json_object_set_new(json_object_get(schema, "properties"), member->name, describe_member(member, components));
        if (!member->optional)
            json_array_append_new(json_object_get(schema, "required"), json_string(member->name));
    }
}

json_t *shape_describe(const struct shape *shape, json_t *components)
{
    json_t *schema = shape->any_of ? json_pack("{ss* s[]}", "description", shape->help, "anyOf")
                                   : json_pack("{ss* ss s{} s[]}", "description", shape->help, "type", "object",
                                               "properties", "required");
    for (const struct shape *const *option = shape->any_of; option && *option; option++)
        json_array_append_new(json_object_get(schema, "anyOf"), shape_describe(*option, components));
    add_members(shape, schema, components);
    if (!shape->name)
        return schema;
    json_object_set_new(components, shape->name, schema);
    return json_pack("{so}", "$ref", json_textf("#/components/schemas/%s", shape->name));
}

void shape_outline(const struct shape *shape, json_t *properties)
{
    if (!shape)
        return;
    shape_outline(shape->base, properties);
    for (const struct shape *const *option = shape->any_of; option && *option; option++)
        shape_outline(*option, properties);
    for (const struct field *member = shape->members; member && member->name; member++) {
        const char *type = types[member->shape ? FIELD_OBJECT : member->type].schema_name;
        json_object_set_new(properties, member->name,
                            member->nullable ? json_pack("{s[ss]}", "type", type, "null")
                                             : json_pack("{ss*}", "type", type));
    }
}

int check_time(const json_t *value, struct error *err)
{
    int64_t unix_us = 0;
    if (clock_parse(json_string_value(value), &unix_us))
        return 0;
    return error_set(err, ERR_INVALID, "must be a date or a time with its zone, as 2026-01-31 or 2026-01-31T12:00:00Z");
}
