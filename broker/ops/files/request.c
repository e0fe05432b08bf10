#include "broker/ops/files/request.h"

#include "base/json.h"

const char *files_path_of(const struct call *call)
{
    return json_get_text(call->args, "path");
}

enum file_reach files_reach_of(const struct call *call)
{
    return json_get_bool(call->args, "read_only_folders") ? REACH_READABLE : REACH_WRITABLE;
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
