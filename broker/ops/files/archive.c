#include "broker/ops/files/archive.h"

#include "base/file_name.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/ops/files/request.h"
#include "sandbox/files/archiver.h"

#include <string.h>

const char *const archive_formats[] = { [PACK_TAR] = "tar", [PACK_TAR_GZ] = "tar.gz", [PACK_ZIP] = "zip", NULL };

struct packing {
    struct call *call;
    struct sandbox_observer observer;
    struct archiver *archiver;
    bool began;
    bool held; /* It waits for its door. */
};

static struct call *release(struct packing *self)
{
    struct call *call = self->call;
    call->hooks = NULL;
    list_remove(&self->observer.link);
    archiver_destroy(&self->archiver);
    free(self);
    return call;
}

static void pack_more(struct packing *self)
{
    self->held = self->call->paused;
    if (!self->held)
        archiver_next(self->archiver);
}

static void on_piece(void *arg, const char *data, size_t size, bool is_last, const struct error *err)
{
    struct packing *self = arg;
    struct call *call = self->call;
    if (err) {
        files_fail(release(self), err);
        return;
    }
    if (!self->began) {
        auto_free char *name = files_name_of(call);
        call_emit(call, json_pack("{ss so}", "type", "download", "name",
                                  json_textf("%s.%s", name, json_get_text(call->args, "format"))));
        self->began = true;
    }
    if (size > 0)
        call_send_bytes(call, data, size);
    if (is_last)
        call_reply(release(self), NULL);
    else
        pack_more(self);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct error err;
    if (sandbox_check_alive(sandbox, &err) < 0)
        call_fail(release(container_of(observer, struct packing, observer)), &err);
}

static void on_cancel(struct call *call)
{
    call_refuse(release(call->state), ERR_CONFLICT, "the reader left");
}

static void on_resume(struct call *call)
{
    struct packing *self = call->state;
    if (self->held)
        pack_more(self);
}

void files_run_archive(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel, .resume = on_resume };
    enum archive_form form = PACK_TAR;
    while (form < PACK_ZIP && strcmp(archive_formats[form], json_get_text(call->args, "format")) != 0)
        form++;
    struct packing *self = xnew(struct packing);
    struct file_root root = sandbox_file_root(call->sandbox);
    auto_free char *path = files_bytes_of(call, "path");
    *self = (struct packing){ .call = call,
                              .observer.changed = on_sandbox_changed,
                              .archiver = archiver_new(&root, path, files_reach_of(call), form, on_piece, self) };
    const json_t *only = json_object_get(call->args, "only");
    for (size_t i = 0; i < json_array_size(only); i++) {
        auto_free char *name = file_name_bytes(json_string_value(json_array_get(only, i)));
        archiver_choose(self->archiver, name);
    }
    call->state = self;
    call->hooks = &hooks;
    sandbox_observe(call->sandbox, &self->observer);
    pack_more(self);
}
