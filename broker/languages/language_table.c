#include "broker/languages/language_table.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/whole_file.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum { FORMAT_VERSION = 1, MAX_TABLE_BYTES = 1 << 20, MAX_NAME_BYTES = 64 };

static int check_row_name(const json_t *value, struct error *err)
{
    const char *name = json_string_value(value);
    if (name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_-")])
        return error_set(err, ERR_INVALID, "must be made of a-z, 0-9, _ and -; other spellings can be aliases");
    return 0;
}

static int check_absolute(const json_t *value, struct error *err)
{
    return json_string_value(value)[0] == '/' ? 0 : error_set(err, ERR_INVALID, "must be an absolute path");
}

static int check_file_name(const json_t *value, struct error *err)
{
    const char *name = json_string_value(value);
    if (strchr(name, '/') || !strchr(name, '.') || name[0] == '.')
        return error_set(err, ERR_INVALID, "must be a file name with an extension, such as main.c");
    return 0;
}

static int check_entry_name(const json_t *value, struct error *err)
{
    return strchr(json_string_value(value), '/') ? error_set(err, ERR_INVALID, "must be a name with no folder") : 0;
}

static const struct field entry_name = { .type = FIELD_STRING, .min = 1, .check = check_entry_name };
static const struct field word = { .type = FIELD_STRING };
static const struct field alias = { .type = FIELD_STRING, .min = 1, .max = MAX_NAME_BYTES };
static const struct field pattern = { .type = FIELD_STRING, .check = check_absolute };
static const struct field command_field = { .type = FIELD_ARRAY, .min = 1, .item = &word };
static const char *const transports[] = { "tcp", "ipc", NULL };
static const char *const interrupt_modes[] = { "signal", "message", NULL };

// clang-format off
#define KERNEL_OPTION_FIELDS \
    { .name = "transport", .type = FIELD_STRING, .choices = transports }, \
    { .name = "raw_output", .type = FIELD_BOOLEAN }, \
    { .name = "signal_first", .type = FIELD_BOOLEAN }, \
    { .name = "after_interrupt", .type = FIELD_STRING }, \
    { .name = "set_stdin", .type = FIELD_STRING }, \
    { .name = "start_files", .type = FIELD_ARRAY, .item = &entry_name, .max = 32 }, \
    { .name = "save", .type = FIELD_STRING }, \
    { .name = "load", .type = FIELD_STRING }, \
    { .name = "init", .type = FIELD_STRING }, \
    { .name = "set_env", .type = FIELD_STRING }, \
    { .name = "unset_env", .type = FIELD_STRING }
// clang-format on

const struct field kernel_option_fields[] = { KERNEL_OPTION_FIELDS, { 0 } };

static const struct field kernel_fields[] = {
    KERNEL_OPTION_FIELDS,
    { .name = "argv", .type = FIELD_ARRAY, .min = 1, .item = &word },
    { .name = "prefix_has", .type = FIELD_STRING },
    { .name = "portable_env", .type = FIELD_BOOLEAN },
    { .name = "package", .type = FIELD_STRING },
    { .name = "env", .type = FIELD_MAP, .item = &word },
    { .name = "interrupt_mode", .type = FIELD_STRING, .choices = interrupt_modes },
    { 0 },
};

static const struct field row_fields[] = {
    { .name = "name",
      .type = FIELD_STRING,
      .required = true,
      .min = 1,
      .max = MAX_NAME_BYTES,
      .check = check_row_name },
    { .name = "aliases", .type = FIELD_ARRAY, .item = &alias, .fallback = "[]" },
    { .name = "file", .type = FIELD_STRING, .required = true, .check = check_file_name },
    { .name = "extensions", .type = FIELD_ARRAY, .item = &alias },
    { .name = "plain_names", .type = FIELD_BOOLEAN },
    { .name = "packages", .type = FIELD_ARRAY, .item = &word },
    { .name = "requires", .type = FIELD_ARRAY, .item = &pattern },
    { .name = "mounts", .type = FIELD_ARRAY, .item = &pattern },
    { .name = "env", .type = FIELD_MAP, .item = &word },
    { .name = "version", .type = FIELD_ARRAY, .required = true, .min = 1, .item = &word },
    { .name = "compile", .type = FIELD_ARRAY, .min = 1, .item = &command_field },
    { .name = "precompiled_header", .type = FIELD_STRING, .min = 1 },
    { .name = "run", .type = FIELD_ARRAY, .required = true, .min = 1, .item = &word },
    { .name = "inline", .type = FIELD_ARRAY, .min = 1, .item = &word },
    { .name = "kernel", .type = FIELD_OBJECT, .fields = kernel_fields },
    { .name = "kernel_of", .type = FIELD_STRING },
    { 0 },
};

static const struct field row_field = { .type = FIELD_OBJECT, .fields = row_fields };
static const struct field file_fields[] = {
    { .name = "version", .type = FIELD_INTEGER, .required = true, .min = FORMAT_VERSION, .max = FORMAT_VERSION },
    { .name = "languages", .type = FIELD_ARRAY, .required = true, .item = &row_field },
    { 0 },
};

char *language_fold_name(const char *name)
{
    char *folded = xstrdup(name);
    for (char *at = folded; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return folded;
}

static void add_row(struct language_table *self, json_t *row)
{
    json_t *name = json_object_get(row, "name");
    json_object_set(self->rows, json_string_value(name), row);
    json_object_set(self->names, json_string_value(name), name);
    size_t i;
    json_t *item;
    json_array_foreach (json_object_get(row, "aliases"), i, item) {
        auto_free char *folded = language_fold_name(json_string_value(item));
        if (!json_object_get(self->rows, folded))
            json_object_set(self->names, folded, name);
    }
}

static int borrow_kernel(const struct language_table *self, json_t *row, struct error *err)
{
    const char *lender = json_get_text(row, "kernel_of");
    if (!lender)
        return 0;
    json_t *kernel = json_object_get(json_object_get(self->rows, lender), "kernel");
    if (!kernel || json_object_get(row, "kernel"))
        return error_set(err, ERR_INVALID, "%s: kernel_of stands in place of kernel, and names an earlier row with one",
                         json_get_text(row, "name"));
    return json_object_set(row, "kernel", kernel);
}

int language_table_read(struct language_table *self, const char *path, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (file_read_text(path, MAX_TABLE_BYTES, &text, err) < 0)
        return -1;
    json_error_t fault;
    json_auto_t *file = json_loadb(buffer_text(&text), text.size, JSON_REJECT_DUPLICATES, &fault);
    if (!file)
        return error_set(err, ERR_INVALID, "%s:%d: %s", path, fault.line, fault.text);
    if (!json_is_object(file))
        return error_set(err, ERR_INVALID, "%s: must be an object with `version` and `languages`", path);
    if (schema_check(file_fields, file, NULL, err) < 0)
        return error_wrap(err, "%s", path);
    if (!self->rows)
        *self = (struct language_table){ .rows = json_object(), .names = json_object() };
    size_t i;
    json_t *row;
    json_array_foreach (json_object_get(file, "languages"), i, row) {
        if (borrow_kernel(self, row, err) < 0)
            return error_wrap(err, "%s", path);
        add_row(self, row);
    }
    return 0;
}

void language_table_free(struct language_table *self)
{
    json_decref(self->rows);
    json_decref(self->names);
    *self = (struct language_table){ 0 };
}

const json_t *language_table_find(const struct language_table *self, const char *name)
{
    auto_free char *folded = language_fold_name(name);
    const char *canonical = json_get_text(self->names, folded);
    return canonical ? json_object_get(self->rows, canonical) : NULL;
}

bool language_owns_file(const json_t *row, const char *file_name)
{
    const char *extension = strrchr(file_name, '.');
    if (!extension)
        return false;
    size_t i;
    json_t *other;
    json_array_foreach (json_object_get(row, "extensions"), i, other)
        if (strcmp(extension, json_string_value(other)) == 0)
            return true;
    return strcmp(extension, strrchr(json_get_text(row, "file"), '.')) == 0;
}

const json_t *language_table_find_by_file(const struct language_table *self, const char *file_name)
{
    const char *name;
    json_t *row;
    json_object_foreach (self->rows, name, row)
        if (language_owns_file(row, file_name))
            return row;
    return NULL;
}

/* The value of the placeholder that `text` starts with, if any; `*size` is then the placeholder's. */
static const json_t *placeholder_at(const char *text, const json_t *values, size_t *size)
{
    const char *end = text[0] == '{' ? strchr(text, '}') : NULL;
    if (!end)
        return NULL;
    *size = (size_t)(end - text) + 1;
    return json_object_getn(values, text + 1, *size - 2);
}

char *language_expand(const char *text, const json_t *values)
{
    struct buffer out = { 0 };
    while (*text) {
        size_t size = 0;
        const char *value = json_string_value(placeholder_at(text, values, &size));
        if (value)
            buffer_append_text(&out, value);
        else
            buffer_append(&out, text, 1);
        text += value ? size : 1;
    }
    return buffer_take(&out);
}

void language_expand_command(const json_t *command, const json_t *values, struct strings *argv)
{
    size_t i;
    json_t *item;
    json_array_foreach (command, i, item) {
        const char *text = json_string_value(item);
        size_t size = 0;
        const json_t *list = placeholder_at(text, values, &size);
        if (json_is_array(list) && !text[size]) {
            for (size_t entry = 0; entry < json_array_size(list); entry++)
                strings_add(argv, json_string_value(json_array_get(list, entry)));
        } else {
            auto_free char *expanded = language_expand(text, values);
            strings_add(argv, expanded);
        }
    }
}
