/* The control plane: a sandbox's life. */
#include "broker/doors/e2b/planes.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/e2b/copies.h"
#include "broker/doors/e2b/details.h"
#include "broker/doors/e2b/listing.h"
#include "broker/doors/e2b/network.h"

#include <math.h>
#include <string.h>

#define DEFAULT_TIMEOUT_S 300
#define SHORTEST_TIMEOUT_S 0.001
/* A range that ends "now" by the client's clock, in whole seconds, must still hold the present sample. */
#define SAMPLE_SLACK_S 5
#define ALWAYS_KEEPS_MEMORY "cellblock pauses a sandbox in place, and always keeps its memory"

static bool has_state(const json_t *sandbox, const char *state)
{
    return strcmp(json_get_text(sandbox, "state"), state) == 0;
}

static void on_not_found(struct visit *visit, const struct error *err)
{
    (void)err;
    visit_refuse_with(visit, ERR_NOT_FOUND, "the sandbox was not found");
}

static void on_token_found(struct visit *visit, const json_t *found)
{
    json_object_set(visit->kept, "envdAccessToken", json_object_get(found, "access_token"));
    json_object_set(visit->kept, "trafficAccessToken", json_object_get(found, "access_token"));
    bool is_new = !json_object_get(visit->params, "sandbox_id");
    visit_reply(visit, is_new ? 201 : 200, take_ptr(&visit->kept));
}

static void reply_with_tokens(struct visit *visit, const json_t *sandbox)
{
    json_decref(visit->kept);
    visit->kept = details_of(sandbox, visit);
    json_decref(visit->chain.scope);
    visit->chain.scope = json_pack("{sO}", "sandbox_id", json_object_get(sandbox, "sandbox_id"));
    visit_call(visit, "find_sandbox", NULL, (struct step){ .done = on_token_found, .failed = on_not_found });
}

/* For the core a ttl of 0 means none; for E2B it means now. What is not a number is left for the core to refuse. */
static json_t *timeout_of(const struct visit *visit)
{
    json_t *timeout = json_object_get(visit->body, "timeout");
    if (json_is_number(timeout) && json_number_value(timeout) == 0)
        return json_real(SHORTEST_TIMEOUT_S);
    return timeout ? json_incref(timeout) : json_integer(DEFAULT_TIMEOUT_S);
}

static const char *unsupported_option(const json_t *body)
{
    if (json_array_size(json_object_get(body, "volumeMounts")) > 0)
        return "cellblock has no E2B volumes. An operator can mount host folders in a profile";
    if (json_object_get(body, "mcp"))
        return "cellblock runs no MCP gateway inside sandboxes. It serves MCP itself, at /mcp";
    if (json_object_size(json_object_get(json_object_get(body, "iam"), "tokens")) > 0)
        return "iam: cellblock issues no identity tokens. Give a credential in network.rules, which code cannot read";
    if (json_is_false(json_object_get(body, "autoPauseMemory")))
        return ALWAYS_KEEPS_MEMORY;
    return NULL;
}

static bool wants_public_ports(const struct visit *visit)
{
    const json_t *asked = json_object_get(json_object_get(visit->body, "network"), "allowPublicTraffic");
    const json_t *settings = json_object_get(visit->chain.broker->config, "ports");
    return json_is_boolean(asked) ? json_is_true(asked) : strcmp(json_get_text(settings, "e2b_default"), "public") == 0;
}

static void on_no_snapshot(struct visit *visit, const struct error *err)
{
    if (strcmp(err->code, "snapshot_not_found") == 0 ||
        strncmp(err->message, "snapshot_id", strlen("snapshot_id")) == 0)
        visit_refuse_with(visit, ERR_INVALID,
                          "cellblock has no custom templates: \"%.100s\" is not \"" E2B_TEMPLATE
                          "\", \"base\", a snapshot, an environment or the name of a profile",
                          json_get_text(visit->body, "templateID"));
    else
        visit_refuse(visit, err);
}

/* If `err` has the code `unknown`, tries the template as the argument `next` in place of `tried`. */
static void try_template_as(struct visit *visit, const struct error *err, const char *unknown, const char *tried,
                            const char *next, void (*failed)(struct visit *, const struct error *))
{
    json_t *args = visit->kept, *template = json_object_get(args, tried);
    if (!template || strcmp(err->code, unknown) != 0) {
        visit_refuse(visit, err);
        return;
    }
    json_object_set(args, next, template);
    json_object_del(args, tried);
    const char *key = http_header(visit->request, "Idempotency-Key");
    auto_free char *own_key = key ? xasprintf("%s/%s", key, next) : NULL;
    visit_call(visit, "create_sandbox", json_deep_copy(args),
               (struct step){ .done = reply_with_tokens, .failed = failed, .idempotency_key = own_key });
}

static void on_no_environment(struct visit *visit, const struct error *err)
{
    try_template_as(visit, err, "environment_not_found", "environment", "snapshot_id", on_no_snapshot);
}

static void on_create_failed(struct visit *visit, const struct error *err)
{
    try_template_as(visit, err, "unknown_profile", "profile", "environment", on_no_environment);
}

static void handle_create(struct visit *visit)
{
    const json_t *body = visit->body;
    const char *template = json_get_text(body, "templateID"), *unsupported = unsupported_option(body);
    if (unsupported) {
        visit_refuse_with(visit, ERR_UNSUPPORTED, "%s", unsupported);
        return;
    }
    json_t *args = json_pack("{ss so si sO* sO* ss*}", "home", "/home/user", "ttl_s", timeout_of(visit), "idle_s", 0,
                             "env", json_object_get(body, "envVars"), "metadata", json_object_get(body, "metadata"),
                             "profile", template && !details_is_stock_template(template) ? template : NULL);
    struct error err;
    if (network_args_from(body, args, &err) < 0) {
        json_decref(args);
        visit_refuse(visit, &err);
        return;
    }
    if (wants_public_ports(visit))
        json_object_set_new(args, "public_ports", json_true());
    if (json_get_bool(body, "autoPause"))
        json_object_set_new(args, "on_expiry", json_string("pause"));
    if (json_get_bool(json_object_get(body, "autoResume"), "enabled"))
        json_object_set_new(args, "resume_on_use", json_true());
    visit->kept = json_deep_copy(args);
    visit_call(visit, "create_sandbox", args,
               (struct step){ .done = reply_with_tokens,
                              .failed = on_create_failed,
                              .idempotency_key = http_header(visit->request, "Idempotency-Key") });
}

static void on_described(struct visit *visit, const json_t *sandbox)
{
    if (has_state(sandbox, "ended"))
        visit_refuse_with(visit, ERR_NOT_FOUND, "the sandbox was not found: it has ended");
    else
        visit_reply(visit, 200, details_of(sandbox, visit));
}

static void handle_get(struct visit *visit)
{
    visit_call(visit, "get_sandbox", NULL, (struct step){ .done = on_described });
}

static void set_timeout_then_connect(struct visit *visit, const json_t *unused)
{
    (void)unused;
    visit_call(visit, "update_sandbox", json_pack("{so}", "ttl_s", timeout_of(visit)),
               (struct step){ .done = reply_with_tokens });
}

/* Connecting to a running sandbox may lengthen its life, and never shortens it. */
static void on_found_for_connect(struct visit *visit, const json_t *sandbox)
{
    double expires = details_parse_time(json_get_text(sandbox, "expires_at"));
    double wanted = (double)clock_unix_us() / 1e6 + json_get_number(visit->body, "timeout", DEFAULT_TIMEOUT_S);
    if (has_state(sandbox, "paused"))
        visit_call(visit, "resume_sandbox", NULL, (struct step){ .done = set_timeout_then_connect });
    else if (!has_state(sandbox, "ended") && expires >= 0 && expires < wanted)
        set_timeout_then_connect(visit, NULL);
    else
        reply_with_tokens(visit, sandbox);
}

static void handle_connect(struct visit *visit)
{
    if (json_is_false(json_object_get(visit->body, "memory")))
        visit_refuse_with(visit, ERR_UNSUPPORTED, ALWAYS_KEEPS_MEMORY);
    else
        visit_call(visit, "get_sandbox", NULL, (struct step){ .done = on_found_for_connect });
}

static void on_found_for_kill(struct visit *visit, const json_t *found)
{
    (void)found;
    visit_call(visit, "delete_sandbox", NULL, (struct step){ 0 });
}

/* The core counts a second delete as a success; kill() must answer false. */
static void handle_kill(struct visit *visit)
{
    visit_call(visit, "find_sandbox", NULL, (struct step){ .done = on_found_for_kill, .failed = on_not_found });
}

static void handle_timeout(struct visit *visit)
{
    if (json_object_get(visit->body, "timeout"))
        visit_call(visit, "update_sandbox", json_pack("{so}", "ttl_s", timeout_of(visit)), (struct step){ 0 });
    else
        visit_refuse_with(visit, ERR_INVALID, "timeout: it is required");
}

static void handle_pause(struct visit *visit)
{
    if (json_is_false(json_object_get(visit->body, "memory")))
        visit_refuse_with(visit, ERR_UNSUPPORTED, ALWAYS_KEEPS_MEMORY);
    else
        visit_call(visit, "pause_sandbox", NULL, (struct step){ 0 });
}

static bool query_excludes(const struct visit *visit, long long moment)
{
    const char *start = http_query(visit->request, "start"), *end = http_query(visit->request, "end");
    return (start && moment + SAMPLE_SLACK_S < strtoll(start, NULL, 10)) ||
           (end && moment - SAMPLE_SLACK_S > strtoll(end, NULL, 10));
}

/* No history is kept, so the answer is the present sample or nothing. */
static void on_limits_found(struct visit *visit, const json_t *found)
{
    const json_t *usage = visit->kept, *limits = json_object_get(found, "limits");
    int64_t now_us = clock_unix_us();
    if (query_excludes(visit, now_us / 1000000)) {
        visit_reply(visit, 200, json_array());
        return;
    }
    char timestamp[TIMESTAMP_SIZE];
    clock_format(timestamp, now_us);
    int whole_cpus = (int)ceil(json_get_number(limits, "cpus", 1));
    visit_reply(visit, 200,
                json_pack("[{ss sI si sf sO sO sI sO sI}]", "timestamp", timestamp, "timestampUnix",
                          (json_int_t)(now_us / 1000000), "cpuCount", whole_cpus, "cpuUsedPct",
                          json_get_number(usage, "cpu_percent", 0) / whole_cpus, "memUsed",
                          json_object_get(usage, "memory_bytes"), "memCache", json_object_get(usage, "cache_bytes"),
                          "memTotal", (json_int_t)json_get_integer(limits, "memory_mb", 0) << 20, "diskUsed",
                          json_object_get(usage, "disk_bytes"), "diskTotal",
                          (json_int_t)json_get_integer(limits, "disk_mb", 0) << 20));
}

static void on_measured(struct visit *visit, const json_t *usage)
{
    visit->kept = json_incref((json_t *)usage);
    visit_call(visit, "find_sandbox", NULL, (struct step){ .done = on_limits_found });
}

static void handle_metrics(struct visit *visit)
{
    visit_call(visit, "get_sandbox_metrics", NULL, (struct step){ .done = on_measured });
}

const struct route e2b_sandbox_routes[] = {
    { "POST", "/sandboxes", handle_create, .kind = PLANE_CONTROL },
    { "GET", "/sandboxes", listing_handle, .kind = PLANE_CONTROL },
    { "GET", "/sandboxes/{sandbox_id}", handle_get, .kind = PLANE_CONTROL },
    { "DELETE", "/sandboxes/{sandbox_id}", handle_kill, .kind = PLANE_CONTROL },
    { "POST", "/sandboxes/{sandbox_id}/connect", handle_connect, .kind = PLANE_CONTROL },
    { "POST", "/sandboxes/{sandbox_id}/resume", handle_connect, .kind = PLANE_CONTROL },
    { "POST", "/sandboxes/{sandbox_id}/timeout", handle_timeout, .kind = PLANE_CONTROL },
    { "POST", "/sandboxes/{sandbox_id}/pause", handle_pause, .kind = PLANE_CONTROL },
    { "GET", "/sandboxes/{sandbox_id}/metrics", handle_metrics, .kind = PLANE_CONTROL },
    { "POST", "/sandboxes/{sandbox_id}/fork", copies_handle_fork, .kind = PLANE_CONTROL },
    { "POST", "/sandboxes/{sandbox_id}/snapshots", copies_handle_snapshot, .kind = PLANE_CONTROL },
    { "GET", "/snapshots", copies_handle_list, .kind = PLANE_CONTROL },
    { "DELETE", "/templates/{snapshot_id}", copies_handle_delete, .kind = PLANE_CONTROL },
    { "PUT", "/sandboxes/{sandbox_id}/network", .kind = PLANE_CONTROL,
      .unsupported = "in cellblock a sandbox's network is set by its profile, and cannot change while it runs" },
    { 0 },
};
