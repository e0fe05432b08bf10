#include "broker/doors/e2b/copies.h"

#include "base/json.h"
#include "broker/access/access.h"
#include "broker/doors/e2b/details.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_PAGE_SIZE 100

/* `kept` is the reply: [{sandbox}]. Each gets its tokens in turn. */
static json_t *first_without_tokens(const struct visit *visit)
{
    for (size_t i = 0; i < json_array_size(visit->kept); i++) {
        json_t *sandbox = json_object_get(json_array_get(visit->kept, i), "sandbox");
        if (!json_object_get(sandbox, "envdAccessToken"))
            return sandbox;
    }
    return NULL;
}

static void add_tokens(struct visit *visit, const json_t *found)
{
    json_t *sandbox = first_without_tokens(visit);
    if (found) {
        json_object_set(sandbox, "envdAccessToken", json_object_get(found, "access_token"));
        json_object_set(sandbox, "trafficAccessToken", json_object_get(found, "access_token"));
        sandbox = first_without_tokens(visit);
    }
    if (!sandbox) {
        visit_reply(visit, 201, take_ptr(&visit->kept));
        return;
    }
    json_decref(visit->chain.scope);
    visit->chain.scope = json_pack("{sO}", "sandbox_id", json_object_get(sandbox, "sandboxID"));
    visit_call(visit, "find_sandbox", NULL, (struct step){ .done = add_tokens });
}

static void on_forked(struct visit *visit, const json_t *reply)
{
    const json_t *sandboxes = json_object_get(reply, "sandboxes");
    visit->kept = json_array();
    for (size_t i = 0; i < json_array_size(sandboxes); i++)
        json_array_append_new(visit->kept,
                              json_pack("{so}", "sandbox", details_of(json_array_get(sandboxes, i), visit)));
    add_tokens(visit, NULL);
}

void copies_handle_fork(struct visit *visit)
{
    json_t *args = json_pack("{sO* sO*}", "count", json_object_get(visit->body, "count"), "ttl_s",
                             json_object_get(visit->body, "timeout"));
    visit_call(visit, "fork_sandbox", args, (struct step){ .done = on_forked });
}

static json_t *snapshot_info(const json_t *snapshot)
{
    return json_pack("{sO s[s*]}", "snapshotID", json_object_get(snapshot, "snapshot_id"), "names",
                     json_get_text(snapshot, "name"));
}

static void on_snapshot_made(struct visit *visit, const json_t *snapshot)
{
    visit_reply(visit, 201, snapshot_info(snapshot));
}

void copies_handle_snapshot(struct visit *visit)
{
    if (json_is_false(json_object_get(visit->body, "memory")))
        visit_refuse_with(visit, ERR_UNSUPPORTED, "cellblock's snapshots always hold the variables too");
    else
        visit_call(visit, "create_snapshot", json_pack("{sO*}", "name", json_object_get(visit->body, "name")),
                   (struct step){ .done = on_snapshot_made });
}

static bool passes(const struct visit *visit, const char *parameter, const char *value)
{
    const char *wanted = http_query(visit->request, parameter);
    return !wanted || (value && strcmp(wanted, value) == 0);
}

static void on_listed(struct visit *visit, const json_t *reply)
{
    const json_t *snapshots = json_object_get(reply, "snapshots");
    json_t *page = json_array();
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const json_t *snapshot = json_array_get(snapshots, i);
        if (passes(visit, "sandboxID", json_get_text(snapshot, "sandbox_id")) &&
            passes(visit, "name", json_get_text(snapshot, "name")))
            json_array_append_new(page, snapshot_info(snapshot));
    }
    if (json_get_text(reply, "next_cursor"))
        http_add_header(visit->request, "X-Next-Token", json_get_text(reply, "next_cursor"));
    visit_reply(visit, 200, page);
}

void copies_handle_list(struct visit *visit)
{
    const char *limit = http_query(visit->request, "limit"), *token = http_query(visit->request, "nextToken");
    json_t *args = json_pack("{sI}", "limit", (json_int_t)(limit ? strtoll(limit, NULL, 10) : DEFAULT_PAGE_SIZE));
    if (token && *token)
        json_object_set_new(args, "cursor", json_text(token));
    visit_call(visit, "list_snapshots", args, (struct step){ .done = on_listed });
}

void copies_handle_delete(struct visit *visit)
{
    visit_call(visit, "delete_snapshot",
               json_pack("{sO}", "snapshot_id", json_object_get(visit->params, "snapshot_id")), (struct step){ 0 });
}
