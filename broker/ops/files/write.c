#include "broker/ops/files/write.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/ops/files/request.h"
#include "sandbox/client/jail.h"
#include "sandbox/files/upload.h"

#include <string.h>

struct writing {
    struct call *call;
    struct sandbox_observer observer;
    struct buffer content;      /* What came in the arguments. */
    struct file_upload *upload; /* NULL while it waits for room that is being freed. */
    int64_t size, room;
    bool abandoned;
};

static const struct error no_room = { .kind = ERR_NO_SPACE };

static void begin_those_waiting(struct sandbox *sandbox);

static void finish(struct writing *self, const struct error *err)
{
    struct call *call = self->call;
    json_int_t size = self->size;
    bool began = self->upload;
    list_remove(&self->observer.link);
    file_upload_destroy(&self->upload);
    buffer_free(&self->content);
    free(self);
    if (began)
        begin_those_waiting(call->sandbox);
    if (err)
        files_fail(call, err);
    else
        files_reply_after_change(call, json_pack("{ss sI}", "path", files_path_of(call), "size", size));
}

/* The call ends only when the room that it took is free, so that whoever hears of it can use that room. */
static void abandon(struct writing *self, const struct error *cause)
{
    self->abandoned = true;
    if (self->upload)
        file_upload_abandon(self->upload, cause);
    else
        finish(self, cause);
}

static void on_written(void *arg, const struct error *err)
{
    finish(arg, err);
}

static void on_wants_more(void *arg)
{
    struct writing *self = arg;
    call_want_upload(self->call);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct error err;
    if (sandbox_check_alive(sandbox, &err) < 0)
        finish(container_of(observer, struct writing, observer), &err);
}

static void on_cancel(struct call *call)
{
    struct error err;
    error_set(&err, ERR_INVALID, "the upload was cut short");
    abandon(call->state, &err);
}

static bool on_upload(struct call *call, const char *data, size_t size)
{
    struct writing *self = call->state;
    self->size += (int64_t)size;
    if (self->size <= self->room)
        return file_upload_write(self->upload, data, size);
    abandon(self, &no_room);
    return false;
}

static void on_upload_end(struct call *call)
{
    struct writing *self = call->state;
    file_upload_finish(self->upload);
}

/* A workspace in a host folder may have no limit that holds for the broker, so the upload must keep to it. */
static int64_t room_left(struct sandbox *sandbox)
{
    int64_t room = (sandbox->record.limits.disk_mb << 20) - (int64_t)jail_usage(sandbox->jail).disk_bytes;
    return room > 0 ? room : 0;
}

static int decode_content(const json_t *args, struct buffer *out, struct error *err)
{
    const json_t *content = json_object_get(args, "content");
    if (!content)
        return error_set(err, ERR_INVALID, "content: it is required");
    if (strcmp(json_get_text(args, "encoding"), "base64") != 0)
        buffer_append(out, json_string_value(content), json_string_length(content));
    else if (base64_decode(out, json_string_value(content), json_string_length(content)) < 0)
        return error_set(err, ERR_INVALID, "content: it is not valid base64");
    return 0;
}

static void begin(struct writing *self)
{
    static const struct file_upload_events events = { .wants_more = on_wants_more, .done = on_written };
    struct call *call = self->call;
    self->size = (int64_t)self->content.size;
    self->room = room_left(call->sandbox);
    if ((call->uploads ? call->upload_size : self->size) > self->room) {
        finish(self, &no_room);
        return;
    }
    struct file_root root = sandbox_file_root(call->sandbox);
    auto_free char *path = files_bytes_of(call, "path");
    mode_t mode = (mode_t)json_get_integer(call->args, "mode", 0);
    self->upload = file_upload_new(&root, path, mode, json_object_get(call->args, "attributes"), &events, self);
    if (!call->uploads) {
        file_upload_write(self->upload, buffer_text(&self->content), self->content.size);
        file_upload_finish(self->upload);
        buffer_free(&self->content);
    }
}

static struct writing *next_upload(const struct sandbox *sandbox, const struct writing *after)
{
    struct sandbox_observer *next = sandbox_next_observer(sandbox, on_sandbox_changed, after ? &after->observer : NULL);
    return next ? container_of(next, struct writing, observer) : NULL;
}

/* A client that has hung up hears of no end, and may send its next upload while the last is still being discarded. */
static void begin_those_waiting(struct sandbox *sandbox)
{
    struct error ended;
    if (sandbox_check_alive(sandbox, &ended) < 0)
        return;
    for (const struct writing *other = NULL; (other = next_upload(sandbox, other));)
        if (other->upload && (other->abandoned || call_is_abandoned(other->call)))
            return;
    for (struct writing *each = next_upload(sandbox, NULL), *next = NULL; each; each = next) {
        next = next_upload(sandbox, each);
        if (!each->upload)
            begin(each);
    }
}

void files_run_write(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel, .upload = on_upload, .upload_end = on_upload_end };
    struct error err;
    struct buffer content = { 0 };
    if (!call->uploads && decode_content(call->args, &content, &err) < 0) {
        buffer_free(&content);
        call_fail(call, &err);
        return;
    }
    struct writing *self = xnew(struct writing);
    *self = (struct writing){ .call = call, .observer.changed = on_sandbox_changed, .content = content };
    call->state = self;
    call->hooks = &hooks;
    sandbox_observe(call->sandbox, &self->observer);
    begin_those_waiting(call->sandbox);
}
