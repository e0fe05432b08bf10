#include "kernel_mgr/context/copies.h"

#include "base/json.h"
#include "base/memory.h"
#include "kernel_mgr/context/checkpoints.h"
#include "kernel_mgr/kernel/kernel_host.h"

/* Any turn of this file. A fork takes two, one in each context, and they know each other as `partner`. */
struct copying {
    struct turn turn;
    struct context *context;
    struct copying *partner;
    char *checkpoint_id;
    int64_t execution_count;
    uint64_t history_place;
    struct notices notices;
    bool adopted; /* The copy has become this context's kernel, and is starting. */
};

static struct copying *copying_of(struct turn *turn)
{
    return container_of(turn, struct copying, turn);
}

static void release(struct turn *turn)
{
    struct copying *self = copying_of(turn);
    if (self->partner)
        self->partner->partner = NULL;
    free(self->checkpoint_id);
    notices_free(&self->notices);
}

static struct copying *enqueue(struct context *context, const struct turn_type *type, uint64_t deadline_ms,
                               context_done_fn *done, void *arg)
{
    struct copying *self = xnew(struct copying);
    self->turn = (struct turn){ .type = type, .done = done, .arg = arg };
    self->context = context;
    turn_enqueue(context_queue(context), &self->turn, deadline_ms);
    return self;
}

static void fork_kernel(struct turn *turn, fork_done_fn *done)
{
    struct error err;
    turn->fork = kernel_fork(turn_kernel(turn), done, copying_of(turn), &err);
    if (!turn->fork)
        turn_fail(turn, &err);
}

/* The end of the kernel that is being replaced is no reason to fail. */
static bool on_kernel_ended(struct turn *turn, const struct kernel_end *end)
{
    if (copying_of(turn)->adopted)
        turn_fail(turn, &end->cause);
    return false;
}

/* Checkpoints */

static void on_checkpoint_made(void *arg, struct kernel_process *child, const struct notices *notices,
                               const struct error *err)
{
    struct copying *self = arg;
    self->turn.fork = NULL;
    if (err) {
        turn_fail(&self->turn, err);
        return;
    }
    struct checkpoint *checkpoint = checkpoints_add(context_checkpoints(self->context), child, notices);
    turn_reply(&self->turn, notices_put(notices, checkpoint_describe(checkpoint)));
}

static void begin_checkpoint(struct turn *turn)
{
    fork_kernel(turn, on_checkpoint_made);
}

static const struct turn_type checkpoint_type = { .begin = begin_checkpoint, .release = release };

struct turn *context_checkpoint(struct context *self, uint64_t deadline_ms, context_done_fn *done, void *arg)
{
    return &enqueue(self, &checkpoint_type, deadline_ms, done, arg)->turn;
}

json_t *context_list_checkpoints(struct context *self)
{
    json_t *list = json_array();
    list_each (checkpoint, &context_checkpoints(self)->all, struct checkpoint, link)
        json_array_append_new(list, checkpoint_describe(checkpoint));
    return list;
}

int context_delete_checkpoint(struct context *self, const char *checkpoint_id, struct error *err)
{
    struct checkpoint *checkpoint = checkpoints_find(context_checkpoints(self), checkpoint_id, err);
    if (!checkpoint)
        return -1;
    checkpoint_free(checkpoint);
    return 0;
}

size_t context_checkpoint_count(struct context *self)
{
    struct turn_queue_status status = turn_queue_status(context_queue(self));
    size_t count = status.running && status.running->type == &checkpoint_type;
    list_each (turn, status.waiting_turns, struct turn, link)
        count += turn->type == &checkpoint_type;
    list_each (checkpoint, &context_checkpoints(self)->all, struct checkpoint, link)
        count++;
    return count;
}

/* Rollbacks */

static void on_checkpoint_copied(void *arg, struct kernel_process *child, const struct notices *notices,
                                 const struct error *err)
{
    (void)notices;
    struct copying *self = arg;
    self->turn.fork = NULL;
    if (err) {
        turn_fail(&self->turn, err);
        return;
    }
    self->adopted = true;
    context_journal(self->context)->execution_count = self->execution_count;
    history_return_to(context_journal(self->context)->history, self->history_place);
    turn_adopt(&self->turn, child);
}

static void begin_rollback(struct turn *turn)
{
    struct copying *self = copying_of(turn);
    uint64_t timeout_ms = kernel_host_shared(turn_queue_config(turn->queue)->host)->fork_timeout_ms;
    struct error err;
    struct checkpoint *checkpoint = checkpoints_find(context_checkpoints(self->context), self->checkpoint_id, &err);
    if (checkpoint)
        turn->fork = kernel_process_fork(checkpoint->process, timeout_ms, on_checkpoint_copied, self, &err);
    if (!checkpoint || !turn->fork) {
        turn_fail(turn, &err);
        return;
    }
    free(self->checkpoint_id);
    self->checkpoint_id = xstrdup(checkpoint->id);
    self->execution_count = checkpoint->execution_count;
    self->history_place = checkpoint->history_place;
    notices_extend(&self->notices, &checkpoint->notices);
}

static void on_rolled_back(struct turn *turn)
{
    struct copying *self = copying_of(turn);
    struct journal *journal = context_journal(self->context);
    if (!self->adopted)
        return;
    journal->state_lost = false;
    auto_free char *note = xasprintf("The variables were rolled back to `%s` here.", self->checkpoint_id);
    history_note(journal->history, note);
    json_t *reply = json_pack("{s:s, s:I, s:I}", "checkpoint_id", self->checkpoint_id, "generation",
                              (json_int_t)journal->generation, "execution_count", (json_int_t)self->execution_count);
    turn_reply(turn, notices_put(&self->notices, reply));
}

struct turn *context_rollback(struct context *self, const char *checkpoint_id, uint64_t deadline_ms,
                              context_done_fn *done, void *arg)
{
    static const struct turn_type type = { .needs_no_kernel = true,
                                           .begin = begin_rollback,
                                           .kernel_ready = on_rolled_back,
                                           .kernel_ended = on_kernel_ended,
                                           .release = release };
    struct copying *rollback = enqueue(self, &type, deadline_ms, done, arg);
    rollback->checkpoint_id = xstrdup(checkpoint_id);
    return &rollback->turn;
}

/* Forks */

/* The turn in the copy, if that still waits. */
static struct copying *receiver_of(const struct copying *giver)
{
    struct copying *receiver = giver->partner;
    return receiver && receiver->turn.queue && !turn_queue_end_reason(receiver->turn.queue) ? receiver : NULL;
}

static void hand_over(struct context *source, struct copying *receiver, struct kernel_process *child,
                      const struct notices *notices)
{
    struct journal *copy = context_journal(receiver->context);
    receiver->adopted = true;
    notices_extend(&receiver->notices, notices);
    journal_inherit(copy, context_journal(source));
    auto_free char *note = xasprintf("This context was forked from `%s` here.", context_info(source).id);
    history_note(copy->history, note);
    turn_adopt(&receiver->turn, child);
}

static void on_forked(void *arg, struct kernel_process *child, const struct notices *notices, const struct error *err)
{
    struct copying *self = arg;
    struct copying *receiver = receiver_of(self);
    self->turn.fork = NULL;
    if (err) {
        turn_fail(&self->turn, err);
        return;
    }
    if (receiver)
        hand_over(self->context, receiver, child, notices);
    else
        kernel_process_destroy(&child);
    turn_reply(&self->turn, json_object());
}

static void begin_giving(struct turn *turn)
{
    if (receiver_of(copying_of(turn)))
        fork_kernel(turn, on_forked);
    else
        turn_reply(turn, NULL);
}

static void on_given(void *arg, json_t *reply, const struct error *err)
{
    (void)reply;
    struct copying *receiver = receiver_of(arg);
    if (err && receiver)
        turn_fail(&receiver->turn, err);
}

/* It holds the copy's queue until the other context's turn has come. */
static void begin_receiving(struct turn *turn)
{
    (void)turn;
}

static void on_copy_ready(struct turn *turn)
{
    if (copying_of(turn)->adopted)
        turn_reply(turn, notices_put(&copying_of(turn)->notices, json_object()));
}

struct context *context_fork(struct context *self, const char *copy_id, uint64_t deadline_ms, context_done_fn *done,
                             void *arg)
{
    static const struct turn_type giving = { .begin = begin_giving, .release = release };
    static const struct turn_type receiving = { .needs_no_kernel = true,
                                                .begin = begin_receiving,
                                                .kernel_ready = on_copy_ready,
                                                .kernel_ended = on_kernel_ended,
                                                .release = release };
    const struct turn_queue_config *own = turn_queue_config(context_queue(self));
    struct context_config config = { .id = copy_id,
                                     .sandbox_id = own->sandbox_id,
                                     .spec = &own->recipe->spec,
                                     .jail_spec = &own->recipe->jail,
                                     .cwd = own->recipe->cwd,
                                     .env = own->recipe->env };
    struct context *copy = context_new(own->host, own->jail, &config);
    struct copying *receiver = enqueue(copy, &receiving, 0, done, arg);
    struct copying *giver = enqueue(self, &giving, deadline_ms, on_given, NULL);
    giver->turn.arg = giver;
    giver->partner = receiver;
    receiver->partner = giver;
    return copy;
}
