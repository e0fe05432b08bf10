#include "kernel_mgr/context/silent_call.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"

#define SNIPPET_TIMEOUT_MS 30000
#define AFTER_INTERRUPT_MS 1500

struct silent_call {
    struct turn turn;
    struct jmsg *request;
    bool overdue;
    struct journal *journal; /* Only for a change of environment. */
};

static struct silent_call *call_of(struct turn *turn)
{
    return container_of(turn, struct silent_call, turn);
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
    struct error err;
    if (turn_send(turn, call_of(turn)->request, &err) < 0)
        turn_fail(turn, &err);
}

static void on_overdue(struct turn *turn)
{
    call_of(turn)->overdue = true;
    turn_insist(turn, "the kernel was killed because it was stuck in a request from the broker");
}

static void release(struct turn *turn)
{
    jmsg_unref(&call_of(turn)->request);
}

static struct turn *enqueue(struct turn_queue *queue, const struct turn_type *type, struct jmsg *request,
                            uint64_t deadline_ms)
{
    struct silent_call *self = xnew(struct silent_call);
    *self = (struct silent_call){ .turn.type = type, .request = request };
    turn_enqueue(queue, &self->turn, deadline_ms);
    return &self->turn;
}

/* Helper calls */

static void on_call_answered(struct turn *turn)
{
    struct error err;
    json_t *value = remote_value(turn_trip(turn), &err);
    if (value) {
        turn_reply(turn, json_incref(value));
        return;
    }
    if (call_of(turn)->overdue)
        error_set_code(&err, ERR_CONFLICT, "context_busy", "the kernel took too long to answer, and was interrupted");
    turn_fail(turn, &err);
}

void silent_call(struct turn_queue *queue, const char *function, const json_t *args, uint64_t deadline_ms,
                 context_done_fn *done, void *arg)
{
    static const struct turn_type type = {
        .begin = send_request, .overdue = on_overdue, .answered = on_call_answered, .release = release
    };
    struct turn *turn = enqueue(queue, &type, remote_request(function, args), deadline_ms);
    turn->done = done;
    turn->arg = arg;
    const struct turn_queue_config *config = turn_queue_config(queue);
    if (!config->recipe->spec.python) {
        struct error err;
        error_set_code(&err, ERR_CONFLICT, "python_only", "this works in Python contexts only, and '%s' runs %s",
                       config->context_id, config->recipe->spec.language);
        turn_refuse(turn, &err);
    }
}

/* Code whose outcome nobody waits for */

static void on_done(struct turn *turn)
{
    turn_reply(turn, json_object());
}

static void run_first(struct turn_queue *queue, const char *code, uint64_t timeout_ms)
{
    static const struct turn_type type = {
        .is_setup = true, .begin = send_request, .overdue = on_overdue, .answered = on_done, .release = release
    };
    turn_hurry(enqueue(queue, &type, silent_request(code), clock_monotonic_ms() + timeout_ms));
}

void silent_run_first(struct turn_queue *queue, const char *code)
{
    run_first(queue, code, SNIPPET_TIMEOUT_MS);
}

/* A callback of the interrupted cell may begin its loop only now, and is then interrupted in turn. */
void silent_end_interrupt(struct turn_queue *queue)
{
    const char *code = turn_queue_config(queue)->recipe->spec.after_interrupt_code;
    if (code)
        run_first(queue, code, AFTER_INTERRUPT_MS);
}

/* The environment */

/* The recipe already holds the change, so the next kernel starts with it. */
static void leave_to_next_kernel(struct turn *turn)
{
    if (turn_queue_status(turn->queue).holds_state)
        journal_add_notice(call_of(turn)->journal, NOTICE_ENV_NEEDS_RESTART,
                           json_string("The new environment takes full effect only after the context is restarted."));
    else
        kernel_stop(turn_kernel(turn), "the kernel was replaced");
    turn_reply(turn, json_object());
}

static void begin_set_env(struct turn *turn)
{
    if (kernel_is_ours(turn_kernel(turn)))
        send_request(turn);
    else
        leave_to_next_kernel(turn);
}

static void on_env_set(struct turn *turn)
{
    struct error err;
    const json_t *value = remote_value(turn_trip(turn), &err);
    if (!value || json_get_bool(value, "needs_cold_start"))
        leave_to_next_kernel(turn);
    else
        turn_reply(turn, json_object());
}

void silent_set_env(struct turn_queue *queue, struct journal *journal, const json_t *args)
{
    static const struct turn_type type = {
        .is_setup = true, .begin = begin_set_env, .overdue = on_overdue, .answered = on_env_set, .release = release
    };
    call_of(enqueue(queue, &type, remote_request("set_env", args), 0))->journal = journal;
}
