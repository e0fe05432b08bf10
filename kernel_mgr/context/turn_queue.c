#include "kernel_mgr/context/turn_queue.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kernel_mgr/kernel/kernel_host.h"
#include "kernel_mgr/kernel/later.h"

#define NUDGE_MS 500
#define NUDGES 4
#define NUDGES_AFTER_CHILDREN 1

/* Repeated interrupts of the running round trip. */
struct nudge {
    unsigned sent;
    struct timer *timer;
    unsigned left;
    char *kill_cause; /* If set, the kernel is killed after the last. */
};

struct turn_queue {
    struct turn_queue_config config;
    uv_loop_t *loop;
    char *end_reason;
    struct kernel *kernel;
    bool holds_state;

    struct list turns;
    size_t waiting;
    struct turn *running;
    uint64_t running_since_ms;
    int64_t last_activity_us;
    struct timer *advance;
    struct round_trip trip;
    struct nudge nudge;
};

/* The queue */

static void schedule(void *arg)
{
    struct turn_queue *self = arg;
    timer_start(self->advance, 0);
}

static void stop_nudging(struct turn_queue *self)
{
    timer_stop(self->nudge.timer);
    self->nudge.left = 0;
    free(take_ptr(&self->nudge.kill_cause));
}

static void leave_queue(struct turn *turn)
{
    struct turn_queue *self = take_ptr(&turn->queue);
    timer_destroy(&turn->deadline);
    if (!self)
        return;
    if (self->running == turn) {
        self->running = NULL;
        self->last_activity_us = clock_unix_us();
        round_trip_clear(&self->trip);
        stop_nudging(self);
        fork_request_cancel(&turn->fork);
        kernel_process_destroy(&turn->spare);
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
    call_later(turn->queue->loop, deliver_refusal, refusal);
    leave_queue(turn);
}

void turn_withdraw(struct turn *turn)
{
    if (!turn->queue || turn->queue->running == turn)
        return;
    struct error err;
    error_set_code(&err, ERR_CONFLICT, "cancelled", "the call was cancelled; nothing ran");
    turn_refuse(turn, &err);
}

static void on_deadline(void *arg)
{
    struct turn *turn = arg;
    struct turn_queue *self = turn->queue;
    if (self->running != turn) {
        struct error err;
        error_set_code(&err, ERR_CONFLICT, "context_busy", "the time ran out while context '%s' was %s; nothing ran",
                       self->config.context_id, self->running ? "busy with earlier work" : "starting its kernel");
        turn_fail(turn, &err);
    } else if (turn->type->overdue && !self->end_reason) {
        turn->type->overdue(turn);
    }
}

void turn_set_deadline(struct turn *turn, uint64_t deadline_ms)
{
    timer_destroy(&turn->deadline);
    if (deadline_ms == 0)
        return;
    uint64_t now_ms = clock_monotonic_ms();
    turn->deadline = timer_new(turn->queue->loop, on_deadline, turn);
    timer_start(turn->deadline, deadline_ms > now_ms ? deadline_ms - now_ms : 0);
}

void turn_enqueue(struct turn_queue *queue, struct turn *turn, uint64_t deadline_ms)
{
    turn->queue = queue;
    list_append(&queue->turns, &turn->link);
    queue->waiting++;
    schedule(queue);
    turn_set_deadline(turn, deadline_ms);
}

struct kernel *turn_kernel(const struct turn *turn)
{
    return turn->queue->kernel;
}

int turn_send(struct turn *turn, struct jmsg *request, struct error *err)
{
    return round_trip_begin(&turn->queue->trip, turn->queue->kernel, request, turn->from_frontend, err);
}

const struct round_trip *turn_trip(const struct turn *turn)
{
    return &turn->queue->trip;
}

void turn_mark_code_sent(struct turn *turn)
{
    turn->queue->holds_state = true;
    turn->queue->running_since_ms = clock_monotonic_ms();
}

bool turn_uses_stdin(const struct turn *turn)
{
    return turn->stdin_use == STDIN_ALWAYS ||
           (turn->stdin_use == STDIN_UNLESS_OURS && !kernel_is_ours(turn->queue->kernel));
}

void turn_hurry(struct turn *turn)
{
    list_remove(&turn->link);
    list_append(turn->queue->turns.next, &turn->link);
}

void turn_follow_setup(struct turn *turn)
{
    list_remove(&turn->link);
    struct list *end = &turn->queue->turns, *place = end->next;
    while (place != end && container_of(place, struct turn, link)->type->is_setup)
        place = place->next;
    list_append(place, &turn->link);
}

void turn_wait_again(struct turn *turn)
{
    struct turn_queue *self = turn->queue;
    fork_request_cancel(&turn->fork);
    kernel_process_destroy(&turn->spare);
    self->running = NULL;
    self->waiting++;
    list_append(&self->turns, &turn->link);
    turn_follow_setup(turn);
    schedule(self);
}

/* The kernel's life */

static void on_kernel_unblocked(void *arg)
{
    struct turn_queue *self = arg;
    if (self->waiting > 0)
        schedule(self);
    self->config.events->kernel_unblocked(self->config.arg);
    if (self->running && self->running->type->kernel_ready && !self->end_reason)
        self->running->type->kernel_ready(self->running);
}

static void on_kernel_ready(void *arg)
{
    struct turn_queue *self = arg;
    self->config.events->kernel_ready(self->config.arg);
    if (kernel_is_ready(self->kernel))
        on_kernel_unblocked(self);
}

/* Returns whether the turn's answer names the cause. */
static bool tell_running_turn(struct turn_queue *self, const struct kernel_end *end)
{
    struct turn *turn = self->running;
    if (turn->type->kernel_ended)
        return turn->type->kernel_ended(turn, end);
    struct error err;
    error_set_code(&err, self->end_reason ? ERR_GONE : ERR_CONFLICT, "kernel_died", "%s", end->cause.message);
    turn_fail(turn, &err);
    return false;
}

static void log_death(const struct turn_queue *self, const char *cause, const char *detail)
{
    log_info("kernel_ended", "sandbox_id", self->config.sandbox_id, "context", self->config.context_id, "cause", cause,
             "detail", detail);
}

static void on_kernel_ended(void *arg, const struct kernel_end *end)
{
    struct turn_queue *self = arg;
    bool is_loss = self->holds_state && !(self->running && self->running->spare);
    /* The message of a failed start quotes what the kernel printed, which only its caller may see. */
    if (end->kind != KERNEL_STOPPED)
        log_death(self, end->cause.code, end->kind == KERNEL_NEVER_STARTED ? NULL : end->cause.message);
    kernel_destroy(&self->kernel);
    round_trip_clear(&self->trip);
    stop_nudging(self);
    schedule(self);
    if (is_loss)
        self->holds_state = false;
    self->config.events->kernel_ended(self->config.arg, is_loss);

    struct turn *first = list_first(&self->turns, struct turn, link);
    bool reported = false;
    if (self->running)
        reported = tell_running_turn(self, end);
    else if (end->kind == KERNEL_NEVER_STARTED && first && !first->type->needs_no_kernel)
        turn_fail(first, &end->cause);
    if (is_loss)
        self->config.events->loss_settled(self->config.arg, reported ? NULL : end->cause.message);
}

static void on_message(void *arg, enum jmsg_channel channel, struct jmsg *message)
{
    struct turn_queue *self = arg;
    self->config.events->message(self->config.arg, channel, message, round_trip_owns(&self->trip, message));
    if (round_trip_owns(&self->trip, message) && self->running->type->message)
        self->running->type->message(self->running, channel, message);
    if (round_trip_hear(&self->trip, channel, message) && !self->end_reason)
        self->running->type->answered(self->running);
}

static void on_text(void *arg, enum output_stream stream, const char *text, size_t size)
{
    struct turn_queue *self = arg;
    struct turn *turn = self->running;
    bool taken = turn && turn->type->text && turn->type->text(turn, stream, text, size);
    self->config.events->text(self->config.arg, stream, text, size, taken);
}

static void on_dropped(void *arg, const char *reason)
{
    struct turn_queue *self = arg;
    self->config.events->dropped(self->config.arg, reason);
    if (self->running && self->running->type->dropped)
        self->running->type->dropped(self->running);
}

static struct kernel_config kernel_config_of(struct turn_queue *self)
{
    static const struct kernel_events events = { .ready = on_kernel_ready,
                                                 .unblocked = on_kernel_unblocked,
                                                 .signalled = schedule,
                                                 .message = on_message,
                                                 .text = on_text,
                                                 .dropped = on_dropped,
                                                 .ended = on_kernel_ended };
    return (struct kernel_config){ self->config.host, self->config.jail, self->config.recipe, &events, self };
}

void turn_adopt(struct turn *turn, struct kernel_process *parked)
{
    struct turn_queue *self = turn->queue;
    struct kernel_config config = kernel_config_of(self);
    round_trip_clear(&self->trip);
    stop_nudging(self);
    self->kernel = kernel_resume(&config, parked, self->kernel);
    self->holds_state = true;
    self->config.events->kernel_replaced(self->config.arg);
}

/* Runs once the kernel's last output is in, so that a running cell has had its answer. */
static void finish_closing(struct turn_queue *self)
{
    if (self->running) {
        struct error err;
        error_set(&err, ERR_GONE, "%s", self->end_reason);
        turn_fail(self->running, &err);
    }
    self->config.events->closed(self->config.arg);
    round_trip_free(&self->trip);
    stop_nudging(self);
    timer_destroy(&self->nudge.timer);
    timer_destroy(&self->advance);
    free(self->end_reason);
    free(self);
}

static bool can_begin(struct turn_queue *self, const struct turn *turn)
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
    struct turn_queue *self = arg;
    if (self->end_reason && !self->kernel) {
        finish_closing(self);
        return;
    }
    /* What was printed before the turn is not its output. */
    if (!self->running && kernel_is_ready(self->kernel))
        kernel_drain(self->kernel);
    struct turn *turn = list_first(&self->turns, struct turn, link);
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
    struct turn_queue *self = arg;
    if (self->nudge.left > 0) {
        /* One that comes before the kernel has begun is lost, however late that is. Only a kill keeps to its time. */
        self->nudge.left -= self->nudge.kill_cause || self->trip.begun || !self->trip.request;
        if (self->trip.request && !self->trip.reply) {
            if (self->running->interrupts++ == 0)
                self->running->first_interrupt_ms = clock_monotonic_ms();
            kernel_interrupt(self->kernel, self->nudge.sent++);
        }
        /* The kernel may be waiting for a child that ignores interrupts. */
        if (self->nudge.kill_cause && self->nudge.left == NUDGES_AFTER_CHILDREN)
            kernel_kill_new_children(self->kernel);
        timer_start(self->nudge.timer, NUDGE_MS);
    } else if (self->nudge.kill_cause && self->trip.reply && !self->end_reason) {
        /* The code has ended, and only its output is still on the way: no reason to lose the variables. */
        self->trip.lost_idle = true;
        self->running->type->answered(self->running);
    } else if (self->nudge.kill_cause && kernel_is_ready(self->kernel)) {
        kernel_host_count_death(self->config.host, "timeout");
        log_death(self, "timeout", self->nudge.kill_cause);
        kernel_stop(self->kernel, self->nudge.kill_cause);
    }
}

bool turn_is_insisting(const struct turn *turn)
{
    return turn->queue->nudge.kill_cause;
}

void turn_insist(struct turn *turn, const char *kill_cause)
{
    struct turn_queue *self = turn->queue;
    if (self->nudge.kill_cause)
        return;
    self->nudge.kill_cause = xstrdup(kill_cause);
    self->nudge.left = NUDGES;
    self->nudge.sent = 0;
    nudge(self);
}

/* Kernels ignore an interrupt that comes before the code runs, so an early one is repeated. A later one is not: the
 * code may be tidying up after it. */
bool turn_queue_interrupt(struct turn_queue *self)
{
    if (!self->running || !self->running->type->answered)
        return false;
    if (self->nudge.kill_cause)
        return true;
    bool early = !self->trip.begun || clock_monotonic_ms() - self->running_since_ms < NUDGE_MS;
    self->nudge.left = early ? NUDGES : 1 + self->config.recipe->spec.signal_first;
    self->nudge.sent = 0;
    nudge(self);
    return true;
}

/* Making, starting and ending */

struct turn_queue *turn_queue_new(const struct turn_queue_config *config)
{
    uv_loop_t *loop = kernel_host_shared(config->host)->loop;
    struct turn_queue *self = xnew(struct turn_queue);
    *self = (struct turn_queue){ .config = *config,
                                 .loop = loop,
                                 .last_activity_us = clock_unix_us(),
                                 .advance = timer_new(loop, advance, self),
                                 .nudge.timer = timer_new(loop, nudge, self) };
    round_trip_init(&self->trip, loop);
    list_init(&self->turns);
    return self;
}

static void stop_kernel(struct turn_queue *self, const char *cause)
{
    if (self->running)
        kernel_process_destroy(&self->running->spare);
    if (self->kernel)
        kernel_stop(self->kernel, cause);
}

void turn_queue_discard_kernel(struct turn_queue *self, const char *cause)
{
    self->holds_state = false;
    stop_kernel(self, cause);
}

void turn_queue_close(struct turn_queue *self, const char *reason)
{
    self->end_reason = xstrdup(reason);
    if (self->running)
        fork_request_cancel(&self->running->fork);
    stop_kernel(self, reason);
    struct error err;
    error_set(&err, ERR_GONE, "%s; nothing ran", reason);
    list_each (turn, &self->turns, struct turn, link)
        turn_refuse(turn, &err);
    schedule(self);
}

const char *turn_queue_end_reason(const struct turn_queue *self)
{
    return self->end_reason;
}

const struct turn_queue_config *turn_queue_config(const struct turn_queue *self)
{
    return &self->config;
}

struct turn_queue_status turn_queue_status(struct turn_queue *self)
{
    return (struct turn_queue_status){ self->kernel,  self->running,     &self->turns,
                                       self->waiting, self->holds_state, self->last_activity_us };
}
