#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "kernel_mgr/context/context_internals.h"

#include <stdio.h>
#include <string.h>

struct checkpoint {
    struct list link;
    struct context *context;
    char id[24];
    struct kernel_process *process;
    int64_t execution_count, created_us;
    struct notices notices; /* What the copy lacks, which is news again at each rollback. */
};

/* Any turn of this file. A fork takes two, one in each context, and they know each other as `partner`. */
struct copying {
    struct turn turn;
    struct copying *partner;
    char *checkpoint_id;
    int64_t execution_count;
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
    turn_enqueue(context, &self->turn, deadline_ms);
    return self;
}

static void fork_kernel(struct turn *turn, fork_done_fn *done)
{
    struct error err;
    turn->context->fork = kernel_fork(turn->context->kernel, done, copying_of(turn), &err);
    if (!turn->context->fork)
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

static void checkpoint_free(struct checkpoint *self)
{
    list_remove(&self->link);
    kernel_process_destroy(&self->process);
    notices_free(&self->notices);
    free(self);
}

static void on_checkpoint_ended(void *arg, const struct process_exit *exit, const struct error *err)
{
    (void)exit;
    (void)err;
    struct checkpoint *self = arg;
    context_add_notice(self->context, NOTICE_CHECKPOINT_LOST,
                       "Checkpoint '%s' is gone: its process was killed, perhaps at the memory limit.", self->id);
    checkpoint_free(self);
}

static json_t *checkpoint_describe(const struct checkpoint *self)
{
    char created_at[TIMESTAMP_SIZE];
    clock_format(created_at, self->created_us);
    return json_pack("{s:s, s:I, s:s}", "checkpoint_id", self->id, "execution_count", (json_int_t)self->execution_count,
                     "created_at", created_at);
}

static void on_checkpoint_made(void *arg, struct kernel_process *child, const struct notices *notices,
                               const struct error *err)
{
    static const struct kernel_process_events events = { .ended = on_checkpoint_ended };
    struct copying *self = arg;
    struct context *context = self->turn.context;
    context->fork = NULL;
    if (err) {
        turn_fail(&self->turn, err);
        return;
    }
    struct checkpoint *checkpoint = xnew(struct checkpoint);
    *checkpoint = (struct checkpoint){
        .context = context, .process = child, .execution_count = context->execution_count, .created_us = clock_unix_us()
    };
    notices_extend(&checkpoint->notices, notices);
    snprintf(checkpoint->id, sizeof checkpoint->id, "checkpoint-%u", ++context->checkpoints_made);
    kernel_process_listen(child, &events, checkpoint);
    list_append(&context->checkpoints, &checkpoint->link);
    auto_free char *note = xasprintf("`%s` was taken here.", checkpoint->id);
    history_note(context->history, note);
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

static struct checkpoint *find_checkpoint(const struct context *self, const char *id, struct error *err)
{
    if (!id && !list_empty(&self->checkpoints))
        return container_of(self->checkpoints.previous, struct checkpoint, link);
    auto_buffer struct buffer known = { 0 };
    list_each (checkpoint, &self->checkpoints, struct checkpoint, link) {
        if (id && strcmp(checkpoint->id, id) == 0)
            return checkpoint;
        buffer_printf(&known, "%s%s", known.size ? ", " : "", checkpoint->id);
    }
    if (known.size > 0)
        error_set(err, ERR_NOT_FOUND, "context '%s' has no checkpoint '%s'; it has %s", self->id, id, known.data);
    else
        error_set(err, ERR_NOT_FOUND, "context '%s' has no checkpoints", self->id);
    return NULL;
}

json_t *context_list_checkpoints(const struct context *self)
{
    json_t *list = json_array();
    list_each (checkpoint, &self->checkpoints, struct checkpoint, link)
        json_array_append_new(list, checkpoint_describe(checkpoint));
    return list;
}

int context_delete_checkpoint(struct context *self, const char *checkpoint_id, struct error *err)
{
    struct checkpoint *checkpoint = find_checkpoint(self, checkpoint_id, err);
    if (!checkpoint)
        return -1;
    checkpoint_free(checkpoint);
    return 0;
}

size_t context_checkpoint_count(const struct context *self)
{
    size_t count = self->running && self->running->type == &checkpoint_type;
    list_each (turn, &self->queue, struct turn, link)
        count += turn->type == &checkpoint_type;
    list_each (checkpoint, &self->checkpoints, struct checkpoint, link)
        count++;
    return count;
}

void context_drop_checkpoints(struct context *self)
{
    list_each (checkpoint, &self->checkpoints, struct checkpoint, link)
        checkpoint_free(checkpoint);
}

/* Rollbacks */

static void on_checkpoint_copied(void *arg, struct kernel_process *child, const struct notices *notices,
                                 const struct error *err)
{
    (void)notices;
    struct copying *self = arg;
    struct context *context = self->turn.context;
    context->fork = NULL;
    if (err) {
        turn_fail(&self->turn, err);
        return;
    }
    self->adopted = true;
    context->execution_count = self->execution_count;
    context_adopt(context, child);
}

static void begin_rollback(struct turn *turn)
{
    struct copying *self = copying_of(turn);
    struct context *context = turn->context;
    struct error err;
    struct checkpoint *checkpoint = find_checkpoint(context, self->checkpoint_id, &err);
    if (checkpoint)
        context->fork = kernel_process_fork(checkpoint->process, kernel_host_shared(context->host)->fork_timeout_ms,
                                            on_checkpoint_copied, self, &err);
    if (!checkpoint || !context->fork) {
        turn_fail(turn, &err);
        return;
    }
    free(self->checkpoint_id);
    self->checkpoint_id = xstrdup(checkpoint->id);
    self->execution_count = checkpoint->execution_count;
    notices_extend(&self->notices, &checkpoint->notices);
}

static void on_rolled_back(struct turn *turn)
{
    struct copying *self = copying_of(turn);
    struct context *context = turn->context;
    if (!self->adopted)
        return;
    context->state_lost = false;
    auto_free char *note = xasprintf("The variables were rolled back to `%s` here.", self->checkpoint_id);
    history_note(context->history, note);
    json_t *reply = json_pack("{s:s, s:I, s:I}", "checkpoint_id", self->checkpoint_id, "generation",
                              (json_int_t)context->generation, "execution_count", (json_int_t)self->execution_count);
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
    return receiver && receiver->turn.context && !receiver->turn.context->end_reason ? receiver : NULL;
}

static void hand_over(const struct context *source, struct copying *receiver, struct kernel_process *child,
                      const struct notices *notices)
{
    struct context *copy = receiver->turn.context;
    receiver->adopted = true;
    notices_extend(&receiver->notices, notices);
    copy->execution_count = source->execution_count;
    copy->kernel_info = json_incref(source->kernel_info);
    history_destroy(&copy->history);
    copy->history = history_copy(source->history);
    auto_free char *note = xasprintf("This context was forked from `%s` here.", source->id);
    history_note(copy->history, note);
    context_adopt(copy, child);
}

static void on_forked(void *arg, struct kernel_process *child, const struct notices *notices, const struct error *err)
{
    struct copying *self = arg;
    struct copying *receiver = receiver_of(self);
    self->turn.context->fork = NULL;
    if (err) {
        turn_fail(&self->turn, err);
        return;
    }
    if (receiver)
        hand_over(self->turn.context, receiver, child, notices);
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
    struct context_config config = { .id = copy_id,
                                     .sandbox_id = self->sandbox_id,
                                     .spec = &self->recipe.spec,
                                     .jail_spec = &self->recipe.jail,
                                     .cwd = self->recipe.cwd,
                                     .env = self->recipe.env };
    struct context *copy = context_new(self->host, self->jail, &config);
    struct copying *receiver = enqueue(copy, &receiving, 0, done, arg);
    struct copying *giver = enqueue(self, &giving, deadline_ms, on_given, NULL);
    giver->turn.arg = giver;
    giver->partner = receiver;
    receiver->partner = giver;
    return copy;
}
