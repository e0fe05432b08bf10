#include "broker/jobs/job_plan.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "broker/languages/inventory.h"
#include "broker/languages/shown_paths.h"
#include "broker/sandboxes/env.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#define BUILT_PROGRAM "/tmp/program"

enum { FILE_MODE = 0755, MAX_FILE_NAME_DEPTH = 16 };

static int check_file_name(const char *name, struct error *err)
{
    if (name[0] == '/')
        return error_set(err, ERR_INVALID, "\"%.100s\" must be a relative path", name);
    for (int depth = 1;; depth++) {
        size_t size = strcspn(name, "/");
        if (size <= 2 && strspn(name, ".") >= size)
            return error_set(err, ERR_INVALID, "a file name may have no empty, \".\" or \"..\" part");
        if (size > NAME_MAX || depth > MAX_FILE_NAME_DEPTH)
            return error_set(err, ERR_INVALID, "a file name may have %d parts of %d bytes", MAX_FILE_NAME_DEPTH,
                             NAME_MAX);
        if (!name[size])
            return 0;
        name += size + 1;
    }
}

static int check_name_is_free(const struct job_plan *self, const char *name, struct error *err)
{
    for (size_t i = 0; i < self->file_count; i++) {
        const char *other = self->files[i].path;
        if (strcmp(name, other) == 0)
            return error_set(err, ERR_INVALID, "two files are named \"%.200s\"", name);
        if (path_is_within(name, other) || path_is_within(other, name))
            return error_set(err, ERR_INVALID, "\"%.200s\" and \"%.200s\" need a file and a folder of one name", other,
                             name);
    }
    return 0;
}

/* Some toolchains hand the names of sources to a shell of their own, or split them at spaces. */
static int check_name_suits_toolchain(const struct job_plan *self, const char *name, struct error *err)
{
    if (!json_get_bool(self->row, "plain_names") || !language_owns_file(self->row, name))
        return 0;
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("_-./", *at))
            return error_set(err, ERR_INVALID, "the name of a %s source may hold only letters, digits and _ - . /",
                             json_get_text(self->row, "name"));
    return 0;
}

/* Shells and several compilers choke on what Windows editors add: a byte order mark and CRLF. */
static void append_source(struct buffer *out, const char *text, size_t size)
{
    const char *end = text + size;
    text += utf8_bom_size(text, size);
    const char *first_break = memchr(text, '\n', (size_t)(end - text));
    bool uses_crlf = first_break && first_break > text && first_break[-1] == '\r';
    for (const char *crlf; uses_crlf && (crlf = memmem(text, (size_t)(end - text), "\r\n", 2)); text = crlf + 1)
        buffer_append(out, text, (size_t)(crlf - text));
    buffer_append(out, text, (size_t)(end - text));
}

static int decode(struct buffer *out, const json_t *file, bool is_source, struct error *err)
{
    const json_t *content = json_object_get(file, "content");
    const char *text = json_string_value(content), *encoding = json_get_text(file, "encoding");
    size_t size = json_string_length(content);
    if (encoding && strcmp(encoding, "utf8") != 0) {
        int result = strcmp(encoding, "hex") == 0 ? hex_decode(out, text, size) : base64_decode(out, text, size);
        return result < 0 ? error_set(err, ERR_INVALID, "the content is not valid %s", encoding) : 0;
    }
    if (is_source)
        append_source(out, text, size);
    else
        buffer_append(out, text, size);
    return 0;
}

static char *name_for(const struct job_plan *self, const json_t *file)
{
    const char *name = json_get_text(file, "name"), *usual = json_get_text(self->row, "file");
    while (name && strncmp(name, "./", 2) == 0)
        name += 2;
    if (!name || !*name)
        return self->file_count == 0 ? xstrdup(usual) : xasprintf("file%zu", self->file_count);
    return xstrdup(name);
}

static int add_file(struct job_plan *self, const json_t *file, struct error *err)
{
    auto_free char *name = name_for(self, file);
    if (check_file_name(name, err) < 0)
        return -1;
    /* The program's file always has one of the language's extensions, since many compilers go by it. */
    if (self->file_count == 0 && !language_owns_file(self->row, name)) {
        auto_free char *bare = take_ptr(&name);
        name = xasprintf("%s%s", bare, strrchr(json_get_text(self->row, "file"), '.'));
    }
    auto_buffer struct buffer content = { 0 };
    if (check_file_name(name, err) < 0 || check_name_is_free(self, name, err) < 0 ||
        check_name_suits_toolchain(self, name, err) < 0 ||
        decode(&content, file, language_owns_file(self->row, name), err) < 0)
        return -1;
    struct file_content *added = &self->files[self->file_count++];
    *added = (struct file_content){ .path = take_ptr(&name), .size = content.size, .mode = FILE_MODE };
    added->data = buffer_take(&content);
    return 0;
}

static int add_files(struct job_plan *self, const json_t *args, struct error *err)
{
    json_t *code = json_object_get(args, "code"), *files = json_object_get(args, "files");
    if (!code && json_array_size(files) == 0)
        return error_set(err, ERR_INVALID, "a job needs `code`, or `files` whose first entry is the program");
    self->files = xcalloc(json_array_size(files) + 1, sizeof *self->files);
    json_auto_t *program = code ? json_pack("{s:O}", "content", code) : NULL;
    if (program && add_file(self, program, err) < 0)
        return error_wrap(err, "code");
    size_t i;
    json_t *file;
    json_array_foreach (files, i, file)
        if (add_file(self, file, err) < 0)
            return error_wrap(err, "files[%zu]", i);
    return 0;
}

/* No name may read as an option (-x, +x) or a response file (@x). */
static json_t *as_operand(const char *name)
{
    return json_textf("%s%s", isalnum((unsigned char)name[0]) && !strchr(name, '=') ? "" : "./", name);
}

static json_t *placeholder_values(const struct job_plan *self, const json_t *program_args)
{
    json_t *values = json_copy(inventory_of(self->profile->runtime)->values);
    json_object_set_new(values, "program", json_string(BUILT_PROGRAM));
    json_object_set_new(values, "memory_mb", json_textf("%lld", (long long)self->run.memory_mb));
    if (self->file_count == 0)
        return values;
    json_t *sources = json_array();
    for (size_t i = 0; i < self->file_count; i++)
        if (language_owns_file(self->row, self->files[i].path))
            json_array_append_new(sources, as_operand(self->files[i].path));
    const char *entry = self->files[0].path, *slash = strrchr(entry, '/');
    const char *base = slash ? slash + 1 : entry;
    json_object_set_new(values, "stem", json_bytes(base, (size_t)(strrchr(base, '.') - base)));
    json_object_set(values, "file", json_array_get(sources, 0));
    json_object_set_new(values, "sources", sources);
    json_t *others = json_copy(sources);
    json_array_remove(others, 0);
    json_object_set_new(values, "other_sources", others);
    json_object_set_new(values, "args", program_args ? json_deep_copy(program_args) : json_array());
    return values;
}

static void add_command(struct job_plan *self, const json_t *command, const json_t *values)
{
    self->commands = xrealloc(self->commands, (self->command_count + 1) * sizeof *self->commands);
    struct strings *argv = &self->commands[self->command_count++];
    *argv = (struct strings){ 0 };
    inventory_command(inventory_of(self->profile->runtime), command, values, argv);
}

static bool takes_args(const json_t *command)
{
    for (size_t i = 0; i < json_array_size(command); i++)
        if (strcmp(json_string_value(json_array_get(command, i)), "{args}") == 0)
            return true;
    return false;
}

static void make_env(struct job_plan *self, json_t *requested, const json_t *values)
{
    json_auto_t *env = json_object();
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(self->row, "env"), name, value) {
        auto_free char *expanded = language_expand(json_string_value(value), values);
        json_object_set_new(env, name, json_text(expanded));
    }
    env_for_program(self->profile, &self->jail_limits, env, requested, &self->env);
}

int job_plan_program(struct job_plan *self, const json_t *args, struct error *err)
{
    const json_t *row = self->row;
    const json_t *run = json_object_get(row, "run"), *program_args = json_object_get(args, "args");
    if (json_array_size(program_args) > 0 && !takes_args(run) && !json_get_bool(args, "args_optional"))
        return error_set(err, ERR_INVALID, "args: %s programs take no arguments; use stdin or env",
                         json_get_text(row, "name"));
    if (add_files(self, args, err) < 0)
        return -1;
    json_auto_t *values = placeholder_values(self, program_args);
    size_t i;
    json_t *step;
    json_array_foreach (json_object_get(row, "compile"), i, step)
        add_command(self, step, values);
    add_command(self, run, values);
    make_env(self, json_object_get(args, "env"), values);
    self->input = json_incref(json_object_get(args, "stdin"));
    return 0;
}

void job_plan_probe(struct job_plan *self)
{
    json_auto_t *values = placeholder_values(self, NULL);
    add_command(self, json_object_get(self->row, "version"), values);
    make_env(self, NULL, values);
}

void job_plan_free(struct job_plan *self)
{
    for (size_t i = 0; i < self->file_count; i++) {
        free((void *)self->files[i].path);
        free((void *)self->files[i].data);
    }
    for (size_t i = 0; i < self->command_count; i++)
        strings_free(&self->commands[i]);
    free(self->files);
    free(self->commands);
    strings_free(&self->env);
    json_decref(self->input);
    *self = (struct job_plan){ 0 };
}
