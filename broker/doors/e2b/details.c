#include "broker/doors/e2b/details.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/calls/port_address.h"
#include "broker/doors/visit.h"
#include "broker/http/origin.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

/* The SDKs switch features on by this. It is the first with file metadata and every option of a watch. */
#define ENVD_VERSION "0.6.4"
#define NEVER "9999-12-31T00:00:00Z"

bool details_is_stock_template(const char *name)
{
    return strcmp(name, E2B_TEMPLATE) == 0 || strcmp(name, "base") == 0;
}

json_t *details_of(const json_t *sandbox, const struct visit *visit)
{
    const char *default_profile = principal_default_profile(visit->chain.principal);
    auto_free char *base_url = http_base_url(visit->request);
    auto_free char *domain = port_address_domain(visit->chain.broker->config, base_url);
    const json_t *limits = json_object_get(sandbox, "limits");
    const char *profile = json_get_text(sandbox, "profile"), *end = json_get_text(sandbox, "expires_at");
    const char *environment = json_get_text(sandbox, "environment");
    const char *template = strcmp(profile, default_profile) != 0 ? profile : environment ? environment : E2B_TEMPLATE;
    const char *on_expiry = json_get_text(sandbox, "on_expiry");
    bool paused = strcmp(json_get_text(sandbox, "state"), "paused") == 0;
    json_t *details =
        json_pack("{sO ss ss ss ss ss}", "sandboxID", json_object_get(sandbox, "sandbox_id"), "templateID", template,
                  "alias", template, "clientID", "cellblock", "envdVersion", ENVD_VERSION,
                  /* For getHost. It also keeps a client that lacks E2B_SANDBOX_URL from E2B's cloud. */
                  "domain", domain);
    json_object_update_new(
        details, json_pack("{sO ss ss sO sI sO sO sb s{ss sb}}", "startedAt", json_object_get(sandbox, "created_at"),
                           "endAt", end ? end : NEVER, "state", paused ? "paused" : "running", "metadata",
                           json_object_get(sandbox, "metadata"), "cpuCount",
                           (json_int_t)ceil(json_get_number(limits, "cpus", 1)), "memoryMB",
                           json_object_get(limits, "memory_mb"), "diskSizeMB", json_object_get(limits, "disk_mb"),
                           "allowInternetAccess", json_get_bool(sandbox, "network"), "lifecycle", "onTimeout",
                           on_expiry && strcmp(on_expiry, "pause") == 0 ? "pause" : "kill", "autoResume",
                           json_get_bool(sandbox, "resume_on_use")));
    return details;
}

double details_parse_time(const char *text)
{
    int64_t unix_us = 0;
    return text && clock_parse(text, &unix_us) ? (double)unix_us / 1e6 : -1;
}

/* The SDKs escape each key and value, and then the pairs as a form. */
static json_t *decode_twice(const char *text, size_t size)
{
    auto_free char *form = xmemdup(text, size);
    for (char *plus = form; (plus = strchr(plus, '+'));)
        *plus = ' ';
    auto_buffer struct buffer once = { 0 };
    auto_buffer struct buffer twice = { 0 };
    if (percent_decode(&once, form, size) < 0)
        return NULL;
    if (percent_decode(&twice, buffer_text(&once), once.size) < 0)
        return json_text(buffer_text(&once));
    return json_text(buffer_text(&twice));
}

json_t *details_parse_metadata_filter(const char *query, struct error *err)
{
    json_auto_t *filter = json_object();
    for (size_t size = 0; *(query += strspn(query, "&")); query += size) {
        size = strcspn(query, "&");
        size_t key_size = strcspn(query, "=&");
        json_auto_t *key = decode_twice(query, key_size);
        json_auto_t *value = key_size < size ? decode_twice(query + key_size + 1, size - key_size - 1) : NULL;
        if (!key || !value) {
            error_set(err, ERR_INVALID, "metadata: it must be percent-encoded key=value pairs");
            return NULL;
        }
        json_object_set(filter, json_string_value(key), value);
    }
    return take_ptr(&filter);
}

bool details_match_metadata(const json_t *details, const json_t *filter)
{
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach ((json_t *)filter, key, value)
        if (!json_equal(json_object_get(json_object_get(details, "metadata"), key), value))
            return false;
    return true;
}
