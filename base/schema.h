/* schema.h: one description of a JSON value that checks it, fills in its defaults and documents it.
 * Arguments of operations and sections of the config file are both arrays of fields, ended by `{ 0 }`.
 * What operations answer is described by shapes, which are made of the same fields. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

enum field_type {
    FIELD_ANY,
    FIELD_STRING, /* No NUL, so it is safe as a C string. */
    FIELD_TEXT,   /* May hold NUL: use json_string_length. */
    FIELD_INTEGER,
    FIELD_NUMBER,
    FIELD_BOOLEAN,
    FIELD_OBJECT, /* Has `fields`, and no other key. */
    FIELD_MAP,    /* Any keys; each value is an `item`. */
    FIELD_ARRAY,  /* Of `item`. */
};

struct shape;

struct field {
    const char *name;
    enum field_type type;
    bool required;
    bool internal; /* Accepted, but left out of MCP tool schemas. */
    /* Bounds on a number, on a string's bytes or on a container's entries. A `max` of 0 means none. */
    double min, max;
    const char *fallback;       /* JSON text used when the value is absent or null. */
    const char *const *choices; /* For a string; ends with NULL. */
    const struct field *fields;
    const struct field *item;
    /* A further rule, run last. Its message need not name the field. */
    int (*check)(const json_t *value, struct error *err);
    const char *help;
    /* These three are for the members of a shape. An argument that is `nullable` keeps its null, too. */
    bool optional, nullable;
    const struct shape *shape; /* In place of `type`. */
};

/* An object that the broker writes. Each member is present unless it is `optional`. */
struct shape {
    const char *name; /* Makes it a component of the OpenAPI document. NULL spells it out where it is used. */
    const char *help;
    const struct shape *base; /* Its members come first. */
    const struct field *members;
    const struct shape *const *any_of; /* In place of `base` and `members`. */
};

#define MEMBERS(...) .members = ((const struct field[]){ __VA_ARGS__, { 0 } })
#define SHAPES(...) ((const struct shape *const[]){ __VA_ARGS__, NULL })
#define CHOICES(...) .choices = ((const char *const[]){ __VA_ARGS__, NULL })
/* Each takes the item's `.type` or `.shape`. */
#define ARRAY_OF(...) .type = FIELD_ARRAY, .item = (&(const struct field){ __VA_ARGS__ })
#define MAP_OF(...) .type = FIELD_MAP, .item = (&(const struct field){ __VA_ARGS__ })

/* Checks `object` in place: drops nulls, adds fallbacks, and refuses unknown keys, naming a near match. The error
 * is ERR_INVALID, or ERR_TOO_LARGE for a long string, and starts with the path ("limits.cpus: ...").
 * `fault_path`, if not NULL, is a JSON array that receives the keys and indexes leading to the fault. */
MUST_USE int schema_check(const struct field *fields, json_t *object, json_t *fault_path, struct error *err);

/* A `check` for a string: see clock_parse. */
int check_time(const json_t *value, struct error *err);

/* NULL if there is none. */
const struct field *schema_find(const struct field *fields, const char *name);
/* Converts a query parameter or flag to the field's type. Text that does not fit stays a string, for schema_check
 * to refuse. `field` may be NULL. */
json_t *schema_value_from_text(const struct field *field, const char *text);
/* JSON Schema for one field, and for an object of fields. */
json_t *schema_describe_field(const struct field *field);
json_t *schema_describe(const struct field *fields, bool with_internal);
/* JSON Schema for a shape. Named shapes are added to the object `components`, and referred to as OpenAPI does. */
json_t *shape_describe(const struct shape *shape, json_t *components);
/* Adds the shape's own members to the object `properties`, each as no more than its type. */
void shape_outline(const struct shape *shape, json_t *properties);
