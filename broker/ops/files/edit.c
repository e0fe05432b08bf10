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
    struct replacement replacement;
    bool has_begun;
    size_t size;
};

static struct call *release(struct edit *self)
{
    struct call *call = self->call;
    list_remove(&self->observer.link);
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

static int rewrite(void *arg, const struct buffer *old, struct buffer *out, struct error *err)
{
    struct edit *self = arg;
    int result = replacement_apply(&self->replacement, old, out, err);
    self->size = out->size;
    return result;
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
    const json_t *old_text = json_object_get(call->args, "old_text"),
                 *new_text = json_object_get(call->args, "new_text");
    /* Whether a text matches tells what the file holds. */
    if (policy_denies(call->principal->policy, &(struct admission_request){ .operation = "read_file" })) {
        struct error err;
        error_set_code(&err, ERR_FORBIDDEN, "policy_denied",
                       "this key's policy denies read_file, and so edit_file too");
        call_fail(call, &err);
        return;
    }
    if (json_equal(old_text, new_text)) {
        call_refuse(call, ERR_INVALID, "new_text: it is the same as old_text");
        return;
    }
    struct edit *self = xnew(struct edit);
    *self = (struct edit){ .call = call,
                           .observer.changed = on_sandbox_changed,
                           .replacement.everywhere = json_get_bool(call->args, "replace_all") };
    buffer_append(&self->replacement.old_text, json_string_value(old_text), json_string_length(old_text));
    buffer_append(&self->replacement.new_text, json_string_value(new_text), json_string_length(new_text));
    sandbox_observe(call->sandbox, &self->observer);
    begin_next(call->sandbox);
}
