/* saves.c: putting a sandbox to sleep, copying it into a snapshot or into forks, and going back to a save. */
#include "base/json.h"
#include "base/memory.h"
#include "broker/calls/handler.h"
#include "broker/ops/fields.h"
#include "broker/ops/lasting/snapshots.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/keeper.h"
#include "broker/sandboxes/registry.h"
#include "kernel_mgr/context/context_saves.h"

#define MAX_FORKS 100

static uint64_t deadline_of(const struct call *call)
{
    return call->arrived_ms + (uint64_t)(json_get_number(call->args, "timeout_s", 0) * 1000);
}

static json_t *with_losses(json_t *reply, const json_t *lost)
{
    auto_notices struct notices notices = { 0 };
    if (json_array_size(lost) > 0)
        notices_add(&notices, NOTICE_NOT_SAVED, "Some variables or files could not be saved: `lost` names all %zu.",
                    json_array_size(lost));
    json_object_set_new(reply, "lost", lost ? json_incref((json_t *)lost) : json_array());
    return notices_put(&notices, reply);
}

static void on_asleep(void *arg, json_t *saved, const struct error *err)
{
    (void)saved;
    struct call *call = arg;
    if (err)
        call_fail(call, err);
    else
        call_reply(call, sandbox_describe(call->sandbox));
}

static void sleep_sandbox(struct call *call)
{
    struct error err;
    if (call->sandbox->state == SANDBOX_SLEEPING)
        on_asleep(call, NULL, NULL);
    else if (sleep_begin(call->sandbox, on_asleep, call, &err) < 0)
        call_fail(call, &err);
}

static void on_snapshot_made(void *arg, json_t *description, const struct error *err)
{
    struct call *call = arg;
    if (err) {
        call_fail(call, err);
        return;
    }
    call_record_action(call, json_pack("{ss sO}", "sandbox_id", call->sandbox->id, "snapshot_id",
                                       json_object_get(description, "snapshot_id")));
    call_reply(call, with_losses(json_copy(description), json_object_get(description, "lost")));
}

static void on_saved_for_snapshot(void *arg, json_t *saved, const struct error *err)
{
    (void)saved;
    struct call *call = arg;
    struct sandbox *sandbox = call->sandbox;
    if (err) {
        call_fail(call, err);
        return;
    }
    json_auto_t *settings = record_settings(&sandbox->record, sandbox->profile);
    saver_snapshot(keeper_saver(sandbox->keeper), json_get_text(call->args, "name"), sandbox->id, settings,
                   on_snapshot_made, call);
}

static void create_snapshot(struct call *call)
{
    keeper_save(call->sandbox->keeper, SAVE_FOR_COPY, deadline_of(call), on_saved_for_snapshot, call);
}

static void on_snapshot_restored(void *arg, json_t *notices, const struct error *err)
{
    struct call *call = arg;
    if (err) {
        call_fail(call, err);
        return;
    }
    call_record_action(call, json_pack("{ss sO}", "sandbox_id", call->sandbox->id, "snapshot_id",
                                       json_object_get(call->args, "snapshot_id")));
    json_t *reply = sandbox_describe(call->sandbox);
    json_object_update(reply, notices);
    call_reply(call, reply);
}

static void restore_snapshot(struct call *call)
{
    struct error err;
    if (sleep_restore(call->sandbox, json_get_text(call->args, "snapshot_id"), on_snapshot_restored, call, &err) < 0)
        call_fail(call, &err);
}

/* Forks are made all or none. */
struct forking {
    struct call *call;
    json_t *lost;
    size_t count, awaited;
    struct error err;
    struct fork {
        struct sandbox_observer observer;
        struct forking *forking;
        struct sandbox *sandbox;
    } forks[MAX_FORKS];
};

static void go_on_forking(struct forking *self)
{
    if (--self->awaited > 0)
        return;
    bool failed = self->err.kind != ERR_NONE;
    for (size_t i = 0; i < self->count && !failed; i++)
        failed = sandbox_check_alive(self->forks[i].sandbox, &self->err) < 0;
    json_auto_t *sandboxes = json_array();
    for (size_t i = 0; i < self->count; i++) {
        if (failed || call_is_abandoned(self->call))
            sandbox_end(self->forks[i].sandbox, "deleted", "the fork that made it did not finish");
        json_array_append_new(sandboxes, sandbox_describe(self->forks[i].sandbox));
        sandbox_release(&self->forks[i].sandbox);
    }
    if (failed)
        call_fail(self->call, &self->err);
    else
        call_reply(self->call, with_losses(json_pack("{sO}", "sandboxes", sandboxes), self->lost));
    json_decref(self->lost);
    free(self);
}

static void on_fork_started(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    (void)sandbox;
    list_remove(&observer->link);
    go_on_forking(container_of(observer, struct fork, observer)->forking);
}

static void on_saved_for_forks(void *arg, json_t *saved, const struct error *err)
{
    struct call *call = arg;
    struct sandbox *parent = call->sandbox;
    if (err) {
        call_fail(call, err);
        return;
    }
    struct forking *self = xnew(struct forking);
    self->call = call;
    self->lost = json_incref(json_object_get(saved, "lost"));
    self->awaited = 1;
    json_auto_t *args = record_fork_args(&parent->record, parent->profile);
    if (json_object_get(call->args, "ttl_s"))
        json_object_set(args, "ttl_s", json_object_get(call->args, "ttl_s"));
    struct origin origin = { .draft = keeper_saver(parent->keeper) };
    while (self->count < (size_t)json_get_integer(call->args, "count", 0)) {
        struct sandbox *sandbox =
            registry_create_from(call->broker->registry, parent->owner, args, &origin, &self->err);
        if (!sandbox)
            break;
        struct fork *fork = &self->forks[self->count++];
        *fork = (struct fork){ .observer.changed = on_fork_started, .forking = self, .sandbox = sandbox_hold(sandbox) };
        sandbox_observe(sandbox, &fork->observer);
        self->awaited++;
    }
    go_on_forking(self);
}

static void fork_sandbox(struct call *call)
{
    keeper_save(call->sandbox->keeper, SAVE_FOR_COPY, deadline_of(call), on_saved_for_forks, call);
}

static void on_context_restored(void *arg, json_t *reply, const struct error *err)
{
    struct call *call = arg;
    if (err) {
        call_fail(call, err);
        return;
    }
    json_object_set(reply, "context_id", json_object_get(call->args, "context_id"));
    call_reply(call, json_incref(reply));
}

static void restore_context(struct call *call)
{
    context_restore(call->context, deadline_of(call), on_context_restored, call);
}

#define SAVE_TIMEOUT_FIELD                                                                                             \
    {                                                                                                                  \
        "timeout_s", FIELD_NUMBER, .internal = true, .min = 0.001, .max = 86400, .fallback = "300",                    \
                                   .help = "How long to wait for running cells, and for the variables."                \
    }

static const struct field sleep_fields[] = { SANDBOX_ID_FIELD, { 0 } };
static const struct field snapshot_fields[] = {
    SANDBOX_ID_FIELD,
    { "name", FIELD_STRING, .check = check_snapshot_name, .help = "Can then be used in place of its id." },
    SAVE_TIMEOUT_FIELD,
    { 0 },
};
static const struct field restore_fields[] = {
    SANDBOX_ID_FIELD,
    { "snapshot_id", FIELD_STRING, .required = true, .check = check_snapshot_name, .help = "Its id or its name." },
    { 0 },
};
static const struct field fork_fields[] = {
    SANDBOX_ID_FIELD,
    { "count", FIELD_INTEGER, .min = 1, .max = MAX_FORKS, .fallback = "1" },
    { "ttl_s", FIELD_NUMBER, .internal = true, .min = 0.001, .max = 365 * 86400,
      .help = "Their lifetime; by default as long as the original's was." },
    SAVE_TIMEOUT_FIELD,
    { 0 },
};
static const struct field context_fields[] = { SANDBOX_ID_FIELD, CONTEXT_ID_FIELD, SAVE_TIMEOUT_FIELD, { 0 } };

// clang-format off
static const struct shape made_snapshot_shape = { "MadeSnapshot", .base = &snapshot_shape, MEMBERS(NOTICE_MEMBERS) };

static const struct shape restored_sandbox_shape = { "RestoredSandbox", .base = &sandbox_shape, MEMBERS(NOTICE_MEMBERS) };

static const struct shape forks_shape = { "SandboxForks", MEMBERS(
    { "sandboxes", ARRAY_OF(.shape = &sandbox_shape) },
    { "lost", ARRAY_OF(.shape = &loss_shape), .help = "What the forks lack." },
    NOTICE_MEMBERS) };

static const struct shape restored_context_shape = { "RestoredContext", MEMBERS(
    { "context_id", .type = FIELD_STRING },
    { "generation", .type = FIELD_INTEGER },
    { "execution_count", FIELD_INTEGER, .help = "The last cell that the save covers." },
    { "lost", ARRAY_OF(.shape = &loss_shape) },
    NOTICE_MEMBERS) };
// clang-format on

#define SANDBOX "/v1/sandboxes/{sandbox_id}"

const struct operation lasting_operations[] = {
    { .name = "sleep_sandbox",
      .method = "POST",
      .route = SANDBOX "/sleep",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_IDEMPOTENT | OP_WHILE_ASLEEP | OP_KEEPS_FILES,
      .summary = "Save a sandbox and end its processes; any work wakes it",
      .fields = sleep_fields,
      .reply = &sandbox_shape,
      .run = sleep_sandbox },
    { .name = "create_snapshot",
      .method = "POST",
      .route = SANDBOX "/snapshots",
      .status = 201,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_KEEPS_FILES,
      .summary = "Save a sandbox's files and variables as a snapshot, which outlives it",
      .tool_group = TOOL_STATE,
      .fields = snapshot_fields,
      .reply = &made_snapshot_shape,
      .run = create_snapshot },
    { .name = "restore_snapshot",
      .method = "POST",
      .route = SANDBOX "/restore",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_DESTRUCTIVE | OP_IDEMPOTENT,
      .summary = "Replace a sandbox's files and variables by those of a snapshot",
      .tool_group = TOOL_STATE,
      .fields = restore_fields,
      .reply = &restored_sandbox_shape,
      .run = restore_snapshot },
    { .name = "fork_sandbox",
      .governed_by = "create_sandbox",
      .method = "POST",
      .route = SANDBOX "/fork",
      .status = 201,
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_KEEPS_FILES,
      .summary = "Make new sandboxes, each with its own copy of this one's files and variables",
      .tool_group = TOOL_STATE,
      .fields = fork_fields,
      .reply = &forks_shape,
      .run = fork_sandbox },
    { .name = "restore_context",
      .method = "POST",
      .route = SANDBOX "/contexts/{context_id}/restore",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_CONTEXT,
      .flags = OP_DESTRUCTIVE | OP_KEEPS_FILES,
      .summary = "Bring back the last save of a context's variables, when a notice has offered it after a crash",
      .tool_group = TOOL_STATE,
      .fields = context_fields,
      .reply = &restored_context_shape,
      .run = restore_context },
    { 0 },
};
