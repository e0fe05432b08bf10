#include "broker/cli/run/notebook.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/terminal_text.h"
#include "base/utf8.h"
#include "base/whole_file.h"
#include "broker/cli/print.h"
#include "broker/cli/run/notebook_outputs.h"
#include "jmsg/repair.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define PREVIEW_BYTES 68

struct notebook {
    json_t *document;
    json_t *runnable; /* The cells to run, shared with the document. */
    size_t started;
    json_t *code;
    struct output_order order;
};

bool notebook_named(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ".ipynb") == 0;
}

/* The source is a string or a list of lines. NULL if it is neither. */
static json_t *source_of(const json_t *cell)
{
    json_t *source = json_object_get(cell, "source");
    if (!json_is_array(source))
        return json_is_string(source) ? json_incref(source) : NULL;
    auto_buffer struct buffer code = { 0 };
    for (size_t i = 0; i < json_array_size(source); i++) {
        const json_t *line = json_array_get(source, i);
        if (!json_is_string(line))
            return NULL;
        buffer_append(&code, json_string_value(line), json_string_length(line));
    }
    return json_bytes(buffer_text(&code), code.size);
}

static const char *skip_space(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

static bool has_tag(const json_t *cell, const char *tag)
{
    const json_t *tags = json_object_get(json_object_get(cell, "metadata"), "tags");
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const char *text = json_string_value(json_array_get(tags, i));
        if (text && strcmp(text, tag) == 0)
            return true;
    }
    return false;
}

static int read_cells(struct notebook *self, struct error *err)
{
    int64_t version = json_get_integer(self->document, "nbformat", 0);
    const json_t *cells = json_object_get(self->document, "cells");
    if (version > 0 && version != 4)
        return error_set(err, ERR_INVALID,
                         "the notebook has format %lld, not 4; `jupyter nbconvert --to notebook` converts it",
                         (long long)version);
    if (!json_is_array(cells))
        return error_set(err, ERR_INVALID, "not a notebook: it has no list of cells");
    for (size_t i = 0; i < json_array_size(cells); i++) {
        json_t *cell = json_array_get(cells, i);
        const char *type = json_get_text(cell, "cell_type");
        if (!type)
            return error_set(err, ERR_INVALID, "cell %zu has no cell_type", i + 1);
        if (strcmp(type, "code") != 0) {
            /* A later minor version of the format may add types, so this is no error. */
            if (strcmp(type, "markdown") != 0 && strcmp(type, "raw") != 0)
                print_note("cell %zu is not run: its cell_type is \"%s\", not code, markdown or raw", i + 1, type);
            continue;
        }
        json_auto_t *code = source_of(cell);
        if (!code)
            return error_set(err, ERR_INVALID, "the source of cell %zu is not text", i + 1);
        json_object_set_new(cell, "outputs", json_array());
        json_object_set_new(cell, "execution_count", json_null());
        if (*skip_space(json_string_value(code)) && !has_tag(cell, "skip-execution"))
            json_array_append(self->runnable, cell);
    }
    return 0;
}

struct notebook *notebook_parse(const char *data, size_t size, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    auto_buffer struct buffer repaired = { 0 };
    utf8_from_saved_file(&text, data, size);
    auto_notebook struct notebook *self = xnew(struct notebook);
    self->runnable = json_array();
    self->document = jmsg_parse_object(&repaired, buffer_text(&text), text.size, SIZE_MAX, err);
    if (!self->document) {
        error_wrap(err, "not a notebook");
        return NULL;
    }
    return read_cells(self, err) < 0 ? NULL : take_ptr(&self);
}

void notebook_destroy(struct notebook **self)
{
    struct notebook *notebook = take_ptr(self);
    if (!notebook)
        return;
    json_decref(notebook->document);
    json_decref(notebook->runnable);
    json_decref(notebook->code);
    output_order_free(&notebook->order);
    free(notebook);
}

const char *notebook_language(const struct notebook *self)
{
    const json_t *metadata = json_object_get(self->document, "metadata");
    const char *language = json_get_text(json_object_get(metadata, "kernelspec"), "language");
    return language && *language ? language : json_get_text(json_object_get(metadata, "language_info"), "name");
}

static void print_progress(const struct notebook *self)
{
    const char *line = skip_space(json_string_value(self->code));
    size_t size = strcspn(line, "\r\n");
    auto_buffer struct buffer preview = { 0 };
    terminal_escape_controls(&preview, line, size > PREVIEW_BYTES ? utf8_floor(line, size, PREVIEW_BYTES) : size);
    fflush(stdout);
    fprintf(stderr, "[%zu/%zu] %s\n", self->started, json_array_size(self->runnable), buffer_text(&preview));
}

json_t *notebook_next(struct notebook *self, bool quiet)
{
    if (self->started == json_array_size(self->runnable))
        return NULL;
    output_order_free(&self->order);
    json_decref(self->code);
    self->code = source_of(json_array_get(self->runnable, self->started++));
    if (!quiet)
        print_progress(self);
    return self->code;
}

void notebook_event(struct notebook *self, const json_t *event)
{
    output_order_add(&self->order, event);
}

bool notebook_record(struct notebook *self, const json_t *reply)
{
    json_t *cell = json_array_get(self->runnable, self->started - 1);
    json_object_set_new(cell, "outputs", notebook_outputs(reply, &self->order));
    json_object_set(cell, "execution_count", json_object_get(reply, "execution_count"));
    const char *source = json_get_text(json_object_get(reply, "error"), "source");
    return !source || (strcmp(source, "code") == 0 && has_tag(cell, "raises-exception"));
}

/* For a pipe or a device, which a rename would replace. */
static int write_in_place(const char *path, const char *text, struct error *err)
{
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd < 0 || fd_write_all(fd, text, strlen(text)) < 0 ? error_errno(err, "write %s", path) : 0;
}

static int write_new(const char *path, const char *text, struct error *err)
{
    mode_t mask = umask(0);
    umask(mask);
    auto_free char *copy = xstrdup(path);
    return make_folders(dirname(copy), 0777, err) < 0 ? -1 : file_replace(path, text, strlen(text), 0666 & ~mask, err);
}

int notebook_save(const struct notebook *self, const char *path, struct error *err)
{
    auto_free char *json = json_dumps(self->document, JSON_INDENT(1) | JSON_SORT_KEYS);
    auto_free char *text = xasprintf("%s\n", json);
    struct stat old;
    if (stat(path, &old) < 0)
        return write_new(path, text, err);
    auto_free char *target = S_ISREG(old.st_mode) ? realpath(path, NULL) : NULL;
    return target ? file_replace(target, text, strlen(text), old.st_mode & 0777, err) : write_in_place(path, text, err);
}
