#include "broker/jobs/job_files.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "broker/languages/language_table.h"
#include "broker/languages/shown_paths.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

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

static int check_name_is_free(const struct file_set *self, const char *name, struct error *err)
{
    for (size_t i = 0; i < self->count; i++) {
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
static int check_name_suits_toolchain(const json_t *row, const char *name, struct error *err)
{
    if (!json_get_bool(row, "plain_names") || !language_owns_file(row, name))
        return 0;
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("_-./", *at))
            return error_set(err, ERR_INVALID, "the name of a %s source may hold only letters, digits and _ - . /",
                             json_get_text(row, "name"));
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

static char *name_for(const struct file_set *self, const json_t *row, const json_t *file)
{
    const char *name = json_get_text(file, "name"), *usual = json_get_text(row, "file");
    while (name && strncmp(name, "./", 2) == 0)
        name += 2;
    if (!name || !*name)
        return self->count == 0 ? xstrdup(usual) : xasprintf("file%zu", self->count);
    return xstrdup(name);
}

static int add_file(struct file_set *self, const json_t *row, const json_t *file, struct error *err)
{
    auto_free char *name = name_for(self, row, file);
    if (check_file_name(name, err) < 0)
        return -1;
    /* The program's file always has one of the language's extensions, since many compilers go by it. */
    if (self->count == 0 && !language_owns_file(row, name)) {
        auto_free char *bare = take_ptr(&name);
        name = xasprintf("%s%s", bare, strrchr(json_get_text(row, "file"), '.'));
    }
    auto_buffer struct buffer content = { 0 };
    if (check_file_name(name, err) < 0 || check_name_is_free(self, name, err) < 0 ||
        check_name_suits_toolchain(row, name, err) < 0 ||
        decode(&content, file, language_owns_file(row, name), err) < 0)
        return -1;
    struct held_file added = { .path = take_ptr(&name), .mode = S_IFREG | FILE_MODE, .size = content.size };
    added.data = buffer_take(&content);
    file_set_add(self, added);
    return 0;
}

static int add_files(struct file_set *self, const json_t *row, const json_t *args, struct error *err)
{
    json_t *code = json_object_get(args, "code"), *files = json_object_get(args, "files");
    if (!code && json_array_size(files) == 0)
        return error_set(err, ERR_INVALID, "a job needs `code`, or `files` whose first entry is the program");
    json_auto_t *program = code ? json_pack("{s:O}", "content", code) : NULL;
    if (program && add_file(self, row, program, err) < 0)
        return error_wrap(err, "code");
    size_t i;
    json_t *file;
    json_array_foreach (files, i, file)
        if (add_file(self, row, file, err) < 0)
            return error_wrap(err, "files[%zu]", i);
    return 0;
}

struct file_set *job_files_read(const json_t *row, const json_t *args, struct error *err)
{
    struct file_set *files = file_set_new();
    if (add_files(files, row, args, err) < 0)
        file_set_unref(&files);
    return files;
}
