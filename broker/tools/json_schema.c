#include "broker/tools/json_schema.h"

#include "base/json.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define MAX_STEPS 4000000
#define MAX_DEPTH 256
#define MAX_PATTERN_STEPS 100000
#define MAX_PATTERN_HEAP_KB 8192
#define STEPS_FOR_A_PATTERN 200

struct check {
    const json_t *root;
    struct buffer path;
    int64_t steps;
    int depth;
    bool gave_up; /* No alternative, and no `not`, may turn this into a success. */
    struct error *err;
};

static bool fits(struct check *self, const json_t *schema, const json_t *value);

static PRINTF_LIKE(2, 3) bool misfit(struct check *self, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    auto_free char *why = xvasprintf(format, args);
    va_end(args);
    if (!self->gave_up)
        error_set(self->err, ERR_INVALID, "%.200s: %s", buffer_text(&self->path), why);
    return false;
}

static bool give_up(struct check *self, const char *why, const char *what)
{
    misfit(self, "cannot be checked: %s%.100s", why, what);
    self->gave_up = true;
    return false;
}

static bool spend(struct check *self, size_t steps)
{
    self->steps += (int64_t)steps;
    return !self->gave_up && (self->steps <= MAX_STEPS || give_up(self, "it takes too many steps", ""));
}

static bool misfit_of(struct check *self, const char *rule, const json_t *wanted)
{
    auto_buffer struct buffer text = { 0 };
    if (spend(self, json_weight(wanted) / 80))
        json_append(&text, wanted, 0);
    return misfit(self, "%s %.300s", rule, buffer_text(&text));
}

/* Unlike json_equal, it takes 1 and 1.0 for the same. */
static bool same(struct check *self, const json_t *a, const json_t *b)
{
    size_t index = 0;
    const char *key = NULL;
    json_t *member = NULL;
    if (!b || !spend(self, 1 + json_string_length(a) / 256))
        return false;
    if (json_typeof(a) != json_typeof(b))
        return json_is_number(a) && json_is_number(b) && json_number_value(a) == json_number_value(b);
    json_array_foreach (a, index, member)
        if (!same(self, member, json_array_get(b, index)))
            return false;
    json_object_foreach ((json_t *)a, key, member)
        if (!same(self, member, json_object_get(b, key)))
            return false;
    if (json_is_array(a) || json_is_object(a))
        return json_array_size(a) == json_array_size(b) && json_object_size(a) == json_object_size(b);
    return json_equal(a, b);
}

static bool is_among(struct check *self, const json_t *value, const json_t *array, size_t count)
{
    for (size_t i = 0; i < count && !self->gave_up; i++)
        if (same(self, value, json_array_get(array, i)))
            return true;
    return false;
}

static bool has_type(const json_t *value, const json_t *type)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "object", [JSON_ARRAY] = "array",  [JSON_STRING] = "string", [JSON_INTEGER] = "number",
        [JSON_REAL] = "number",   [JSON_TRUE] = "boolean", [JSON_FALSE] = "boolean", [JSON_NULL] = "null"
    };
    for (size_t i = 0; i < json_array_size(type); i++)
        if (has_type(value, json_array_get(type, i)))
            return true;
    if (!json_is_string(type))
        return false;
    if (strcmp(json_string_value(type), "integer") == 0)
        return json_is_number(value) && json_number_value(value) == floor(json_number_value(value));
    return strcmp(json_string_value(type), names[json_typeof(value)]) == 0;
}

static bool matches(struct check *self, const char *pattern, const char *text, size_t size)
{
    int fault = 0;
    PCRE2_SIZE where = 0;
    if (!spend(self, STEPS_FOR_A_PATTERN + size / 16))
        return false;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                     PCRE2_UTF | PCRE2_ALT_BSUX | PCRE2_DOLLAR_ENDONLY, &fault, &where, NULL);
    if (!code)
        return give_up(self, "the schema has a malformed pattern, ", pattern);
    pcre2_match_data *found = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    pcre2_set_match_limit(limits, MAX_PATTERN_STEPS);
    pcre2_set_heap_limit(limits, MAX_PATTERN_HEAP_KB);
    int outcome = pcre2_match(code, (PCRE2_SPTR)text, size, 0, 0, found, limits);
    pcre2_match_context_free(limits);
    pcre2_match_data_free(found);
    pcre2_code_free(code);
    if (outcome < PCRE2_ERROR_NOMATCH)
        return give_up(self, "it takes too many steps to match ", pattern);
    return outcome >= 0;
}

static bool is_within(struct check *self, const json_t *schema, double amount, const char *least, const char *most)
{
    if (amount < json_get_number(schema, least, -INFINITY))
        return misfit(self, "is below the %s of %.15g", least, json_get_number(schema, least, 0));
    if (amount > json_get_number(schema, most, INFINITY))
        return misfit(self, "is above the %s of %.15g", most, json_get_number(schema, most, 0));
    return true;
}

static bool number_fits(struct check *self, const json_t *schema, double number)
{
    double step = json_get_number(schema, "multipleOf", 0);
    if (number <= json_get_number(schema, "exclusiveMinimum", -INFINITY))
        return misfit(self, "must be above %.15g", json_get_number(schema, "exclusiveMinimum", 0));
    if (number >= json_get_number(schema, "exclusiveMaximum", INFINITY))
        return misfit(self, "must be below %.15g", json_get_number(schema, "exclusiveMaximum", 0));
    /* In binary, 0.3 is no exact multiple of 0.1. */
    if (step > 0 && fabs(remainder(number, step)) > fabs(number) * 1e-15)
        return misfit(self, "must be a multiple of %.15g", step);
    return is_within(self, schema, number, "minimum", "maximum");
}

static bool string_fits(struct check *self, const json_t *schema, const char *text, size_t size)
{
    const char *pattern = json_get_text(schema, "pattern");
    size_t characters = 0;
    for (size_t i = 0; i < size; i++)
        characters += (text[i] & 0xC0) != 0x80;
    return spend(self, size / 256) && is_within(self, schema, (double)characters, "minLength", "maxLength") &&
           (!pattern || matches(self, pattern, text, size) || misfit(self, "must match %.200s", pattern));
}

/* `key` is NULL for an array's item. */
static bool member_fits(struct check *self, const json_t *schema, const json_t *value, const char *key, size_t index)
{
    size_t parent = self->path.size;
    if (key)
        buffer_printf(&self->path, ".%.64s", key);
    else
        buffer_printf(&self->path, "[%zu]", index);
    bool ok = fits(self, schema, value);
    buffer_resize(&self->path, parent);
    return ok;
}

static bool array_fits(struct check *self, const json_t *schema, const json_t *array)
{
    const json_t *items = json_object_get(schema, "items"), *contains = json_object_get(schema, "contains");
    /* Before 2020-12, a list of `items` was the prefix. */
    const json_t *prefix = json_is_array(items) ? items : json_object_get(schema, "prefixItems");
    const json_t *rest = json_is_array(items) ? json_object_get(schema, "additionalItems") : items;
    size_t index = 0, contained = 0;
    json_t *item = NULL;
    json_array_foreach (array, index, item) {
        if (!member_fits(self, index < json_array_size(prefix) ? json_array_get(prefix, index) : rest, item, NULL,
                         index))
            return false;
        if (json_get_bool(schema, "uniqueItems") && is_among(self, item, array, index))
            return misfit(self, "item %zu repeats an earlier one", index);
        contained += contains && fits(self, contains, item);
    }
    if (contains && contained == 0 && !json_object_get(schema, "minContains"))
        return misfit_of(self, "needs an item that fits", contains);
    return (!contains || is_within(self, schema, (double)contained, "minContains", "maxContains")) &&
           is_within(self, schema, (double)json_array_size(array), "minItems", "maxItems");
}

static bool has_members(struct check *self, const json_t *names, const json_t *object)
{
    for (size_t i = 0; i < json_array_size(names) && spend(self, 1); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name && !json_object_get(object, name))
            return misfit(self, "lacks \"%.100s\", which is required", name);
    }
    return true;
}

static bool property_fits(struct check *self, const json_t *schema, const char *key, const json_t *value)
{
    const json_t *declared = json_object_get(json_object_get(schema, "properties"), key);
    bool is_known = declared;
    const char *pattern = NULL;
    json_t *rule = NULL;
    json_object_foreach (json_object_get(schema, "patternProperties"), pattern, rule) {
        if (!matches(self, pattern, key, strlen(key)))
            continue;
        is_known = true;
        if (!member_fits(self, rule, value, key, 0))
            return false;
    }
    json_auto_t *name = json_string(key);
    return member_fits(self, json_object_get(schema, "propertyNames"), name, key, 0) &&
           member_fits(self, is_known ? declared : json_object_get(schema, "additionalProperties"), value, key, 0);
}

static bool object_fits(struct check *self, const json_t *schema, const json_t *object)
{
    static const char *const dependencies[] = { "dependentRequired", "dependentSchemas", "dependencies" };
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)object, key, value) {
        if (!property_fits(self, schema, key, value))
            return false;
        for (size_t i = 0; i < COUNT_OF(dependencies); i++) {
            const json_t *rule = json_object_get(json_object_get(schema, dependencies[i]), key);
            if (!(json_is_array(rule) ? has_members(self, rule, object) : fits(self, rule, object)))
                return false;
        }
    }
    return has_members(self, json_object_get(schema, "required"), object) &&
           is_within(self, schema, (double)json_object_size(object), "minProperties", "maxProperties");
}

static size_t count_fitting(struct check *self, const json_t *schemas, const json_t *value)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(schemas) && !self->gave_up; i++)
        count += fits(self, json_array_get(schemas, i), value);
    return count;
}

static bool combinations_fit(struct check *self, const json_t *schema, const json_t *value)
{
    const json_t *all = json_object_get(schema, "allOf"), *any = json_object_get(schema, "anyOf");
    const json_t *one = json_object_get(schema, "oneOf"), *none = json_object_get(schema, "not");
    const json_t *condition = json_object_get(schema, "if");
    if (count_fitting(self, all, value) < json_array_size(all))
        return false;
    if (any && count_fitting(self, any, value) == 0)
        return misfit_of(self, "must fit one of", any);
    if (one && count_fitting(self, one, value) != 1)
        return misfit_of(self, "must fit exactly one of", one);
    if (none && fits(self, none, value))
        return misfit_of(self, "must not fit", none);
    return !condition || fits(self, json_object_get(schema, fits(self, condition, value) ? "then" : "else"), value);
}

/* Follows "#" and a JSON Pointer. NULL if it leads nowhere. */
static const json_t *resolve(const json_t *root, const char *reference)
{
    const json_t *at = *reference++ == '#' ? root : NULL;
    while (at && *reference == '/') {
        auto_buffer struct buffer key = { 0 };
        for (reference++; *reference && *reference != '/'; reference++) {
            bool is_escape = *reference == '~' && reference[1];
            buffer_append(&key, !is_escape ? reference : *++reference == '1' ? "/" : "~", 1);
        }
        at = json_is_array(at) ? json_array_get(at, strtoul(buffer_text(&key), NULL, 10))
                               : json_object_get(at, buffer_text(&key));
    }
    return at && !*reference ? at : NULL;
}

static bool keywords_fit(struct check *self, const json_t *schema, const json_t *value)
{
    const json_t *type = json_object_get(schema, "type"), *choices = json_object_get(schema, "enum");
    const json_t *constant = json_object_get(schema, "const");
    const char *reference = json_get_text(schema, "$ref");
    const json_t *referred = reference ? resolve(self->root, reference) : NULL;
    if (reference && !referred)
        return give_up(self, "the schema has nothing at ", reference);
    if (type && !has_type(value, type))
        return misfit_of(self, "must be of type", type);
    if (choices && !is_among(self, value, choices, json_array_size(choices)))
        return misfit_of(self, "must be one of", choices);
    if (constant && !same(self, value, constant))
        return misfit_of(self, "must be", constant);
    return (!json_is_number(value) || number_fits(self, schema, json_number_value(value))) &&
           (!json_is_string(value) || string_fits(self, schema, json_string_value(value), json_string_length(value))) &&
           (!json_is_array(value) || array_fits(self, schema, value)) &&
           (!json_is_object(value) || object_fits(self, schema, value)) && fits(self, referred, value) &&
           combinations_fit(self, schema, value);
}

/* A NULL schema takes anything. */
static bool fits(struct check *self, const json_t *schema, const json_t *value)
{
    if (!spend(self, 1))
        return false;
    if (!json_is_object(schema))
        return !json_is_false(schema) || misfit(self, "is not allowed");
    bool ok = ++self->depth <= MAX_DEPTH ? keywords_fit(self, schema, value)
                                         : give_up(self, "the schema nests too deeply", "");
    self->depth--;
    return ok;
}

int json_schema_check(const json_t *schema, const json_t *value, const char *name, struct error *err)
{
    struct check self = { .root = schema, .err = err };
    buffer_append_text(&self.path, name);
    bool ok = fits(&self, schema, value) && !self.gave_up;
    buffer_free(&self.path);
    return ok ? 0 : -1;
}
