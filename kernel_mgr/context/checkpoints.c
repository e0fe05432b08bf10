#include "kernel_mgr/context/checkpoints.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"

#include <stdio.h>
#include <string.h>

void checkpoint_free(struct checkpoint *self)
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
    journal_add_notice(
        self->journal, NOTICE_CHECKPOINT_LOST,
        json_textf("Checkpoint '%s' is gone: its process was killed, perhaps at the memory limit.", self->id));
    checkpoint_free(self);
}

json_t *checkpoint_describe(const struct checkpoint *self)
{
    char created_at[TIMESTAMP_SIZE];
    clock_format(created_at, self->created_us);
    return json_pack("{s:s, s:I, s:s}", "checkpoint_id", self->id, "execution_count", (json_int_t)self->execution_count,
                     "created_at", created_at);
}

struct checkpoint *checkpoints_add(struct checkpoints *self, struct kernel_process *process,
                                   const struct notices *notices)
{
    static const struct kernel_process_events events = { .ended = on_checkpoint_ended };
    struct checkpoint *checkpoint = xnew(struct checkpoint);
    *checkpoint = (struct checkpoint){ .journal = self->journal,
                                       .process = process,
                                       .execution_count = self->journal->execution_count,
                                       .history_place = history_place(self->journal->history),
                                       .created_us = clock_unix_us() };
    notices_extend(&checkpoint->notices, notices);
    snprintf(checkpoint->id, sizeof checkpoint->id, "checkpoint-%u", ++self->made);
    kernel_process_listen(process, &events, checkpoint);
    list_append(&self->all, &checkpoint->link);
    auto_free char *note = xasprintf("`%s` was taken here.", checkpoint->id);
    history_note(self->journal->history, note);
    return checkpoint;
}

struct checkpoint *checkpoints_find(const struct checkpoints *self, const char *id, struct error *err)
{
    if (!id && !list_empty(&self->all))
        return container_of(self->all.previous, struct checkpoint, link);
    auto_buffer struct buffer known = { 0 };
    list_each (checkpoint, &self->all, struct checkpoint, link) {
        if (id && strcmp(checkpoint->id, id) == 0)
            return checkpoint;
        buffer_printf(&known, "%s%s", known.size ? ", " : "", checkpoint->id);
    }
    if (known.size > 0)
        error_set(err, ERR_NOT_FOUND, "context '%s' has no checkpoint '%s'; it has %s", self->context_id, id,
                  known.data);
    else
        error_set(err, ERR_NOT_FOUND, "context '%s' has no checkpoints", self->context_id);
    return NULL;
}

void checkpoints_clear(struct checkpoints *self)
{
    list_each (checkpoint, &self->all, struct checkpoint, link)
        checkpoint_free(checkpoint);
}
