#include "kernel_mgr/context/context.h"

#include "base/json.h"
#include "base/memory.h"
#include "kernel_mgr/context/checkpoints.h"
#include "kernel_mgr/context/saves.h"
#include "kernel_mgr/context/silent_call.h"
#include "kernel_mgr/kernel/kernel_host.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define NOTICE_BYTES 4096
#define MAX_REPLACEMENTS 4
#define UNUSED_MS 2000
#define MAX_KERNEL_INFO_BYTES 65536

struct context {
    char *id, *sandbox_id;
    struct recipe recipe;
    struct turn_queue *queue;
    struct journal journal;
    struct frontends *frontends;
    struct checkpoints checkpoints;
    struct saves *saves;
    bool stands_by;
    unsigned ends_since_ready; /* Of kernels. All but the first were still starting. */
    struct timer *unused;      /* Runs from the end of standing by. */
};

/* What the kernel does */

static void ignore_answer(void *arg, json_t *reply, const struct error *err)
{
    (void)arg, (void)reply, (void)err;
}

static void prefetch(struct context *self)
{
    silent_call(self->queue, "prefetch", NULL, 0, ignore_answer, NULL);
}

static void on_kernel_ready(void *arg)
{
    struct context *self = arg;
    if (self->recipe.spec.init_code)
        silent_run_first(self->queue, self->recipe.spec.init_code);
    saves_note_kernel_ready(self->saves);
    frontends_tell(self->frontends, CONTEXT_KERNEL_READY);
    self->ends_since_ready = 0;
}

static void on_kernel_unblocked(void *arg)
{
    frontends_flush(context_frontends(arg));
}

static void on_kernel_replaced(void *arg)
{
    saves_note_kernel_replaced(context_saves(arg));
    frontends_tell(context_frontends(arg), CONTEXT_KERNEL_REPLACED);
}

static void on_kernel_ended(void *arg, bool is_loss)
{
    struct context *self = arg;
    frontends_flush(self->frontends);
    if (is_loss)
        saves_note_loss(self->saves);
    const struct turn *running = turn_queue_status(self->queue).running;
    if (!turn_queue_end_reason(self->queue) && !(running && running->spare))
        frontends_tell(self->frontends, CONTEXT_KERNEL_LOST);
    /* A replacement may be killed too, but a kernel that cannot start is not tried for ever. */
    if (self->stands_by && self->ends_since_ready++ < MAX_REPLACEMENTS && !turn_queue_end_reason(self->queue))
        prefetch(self);
}

static void on_loss_settled(void *arg, const char *untold_cause)
{
    struct context *self = arg;
    if (!untold_cause)
        saves_offer_kept(self->saves);
    else if (saves_will_load(self->saves))
        context_add_notice(self, NOTICE_KERNEL_RECOVERED,
                           "The kernel ended before this call (%s), and a new one was given the saved variables.",
                           untold_cause);
    else
        context_add_notice(self, NOTICE_VARIABLES_LOST, "The context's variables were lost before this call: %s.",
                           untold_cause);
    /* A frontend waits for the next kernel, and would not ask for it. */
    if (frontends_are_attached(self->frontends) && !turn_queue_end_reason(self->queue))
        context_start(self, NULL, NULL);
}

static bool answers_session(const struct jmsg *message, const char *name)
{
    const char *session = json_get_text(message->parent, "session");
    return session && strcmp(session, name) == 0;
}

/* A widget's callback or a debugger can change variables too. */
static bool answers_code_outside_cells(const struct jmsg *message)
{
    const char *type = json_get_text(message->parent, "msg_type");
    return type && (strcmp(type, "comm_msg") == 0 || strcmp(type, "debug_request") == 0);
}

static void keep_kernel_info(struct context *self, struct jmsg *message)
{
    if (!jmsg_is(message, "kernel_info_reply") || jmsg_size(message) > MAX_KERNEL_INFO_BYTES)
        return;
    json_decref(self->journal.kernel_info);
    self->journal.kernel_info = json_incref(message->content);
}

static void on_message(void *arg, enum jmsg_channel channel, struct jmsg *message, bool taken)
{
    struct context *self = arg;
    bool from_api = answers_session(message, API_SESSION);
    if (jmsg_is_status(message, "idle") && answers_code_outside_cells(message))
        saves_note_change(self->saves);
    if (answers_session(message, HOUSEKEEPING_SESSION))
        keep_kernel_info(self, message);
    else if (channel == JMSG_IOPUB || !from_api)
        frontends_show(self->frontends, channel, message);
    if (!taken && from_api && channel == JMSG_IOPUB)
        journal_add_stray_message(&self->journal, message);
}

static void on_text(void *arg, enum output_stream stream, const char *text, size_t size, bool taken)
{
    struct context *self = arg;
    frontends_show_text(self->frontends, stream, text, size);
    if (!taken && !frontends_spoke_last(self->frontends))
        clip_append(&self->journal.stray_output, text, size);
}

static void on_dropped(void *arg, const char *reason)
{
    struct context *self = arg;
    if (!frontends_spoke_last(self->frontends))
        context_add_notice(self, NOTICE_MESSAGE_DROPPED, "A message from the kernel was dropped: %s.", reason);
}

/* Making, starting and ending */

static void on_closed(void *arg)
{
    struct context *self = arg;
    frontends_destroy(&self->frontends);
    saves_destroy(&self->saves);
    journal_free(&self->journal);
    recipe_free(&self->recipe);
    free(self->id);
    free(self->sandbox_id);
    free(self);
}

struct context *context_new(struct kernel_host *host, struct jail *jail, const struct context_config *config)
{
    static const struct turn_queue_events events = { .kernel_ready = on_kernel_ready,
                                                     .kernel_unblocked = on_kernel_unblocked,
                                                     .kernel_replaced = on_kernel_replaced,
                                                     .kernel_ended = on_kernel_ended,
                                                     .loss_settled = on_loss_settled,
                                                     .message = on_message,
                                                     .text = on_text,
                                                     .dropped = on_dropped,
                                                     .closed = on_closed };
    struct context *self = xnew(struct context);
    self->id = xstrdup(config->id);
    self->sandbox_id = xstrdup(config->sandbox_id);
    recipe_init(&self->recipe, config->spec, config->jail_spec, config->cwd, config->env);
    journal_init(&self->journal, kernel_host_shared(host)->history_bytes);
    self->queue = turn_queue_new(
        &(struct turn_queue_config){ host, jail, self->id, self->sandbox_id, &self->recipe, &events, self });
    self->frontends = frontends_new(self->queue);
    self->saves = saves_new(self->queue, &self->journal);
    self->checkpoints = (struct checkpoints){ .context_id = self->id, .journal = &self->journal };
    list_init(&self->checkpoints.all);
    return self;
}

void context_destroy(struct context **self, const char *reason)
{
    struct context *context = take_ptr(self);
    if (!context)
        return;
    timer_destroy(&context->unused);
    saves_close(context->saves);
    turn_queue_close(context->queue, reason);
    checkpoints_clear(&context->checkpoints);
}

static void answer_with_generation(struct turn *turn)
{
    const struct context *self = turn_queue_config(turn->queue)->arg;
    turn_reply(turn, json_pack("{s:I}", "generation", (json_int_t)self->journal.generation));
}

static struct turn *await_kernel(struct context *self, context_done_fn *done, void *arg)
{
    static const struct turn_type type = { .is_setup = true, .begin = answer_with_generation };
    struct turn *turn = xnew(struct turn);
    *turn = (struct turn){ .type = &type, .done = done, .arg = arg };
    turn_enqueue(self->queue, turn, 0);
    return turn;
}

void context_start(struct context *self, context_done_fn *done, void *arg)
{
    await_kernel(self, done, arg);
}

/* Any request has the kernel give back, a little later, the pages that it copied in advance. */
static void on_unused(void *arg)
{
    struct context *self = arg;
    struct turn_queue_status status = turn_queue_status(self->queue);
    timer_destroy(&self->unused);
    if (kernel_is_ready(status.kernel) && !status.holds_state && !status.running && !status.waiting)
        silent_run_first(self->queue, "");
}

void context_stand_by(struct context *self, bool stands_by)
{
    if (stands_by == self->stands_by)
        return;
    self->stands_by = stands_by;
    if (stands_by) {
        prefetch(self);
    } else if (!self->unused) {
        self->unused = timer_new(kernel_host_shared(turn_queue_config(self->queue)->host)->loop, on_unused, self);
        timer_start(self->unused, UNUSED_MS);
    }
}

void context_restart(struct context *self, context_done_fn *done, void *arg)
{
    journal_lose_state(&self->journal);
    saves_forget(self->saves);
    turn_queue_discard_kernel(self->queue, "the context was restarted");
    turn_hurry(await_kernel(self, done, arg));
}

/* Requests */

bool context_interrupt(struct context *self)
{
    return turn_queue_interrupt(self->queue);
}

void context_add_notice(struct context *self, enum notice_code code, const char *format, ...)
{
    char text[NOTICE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    journal_add_notice(&self->journal, code, json_text(text));
}

void context_set_env(struct context *self, const json_t *env, const char *cwd)
{
    json_auto_t *before = recipe_env(&self->recipe);
    json_object_update(self->recipe.env, (json_t *)env);
    json_auto_t *after = recipe_env(&self->recipe);
    bool moves = cwd && strcmp(cwd, self->recipe.cwd) != 0;
    if (moves) {
        free(self->recipe.cwd);
        self->recipe.cwd = xstrdup(cwd);
    }
    if (!turn_queue_status(self->queue).kernel || (!moves && json_equal(before, after)))
        return;
    json_auto_t *args = json_pack("{s:O, s:o*}", "env", self->recipe.env, "cwd", moves ? json_text(cwd) : NULL);
    silent_set_env(self->queue, &self->journal, args);
}

void context_call(struct context *self, const char *function, const json_t *args, uint64_t deadline_ms,
                  context_done_fn *done, void *arg)
{
    silent_call(self->queue, function, args, deadline_ms, done, arg);
}

void context_observe(struct context *self, struct context_observer *observer)
{
    frontends_add(self->frontends, observer);
}

int context_send(struct context *self, enum jmsg_channel channel, struct jmsg *message, struct error *err)
{
    int sent = frontends_send(self->frontends, channel, message, err);
    /* The kernel's end is then no crash to recover from; and until it ends, no save matches it. */
    if (sent >= 0 && jmsg_is(message, "shutdown_request")) {
        saves_forget(self->saves);
        saves_note_change(self->saves);
    }
    if (sent > 0)
        context_start(self, NULL, NULL);
    return sent < 0 ? -1 : 0;
}

/* Facts */

static enum context_state state_of(const struct turn_queue_status *status)
{
    if (status->kernel && !kernel_is_starting(status->kernel))
        return status->running ? CONTEXT_BUSY : CONTEXT_IDLE;
    return status->kernel || status->running || status->waiting ? CONTEXT_STARTING : CONTEXT_STOPPED;
}

struct context_info context_info(const struct context *self)
{
    struct turn_queue_status status = turn_queue_status(self->queue);
    return (struct context_info){ .id = self->id,
                                  .language = self->recipe.spec.language,
                                  .cwd = self->recipe.cwd,
                                  .state = state_of(&status),
                                  .generation = self->journal.generation,
                                  .execution_count = self->journal.execution_count,
                                  .last_activity_us = status.last_activity_us,
                                  .waiting = status.waiting };
}

json_t *context_describe(const struct context *self)
{
    static const char *const names[] = {
        [CONTEXT_STOPPED] = "stopped", [CONTEXT_STARTING] = "starting", [CONTEXT_IDLE] = "idle", [CONTEXT_BUSY] = "busy"
    };
    struct context_info info = context_info(self);
    int64_t saved_count = saves_count(self->saves);
    return json_pack("{s:s, s:s, s:o, s:s, s:I, s:I, s:o}", "context_id", info.id, "language", info.language, "cwd",
                     json_text(info.cwd), "state", names[info.state], "generation", (json_int_t)info.generation,
                     "execution_count", (json_int_t)info.execution_count, "saved_count",
                     saved_count < 0 ? json_null() : json_integer(saved_count));
}

const struct kernel_spec *context_spec(const struct context *self)
{
    return &self->recipe.spec;
}

const struct history *context_history(const struct context *self)
{
    return self->journal.history;
}

const json_t *context_kernel_info(const struct context *self)
{
    return self->journal.kernel_info;
}

struct turn_queue *context_queue(struct context *self)
{
    return self->queue;
}

struct journal *context_journal(struct context *self)
{
    return &self->journal;
}

struct frontends *context_frontends(struct context *self)
{
    return self->frontends;
}

struct checkpoints *context_checkpoints(struct context *self)
{
    return &self->checkpoints;
}

struct saves *context_saves(const struct context *self)
{
    return self->saves;
}
