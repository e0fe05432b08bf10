#include "broker/cli/run/notebook.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/terminal_text.h"
#include "base/utf8.h"
#include "base/whole_file.h"
#include "broker/cli/print.h"
#include "broker/cli/run/notebook_outputs.h"
#include "broker/cli/run/parameters.h"
#include "jmsg/nbformat.h"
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
    json_t *displays; /* See notebook_update_displays. */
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

/* What an export adds to a notebook or a cell. */
static json_t *our_metadata(const json_t *owner)
{
    return json_object_get(json_object_get(owner, "metadata"), "cellblock");
}

static double stopped_after_s(const json_t *cell)
{
    return json_get_number(our_metadata(cell), "stopped_after_s", 0);
}

static void list_runnable(struct notebook *self)
{
    json_array_clear(self->runnable);
    size_t index;
    json_t *cell;
    json_array_foreach (json_object_get(self->document, "cells"), index, cell) {
        json_auto_t *code = strcmp(json_get_text(cell, "cell_type"), "code") == 0 ? source_of(cell) : NULL;
        if (code && *skip_space(json_string_value(code)) &&
            (!has_tag(cell, "skip-execution") || stopped_after_s(cell) > 0))
            json_array_append(self->runnable, cell);
    }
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
    }
    list_runnable(self);
    if (json_is_false(json_object_get(our_metadata(self->document), "replayable")))
        print_note("this export has lost cells to the limit on a history, so it may not reach its context's state");
    return 0;
}

/* Just past the string that starts at `at`. */
static char *skip_string(char *at, const char *end)
{
    for (at++; at < end && *at != '"'; at++)
        at += *at == '\\' && at + 1 < end;
    return at + (at < end);
}

/* Empties each cell's list of outputs, which may hold millions of values. Lines keep their numbers. */
static void blank_outputs(char *at, const char *end)
{
    enum { CELLS_DEPTH = 2, CELL_DEPTH = 3 };
    static const char key[] = "\"outputs\"";
    char *outputs = NULL;
    bool in_list = false, after_key = false;
    for (ptrdiff_t depth = 0; at < end;) {
        if (*at == '"') {
            const char *start = at;
            at = skip_string(at, end);
            after_key = (size_t)(at - start) == strlen(key) && memcmp(start, key, strlen(key)) == 0;
            continue;
        }
        if (*at == '[' || *at == '{') {
            if (++depth == CELLS_DEPTH)
                in_list = *at == '[';
            else if (depth == CELL_DEPTH + 1 && in_list && after_key)
                outputs = at + 1;
        } else if ((*at == ']' || *at == '}') && --depth == CELL_DEPTH && outputs) {
            for (char *blank = take_ptr(&outputs); blank < at; blank++)
                *blank = *blank == '\n' ? '\n' : ' ';
        }
        at++;
    }
}

struct notebook *notebook_parse(const char *data, size_t size, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    auto_buffer struct buffer repaired = { 0 };
    utf8_from_saved_file(&text, data, size);
    auto_notebook struct notebook *self = xnew(struct notebook);
    self->runnable = json_array();
    self->displays = json_object();
    if (text.size > 0)
        blank_outputs(text.data, text.data + text.size);
    self->document = jmsg_parse_object(&repaired, buffer_text(&text), text.size, NOTEBOOK_MAX_VALUES, err);
    if (!self->document) {
        error_wrap(err, "%s", err->kind == ERR_TOO_LARGE ? "too large, even without its outputs" : "not a notebook");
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
    json_decref(notebook->displays);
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

/* Removes the cells of an earlier injection. Returns where the first stood, or else where one belongs. */
static size_t make_room_for_parameters(json_t *cells, json_t **defaults)
{
    size_t earlier = SIZE_MAX, usual = 0;
    for (size_t i = 0; i < json_array_size(cells);) {
        const json_t *cell = json_array_get(cells, i);
        if (has_tag(cell, "injected-parameters")) {
            earlier = earlier < i ? earlier : i;
            json_array_remove(cells, i);
            continue;
        }
        i++;
        if (!*defaults && has_tag(cell, "parameters") && (*defaults = source_of(cell)))
            usual = i;
    }
    return earlier != SIZE_MAX && earlier > usual ? earlier : usual;
}

int notebook_inject(struct notebook *self, json_t *parameters, const char *language, struct error *err)
{
    json_t *cells = json_object_get(self->document, "cells");
    json_auto_t *defaults = NULL;
    size_t index = make_room_for_parameters(cells, &defaults);
    auto_free char *code = parameters_code(parameters, language, json_string_value(defaults), err);
    if (!code)
        return -1;
    if (!defaults)
        print_note("no cell is tagged `parameters`, so they are set first, and the notebook may overwrite them");
    json_t *cell = nbformat_code_cell(json_string("injected-parameters"), json_text(code),
                                      json_pack("{s[s]}", "tags", "injected-parameters"), json_null(), json_array());
    /* Cells have ids from format 4.5 on, and may have none before. */
    if (json_get_integer(self->document, "nbformat_minor", 0) < 5)
        json_object_del(cell, "id");
    json_array_insert_new(cells, index, cell);
    json_auto_t *record = json_pack("{s{s{sO}}}", "metadata", "papermill", "parameters", parameters);
    json_object_del(json_object_get(json_object_get(self->document, "metadata"), "papermill"), "parameters");
    json_object_update_recursive(self->document, record);
    list_runnable(self);
    return 0;
}

static json_t *current_cell(const struct notebook *self)
{
    return json_array_get(self->runnable, self->started - 1);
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
    const json_t *ours = our_metadata(current_cell(self));
    json_t *args = json_pack("{sO sO*}", "code", self->code, "stdin", json_object_get(ours, "stdin"));
    if (json_get_bool(ours, "had_more_input"))
        print_note("this cell first ran with `env`, arguments or a long stdin, which an export does not hold");
    if (notebook_expects_timeout(self)) {
        print_note("this cell was stopped after %g s, and will be again", stopped_after_s(current_cell(self)));
        json_object_set_new(args, "timeout_s", json_real(stopped_after_s(current_cell(self))));
    }
    return args;
}

bool notebook_expects_timeout(const struct notebook *self)
{
    return stopped_after_s(current_cell(self)) > 0;
}

void notebook_event(struct notebook *self, const json_t *event)
{
    output_order_add(&self->order, event);
}

bool notebook_record(struct notebook *self, const json_t *reply, bool allows_errors)
{
    json_t *cell = current_cell(self);
    notebook_update_displays(self->displays, reply);
    json_object_set_new(cell, "outputs", notebook_outputs(reply, &self->order, self->displays));
    json_object_set(cell, "execution_count", json_object_get(reply, "execution_count"));
    const char *source = json_get_text(json_object_get(reply, "error"), "source");
    if (source && strcmp(source, "code") == 0)
        return allows_errors || has_tag(cell, "raises-exception");
    return !source ||
           (notebook_expects_timeout(self) && json_get_bool(reply, "timed_out") && !json_get_bool(reply, "state_lost"));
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
