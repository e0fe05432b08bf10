#include "broker/sandboxes/keeper.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/sandboxes/left_behind.h"
#include "broker/sandboxes/sandbox.h"
#include "kernel_mgr/context/context_saves.h"
#include "sandbox/client/jail.h"

/* A little later than a context saves itself, so that one commit serves both. */
#define AFTER_WORK_MS 1500
/* Soon, but after the first call has had the CPU. */
#define ENV_MS 100
/* During work, and after a failure. */
#define AGAIN_MS 10000
/* After a routine save, the sandbox rests this many times as long as it took. */
#define REST_FACTOR 9

struct keeper {
    struct sandbox *sandbox;
    const struct keeper_events *events;
    struct saver *saver;
    struct file_root root;
    bool is_durable, is_open, is_resuming, has_failed, stop_has_failed;
    struct save_pace pace;

    unsigned working;
    bool is_behind;     /* Something has changed since the last save began. */
    json_t *committed;  /* {context id: the execution count that is on disk} */
    struct timer *due;  /* For the next routine save. */
    uint64_t due_ms;    /* 0 if none is planned. */
    struct timer *turn; /* Begins the first of `saves`. */
    struct list saves;

    bool saver_is_closed;
    event_fn *closed;
    void *closed_arg;
};

struct save {
    struct list link;
    struct keeper *keeper;
    enum save_purpose purpose;
    uint64_t deadline_ms, began_ms;
    size_t awaited;
    json_t *lost, *counts;
    struct error err; /* The first failure. */
    snapshots_fn *done;
    void *arg;
};

static void plan(struct keeper *self, uint64_t at_ms)
{
    if (!self->is_durable || !self->is_open || (self->due_ms && self->due_ms <= at_ms))
        return;
    uint64_t now_ms = clock_monotonic_ms();
    self->due_ms = at_ms;
    timer_start(self->due, at_ms > now_ms ? at_ms - now_ms : 0);
}

static void plan_within_budget(struct keeper *self, uint64_t delay_ms)
{
    uint64_t at_ms = clock_monotonic_ms() + delay_ms;
    plan(self, at_ms > self->pace.not_before_ms ? at_ms : self->pace.not_before_ms);
}

static void free_if_closed(struct keeper *self)
{
    if (!self->saver_is_closed || !list_empty(&self->saves))
        return;
    timer_destroy(&self->due);
    timer_destroy(&self->turn);
    json_decref(self->committed);
    self->closed(self->closed_arg);
    free(self);
}

/* One save: contexts, then files, then the commit. */

static void note_outcome(struct keeper *self, const struct save *save)
{
    bool failed = save->err.kind != ERR_NONE;
    if (save->purpose == SAVE_ROUTINE) {
        uint64_t now_ms = clock_monotonic_ms();
        uint64_t from_ms = self->pace.not_before_ms > now_ms ? self->pace.not_before_ms : now_ms;
        self->pace.not_before_ms = from_ms + (now_ms - save->began_ms) * REST_FACTOR;
    }
    if (failed && !save->done && !self->has_failed)
        self->events->failed(self->sandbox, &save->err);
    if (!save->done || !failed)
        self->has_failed = failed;
    self->stop_has_failed |= failed && save->purpose == SAVE_FOR_STOP;
    self->is_behind |= failed;
    if (failed || self->working)
        plan_within_budget(self, AGAIN_MS);
}

static void finish(struct save *save, const struct error *err)
{
    struct keeper *self = save->keeper;
    if (err && save->err.kind == ERR_NONE)
        save->err = *err;
    if (self->saver && save->purpose != SAVE_FOR_COPY)
        note_outcome(self, save);
    if (!self->saver)
        error_set_code(&save->err, ERR_GONE, "sandbox_ended", "the sandbox ended while it was being saved");
    bool failed = save->err.kind != ERR_NONE;
    json_auto_t *result = json_pack("{so}", "lost", save->lost);
    if (save->done)
        save->done(save->arg, failed ? NULL : result, failed ? &save->err : NULL);
    list_remove(&save->link);
    json_decref(save->counts);
    free(save);
    timer_start(self->turn, 0);
    free_if_closed(self);
}

static void on_committed(void *arg, json_t *draft, const struct error *err)
{
    (void)draft;
    struct save *save = arg;
    struct keeper *self = save->keeper;
    if (!err && self->saver) {
        json_object_update_existing(self->committed, save->counts);
        self->events->changed(self->sandbox, true);
    }
    finish(save, err);
}

static void describe_sandbox(struct keeper *self)
{
    json_auto_t *own = json_pack("{sO* sO* so}", "env", self->sandbox->record.env, "secrets",
                                 self->sandbox->record.secrets, "left_behind", left_behind_list(self->sandbox));
    saver_set_sandbox(self->saver, own);
}

static void on_files_captured(void *arg, json_t *captured, const struct error *err)
{
    struct save *save = arg;
    struct keeper *self = save->keeper;
    json_array_extend(save->lost, json_object_get(captured, "lost"));
    if (err || !self->saver || save->purpose == SAVE_FOR_COPY) {
        finish(save, err);
        return;
    }
    describe_sandbox(self);
    saver_commit(self->saver, on_committed, save);
}

static void capture_files(struct save *save)
{
    struct keeper *self = save->keeper;
    const char *id = NULL;
    const struct context *context = NULL;
    for (size_t i = 0; (context = sandbox_context_at(self->sandbox, i, &id)); i++)
        json_object_set_new(save->counts, id, json_integer(context_saved_count(context)));
    bool for_copy = save->purpose == SAVE_FOR_COPY;
    if (!for_copy) {
        self->is_behind = false;
        self->due_ms = 0;
        timer_stop(self->due);
    }
    saver_capture_files(self->saver, &self->root, for_copy ? SAVE_ALL_FOLDERS : keeper_own_folders(self),
                        on_files_captured, save);
    /* Work that is still running may change a file after it has been read. */
    if (self->working)
        saver_outdate_files(self->saver);
}

static void go_on_after_contexts(struct save *save)
{
    if (--save->awaited > 0)
        return;
    if (!save->keeper->saver || (save->err.kind != ERR_NONE && save->purpose != SAVE_FOR_STOP))
        finish(save, NULL);
    else
        capture_files(save);
}

static void on_context_saved(void *arg, json_t *saved, const struct error *err)
{
    struct save *save = arg;
    /* A context that was deleted meanwhile needs no save. */
    if (err && err->kind != ERR_GONE && save->err.kind == ERR_NONE)
        save->err = *err;
    json_array_extend(save->lost, json_object_get(saved, "lost"));
    go_on_after_contexts(save);
}

static bool needs_saving(const struct keeper *self, const struct context *context, enum save_purpose purpose)
{
    if (purpose == SAVE_ROUTINE || purpose == SAVE_FOR_COPY)
        return purpose == SAVE_FOR_COPY;
    bool runs_a_cell = self->working && context_info(context).state == CONTEXT_BUSY;
    return !context_is_saved(context) && (purpose == SAVE_FOR_REST || !runs_a_cell);
}

static void on_turn(void *arg)
{
    struct keeper *self = arg;
    struct save *save = list_first(&self->saves, struct save, link);
    if (!save || save->began_ms)
        return;
    save->began_ms = clock_monotonic_ms();
    save->awaited = 1;
    struct context *context = NULL;
    for (size_t i = 0; self->saver && (context = sandbox_context_at(self->sandbox, i, NULL)); i++) {
        if (!needs_saving(self, context, save->purpose))
            continue;
        /* A frozen kernel can save nothing, and this one is about to end. */
        struct error ignored;
        if (save->purpose == SAVE_FOR_STOP && jail_freeze(self->sandbox->jail, false, &ignored) < 0)
            break;
        save->awaited++;
        context_save(context, save->deadline_ms, on_context_saved, save);
    }
    go_on_after_contexts(save);
}

void keeper_save(struct keeper *self, enum save_purpose purpose, uint64_t deadline_ms, snapshots_fn *done, void *arg)
{
    struct save *save = xnew(struct save);
    *save = (struct save){ .keeper = self,
                           .purpose = purpose,
                           .deadline_ms = deadline_ms,
                           .lost = json_array(),
                           .counts = json_object(),
                           .done = done,
                           .arg = arg };
    list_append(&self->saves, &save->link);
    timer_start(self->turn, 0);
}

bool keeper_flush(struct keeper *self)
{
    if (!self->is_durable || !self->is_open || self->stop_has_failed)
        return true;
    if (!list_empty(&self->saves))
        return false;
    bool needed = self->is_behind;
    const struct context *context = NULL;
    for (size_t i = 0; (context = sandbox_context_at(self->sandbox, i, NULL)); i++)
        needed |= needs_saving(self, context, SAVE_FOR_STOP);
    if (needed)
        keeper_save(self, SAVE_FOR_STOP, 0, NULL, NULL);
    return !needed;
}

/* What makes a routine save due. */

static void on_due(void *arg)
{
    struct keeper *self = arg;
    self->due_ms = 0;
    /* A sandbox that is settling may be halfway through a change of all its files. */
    if (list_empty(&self->saves) && self->sandbox->state != SANDBOX_SETTLING)
        keeper_save(self, SAVE_ROUTINE, 0, NULL, NULL);
    else
        plan(self, clock_monotonic_ms() + AFTER_WORK_MS / 10);
}

void keeper_begin_work(struct keeper *self)
{
    self->working++;
    self->is_behind = true;
    saver_outdate_files(self->saver);
    plan_within_budget(self, AGAIN_MS);
}

void keeper_end_work(struct keeper *self)
{
    self->working--;
    self->is_behind = true;
    plan_within_budget(self, AFTER_WORK_MS);
}

/* The context has already waited for the budget, and its save is of no use until it is committed. */
static void on_record_in_draft(void *arg, const char *context_id)
{
    (void)context_id;
    struct keeper *self = arg;
    self->is_behind = true;
    plan(self, clock_monotonic_ms());
}

/* Contexts */

void keeper_disown(struct keeper *self, const char *context_id)
{
    saver_store.outdated(self->saver, context_id);
}

static void on_contexts_changed(void *arg, const char *context_id, struct context *added)
{
    struct keeper *self = arg;
    saver_drop_copy(self->saver, context_id, NULL);
    if (!added) {
        keeper_disown(self, context_id);
        json_object_del(self->committed, context_id);
    }
    if (!self->is_resuming)
        saver_set_context(self->saver, context_id, NULL);
    if (added) {
        struct context_info info = context_info(added);
        json_auto_t *settings = json_pack("{ss ss*}", "language", info.language, "cwd", info.cwd);
        saver_set_context(self->saver, context_id, settings);
        json_object_set_new(self->committed, context_id, json_integer(-1));
        context_keep_saves(added,
                           &(struct save_config){ &saver_store, self->saver, self->is_durable ? &self->pace : NULL });
    }
    if (self->is_resuming)
        return;
    self->is_behind = true;
    plan_within_budget(self, AFTER_WORK_MS);
    self->events->changed(self->sandbox, false);
}

int keeper_resume(struct keeper *self, const char *context_id, const json_t *settings, const json_t *saved,
                  const char *cause, struct error *err)
{
    self->is_resuming = true;
    struct context *context = sandbox_new_context(self->sandbox, context_id, json_get_text(settings, "language"),
                                                  json_get_text(settings, "cwd"), err);
    self->is_resuming = false;
    if (!context)
        return -1;
    struct resumption from = { .record = json_object_get(saved, "record"),
                               .cause = cause,
                               .outdated = !saved || json_get_bool(saved, "outdated") };
    /* Or the next commit would hold a context with nothing to lose. */
    if (!saved)
        keeper_disown(self, context_id);
    if (from.record || from.outdated)
        context_resume(context, &from, NULL, NULL);
    json_object_set_new(self->committed, context_id, json_integer(context_saved_count(context)));
    return 0;
}

json_t *keeper_describe_context(const struct keeper *self, const struct context *context)
{
    json_t *description = context_describe(context);
    int64_t count = self->is_durable ? json_get_integer(self->committed, context_info(context).id, -1) : -1;
    json_object_set_new(description, "saved_count", count < 0 ? json_null() : json_integer(count));
    return description;
}

/* Making and ending */

struct keeper *keeper_new(struct sandbox *sandbox, const char *save_id, const struct keeper_events *events)
{
    struct keeper *self = xnew(struct keeper);
    struct saver_options options = {
        .key_id = sandbox->record.key_id, .sandbox_id = save_id, .context_saved = on_record_in_draft, .arg = self
    };
    *self = (struct keeper){ .sandbox = sandbox,
                             .events = events,
                             .saver = saver_new(sandbox->broker->snapshots, &options),
                             .is_durable = save_id != NULL,
                             .committed = json_object(),
                             .due = timer_new(sandbox->broker->loop, on_due, self),
                             .turn = timer_new(sandbox->broker->loop, on_turn, self) };
    list_init(&self->saves);
    describe_sandbox(self);
    contexts_watch(sandbox->contexts, on_contexts_changed, self);
    return self;
}

void keeper_open(struct keeper *self, const struct file_root *root)
{
    self->root = *root;
    self->is_open = true;
    bool env_is_unsaved =
        !self->sandbox->has_save && (json_object_size(self->sandbox->record.env) > 0 || self->sandbox->record.secrets);
    self->is_behind |= env_is_unsaved;
    if (self->is_behind)
        plan_within_budget(self, env_is_unsaved ? ENV_MS : AFTER_WORK_MS);
}

static void on_saver_closed(void *arg, json_t *result, const struct error *err)
{
    (void)result;
    struct keeper *self = arg;
    if (err)
        self->events->failed(self->sandbox, err);
    self->saver_is_closed = true;
    free_if_closed(self);
}

void keeper_close(struct keeper **pointer, bool discard, event_fn *closed, void *arg)
{
    struct keeper *self = take_ptr(pointer);
    self->closed = closed;
    self->closed_arg = arg;
    self->is_open = false;
    timer_stop(self->due);
    saver_close(&self->saver, discard, on_saver_closed, self);
}

struct saver *keeper_saver(const struct keeper *self)
{
    return self->saver;
}

enum saved_folders keeper_own_folders(const struct keeper *self)
{
    return self->sandbox->record.workspace ? SAVE_SCRATCH : SAVE_ALL_FOLDERS;
}
