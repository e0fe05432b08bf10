#include "kernel_mgr/output/history.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "jmsg/nbformat.h"
#include "jmsg/repair.h"
#include "kernel_mgr/output/collector_bundle.h"

#include <inttypes.h>
#include <string.h>

/* Shares of the limit. The smaller ones keep one noisy cell from pushing out all the others. */
#define ALL_CODE_SHARE 2
#define CELL_CODE_SHARE 4
#define CELL_OUTPUT_SHARE 2
#define STREAM_SHARE 16

#define MAX_DISPLAY_ID_BYTES 256
/* An update is copied to each display with its id, so only the latest few are followed. */
#define MAX_UPDATED_DISPLAYS 8

/* So that they push out none of a cell's own output. */
#define MAX_TOOL_CALLS 200
#define TOOL_TEXT_BYTES 500
#define MAX_AUTHOR_BYTES 2048

#define STORED_VERSION 1
/* JSON takes up to six bytes for one. */
#define STORED_FACTOR 8

/* The numbers are stored. */
enum output_kind { KIND_STDOUT, KIND_STDERR, KIND_DISPLAY, KIND_RESULT, KIND_ERROR, KIND_TOOL_CALL };

/* A stream's text, or else a message's content as JSON text, which is far smaller than its parsed form. */
struct history_output {
    struct list link;
    struct list display_link; /* Linked only with a display id. */
    struct history_cell *cell;
    enum output_kind kind;
    uint64_t revision;
    char *display_id;
    char *text;
    size_t size;
};

struct history_cell {
    struct list link;
    struct list output_link; /* Linked only while it has outputs. */
    struct list outputs;
    const char *source; /* NULL for a note. */
    uint64_t number;
    int64_t execution_count; /* Negative if unknown. */
    uint64_t first_revision, revision;
    char *author;                    /* JSON text, or NULL. */
    int64_t started_us, duration_us; /* 0 if unknown. */
    size_t output_bytes, tool_calls;
    bool cut;
    size_t size;
    char text[];
};

struct history {
    size_t limit, cell_bytes, output_bytes;
    struct list cells, cells_with_outputs, displays;
    uint64_t cell_count, dropped_cells;
    struct replay replay;
    /* Each change takes the next revision. The epoch tells this history from one that replaces it. */
    uint64_t epoch, revision, pending_revision;

    struct history_cell *open;
    bool clear_on_output, open_code_is_cut;
    struct clip pending; /* The open cell's latest run of one stream. */
    enum output_stream pending_stream;
};

static size_t output_cost(const struct history_output *output)
{
    return sizeof(*output) + output->size + (output->display_id ? strlen(output->display_id) : 0);
}

static uint64_t touch(struct history *self, struct history_cell *cell)
{
    return cell->revision = ++self->revision;
}

static size_t cell_cost(const struct history_cell *cell)
{
    return sizeof(*cell) + cell->size + (cell->author ? strlen(cell->author) : 0);
}

static void set_author(struct history *self, struct history_cell *cell, const char *author)
{
    self->cell_bytes -= cell_cost(cell);
    free(cell->author);
    cell->author = author && strlen(author) <= MAX_AUTHOR_BYTES ? xstrdup(author) : NULL;
    self->cell_bytes += cell_cost(cell);
}

static void set_output_text(struct history *self, struct history_output *output, const char *text, size_t size)
{
    size_t old_cost = output->text ? output_cost(output) : 0;
    free(output->text);
    output->text = xmemdup(text, size);
    output->size = size;
    output->revision = touch(self, output->cell);
    self->output_bytes = self->output_bytes - old_cost + output_cost(output);
    output->cell->output_bytes = output->cell->output_bytes - old_cost + output_cost(output);
}

static struct history_output *append_output(struct history *self, struct history_cell *cell,
                                            const struct history_output *model)
{
    struct history_output *output = xnew(struct history_output);
    output->cell = cell;
    output->kind = model->kind;
    output->display_id = xstrdup(model->display_id);
    list_init(&output->display_link);
    if (output->display_id)
        list_append(&self->displays, &output->display_link);
    if (list_empty(&cell->outputs))
        list_append(&self->cells_with_outputs, &cell->output_link);
    list_append(&cell->outputs, &output->link);
    set_output_text(self, output, model->text, model->size);
    return output;
}

static void remove_first_output(struct history *self, struct history_cell *cell)
{
    struct history_output *output = container_of(cell->outputs.next, struct history_output, link);
    self->output_bytes -= output_cost(output);
    cell->output_bytes -= output_cost(output);
    touch(self, cell);
    list_remove(&output->link);
    list_remove(&output->display_link);
    if (list_empty(&cell->outputs))
        list_remove(&cell->output_link);
    free(output->display_id);
    free(output->text);
    free(output);
}

static void remove_outputs(struct history *self, struct history_cell *cell)
{
    while (!list_empty(&cell->outputs))
        remove_first_output(self, cell);
}

static struct history_cell *append_cell(struct history *self, const char *text, size_t size, const char *source)
{
    struct history_cell *cell = xcalloc(1, sizeof(*cell) + size);
    list_init(&cell->output_link);
    list_init(&cell->outputs);
    cell->source = source;
    cell->number = ++self->cell_count;
    cell->execution_count = -1;
    cell->size = size;
    cell->first_revision = touch(self, cell);
    memcpy(cell->text, text, size);
    list_append(&self->cells, &cell->link);
    self->cell_bytes += cell_cost(cell);
    return cell;
}

static void remove_first_cell(struct history *self)
{
    struct history_cell *cell = container_of(self->cells.next, struct history_cell, link);
    remove_outputs(self, cell);
    self->cell_bytes -= cell_cost(cell);
    self->dropped_cells++;
    replay_forget_through(&self->replay, cell->number);
    list_remove(&cell->link);
    if (self->open == cell) {
        self->open = NULL;
        clip_free(&self->pending);
    }
    free(cell->author);
    free(cell);
}

static void trim(struct history *self)
{
    while (self->cell_bytes > self->limit / ALL_CODE_SHARE && self->cells.next != self->cells.previous)
        remove_first_cell(self);
    while (self->open && self->open->output_bytes > self->limit / CELL_OUTPUT_SHARE) {
        self->open->cut = true;
        remove_first_output(self, self->open);
    }
    while (self->cell_bytes + self->output_bytes > self->limit && !list_empty(&self->cells_with_outputs)) {
        struct history_cell *oldest = container_of(self->cells_with_outputs.next, struct history_cell, output_link);
        oldest->cut = true;
        remove_outputs(self, oldest);
    }
}

/* Stores the pending text of `from` in `cell`, which belongs to `self`. */
static void store_pending(struct history *self, struct history_cell *cell, const struct history *from)
{
    if (from->pending.total == 0)
        return;
    auto_buffer struct buffer text = { 0 };
    clip_render(&from->pending, &text);
    cell->cut |= clip_truncated(&from->pending);
    enum output_kind kind = from->pending_stream == OUTPUT_STDERR ? KIND_STDERR : KIND_STDOUT;
    append_output(self, cell, &(struct history_output){ .kind = kind, .text = text.data, .size = text.size });
}

static void flush_pending(struct history *self)
{
    store_pending(self, self->open, self);
    clip_free(&self->pending);
}

static void clear_output(struct history *self)
{
    remove_outputs(self, self->open);
    clip_free(&self->pending);
    touch(self, self->open);
    self->open->cut = false;
    self->clear_on_output = false;
}

struct history *history_new(size_t limit_bytes)
{
    struct history *self = xnew(struct history);
    self->limit = limit_bytes ? limit_bytes : HISTORY_BYTES;
    self->epoch = clock_monotonic_us();
    self->pending.limit = self->limit / STREAM_SHARE;
    list_init(&self->cells);
    list_init(&self->cells_with_outputs);
    list_init(&self->displays);
    replay_init(&self->replay);
    return self;
}

/* Without its outputs, and with no more than `size` bytes of its code. */
static struct history_cell *append_twin(struct history *self, const struct history_cell *cell, size_t size)
{
    struct history_cell *twin = append_cell(self, cell->text, size, cell->source);
    set_author(self, twin, cell->author);
    twin->execution_count = cell->execution_count;
    twin->started_us = cell->started_us;
    twin->duration_us = cell->duration_us;
    twin->cut = cell->cut;
    return twin;
}

struct history *history_copy(const struct history *self)
{
    struct history *copy = history_new(self->limit);
    copy->cell_count = copy->dropped_cells = self->dropped_cells;
    replay_copy(&copy->replay, &self->replay);
    list_each (cell, &self->cells, struct history_cell, link) {
        struct history_cell *twin = append_twin(copy, cell, cell->size);
        list_each (output, &cell->outputs, struct history_output, link)
            append_output(copy, twin, output);
        if (cell == self->open)
            store_pending(copy, twin, self);
    }
    return copy;
}

void history_destroy(struct history **self)
{
    struct history *history = take_ptr(self);
    if (!history)
        return;
    while (!list_empty(&history->cells))
        remove_first_cell(history);
    replay_free(&history->replay);
    free(history);
}

void history_end(struct history *self)
{
    if (!self->open)
        return;
    flush_pending(self);
    touch(self, self->open);
    self->open->duration_us = clock_unix_us() - self->open->started_us;
    trim(self);
    self->open = NULL;
    self->clear_on_output = false;
}

void history_begin(struct history *self, const char *code, size_t size, const char *source)
{
    history_end(self);
    auto_buffer struct buffer text = { 0 };
    bool cut = clip_text(&text, code, size, self->limit / CELL_CODE_SHARE);
    self->open = append_cell(self, buffer_text(&text), text.size, source);
    self->open->cut = self->open_code_is_cut = cut;
    self->open->started_us = clock_unix_us();
    trim(self);
}

void history_sign(struct history *self, const json_t *author)
{
    if (!self->open || !author)
        return;
    auto_buffer struct buffer text = { 0 };
    json_append(&text, author, 0);
    set_author(self, self->open, text.data);
    trim(self);
}

void history_finish(struct history *self, struct replay_step step)
{
    step.code_is_cut = self->open_code_is_cut;
    if (self->open)
        replay_add(&self->replay, self->open->number, &step);
}

uint64_t history_place(const struct history *self)
{
    return self->replay.place;
}

void history_return_to(struct history *self, uint64_t place)
{
    self->replay.place = place;
}

void history_note(struct history *self, const char *text)
{
    append_cell(self, text, strlen(text), NULL);
    trim(self);
}

void history_add_text(struct history *self, enum output_stream stream, const char *text, size_t size)
{
    if (!self->open || size == 0)
        return;
    if (self->clear_on_output)
        clear_output(self);
    if (stream != self->pending_stream) {
        flush_pending(self);
        trim(self);
    }
    self->pending_stream = stream;
    clip_append(&self->pending, text, size);
    self->pending_revision = touch(self, self->open);
}

static json_t *clipped_string(const struct history *self, const json_t *value)
{
    auto_buffer struct buffer text = { 0 };
    if (json_is_string(value))
        clip_text(&text, json_string_value(value), json_string_length(value), self->limit / STREAM_SHARE / 2);
    return json_bytes(buffer_text(&text), text.size);
}

/* The content to store: the message's own, or `spare` filled with the plain text of one that is too large. */
static const struct buffer *content_to_store(const struct history *self, struct jmsg *message, struct buffer *spare)
{
    const struct buffer *whole = jmsg_text(message, JMSG_CONTENT);
    if (whole->size + sizeof(struct history_output) + MAX_DISPLAY_ID_BYTES <= self->limit / CELL_OUTPUT_SHARE)
        return whole;
    const json_t *content = message->content;
    json_auto_t *brief =
        json_pack("{s{so} so so}", "data", "text/plain",
                  clipped_string(self, json_object_get(json_object_get(content, "data"), "text/plain")), "ename",
                  clipped_string(self, json_object_get(content, "ename")), "evalue",
                  clipped_string(self, json_object_get(content, "evalue")));
    json_append(spare, brief, 0);
    return spare;
}

static char *display_id_of(const struct jmsg *message)
{
    const char *id = json_get_text(json_object_get(message->content, "transient"), "display_id");
    return id && strlen(id) < MAX_DISPLAY_ID_BYTES ? (char *)id : NULL;
}

static void update_displays(struct history *self, struct jmsg *message)
{
    const char *id = display_id_of(message);
    if (!id)
        return;
    auto_buffer struct buffer spare = { 0 };
    const struct buffer *content = content_to_store(self, message, &spare);
    size_t updated = 0;
    for (struct list *link = self->displays.previous; link != &self->displays; link = link->previous) {
        struct history_output *output = container_of(link, struct history_output, display_link);
        if (output->kind == KIND_TOOL_CALL || strcmp(output->display_id, id) != 0)
            continue;
        set_output_text(self, output, content->data, content->size);
        output->cell->cut |= content == &spare;
        if (++updated == MAX_UPDATED_DISPLAYS)
            break;
    }
    trim(self);
}

static void add_output(struct history *self, struct jmsg *message, enum output_kind kind)
{
    if (self->clear_on_output && kind != KIND_ERROR)
        clear_output(self);
    flush_pending(self);
    auto_buffer struct buffer spare = { 0 };
    const struct buffer *content = content_to_store(self, message, &spare);
    struct history_output output = {
        .kind = kind, .display_id = display_id_of(message), .text = content->data, .size = content->size
    };
    append_output(self, self->open, &output);
    self->open->cut |= content == &spare;
    trim(self);
}

void history_add(struct history *self, struct jmsg *message)
{
    if (jmsg_is(message, "update_display_data") || jmsg_is(message, "display_data"))
        update_displays(self, message);
    if (!self->open)
        return;
    touch(self, self->open);
    const json_t *text = json_object_get(message->content, "text");
    if (jmsg_is(message, "stream"))
        history_add_text(self, output_stream_of(message), json_string_value(text), json_string_length(text));
    else if (jmsg_is(message, "display_data"))
        add_output(self, message, KIND_DISPLAY);
    else if (jmsg_is(message, "execute_result"))
        add_output(self, message, KIND_RESULT);
    else if (jmsg_is(message, "error"))
        add_output(self, message, KIND_ERROR);
    else if (jmsg_is(message, "clear_output") && json_get_bool(message->content, "wait"))
        self->clear_on_output = true;
    else if (jmsg_is(message, "clear_output"))
        clear_output(self);
    else if (jmsg_is(message, "execute_input") || jmsg_is(message, "execute_reply"))
        self->open->execution_count =
            json_get_integer(message->content, "execution_count", self->open->execution_count);
}

void history_add_error(struct history *self, const char *name, const char *value)
{
    json_t *content = json_pack("{so so s[o]}", "ename", json_text(name), "evalue", json_text(value), "traceback",
                                json_textf("%s: %s", name, value));
    auto_jmsg struct jmsg *message = jmsg_new("error", "", NULL, content);
    history_add(self, message);
}

static int take_start(const char *data, size_t size, void *arg)
{
    struct buffer *text = arg;
    size_t room = TOOL_TEXT_BYTES - text->size;
    buffer_append(text, data, size < room ? size : room);
    return size > room ? -1 : 0;
}

/* The start of its JSON text. */
static json_t *brief(const json_t *value)
{
    auto_buffer struct buffer text = { 0 };
    if (json_dump_callback(value ? value : json_null(), take_start, &text, JSON_ENCODE_ANY) < 0) {
        buffer_resize(&text, utf8_valid_prefix(text.data, text.size));
        buffer_append_text(&text, "...");
    }
    return json_bytes(text.data, text.size);
}

void history_add_tool_call(struct history *self, const char *id, const char *name, const json_t *arguments)
{
    if (!self->open || self->open->tool_calls++ > MAX_TOOL_CALLS)
        return;
    bool is_past_limit = self->open->tool_calls > MAX_TOOL_CALLS;
    json_auto_t *call = is_past_limit
                            ? json_object()
                            : json_pack("{so so}", "name", json_textf("%.300s", name), "arguments", brief(arguments));
    auto_buffer struct buffer text = { 0 };
    json_append(&text, call, 0);
    flush_pending(self);
    append_output(self, self->open,
                  &(struct history_output){ .kind = KIND_TOOL_CALL,
                                            .display_id = is_past_limit ? NULL : (char *)id,
                                            .text = text.data,
                                            .size = text.size });
    trim(self);
}

void history_answer_tool_call(struct history *self, const char *id, const char *outcome, const json_t *value)
{
    for (struct list *link = self->displays.previous; link != &self->displays; link = link->previous) {
        struct history_output *output = container_of(link, struct history_output, display_link);
        if (output->cell != self->open)
            return;
        if (output->kind != KIND_TOOL_CALL || strcmp(output->display_id, id) != 0)
            continue;
        json_auto_t *call = json_loadb(output->text, output->size, 0, NULL);
        json_object_set_new(call, outcome, brief(value));
        auto_buffer struct buffer text = { 0 };
        json_append(&text, call, 0);
        set_output_text(self, output, text.data, text.size);
        trim(self);
        return;
    }
}

/* A history as nbformat 4.5. Kernels may send anything, so each output is rebuilt to fit the schema. */

static json_t *count_of(const struct history_cell *cell)
{
    return cell->execution_count >= 0 ? json_integer(cell->execution_count) : json_null();
}

/* Those of the named members that are strings. What was loaded from a save may be anything. */
static json_t *strings_of(const char *text, size_t size, const char *const *names)
{
    json_auto_t *all = json_loadb(text, size, 0, NULL);
    json_t *strings = json_object();
    for (; *names; names++) {
        if (json_get_text(all, *names))
            json_object_set(strings, *names, json_object_get(all, *names));
    }
    return strings;
}

static json_t *tool_call_json(const struct history_output *output)
{
    json_t *call =
        strings_of(output->text, output->size, (const char *const[]){ "name", "arguments", "result", "error", NULL });
    json_object_set_new(call, "output_type", json_string("tool_call"));
    return call;
}

static json_t *output_json(const struct history_output *output)
{
    if (output->kind == KIND_STDOUT || output->kind == KIND_STDERR)
        return nbformat_stream(output->kind == KIND_STDERR ? "stderr" : "stdout", output->text, output->size);
    if (output->kind == KIND_TOOL_CALL)
        return tool_call_json(output);
    json_auto_t *content = json_loadb(output->text, output->size, JSON_ALLOW_NUL, NULL);
    if (output->kind == KIND_ERROR)
        return nbformat_error(json_incref(json_object_get(content, "ename")),
                              json_incref(json_object_get(content, "evalue")),
                              json_incref(json_object_get(content, "traceback")), false);
    return nbformat_rich(bundle_for_notebook(json_object_get(content, "data")),
                         json_incref(json_object_get(content, "metadata")),
                         output->kind == KIND_RESULT ? count_of(output->cell) : NULL);
}

static json_t *cell_json(const struct history_cell *cell)
{
    json_t *id = json_textf("cell-%" PRIu64, cell->number);
    json_t *text = json_bytes(cell->text, cell->size);
    if (!cell->source)
        return nbformat_markdown_cell(id, text);
    json_t *outputs = json_array();
    list_each (output, &cell->outputs, struct history_output, link) {
        if (output->kind != KIND_TOOL_CALL)
            json_array_append_new(outputs, output_json(output));
    }
    json_t *metadata = json_pack("{s{ss sb}}", "cellblock", "source", cell->source, "truncated", cell->cut);
    return nbformat_code_cell(id, text, metadata, count_of(cell), outputs);
}

json_t *history_notebook(const struct history *self, const json_t *metadata)
{
    /* A copy has no text that is still pending. */
    struct history *closed = self->open ? history_copy(self) : NULL;
    const struct history *source = closed ? closed : self;
    json_t *cells = json_array();
    size_t cut_cells = 0;
    list_each (cell, &source->cells, struct history_cell, link) {
        json_array_append_new(cells, cell_json(cell));
        cut_cells += cell->cut;
    }
    history_destroy(&closed);
    bool replayable = replay_tag(&self->replay, cells, self->dropped_cells + 1);

    bool truncated = cut_cells > 0 || self->dropped_cells > 0;
    if (truncated) {
        json_t *text = json_textf("**This history was cut** to fit %zu bytes. Earlier cells left out: %" PRIu64
                                  ". Cells below that lost output or code: %zu.",
                                  self->limit, self->dropped_cells, cut_cells);
        json_array_insert_new(cells, 0, nbformat_markdown_cell(json_string("history-was-cut"), text));
    }
    json_t *all_metadata = json_is_object(metadata) ? json_deep_copy(metadata) : json_object();
    json_object_set_new(all_metadata, "cellblock",
                        json_pack("{sb sb}", "truncated", truncated, "replayable", replayable));
    return nbformat_notebook(cells, all_metadata);
}

/* For watchers */

struct history_changes {
    struct history *cells; /* Those that changed. What the watcher has already is empty in them. */
    uint64_t since, dropped, running;
    bool reset;
};

static void copy_changed_cell(struct history_changes *self, const struct history *from, const struct history_cell *cell)
{
    struct history_cell *twin = append_twin(self->cells, cell, cell->first_revision > self->since ? cell->size : 0);
    twin->number = cell->number;
    twin->first_revision = cell->first_revision;
    list_each (output, &cell->outputs, struct history_output, link) {
        const struct history_output known = { .text = "" };
        append_output(self->cells, twin, output->revision > self->since ? output : &known)->revision = output->revision;
    }
    if (cell != from->open || from->pending.total == 0)
        return;
    store_pending(self->cells, twin, from);
    container_of(twin->outputs.previous, struct history_output, link)->revision = from->pending_revision;
}

struct history_changes *history_changes_since(const struct history *self, struct history_mark *mark)
{
    bool reset = mark->epoch != self->epoch;
    if (!reset && mark->revision == self->revision)
        return NULL;
    struct history_changes *changes = xnew(struct history_changes);
    *changes = (struct history_changes){ .cells = history_new(self->limit),
                                         .since = reset ? 0 : mark->revision,
                                         .dropped = self->dropped_cells,
                                         .running = self->open ? self->open->number : 0,
                                         .reset = reset };
    list_each (cell, &self->cells, struct history_cell, link) {
        if (cell->revision > changes->since)
            copy_changed_cell(changes, self, cell);
    }
    *mark = (struct history_mark){ self->epoch, self->revision };
    return changes;
}

static json_t *changed_cell_json(const struct history_changes *self, const struct history_cell *cell)
{
    json_t *outputs = json_array();
    list_each (output, &cell->outputs, struct history_output, link)
        json_array_append_new(outputs, json_pack("{sI so*}", "id", (json_int_t)output->revision, "output",
                                                 output->revision > self->since ? output_json(output) : NULL));
    char started_at[TIMESTAMP_SIZE];
    clock_format(started_at, cell->started_us);
    json_t *described =
        json_pack("{sI ss so* so sb sb ss? so? so}", "number", (json_int_t)cell->number, "source",
                  cell->source ? cell->source : "note", "code",
                  cell->first_revision > self->since ? json_bytes(cell->text, cell->size) : NULL, "execution_count",
                  count_of(cell), "running", cell->number == self->running, "truncated", cell->cut, "started_at",
                  cell->started_us ? started_at : NULL, "duration_ms",
                  cell->duration_us > 0 ? json_integer(cell->duration_us / 1000) : NULL, "outputs", outputs);
    if (cell->author)
        json_object_update_new(described,
                               strings_of(cell->author, strlen(cell->author),
                                          (const char *const[]){ "run_id", "key_name", "agent_id", "door", NULL }));
    return described;
}

json_t *history_changes_json(const struct history_changes *self)
{
    json_t *cells = json_array();
    list_each (cell, &self->cells->cells, struct history_cell, link)
        json_array_append_new(cells, changed_cell_json(self, cell));
    return json_pack("{sb sI so}", "reset", self->reset, "dropped", (json_int_t)self->dropped, "cells", cells);
}

void history_changes_destroy(struct history_changes **self)
{
    auto_free struct history_changes *changes = take_ptr(self);
    if (changes)
        history_destroy(&changes->cells);
}

/* Stored histories */

void history_store(const struct history *self, struct buffer *out)
{
    json_t *cells = json_array();
    list_each (cell, &self->cells, struct history_cell, link) {
        json_t *outputs = json_array();
        list_each (output, &cell->outputs, struct history_output, link)
            json_array_append_new(outputs, json_pack("[i o o]", (int)output->kind, json_text(output->display_id),
                                                     json_bytes(output->text, output->size)));
        json_array_append_new(cells, json_pack("[s? o I b o s? I I]", cell->source, json_bytes(cell->text, cell->size),
                                               (json_int_t)cell->execution_count, cell->cut, outputs, cell->author,
                                               (json_int_t)cell->started_us, (json_int_t)cell->duration_us));
    }
    json_auto_t *stored =
        json_pack("{si sI so so}", "version", STORED_VERSION, "dropped_cells", (json_int_t)self->dropped_cells, "cells",
                  cells, "replay", replay_store(&self->replay));
    json_append(out, stored, 0);
}

static bool load_output(struct history *self, struct history_cell *cell, json_t *stored)
{
    int kind = 0;
    json_t *display_id = NULL;
    struct history_output output = { 0 };
    if (json_unpack(stored, "[i o s%]", &kind, &display_id, &output.text, &output.size) < 0 || kind < KIND_STDOUT ||
        kind > KIND_TOOL_CALL || json_string_length(display_id) >= MAX_DISPLAY_ID_BYTES)
        return false;
    output.kind = (enum output_kind)kind;
    output.display_id = (char *)json_string_value(display_id);
    append_output(self, cell, &output);
    return true;
}

static bool load_cell(struct history *self, json_t *stored)
{
    json_t *given_source = NULL, *outputs = NULL;
    const char *text = NULL;
    size_t size = 0;
    json_int_t count = 0;
    int cut = 0;
    if (json_unpack(stored, "[o s% I b o]", &given_source, &text, &size, &count, &cut, &outputs) < 0)
        return false;
    const char *name = json_string_value(given_source);
    const char *source = !name ? NULL : strcmp(name, "frontend") == 0 ? "frontend" : "api";
    struct history_cell *cell = append_cell(self, text, size, source);
    cell->execution_count = count;
    cell->cut = cut;
    set_author(self, cell, json_string_value(json_array_get(stored, 5)));
    json_int_t started_us = json_integer_value(json_array_get(stored, 6));
    cell->started_us = started_us > 0 && started_us <= clock_unix_us() ? started_us : 0;
    cell->duration_us = json_integer_value(json_array_get(stored, 7));
    bool valid = size <= self->limit;
    for (size_t i = 0; valid && i < json_array_size(outputs); i++)
        valid = load_output(self, cell, json_array_get(outputs, i));
    trim(self);
    return valid;
}

struct history *history_load(const char *data, size_t size, size_t limit_bytes, struct error *err)
{
    struct history *self = history_new(limit_bytes);
    auto_buffer struct buffer text = { 0 };
    bool fits = size <= (self->limit > HISTORY_BYTES ? self->limit : HISTORY_BYTES) * STORED_FACTOR;
    json_auto_t *stored = fits ? jmsg_parse_object(&text, data, size, JMSG_MAX_VALUES, err) : NULL;
    const json_t *cells = json_object_get(stored, "cells");
    bool valid = json_get_integer(stored, "version", 0) == STORED_VERSION && json_is_array(cells) &&
                 replay_load(&self->replay, json_object_get(stored, "replay"));
    self->cell_count = self->dropped_cells = (uint32_t)json_get_integer(stored, "dropped_cells", 0);
    for (size_t i = 0; valid && i < json_array_size(cells); i++)
        valid = load_cell(self, json_array_get(cells, i));
    if (valid)
        return self;
    history_destroy(&self);
    error_set_code(err, ERR_CONFLICT, "save_unreadable", "it is damaged, too large, or of a newer version");
    return NULL;
}
