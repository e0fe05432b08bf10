#include "base/clock.h"
#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "kernel_mgr/context/context_internals.h"

#include <string.h>

#define SNIPPET_TIMEOUT_MS 30000

/* A silent execution on the broker's own behalf. */
struct errand {
    struct turn turn;
    struct jmsg *request;
    bool overdue;
};

static struct errand *errand_of(struct turn *turn)
{
    return container_of(turn, struct errand, turn);
}

static struct jmsg *request_with(const char *code, json_t *expressions)
{
    json_t *content = json_pack("{s:s, s:b, s:b, s:o, s:b, s:b}", "code", code, "silent", true, "store_history", false,
                                "user_expressions", expressions, "allow_stdin", false, "stop_on_error", false);
    return jmsg_new("execute_request", HOUSEKEEPING_SESSION, NULL, content);
}

struct jmsg *silent_request(const char *code)
{
    return request_with(code, json_object());
}

static struct jmsg *remote_request(const char *function, const json_t *args)
{
    json_auto_t *call =
        json_pack("{s:s, s:o}", "function", function, "args", args ? json_copy((json_t *)args) : json_object());
    auto_buffer struct buffer text = { 0 }, expression = { 0 };
    json_append(&text, call, 0);
    buffer_append_text(&expression, "__import__('cellblock_kernel.remote').remote.call('");
    base64_encode(&expression, text.data, text.size);
    buffer_append_text(&expression, "')");
    return request_with("", json_pack("{s:s}", "reply", expression.data));
}

/* Borrowed from the round trip. */
static json_t *remote_value(const struct round_trip *trip, struct error *err)
{
    const json_t *content = trip->reply ? trip->reply->content : NULL;
    const json_t *outcome = json_object_get(json_object_get(content, "user_expressions"), "reply");
    json_t *value = json_object_get(json_object_get(outcome, "data"), "application/json");
    const char *problem = json_is_object(value) ? json_get_text(value, "error") : json_get_text(outcome, "evalue");
    if (json_is_object(value) && !problem)
        return value;
    error_set_code(err, ERR_CONFLICT, "kernel_error", "the kernel could not answer: %s",
                   problem && problem[0] ? problem : "it gave no reason");
    return NULL;
}

static void send_request(struct turn *turn)
{
    struct context *context = turn->context;
    struct error err;
    if (round_trip_begin(&context->trip, context->kernel, errand_of(turn)->request, false, &err) < 0)
        turn_fail(turn, &err);
}

static void on_overdue(struct turn *turn)
{
    errand_of(turn)->overdue = true;
    context_insist(turn->context, "the kernel was killed because it was stuck in a request from the broker");
}

static void release(struct turn *turn)
{
    jmsg_unref(&errand_of(turn)->request);
}

static struct turn *enqueue(struct context *self, const struct turn_type *type, struct jmsg *request,
                            uint64_t deadline_ms)
{
    struct errand *errand = xnew(struct errand);
    *errand = (struct errand){ .turn.type = type, .request = request };
    turn_enqueue(self, &errand->turn, deadline_ms);
    return &errand->turn;
}

/* Helper calls */

static void on_call_answered(struct turn *turn)
{
    struct error err;
    json_t *value = remote_value(&turn->context->trip, &err);
    if (value) {
        turn_reply(turn, json_incref(value));
        return;
    }
    if (errand_of(turn)->overdue)
        error_set_code(&err, ERR_CONFLICT, "context_busy", "the kernel took too long to answer, and was interrupted");
    turn_fail(turn, &err);
}

void context_call(struct context *self, const char *function, const json_t *args, uint64_t deadline_ms,
                  context_done_fn *done, void *arg)
{
    static const struct turn_type type = {
        .begin = send_request, .overdue = on_overdue, .answered = on_call_answered, .release = release
    };
    struct turn *turn = enqueue(self, &type, remote_request(function, args), deadline_ms);
    turn->done = done;
    turn->arg = arg;
    if (!self->recipe.spec.python) {
        struct error err;
        error_set_code(&err, ERR_CONFLICT, "python_only", "this works in Python contexts only, and '%s' runs %s",
                       self->id, self->recipe.spec.language);
        turn_refuse(turn, &err);
    }
}

/* Code whose outcome nobody waits for */

static void on_done(struct turn *turn)
{
    turn_reply(turn, json_object());
}

void context_run_first(struct context *self, const char *code)
{
    static const struct turn_type type = {
        .begin = send_request, .overdue = on_overdue, .answered = on_done, .release = release
    };
    turn_hurry(enqueue(self, &type, silent_request(code), clock_monotonic_ms() + SNIPPET_TIMEOUT_MS));
}

/* The environment */

/* The recipe already holds the change, so the next kernel starts with it. */
static void leave_to_next_kernel(struct turn *turn)
{
    struct context *context = turn->context;
    if (context->holds_state)
        context_add_notice(context, NOTICE_ENV_NEEDS_RESTART,
                           "The new environment takes full effect only after the context is restarted.");
    else
        kernel_stop(context->kernel, "the kernel was replaced");
    turn_reply(turn, json_object());
}

static void begin_set_env(struct turn *turn)
{
    if (kernel_is_ours(turn->context->kernel))
        send_request(turn);
    else
        leave_to_next_kernel(turn);
}

static void on_env_set(struct turn *turn)
{
    struct error err;
    const json_t *value = remote_value(&turn->context->trip, &err);
    if (!value || json_get_bool(value, "needs_cold_start"))
        leave_to_next_kernel(turn);
    else
        turn_reply(turn, json_object());
}

void context_set_env(struct context *self, const json_t *env, const char *cwd)
{
    static const struct turn_type type = {
        .begin = begin_set_env, .overdue = on_overdue, .answered = on_env_set, .release = release
    };
    json_auto_t *before = recipe_env(&self->recipe);
    json_object_update(self->recipe.env, (json_t *)env);
    json_auto_t *after = recipe_env(&self->recipe);
    bool moves = cwd && strcmp(cwd, self->recipe.cwd) != 0;
    if (moves) {
        free(self->recipe.cwd);
        self->recipe.cwd = xstrdup(cwd);
    }
    if (!self->kernel || (!moves && json_equal(before, after)))
        return;
    json_auto_t *args = json_pack("{s:O, s:o*}", "env", self->recipe.env, "cwd", moves ? json_text(cwd) : NULL);
    enqueue(self, &type, remote_request("set_env", args), 0);
}
