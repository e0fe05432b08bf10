#include "broker/ops/files/request.h"

#include "base/file_name.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/sandboxes/profile.h"
#include "sandbox/changes/tracker.h"
#include "sandbox/files/walk.h"

#include <libgen.h>
#include <string.h>

const char *files_path_of(const struct call *call)
{
    return json_get_text(call->args, "path");
}

char *files_bytes_of(const struct call *call, const char *argument)
{
    return file_name_bytes(json_get_text(call->args, argument));
}

char *files_name_of(const struct call *call)
{
    auto_free char *path = xstrdup(files_path_of(call));
    const char *name = basename(path);
    return xstrdup(name[strspn(name, "./")] ? name : "workspace");
}

enum file_reach files_reach_of(const struct call *call)
{
    size_t index;
    json_t *mount;
    json_array_foreach (call->sandbox->profile->own_mounts, index, mount)
        if (path_within(files_path_of(call),
                        json_get_text(mount, json_object_get(mount, "inside") ? "inside" : "host")))
            return REACH_READABLE;
    return json_get_bool(call->args, "read_only_folders") ? REACH_READABLE : REACH_WRITABLE;
}

static void on_settled(void *arg, struct file_changes *none)
{
    (void)none;
    struct call *call = arg;
    call_reply(call, call->state);
}

void files_reply_after_change(struct call *call, json_t *reply)
{
    call->hooks = NULL;
    call->state = reply;
    if (call->sandbox->tracker)
        file_tracker_settle(call->sandbox->tracker, on_settled, call);
    else
        call_reply(call, reply);
}

void files_fail(struct call *call, const struct error *err)
{
    struct error cause;
    if (sandbox_check_alive(call->sandbox, &cause) < 0)
        err = &cause;
    else if (err->kind == ERR_NO_SPACE) {
        error_set_code(
            &cause, ERR_TOO_LARGE, "disk_full", "%.400s does not fit in the sandbox's disk (disk_mb is %lld)",
            files_path_of(call) ? files_path_of(call) : "the file", (long long)call->sandbox->record.limits.disk_mb);
        err = &cause;
    }
    call_fail(call, err);
}
