#include "broker/access/policy.h"

#include "base/json.h"
#include "base/map.h"
#include "base/memory.h"

#include <string.h>

static const struct field rate_fields[] = {
    { .name = "max", .type = FIELD_INTEGER, .required = true, .min = 1, .max = 100000, .help = "Calls allowed" },
    { .name = "per_s",
      .type = FIELD_NUMBER,
      .required = true,
      .min = 0.001,
      .max = 31 * 86400,
      .help = "In any span of this many seconds" },
    { 0 },
};

static const struct field rule_fields[] = {
    { .name = "action",
      .type = FIELD_STRING,
      .choices = (const char *const[]){ "allow", "deny", "approve", NULL },
      .help = "Without one, the broader rule decides, or else the call is allowed" },
    { .name = "reason", .type = FIELD_STRING, .max = 500, .help = "Told to a caller who is denied" },
    { .name = "rate", .type = FIELD_OBJECT, .fields = rate_fields },
    { .name = "timeout_s", .type = FIELD_NUMBER, .min = 0.001, .max = 86400, .help = "How long to wait for approval" },
    { 0 },
};

static const struct field rule_field = { .type = FIELD_OBJECT, .fields = rule_fields };

const struct field policy_fields[] = {
    { .name = "default",
      .type = FIELD_STRING,
      .fallback = "\"allow\"",
      .choices = (const char *const[]){ "allow", "deny", NULL },
      .help = "For operations with no rule" },
    { .name = "operations",
      .type = FIELD_MAP,
      .max = 256,
      .item = &rule_field,
      .help = "Rules by operation name; `" POLICY_ANY_CODE
              "` covers every operation that runs code, and `" POLICY_TOOL_CALL ":NAME` one tool" },
    { 0 },
};

/* The times of the last `max` calls, as a ring. */
struct window {
    size_t max, count, next;
    uint64_t times_ms[];
};

#define MAX_APPLICABLE 5

/* The rules for one call, from the narrowest. The last decides, and the rates of all count. */
struct applicable {
    size_t count;
    const char *names[MAX_APPLICABLE];
    const json_t *items[MAX_APPLICABLE];
};

struct policy {
    json_t *description;
    struct map windows; /* By rule name. */
};

struct policy *policy_new(json_t *description)
{
    struct policy *self = xnew(struct policy);
    self->description = json_incref(description);
    return self;
}

void policy_destroy(struct policy **self)
{
    struct policy *policy = take_ptr(self);
    if (!policy)
        return;
    json_decref(policy->description);
    map_free(&policy->windows, free);
    free(policy);
}

static bool member_is(const json_t *object, const char *key, const char *text)
{
    const char *value = json_get_text(object, key);
    return value && strcmp(value, text) == 0;
}

/* Returns the rule's window if it has room for another call. */
static struct window *window_with_room(struct policy *self, const char *rule_name, const json_t *rate, uint64_t now_ms,
                                       struct error *err)
{
    size_t max = (size_t)json_get_integer(rate, "max", 1);
    double per_s = json_get_number(rate, "per_s", 1);
    struct window *window = map_get(&self->windows, rule_name);
    if (!window) {
        window = xcalloc(1, sizeof(*window) + max * sizeof(window->times_ms[0]));
        window->max = max;
        map_put(&self->windows, rule_name, window);
    }
    uint64_t free_at_ms = window->times_ms[window->next] + (uint64_t)(per_s * 1000);
    if (window->count < max || now_ms >= free_at_ms)
        return window;
    int wait_s = (int)((free_at_ms - now_ms + 999) / 1000);
    error_set(err, ERR_RATE_LIMITED, "this key's rate limit for %s is %zu in %g s; try again in %d s", rule_name, max,
              per_s, wait_s);
    err->retry_after_s = wait_s;
    return NULL;
}

/* A call that one rate refuses counts against none. */
static int count_call(struct policy *self, const struct applicable *rules, uint64_t now_ms, struct error *err)
{
    struct window *windows[MAX_APPLICABLE];
    size_t count = 0;
    for (size_t i = 0; i < rules->count; i++) {
        const json_t *rate = json_object_get(rules->items[i], "rate");
        if (rate && !(windows[count++] = window_with_room(self, rules->names[i], rate, now_ms, err)))
            return -1;
    }
    for (size_t i = 0; i < count; i++) {
        struct window *window = windows[i];
        window->times_ms[window->next] = now_ms;
        window->next = (window->next + 1) % window->max;
        window->count += window->count < window->max;
    }
    return 0;
}

/* A rule with no action goes on to the broader one, so that adding a rate never lifts a denial or an approval. */
static struct applicable applicable_rules(const json_t *rules, const struct admission_request *request)
{
    const char *tool = strcmp(request->operation, POLICY_TOOL_CALL) == 0 ? json_get_text(request->args, "tool") : NULL;
    const char *server = tool ? json_get_text(request->args, "server") : NULL;
    auto_free char *for_server = server ? xasprintf(POLICY_TOOL_CALL ":%s", server) : NULL;
    auto_free char *for_tool = tool ? xasprintf(POLICY_TOOL_CALL ":%s", tool) : NULL;
    const char *names[MAX_APPLICABLE] = { for_tool, for_server, request->operation, request->governed_by,
                                          request->runs_code ? POLICY_ANY_CODE : NULL };
    struct applicable found = { 0 };
    for (size_t i = 0; i < MAX_APPLICABLE; i++) {
        const json_t *rule = names[i] ? json_object_get(rules, names[i]) : NULL;
        if (!rule)
            continue;
        found.names[found.count] = json_object_iter_key(json_object_iter_at((json_t *)rules, names[i]));
        found.items[found.count++] = rule;
        if (json_object_get(rule, "action"))
            break;
    }
    return found;
}

bool policy_denies(const struct policy *self, const struct admission_request *request)
{
    struct applicable rules = applicable_rules(json_object_get(self->description, "operations"), request);
    return rules.count > 0 ? member_is(rules.items[rules.count - 1], "action", "deny")
                           : !request->is_about_itself && member_is(self->description, "default", "deny");
}

int policy_decide(struct policy *self, const struct admission_request *request, uint64_t now_ms,
                  struct verdict *verdict, struct error *err)
{
    struct applicable rules = applicable_rules(json_object_get(self->description, "operations"), request);
    const json_t *rule = rules.count > 0 ? rules.items[rules.count - 1] : NULL;
    if (policy_denies(self, request)) {
        const char *reason = json_get_text(rule, "reason");
        return error_set_code(err, ERR_FORBIDDEN, "policy_denied", "this key's policy denies %s%s%s",
                              request->operation, reason ? ": " : "", reason ? reason : "");
    }
    if (count_call(self, &rules, now_ms, err) < 0)
        return -1;
    *verdict = (struct verdict){
        .needs_approval = member_is(rule, "action", "approve"),
        .approval_timeout_s = json_get_number(rule, "timeout_s", 0),
    };
    return 0;
}

static bool holds_back(const json_t *rule)
{
    return member_is(rule, "action", "deny") || member_is(rule, "action", "approve");
}

const char *policy_loophole(const json_t *description)
{
    const json_t *rules = json_object_get(description, "operations");
    const json_t *any_code = json_object_get(rules, POLICY_ANY_CODE);
    if (any_code ? holds_back(any_code) : member_is(description, "default", "deny"))
        return NULL;
    if (!holds_back(json_object_get(rules, "run_code")) && !holds_back(json_object_get(rules, "exec_command")) &&
        !holds_back(json_object_get(rules, "run_job")))
        return NULL;
    return "This policy holds back one way to run code, but run_code, exec_command, run_job and others each run code. "
           "The action of a rule named \"" POLICY_ANY_CODE "\" covers them all.";
}
