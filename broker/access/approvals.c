#include "broker/access/approvals.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/events.h"
#include "base/json.h"
#include "base/list.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/access/webhook.h"
#include "broker/activity/feed.h"
#include "sandbox/egress/secrets.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MAX_WAITING_PER_KEY 32

struct approval {
    char id[17];
    struct feed *feed;
    struct principal *principal;
    char *operation;
    json_t *args;
    int64_t requested_us, expires_us;
    struct timer *timer; /* Delivers `answer`: at the deadline, or at once after a decision. */
    struct announcement *announcement;
    bool decided;
    struct error answer; /* ERR_NONE approves. */
    approval_fn *on_decided;
    void *arg;
    struct list link;
};

struct approvals {
    uv_loop_t *loop;
    struct feed *feed; /* May be NULL. */
    struct webhook *webhook;
    double timeout_s;
    struct list waiting;
    uint64_t made;
    bool closed;
};

static void report(const struct approval *self, bool waiting)
{
    if (self->feed)
        feed_publish(self->feed, NULL,
                     json_pack("{ss ss sb}", "type", "approval", "approval_id", self->id, "waiting", waiting));
}

void approvals_report_to(struct approvals *self, struct feed *feed)
{
    self->feed = feed;
}

void approval_cancel(struct approval **self)
{
    struct approval *approval = take_ptr(self);
    if (!approval)
        return;
    report(approval, false);
    list_remove(&approval->link);
    timer_destroy(&approval->timer);
    announcement_cancel(&approval->announcement);
    principal_unref(&approval->principal);
    json_decref(approval->args);
    free(approval->operation);
    free(approval);
}

static void deliver_answer(void *arg)
{
    struct approval *self = arg;
    struct approval ended = *self;
    approval_cancel(&self);
    ended.on_decided(ended.arg, ended.answer.kind == ERR_NONE ? NULL : &ended.answer);
}

static void decide(struct approval *self, const struct error *answer)
{
    self->decided = true;
    self->answer = *answer;
    timer_start(self->timer, 0);
}

static int check_room(struct approvals *self, const struct principal *principal, struct error *err)
{
    if (self->closed)
        return error_set(err, ERR_UNAVAILABLE, "the server is shutting down, so nobody can approve this call");
    size_t waiting = 0;
    list_each (approval, &self->waiting, struct approval, link)
        waiting += approval->principal == principal;
    if (waiting < MAX_WAITING_PER_KEY)
        return 0;
    error_set(err, ERR_RATE_LIMITED, "%d calls of this key already wait for approval", MAX_WAITING_PER_KEY);
    err->retry_after_s = 5;
    return -1;
}

static double wait_limit_s(const struct approvals *self, const json_t *args, double rule_timeout_s)
{
    if (rule_timeout_s > 0)
        return rule_timeout_s;
    double call_timeout_s = json_get_number(args, "timeout_s", 0);
    return call_timeout_s > 0 && call_timeout_s < self->timeout_s ? call_timeout_s : self->timeout_s;
}

json_t *approval_ticket(const struct approval *self)
{
    char expires_at[TIMESTAMP_SIZE];
    clock_format(expires_at, self->expires_us);
    return json_pack("{ss ss}", "approval_id", self->id, "expires_at", expires_at);
}

/* The arguments stay here. Chat services read `text` as markup, so it holds nothing that a person chose. */
static struct announcement *announce(struct approvals *self, const struct approval *approval)
{
    const struct principal *caller = approval->principal;
    json_auto_t *event = approval_ticket(approval);
    json_object_update_new(event, json_pack("{ss ss ss ss so}", "event", "approval_needed", "key_id", caller->key_id,
                                            "key_name", caller->name, "operation", approval->operation, "text",
                                            json_textf("cellblock: %s by the key %s waits for approval %s",
                                                       approval->operation, caller->key_id, approval->id)));
    return webhook_announce(self->webhook, event);
}

struct approval *approvals_ask(struct approvals *self, const struct admission_request *request, double rule_timeout_s,
                               struct error *err)
{
    if (check_room(self, request->principal, err) < 0)
        return NULL;
    double wait_s = wait_limit_s(self, request->args, rule_timeout_s);
    int64_t now_us = clock_unix_us();
    struct approval *approval = xnew(struct approval);
    *approval = (struct approval){
        .feed = self->feed,
        .principal = principal_ref(request->principal),
        .operation = xstrdup(request->operation),
        .args = json_incref(request->args),
        .requested_us = now_us,
        .expires_us = now_us + (int64_t)(wait_s * 1e6),
        .timer = timer_new(self->loop, deliver_answer, approval),
        .on_decided = request->decided,
        .arg = request->arg,
    };
    /* The random half keeps an id from before a restart from approving some other call. */
    snprintf(approval->id, sizeof(approval->id), "%08" PRIx32, (uint32_t)++self->made);
    random_hex(approval->id + 8, sizeof(approval->id) - 8);
    error_set_code(&approval->answer, ERR_FORBIDDEN, "approval_expired",
                   "%s needs an admin's approval, and none came within %g s; nothing was run", request->operation,
                   wait_s);
    timer_start(approval->timer, (uint64_t)(wait_s * 1000));
    list_append(&self->waiting, &approval->link);
    log_warning("approval_needed", "approval_id", approval->id, "key_id", request->principal->key_id, "operation",
                request->operation);
    report(approval, true);
    approval->announcement = announce(self, approval);
    return approval;
}

void approvals_refuse(struct approvals *self, const struct principal *principal, const struct error *refusal)
{
    list_each (approval, &self->waiting, struct approval, link) {
        if (!principal || approval->principal == principal)
            decide(approval, refusal);
    }
}

void approvals_close(struct approvals *self)
{
    struct error refusal;
    error_set(&refusal, ERR_UNAVAILABLE, "the server shut down before this call was approved; nothing was run");
    self->closed = true;
    approvals_refuse(self, NULL, &refusal);
}

void approvals_configure(struct approvals *self, const json_t *settings)
{
    self->timeout_s = json_get_number(settings, "approval_timeout_s", 0);
    webhook_configure(self->webhook, json_object_get(settings, "approval_webhook"));
}

struct approvals *approvals_new(uv_loop_t *loop)
{
    struct approvals *self = xnew(struct approvals);
    *self = (struct approvals){ .loop = loop, .webhook = webhook_new(loop) };
    list_init(&self->waiting);
    return self;
}

void approvals_destroy(struct approvals **self)
{
    list_each (approval, &(*self)->waiting, struct approval, link) {
        struct approval *dropped = approval;
        approval_cancel(&dropped);
    }
    webhook_destroy(&(*self)->webhook);
    free(take_ptr(self));
}

static json_t *without_secret_values(json_t *args)
{
    json_t *shown = args ? json_copy(args) : json_object();
    json_auto_t *hidden = json_object();
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(args, "env"), name, value)
        json_object_set_new(hidden, name, json_textf("(%zu bytes, hidden)", json_string_length(value)));
    json_object_del(shown, "env");
    if (json_object_size(hidden) > 0)
        json_object_set(shown, "env", hidden);
    if (json_object_get(args, "secrets"))
        json_object_set_new(shown, "secrets", secrets_without_values(json_object_get(args, "secrets")));
    return shown;
}

static json_t *describe(const struct approval *self)
{
    char requested_at[TIMESTAMP_SIZE], expires_at[TIMESTAMP_SIZE];
    clock_format(requested_at, self->requested_us);
    clock_format(expires_at, self->expires_us);
    return json_pack("{ss ss ss ss so ss ss}", "approval_id", self->id, "key_id", self->principal->key_id, "key_name",
                     self->principal->name, "operation", self->operation, "args", without_secret_values(self->args),
                     "requested_at", requested_at, "expires_at", expires_at);
}

size_t approvals_count(const struct approvals *self)
{
    size_t count = 0;
    list_each (approval, &self->waiting, struct approval, link)
        count += !approval->decided;
    return count;
}

json_t *approvals_list(struct approvals *self, const char *key_id)
{
    json_t *descriptions = json_array();
    list_each (approval, &self->waiting, struct approval, link) {
        if (!approval->decided && (!key_id || strcmp(approval->principal->key_id, key_id) == 0))
            json_array_append_new(descriptions, describe(approval));
    }
    return descriptions;
}

static struct approval *find_waiting(struct approvals *self, const char *approval_id, struct error *err)
{
    list_each (approval, &self->waiting, struct approval, link) {
        if (!approval->decided && strcmp(approval->id, approval_id) == 0)
            return approval;
    }
    error_set(err, ERR_NOT_FOUND, "no call waits under the id \"%s\": it was decided, has expired, or its caller left",
              approval_id);
    return NULL;
}

json_t *approvals_describe(struct approvals *self, const char *approval_id, struct error *err)
{
    const struct approval *approval = find_waiting(self, approval_id, err);
    return approval ? describe(approval) : NULL;
}

json_t *approvals_decide(struct approvals *self, const char *approval_id, bool approved, const char *reason,
                         struct error *err)
{
    struct approval *approval = find_waiting(self, approval_id, err);
    if (!approval)
        return NULL;
    struct error answer = { 0 };
    if (!approved)
        error_set_code(&answer, ERR_FORBIDDEN, "approval_denied", "an admin denied this call of %s%s%s",
                       approval->operation, reason ? ": " : "", reason ? reason : "");
    decide(approval, &answer);
    return describe(approval);
}
