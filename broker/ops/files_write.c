/* write_file: a streamed upload, or content that came in the arguments. */
#include "broker/ops/files.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "sandbox/client/jail.h"
#include "sandbox/files/upload.h"

#include <string.h>

struct writing {
    struct call *call;
    struct sandbox_observer observer;
    struct file_upload *upload;
    int64_t size, room;
};

static void finish(struct writing *self, const struct error *err)
{
    struct call *call = self->call;
    json_int_t size = self->size;
    list_remove(&self->observer.link);
    file_upload_destroy(&self->upload);
    free(self);
    if (err)
        files_fail(call, err);
    else
        call_reply(call, json_pack("{ss sI}", "path", files_path_of(call), "size", size));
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
    finish(call->state, &err);
}

static const struct error no_room = { .kind = ERR_NO_SPACE };

static bool on_upload(struct call *call, const char *data, size_t size)
{
    struct writing *self = call->state;
    self->size += (int64_t)size;
    if (self->size <= self->room)
        return file_upload_write(self->upload, data, size);
    finish(self, &no_room);
    return false;
}

static void on_upload_end(struct call *call)
{
    struct writing *self = call->state;
    file_upload_finish(self->upload);
}

/* A workspace in a host folder has no hard limit of its own, so the upload must keep to it. */
static int64_t room_left(struct sandbox *sandbox)
{
    int64_t room = (sandbox->limits.disk_mb << 20) - (int64_t)jail_usage(sandbox->jail).disk_bytes;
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

void files_run_write(struct call *call)
{
    static const struct file_upload_events events = { .wants_more = on_wants_more, .done = on_written };
    static const struct call_hooks hooks = { .cancel = on_cancel, .upload = on_upload, .upload_end = on_upload_end };
    struct error err;
    auto_buffer struct buffer content = { 0 };
    if (!call->uploads && decode_content(call->args, &content, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    int64_t room = room_left(call->sandbox);
    if ((call->uploads ? call->upload_size : (int64_t)content.size) > room) {
        files_fail(call, &no_room);
        return;
    }
    struct writing *self = xnew(struct writing);
    struct file_root root = sandbox_file_root(call->sandbox);
    *self = (struct writing){
        .call = call,
        .observer.changed = on_sandbox_changed,
        .upload = file_upload_new(&root, files_path_of(call), json_object_get(call->args, "attributes"), &events, self),
        .size = (int64_t)content.size,
        .room = room,
    };
    call->state = self;
    call->hooks = &hooks;
    sandbox_observe(call->sandbox, &self->observer);
    if (!call->uploads) {
        file_upload_write(self->upload, buffer_text(&content), content.size);
        file_upload_finish(self->upload);
    }
}
