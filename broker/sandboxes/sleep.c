#include "broker/sandboxes/sleep.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/audit/audit.h"
#include "broker/metrics/metrics.h"
#include "broker/sandboxes/keeper.h"
#include "broker/sandboxes/left_behind.h"

#include <string.h>

static void record_event(const struct sandbox *sandbox, enum counter counter, const char *event, const char *cause)
{
    struct audit_subject subject = { .principal = sandbox->owner, .operation = event, .sandbox_id = sandbox->id };
    audit_action(sandbox->broker->audit, &subject, json_pack("{ss}", "cause", cause));
    metrics_count(sandbox->broker->metrics, counter, cause);
    log_info(event, "sandbox_id", sandbox->id, "cause", cause);
}

static int check_unused(const struct sandbox *sandbox, struct error *err)
{
    if (sandbox_hold_count(sandbox) <= 1)
        return 0;
    return error_set_code(err, ERR_CONFLICT, "sandbox_busy",
                          "sandbox %s is in use: a call, task or process is running, or a frontend is attached",
                          sandbox->id);
}

/* Falling asleep */

struct falling {
    struct sandbox *sandbox;
    json_t *saved;
    snapshots_fn *done; /* NULL if nobody asked. */
    void *arg;
};

static void end_falling(struct falling *self, const struct error *err)
{
    if (self->done)
        self->done(self->arg, self->saved, err);
    json_decref(self->saved);
    sandbox_unref(&self->sandbox);
    free(self);
}

static void on_asleep(void *arg)
{
    struct falling *self = arg;
    struct error err;
    if (sandbox_check_alive(self->sandbox, &err) < 0) {
        end_falling(self, &err);
        return;
    }
    record_event(self->sandbox, COUNTER_SLEEPS, "sandbox_slept", self->done ? "asked" : "idle");
    end_falling(self, NULL);
}

static void on_saved(void *arg, json_t *saved, const struct error *err)
{
    struct falling *self = arg;
    struct sandbox *sandbox = self->sandbox;
    self->saved = json_incref(saved);
    if (sandbox->state == SANDBOX_ENDED) {
        on_asleep(self);
    } else if (err || (!self->done && sandbox_hold_count(sandbox) > 0)) {
        if (err)
            sandbox_report_failed_save(sandbox, err);
        sandbox_unsettle(sandbox);
        end_falling(self, err);
    } else {
        sandbox_fall_asleep(sandbox, on_asleep, self);
    }
}

static void fall(struct sandbox *sandbox, snapshots_fn *done, void *arg)
{
    struct falling *self = xnew(struct falling);
    *self = (struct falling){ .sandbox = sandbox_ref(sandbox), .done = done, .arg = arg };
    sandbox_settle(sandbox);
    keeper_save(sandbox->keeper, SAVE_FOR_REST, clock_monotonic_ms() + SAVE_LIMIT_MS, on_saved, self);
}

int sleep_begin(struct sandbox *sandbox, snapshots_fn *done, void *arg, struct error *err)
{
    if (!sandbox->record.durable)
        return error_set_code(err, ERR_CONFLICT, "not_durable", "sandbox %s is not durable, so it cannot sleep",
                              sandbox->id);
    if (check_unused(sandbox, err) < 0)
        return -1;
    fall(sandbox, done, arg);
    return 0;
}

void sleep_when_idle(struct sandbox *sandbox)
{
    fall(sandbox, NULL, NULL);
}

/* Filling a sandbox from a draft, for waking and restoring alike */

struct filling {
    struct sandbox *sandbox;
    const char *cause;
    bool is_copy;
    json_t *draft; /* NULL if there is nothing to bring back. */
    struct notices notices;
    struct error err;

    unsigned awaited; /* For waking: the draft and the jail. */

    struct saver *source; /* For restoring: holds the snapshot until the sandbox's own saver has taken it. */
    snapshots_fn *done;
    void *arg;
};

static void filling_free(struct filling *self)
{
    saver_close(&self->source, false, NULL, NULL);
    json_decref(self->draft);
    notices_free(&self->notices);
    sandbox_unref(&self->sandbox);
    free(self);
}

static bool has_failed(struct filling *self, const struct error *err)
{
    if (err && self->err.kind == ERR_NONE)
        self->err = *err;
    return sandbox_check_alive(self->sandbox, &self->err) < 0 || self->err.kind != ERR_NONE;
}

static void restore_files(struct filling *self, struct saver *saver, enum saved_folders folders, snapshots_fn *next)
{
    struct file_root root = sandbox_file_root(self->sandbox);
    saver_restore_files(saver, &root, folders, self->sandbox->record.limits.disk_mb << 20, next, self);
}

/* An imported snapshot's are a stranger's. */
static int check_context(const char *id, const json_t *settings, struct error *err)
{
    static const struct field fields[] = {
        { "context_id", FIELD_STRING, .required = true, .check = check_name },
        { "language", FIELD_STRING, .required = true, .min = 1, .max = 64 },
        { "cwd", FIELD_STRING, .min = 1, .max = 8192 },
        { 0 },
    };
    json_auto_t *given = json_pack("{ss sO* sO*}", "context_id", id, "language", json_object_get(settings, "language"),
                                   "cwd", json_object_get(settings, "cwd"));
    return schema_check(fields, given, NULL, err);
}

static void resume_context(struct filling *self, const char *id, const json_t *settings, const json_t *saved)
{
    struct error err;
    if (check_context(id, settings, &err) == 0 &&
        keeper_resume(self->sandbox->keeper, id, settings, saved, self->cause, &err) == 0)
        return;
    notices_add(&self->notices, NOTICE_LEFT_BEHIND, "The context %.64s could not be brought back: %s.", id,
                err.message);
    saver_set_context(keeper_saver(self->sandbox->keeper), id, NULL);
    sandbox_mark_state_lost(self->sandbox);
}

/* `listed` (may be NULL) are the contexts that it had at the end, which after a kill -9 may differ from the draft's. */
static void resume_contexts(struct filling *self, const json_t *listed)
{
    json_t *in_draft = json_object_get(self->draft, "contexts"), *saved = NULL;
    const char *id = NULL;
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *context = json_array_get(listed, i);
        id = json_get_text(context, "context_id");
        resume_context(self, id, context, json_object_get(in_draft, id));
    }
    json_object_foreach (in_draft, id, saved) {
        if (!listed)
            resume_context(self, id, json_object_get(saved, "settings"), saved);
        else if (!sandbox_context(self->sandbox, id))
            saver_set_context(keeper_saver(self->sandbox->keeper), id, NULL);
    }
}

/* Waking */

static void tell_of_own_save(struct filling *self)
{
    left_behind_tell(self->sandbox, json_object_get(json_object_get(self->draft, "sandbox"), "left_behind"),
                     &self->notices);
    const char *which = self->sandbox->record.workspace ? "Files in /tmp" : "Files";
    char when[TIMESTAMP_SIZE];
    clock_format(when, json_get_integer(self->draft, "saved_us", 0));
    if (json_get_bool(self->draft, "files_outdated"))
        notices_add(&self->notices, NOTICE_FILES_OUTDATED,
                    "%s are as they were saved at %s. Calls ran after that, and what they changed is lost.", which,
                    when);
    else if (!self->draft && self->sandbox->has_worked)
        notices_add(&self->notices, NOTICE_FILES_OUTDATED,
                    "%s from any earlier calls are lost: the broker stopped before the sandbox's first save.", which);
}

static void take_env(struct filling *self)
{
    json_t *env = json_object_get(json_object_get(self->draft, "sandbox"), "env");
    self->sandbox->awaits_env = false;
    self->sandbox->record.env = json_incref(env);
    if (!env)
        notices_add(&self->notices, NOTICE_LEFT_BEHIND,
                    "The sandbox came back without its `env`, which was not saved.");
}

/* The database has only their names and hosts. */
static void take_secrets(struct filling *self)
{
    struct sandbox_record *record = &self->sandbox->record;
    json_decref(record->secrets);
    record->secrets = json_incref(json_object_get(json_object_get(self->draft, "sandbox"), "secrets"));
    if (!record->secrets)
        notices_add(&self->notices, NOTICE_LEFT_BEHIND,
                    "The sandbox came back without its own secrets, which were not saved.");
}

static void finish_waking(void *arg, json_t *unused, const struct error *err)
{
    (void)unused;
    struct filling *self = arg;
    struct sandbox *sandbox = self->sandbox;
    if (has_failed(self, err)) {
        sandbox_fail_start(sandbox, &self->err);
        filling_free(self);
        return;
    }
    if (sandbox->awaits_env)
        take_env(self);
    if (sandbox->record.secrets && !json_get_text(json_array_get(sandbox->record.secrets, 0), "value"))
        take_secrets(self);
    sandbox_adapt_spare(sandbox);
    json_auto_t *listed = sandbox->resting_contexts ? sandbox_describe_contexts(sandbox) : NULL;
    resume_contexts(self, listed);
    if (!self->is_copy)
        tell_of_own_save(self);
    for (size_t i = 0; i < self->notices.count; i++)
        sandbox_add_notice(sandbox, self->notices.items[i].code, json_string_value(self->notices.items[i].sentence));
    if (listed)
        record_event(sandbox, COUNTER_WAKES, "sandbox_woke", self->cause);
    sandbox_open(sandbox);
    filling_free(self);
}

static void on_files_back(void *arg, json_t *restored, const struct error *err)
{
    struct filling *self = arg;
    left_behind_tell_files(json_object_get(restored, "lost"), &self->notices);
    if (!has_failed(self, err) && self->is_copy && self->sandbox->record.durable)
        saver_commit(keeper_saver(self->sandbox->keeper), finish_waking, self);
    else
        finish_waking(self, NULL, NULL);
}

static void go_on_waking(struct filling *self, const struct error *err)
{
    bool failed = has_failed(self, err);
    if (--self->awaited > 0)
        return;
    if (failed || !self->draft)
        finish_waking(self, NULL, NULL);
    else
        restore_files(self, keeper_saver(self->sandbox->keeper), keeper_own_folders(self->sandbox->keeper),
                      on_files_back);
}

static void on_jail_built(void *arg, const struct error *err)
{
    go_on_waking(arg, err);
}

static void on_draft(void *arg, json_t *draft, const struct error *err)
{
    struct filling *self = arg;
    self->draft = json_deep_copy(draft);
    const char *problem = err && !self->is_copy ? err->code : "";
    /* Nobody chose a `default` sandbox, so nobody should have to delete one to get on. */
    bool starts_afresh = self->sandbox->record.is_default && strcmp(problem, "snapshot_damaged") == 0;
    if (starts_afresh) {
        notices_add(&self->notices, NOTICE_LOAD_FAILED, "The sandbox is empty, because its save is damaged: %s.",
                    err->message);
        sandbox_mark_state_lost(self->sandbox);
        self->sandbox->has_worked = false;
    }
    bool never_saved = strcmp(problem, "no_save") == 0 && !self->sandbox->has_save;
    go_on_waking(self, starts_afresh || never_saved ? NULL : err);
}

int sleep_wake(struct sandbox *sandbox, struct sandbox *donor, const struct origin *origin, struct error *err)
{
    struct filling *self = xnew(struct filling);
    bool is_copy = origin->snapshot || origin->draft;
    const char *own_cause = sandbox->sleep_cause ? sandbox->sleep_cause : "restart";
    *self = (struct filling){
        .sandbox = sandbox_ref(sandbox), .cause = is_copy ? "snapshot" : own_cause, .is_copy = is_copy, .awaited = 2
    };
    if (sandbox_start(sandbox, donor, on_jail_built, self, err) < 0) {
        filling_free(self);
        return -1;
    }
    struct saver *saver = keeper_saver(sandbox->keeper);
    if (origin->snapshot)
        saver_adopt_snapshot(saver, origin->snapshot, on_draft, self);
    else if (origin->draft)
        saver_adopt_draft(saver, origin->draft, on_draft, self);
    else
        saver_load(saver, on_draft, self);
    return 0;
}

/* Restoring in place. The variables go last, so that a snapshot which cannot be used does not cost them. */

static void finish_restoring(void *arg, json_t *unused, const struct error *err)
{
    (void)unused;
    struct filling *self = arg;
    bool failed = has_failed(self, err);
    json_auto_t *reply = notices_put(&self->notices, json_object());
    if (self->sandbox->state != SANDBOX_ENDED)
        sandbox_unsettle(self->sandbox);
    self->done(self->arg, failed ? NULL : reply, failed ? &self->err : NULL);
    filling_free(self);
}

static void on_snapshot_adopted(void *arg, json_t *draft, const struct error *err)
{
    (void)draft;
    struct filling *self = arg;
    if (has_failed(self, err)) {
        finish_restoring(self, NULL, NULL);
        return;
    }
    resume_contexts(self, NULL);
    if (self->sandbox->record.durable)
        keeper_save(self->sandbox->keeper, SAVE_ROUTINE, 0, finish_restoring, self);
    else
        finish_restoring(self, NULL, NULL);
}

static void on_files_replaced(void *arg, json_t *restored, const struct error *err)
{
    struct filling *self = arg;
    if (has_failed(self, err)) {
        error_wrap(&self->err, "the variables are unchanged, and the files may be partly restored");
        finish_restoring(self, NULL, NULL);
        return;
    }
    left_behind_tell_files(json_object_get(restored, "lost"), &self->notices);
    for (const char *id = NULL; sandbox_context_at(self->sandbox, 0, &id);)
        sandbox_remove_context(self->sandbox, id, "a snapshot was restored");
    saver_adopt_draft(keeper_saver(self->sandbox->keeper), self->source, on_snapshot_adopted, self);
}

static void on_snapshot_read(void *arg, json_t *draft, const struct error *err)
{
    struct filling *self = arg;
    self->draft = json_deep_copy(draft);
    if (has_failed(self, err))
        finish_restoring(self, NULL, NULL);
    else
        restore_files(self, self->source, SAVE_ALL_FOLDERS, on_files_replaced);
}

int sleep_restore(struct sandbox *sandbox, const char *snapshot, snapshots_fn *done, void *arg, struct error *err)
{
    if (check_unused(sandbox, err) < 0)
        return -1;
    struct filling *self = xnew(struct filling);
    struct saver_options options = { .key_id = sandbox->record.key_id };
    *self = (struct filling){ .sandbox = sandbox_ref(sandbox),
                              .cause = "snapshot",
                              .source = saver_new(sandbox->broker->snapshots, &options),
                              .done = done,
                              .arg = arg };
    sandbox_settle(sandbox);
    saver_adopt_snapshot(self->source, snapshot, on_snapshot_read, self);
    return 0;
}
