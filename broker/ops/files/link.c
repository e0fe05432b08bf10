#include "broker/ops/files/link.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/calls/credentials.h"
#include "broker/ops/files/request.h"

#include <math.h>
#include <string.h>

static void reply_with_link(struct call *call, const char *format)
{
    int64_t expires_s = (int64_t)ceil((double)clock_unix_us() / 1e6 + json_get_number(call->args, "ttl_s", 0));
    auto_free char *expires = xasprintf("%lld", (long long)expires_s);
    auto_free char *stem = files_name_of(call);
    auto_free char *name = xasprintf("%s%s%s", stem, *format ? "." : "", format);
    struct link_terms terms = { .path = files_path_of(call), .name = name, .format = format, .expires = expires };
    char signature[SHA256_HEX_SIZE], expires_at[TIMESTAMP_SIZE];
    credentials_sign_link(signature, call->sandbox->record.access_token, &terms);
    clock_format(expires_at, expires_s * 1000000);

    /* The secret is in the query, which no log has. */
    auto_buffer struct buffer url = { 0 };
    const char *base = json_get_text(call->args, "base_url");
    buffer_append_text(&url, base ? base : "");
    if (url.size > 0 && url.data[url.size - 1] == '/')
        buffer_resize(&url, url.size - 1);
    buffer_printf(&url, LINKS_PREFIX "/%s/", call->sandbox->id);
    percent_encode(&url, name, "");
    buffer_append_text(&url, "?path=");
    percent_encode(&url, files_path_of(call), "");
    buffer_printf(&url, "%s%s&expires=%s&signature=%s", *format ? "&format=" : "", format, expires, signature);
    call_record_action(call, json_pack("{ss ss}", "path", files_path_of(call), "expires_at", expires_at));
    call_reply(call, json_pack("{ss ss}", "url", url.data, "expires_at", expires_at));
}

static void on_found(void *arg, const struct file_info *info, const struct error *err)
{
    struct call *call = arg;
    const char *format = json_get_text(call->args, "format");
    if (err)
        files_fail(call, err);
    else if (info->leads_to_folder)
        reply_with_link(call, format ? format : "zip");
    else if (format)
        call_refuse(call, ERR_INVALID, "format: it is for a folder, and %.400s is none", files_path_of(call));
    else
        reply_with_link(call, "");
}

void files_run_create_link(struct call *call)
{
    struct file_root root = sandbox_file_root(call->sandbox);
    auto_free char *path = files_bytes_of(call, "path");
    files_stat(&root, path, files_reach_of(call), on_found, call);
}
