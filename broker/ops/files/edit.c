#include "broker/ops/files/edit.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/ops/files/replace.h"
#include "broker/ops/files/request.h"

/* A sandbox's edits take turns: a model sends several for one file at once, and each must see those before it. */
struct edit {
    struct call *call;
    struct sandbox_observer observer;
    json_t *steps;                  /* Each is like edit_file's arguments, with a start_line and an end_line perhaps. */
    struct replacement replacement; /* The latest step's. */
    bool has_begun;
    size_t size;
};

static struct call *release(struct edit *self)
{
    struct call *call = self->call;
    list_remove(&self->observer.link);
    json_decref(self->steps);
    buffer_free(&self->replacement.old_text);
    buffer_free(&self->replacement.new_text);
    free(self);
    return call;
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct edit *self = container_of(observer, struct edit, observer);
    struct error err;
    if (!self->has_begun && sandbox_check_alive(sandbox, &err) < 0)
        call_fail(release(self), &err);
}

static size_t end_of_lines(const struct buffer *text, int64_t count)
{
    size_t at = 0;
    while (count > 0 && at < text->size)
        count -= text->data[at++] == '\n';
    return at;
}

static void set_text(struct buffer *out, const json_t *text)
{
    buffer_resize(out, 0);
    buffer_append(out, json_string_value(text), json_string_length(text));
}

static int take_step(struct replacement *replacement, const json_t *step, const struct buffer *old, struct buffer *out,
                     struct error *err)
{
    set_text(&replacement->old_text, json_object_get(step, "old_text"));
    set_text(&replacement->new_text, json_object_get(step, "new_text"));
    replacement->everywhere = json_get_bool(step, "replace_all");
    size_t end = end_of_lines(old, json_get_integer(step, "end_line", INT64_MAX)),
           start = end_of_lines(old, json_get_integer(step, "start_line", 1) - 1);
    start = start < end ? start : end;
    buffer_append(out, buffer_text(old), start);
    struct buffer lines = { .data = (char *)buffer_text(old) + start, .size = end - start };
    int result = replacement_apply(replacement, &lines, out, err);
    buffer_append(out, buffer_text(old) + end, old->size - end);
    return result;
}

static int rewrite(void *arg, const struct buffer *old, struct buffer *out, struct error *err)
{
    struct edit *self = arg;
    for (size_t i = 0; i < json_array_size(self->steps); i++) {
        auto_buffer struct buffer so_far = *out;
        *out = (struct buffer){ 0 };
        const json_t *step = json_array_get(self->steps, i);
        if (take_step(&self->replacement, step, i == 0 ? old : &so_far, out, err) == 0)
            continue;
        struct error cause = *err;
        if (json_array_size(self->steps) > 1 || json_object_get(step, "start_line"))
            error_set_code(err, cause.kind, cause.code, "replacement %zu%s: %s", i + 1,
                           json_object_get(step, "start_line") ? ", with its start_line as line 1" : "", cause.message);
        return -1;
    }
    self->size = out->size;
    return 0;
}

static void on_rewritten(void *arg, const struct error *err);

static void begin_next(struct sandbox *sandbox)
{
    struct sandbox_observer *first = sandbox_next_observer(sandbox, on_sandbox_changed, NULL);
    struct edit *self = first ? container_of(first, struct edit, observer) : NULL;
    if (!self || self->has_begun)
        return;
    self->has_begun = true;
    struct file_root root = sandbox_file_root(sandbox);
    auto_free char *path = files_bytes_of(self->call, "path");
    files_rewrite(&root, path, REPLACE_MAX_BYTES, rewrite, on_rewritten, self);
}

static void on_rewritten(void *arg, const struct error *err)
{
    struct edit *self = arg;
    json_auto_t *reply =
        json_pack("{ss sI sI sI}", "path", files_path_of(self->call), "size", (json_int_t)self->size, "replacements",
                  (json_int_t)self->replacement.count, "line", (json_int_t)self->replacement.first_line);
    struct call *call = release(self);
    begin_next(call->sandbox);
    if (err)
        files_fail(call, err);
    else
        files_reply_after_change(call, take_ptr(&reply));
}

void files_run_edit(struct call *call)
{
    json_t *steps = json_object_get(call->args, "edits");
    /* Whether a text matches tells what the file holds. */
    if (policy_denies(call->principal->policy, &(struct admission_request){ .operation = "read_file" })) {
        struct error err;
        error_set_code(&err, ERR_FORBIDDEN, "policy_denied",
                       "this key's policy denies read_file, and so edit_file too");
        call_fail(call, &err);
        return;
    }
    if (!steps && json_equal(json_object_get(call->args, "old_text"), json_object_get(call->args, "new_text"))) {
        call_refuse(call, ERR_INVALID, "new_text: it is the same as old_text");
        return;
    }
    struct edit *self = xnew(struct edit);
    *self = (struct edit){ .call = call,
                           .observer.changed = on_sandbox_changed,
                           .steps = steps ? json_incref(steps) : json_pack("[O]", call->args) };
    sandbox_observe(call->sandbox, &self->observer);
    begin_next(call->sandbox);
}
