#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "kernel_mgr/context/context_internals.h"
#include "kernel_mgr/kernel/later.h"

#define STRAY_OUTPUT_BYTES 2000
#define NUDGE_MS 500
#define NUDGES 4
#define NUDGES_AFTER_CHILDREN 1

/* The queue */

static void schedule(void *arg)
{
    struct context *self = arg;
    timer_start(self->advance, 0);
}

static void stop_nudging(struct context *self)
{
    timer_stop(self->nudge.timer);
    self->nudge.left = 0;
    free(take_ptr(&self->nudge.kill_cause));
}

static void leave_queue(struct turn *turn)
{
    struct context *self = take_ptr(&turn->context);
    timer_destroy(&turn->deadline);
    if (!self)
        return;
    if (self->running == turn) {
        self->running = NULL;
        self->last_activity_us = clock_unix_us();
        round_trip_clear(&self->trip);
        stop_nudging(self);
        fork_request_cancel(&self->fork);
        kernel_process_destroy(&self->spare);
    } else {
        list_remove(&turn->link);
        self->waiting--;
    }
    if (self->waiting > 0 || self->end_reason)
        schedule(self);
}

static void end_turn(struct turn *turn, json_t *reply, const struct error *err)
{
    leave_queue(turn);
    if (turn->done)
        turn->done(turn->arg, reply, err);
    if (turn->type->release)
        turn->type->release(turn);
    free(turn);
}

void turn_reply(struct turn *turn, json_t *reply)
{
    end_turn(turn, reply, NULL);
    json_decref(reply);
}

void turn_fail(struct turn *turn, const struct error *err)
{
    end_turn(turn, NULL, err);
}

struct refusal {
    struct turn *turn;
    struct error err;
};

static void deliver_refusal(void *arg)
{
    auto_free struct refusal *refusal = arg;
    turn_fail(refusal->turn, &refusal->err);
}

void turn_refuse(struct turn *turn, const struct error *err)
{
    struct refusal *refusal = xnew(struct refusal);
    *refusal = (struct refusal){ turn, *err };
    call_later(turn->context->loop, deliver_refusal, refusal);
    leave_queue(turn);
}

void turn_withdraw(struct turn *turn)
{
    if (!turn->context || turn->context->running == turn)
        return;
    struct error err;
    error_set_code(&err, ERR_CONFLICT, "cancelled", "the call was cancelled; nothing ran");
    turn_refuse(turn, &err);
}

static void on_deadline(void *arg)
{
    struct turn *turn = arg;
    struct context *self = turn->context;
    if (self->running != turn) {
        struct error err;
        error_set_code(&err, ERR_CONFLICT, "context_busy", "the time ran out while context '%s' was %s; nothing ran",
                       self->id, self->running ? "busy with earlier work" : "starting its kernel");
        turn_fail(turn, &err);
    } else if (turn->type->overdue && !self->end_reason) {
        turn->type->overdue(turn);
    }
}

void turn_enqueue(struct context *context, struct turn *turn, uint64_t deadline_ms)
{
    turn->context = context;
    list_append(&context->queue, &turn->link);
    context->waiting++;
    schedule(context);
    if (deadline_ms == 0)
        return;
    uint64_t now_ms = clock_monotonic_ms();
    turn->deadline = timer_new(context->loop, on_deadline, turn);
    timer_start(turn->deadline, deadline_ms > now_ms ? deadline_ms - now_ms : 0);
}

bool turn_uses_stdin(const struct turn *turn)
{
    return turn->stdin_use == STDIN_ALWAYS ||
           (turn->stdin_use == STDIN_UNLESS_OURS && !kernel_is_ours(turn->context->kernel));
}

void turn_hurry(struct turn *turn)
{
    list_remove(&turn->link);
    list_append(turn->context->queue.next, &turn->link);
}

/* The kernel's life */

static void lose_state(struct context *self)
{
    self->generation++;
    self->execution_count = 0;
    self->state_lost = true;
    self->holds_state = false;
    history_note(self->history, "The kernel restarted here, and its variables were lost.");
}

static void on_kernel_unblocked(void *arg)
{
    struct context *self = arg;
    if (self->waiting > 0)
        schedule(self);
    context_flush_held(self);
    if (self->running && self->running->type->kernel_ready && !self->end_reason)
        self->running->type->kernel_ready(self->running);
}

static void on_kernel_ready(void *arg)
{
    struct context *self = arg;
    if (self->recipe.spec.init_code)
        context_run_first(self, self->recipe.spec.init_code);
    observers_tell(self, CONTEXT_KERNEL_READY);
    if (kernel_is_ready(self->kernel))
        on_kernel_unblocked(self);
}

/* Returns whether the turn's answer names the cause. */
static bool tell_running_turn(struct context *self, const struct kernel_end *end)
{
    struct turn *turn = self->running;
    if (turn->type->kernel_ended)
        return turn->type->kernel_ended(turn, end);
    struct error err;
    error_set_code(&err, self->end_reason ? ERR_GONE : ERR_CONFLICT, "kernel_died", "%s", end->cause.message);
    turn_fail(turn, &err);
    return false;
}

static void log_death(const struct context *self, const char *cause, const char *detail)
{
    log_info("kernel_ended", "sandbox_id", self->sandbox_id, "context", self->id, "cause", cause, "detail", detail);
}

static void on_kernel_ended(void *arg, const struct kernel_end *end)
{
    struct context *self = arg;
    bool is_loss = self->holds_state && !self->spare;
    /* The message of a failed start quotes what the kernel printed, which only its caller may see. */
    if (end->kind != KERNEL_STOPPED)
        log_death(self, end->cause.code, end->kind == KERNEL_NEVER_STARTED ? NULL : end->cause.message);
    kernel_destroy(&self->kernel);
    round_trip_clear(&self->trip);
    stop_nudging(self);
    schedule(self);
    context_flush_held(self);
    if (is_loss)
        lose_state(self);
    if (!self->end_reason && !self->spare)
        observers_tell(self, CONTEXT_KERNEL_LOST);

    struct turn *first = list_first(&self->queue, struct turn, link);
    bool reported = false;
    if (self->running)
        reported = tell_running_turn(self, end);
    else if (end->kind == KERNEL_NEVER_STARTED && first && !first->type->needs_no_kernel)
        turn_fail(first, &end->cause);
    if (is_loss && !reported)
        context_add_notice(self, NOTICE_VARIABLES_LOST, "The context's variables were lost before this call: %s.",
                           end->cause.message);
    /* A frontend waits for the next kernel, and would not ask for it. */
    if (is_loss && !list_empty(&self->observers) && !self->end_reason)
        context_start(self, NULL, NULL);
}

static struct kernel_config kernel_config_of(struct context *self)
{
    static const struct kernel_events events = { .ready = on_kernel_ready,
                                                 .unblocked = on_kernel_unblocked,
                                                 .signalled = schedule,
                                                 .message = context_on_message,
                                                 .text = context_on_text,
                                                 .dropped = context_on_dropped,
                                                 .ended = on_kernel_ended };
    return (struct kernel_config){ self->host, self->jail, &self->recipe, &events, self };
}

void context_adopt(struct context *self, struct kernel_process *parked)
{
    struct kernel_config config = kernel_config_of(self);
    round_trip_clear(&self->trip);
    stop_nudging(self);
    self->kernel = kernel_resume(&config, parked, self->kernel);
    self->holds_state = true;
    observers_tell(self, CONTEXT_KERNEL_REPLACED);
}

/* Runs once the kernel's last output is in, so that a running cell has had its answer. */
static void finish_destroying(struct context *self)
{
    if (self->running) {
        struct error err;
        error_set(&err, ERR_GONE, "%s", self->end_reason);
        turn_fail(self->running, &err);
    }
    observers_tell(self, CONTEXT_ENDED);
    context_flush_held(self);
    round_trip_free(&self->trip);
    stop_nudging(self);
    timer_destroy(&self->nudge.timer);
    timer_destroy(&self->advance);
    history_destroy(&self->history);
    jmsg_unref(&self->last_request);
    json_decref(self->kernel_info);
    notices_free(&self->notices);
    clip_free(&self->stray_output);
    recipe_free(&self->recipe);
    free(self->end_reason);
    free(self->id);
    free(self->sandbox_id);
    free(self);
}

static bool can_begin(struct context *self, const struct turn *turn)
{
    if (turn->type->needs_no_kernel)
        return true;
    if (!self->kernel) {
        struct kernel_config config = kernel_config_of(self);
        self->kernel = kernel_launch(&config);
    }
    return kernel_is_ready(self->kernel) && !kernel_has_signals_on_the_way(self->kernel) &&
           (!turn_uses_stdin(turn) || kernel_settle_channel(self->kernel, JMSG_STDIN));
}

static void advance(void *arg)
{
    struct context *self = arg;
    if (self->end_reason && !self->kernel) {
        finish_destroying(self);
        return;
    }
    /* What was printed before the turn is not its output. */
    if (!self->running && kernel_is_ready(self->kernel))
        kernel_drain(self->kernel);
    struct turn *turn = list_first(&self->queue, struct turn, link);
    if (self->running || !turn || !can_begin(self, turn))
        return;
    list_remove(&turn->link);
    self->waiting--;
    self->running = turn;
    self->running_since_ms = clock_monotonic_ms();
    self->last_activity_us = clock_unix_us();
    turn->type->begin(turn);
}

/* Interrupts */

static void nudge(void *arg)
{
    struct context *self = arg;
    if (self->nudge.left > 0) {
        self->nudge.left--;
        if (self->trip.request && !self->trip.reply)
            kernel_interrupt(self->kernel, self->nudge.sent++);
        /* The kernel may be waiting for a child that ignores interrupts. */
        if (self->nudge.kill_cause && self->nudge.left == NUDGES_AFTER_CHILDREN)
            kernel_kill_new_children(self->kernel);
        timer_start(self->nudge.timer, NUDGE_MS);
    } else if (self->nudge.kill_cause && self->trip.reply && !self->end_reason) {
        /* The code has ended, and only its output is still on the way: no reason to lose the variables. */
        self->trip.lost_idle = true;
        self->running->type->answered(self->running);
    } else if (self->nudge.kill_cause && kernel_is_ready(self->kernel)) {
        kernel_host_count_death(self->host, "timeout");
        log_death(self, "timeout", self->nudge.kill_cause);
        kernel_stop(self->kernel, self->nudge.kill_cause);
    }
}

void context_insist(struct context *self, const char *kill_cause)
{
    if (self->nudge.kill_cause)
        return;
    self->nudge.kill_cause = xstrdup(kill_cause);
    self->nudge.left = NUDGES;
    self->nudge.sent = 0;
    nudge(self);
}

/* Kernels ignore an interrupt that comes before the code runs, so an early one is repeated. A later one is not: the
 * code may be tidying up after it. */
bool context_interrupt(struct context *self)
{
    if (!self->running || !self->running->type->answered)
        return false;
    if (self->nudge.kill_cause)
        return true;
    bool early = !self->trip.begun || clock_monotonic_ms() - self->running_since_ms < NUDGE_MS;
    self->nudge.left = early ? NUDGES : 1 + self->recipe.spec.signal_first;
    self->nudge.sent = 0;
    nudge(self);
    return true;
}

/* Making, starting and ending */

struct context *context_new(struct kernel_host *host, struct jail *jail, const struct context_config *config)
{
    struct context *self = xnew(struct context);
    *self = (struct context){ .loop = kernel_host_shared(host)->loop,
                              .host = host,
                              .jail = jail,
                              .id = xstrdup(config->id),
                              .sandbox_id = config->sandbox_id ? xstrdup(config->sandbox_id) : NULL,
                              .generation = 1,
                              .last_activity_us = clock_unix_us(),
                              .advance = timer_new(kernel_host_shared(host)->loop, advance, self),
                              .nudge.timer = timer_new(kernel_host_shared(host)->loop, nudge, self),
                              .history = history_new(kernel_host_shared(host)->history_bytes),

                              .stray_output.limit = STRAY_OUTPUT_BYTES };
    recipe_init(&self->recipe, config->spec, config->jail_spec, config->cwd, config->env);
    round_trip_init(&self->trip, self->loop);
    list_init(&self->queue);
    list_init(&self->checkpoints);
    list_init(&self->observers);
    list_init(&self->held_messages);
    return self;
}

static void stop_kernel(struct context *self, const char *cause)
{
    kernel_process_destroy(&self->spare);
    if (self->kernel)
        kernel_stop(self->kernel, cause);
}

void context_destroy(struct context **self, const char *reason)
{
    struct context *context = take_ptr(self);
    if (!context)
        return;
    context->end_reason = xstrdup(reason);
    fork_request_cancel(&context->fork);
    context_drop_checkpoints(context);
    stop_kernel(context, reason);
    struct error err;
    error_set(&err, ERR_GONE, "%s; nothing ran", reason);
    list_each (turn, &context->queue, struct turn, link)
        turn_refuse(turn, &err);
    schedule(context);
}

static void answer_with_generation(struct turn *turn)
{
    turn_reply(turn, json_pack("{s:I}", "generation", (json_int_t)turn->context->generation));
}

static struct turn *await_kernel(struct context *self, context_done_fn *done, void *arg)
{
    static const struct turn_type type = { .begin = answer_with_generation };
    struct turn *turn = xnew(struct turn);
    *turn = (struct turn){ .type = &type, .done = done, .arg = arg };
    turn_enqueue(self, turn, 0);
    return turn;
}

void context_start(struct context *self, context_done_fn *done, void *arg)
{
    await_kernel(self, done, arg);
}

void context_restart(struct context *self, context_done_fn *done, void *arg)
{
    lose_state(self);
    stop_kernel(self, "the context was restarted");
    turn_hurry(await_kernel(self, done, arg));
}

/* Facts */

static enum context_state state_of(const struct context *self)
{
    if (self->kernel && !kernel_is_starting(self->kernel))
        return self->running ? CONTEXT_BUSY : CONTEXT_IDLE;
    return self->kernel || self->running || self->waiting ? CONTEXT_STARTING : CONTEXT_STOPPED;
}

struct context_info context_info(const struct context *self)
{
    return (struct context_info){ .id = self->id,
                                  .language = self->recipe.spec.language,
                                  .cwd = self->recipe.cwd,
                                  .state = state_of(self),
                                  .generation = self->generation,
                                  .execution_count = self->execution_count,
                                  .last_activity_us = self->last_activity_us,
                                  .waiting = self->waiting };
}

json_t *context_describe(const struct context *self)
{
    static const char *const names[] = {
        [CONTEXT_STOPPED] = "stopped", [CONTEXT_STARTING] = "starting", [CONTEXT_IDLE] = "idle", [CONTEXT_BUSY] = "busy"
    };
    struct context_info info = context_info(self);
    return json_pack("{s:s, s:s, s:o, s:s, s:I, s:I}", "context_id", info.id, "language", info.language, "cwd",
                     json_text(info.cwd), "state", names[info.state], "generation", (json_int_t)info.generation,
                     "execution_count", (json_int_t)info.execution_count);
}

const struct kernel_spec *context_spec(const struct context *self)
{
    return &self->recipe.spec;
}

const struct history *context_history(const struct context *self)
{
    return self->history;
}

const json_t *context_kernel_info(const struct context *self)
{
    return self->kernel_info;
}
