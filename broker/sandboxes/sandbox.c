#include "broker/sandboxes/sandbox.h"

#include "base/clock.h"
#include "base/events.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/activity/feed.h"
#include "broker/audit/audit.h"
#include "broker/environments/environments.h"
#include "broker/metrics/metrics.h"
#include "broker/sandboxes/env.h"
#include "broker/sandboxes/keeper.h"
#include "broker/sandboxes/leftovers.h"
#include "broker/sandboxes/outlet.h"
#include "broker/store/store.h"
#include "broker/workspaces/workspaces.h"
#include "sandbox/changes/tracker.h"
#include "sandbox/client/jail.h"
#include "sandbox/egress/secrets.h"

#include <assert.h>
#include <string.h>

#define MAX_NOTICES 16
#define TO(state) (1u << (state))

static const struct {
    const char *name;
    unsigned moves;
} states[] = {
    [SANDBOX_STARTING] = { "starting",
                           TO(SANDBOX_RUNNING) | TO(SANDBOX_PAUSED) | TO(SANDBOX_SLEEPING) | TO(SANDBOX_ENDED) },
    [SANDBOX_RUNNING] = { "running", TO(SANDBOX_PAUSED) | TO(SANDBOX_SETTLING) | TO(SANDBOX_ENDED) },
    [SANDBOX_PAUSED] = { "paused", TO(SANDBOX_RUNNING) | TO(SANDBOX_ENDED) },
    [SANDBOX_SETTLING] = { "running", TO(SANDBOX_RUNNING) | TO(SANDBOX_SLEEPING) | TO(SANDBOX_ENDED) },
    [SANDBOX_SLEEPING] = { "sleeping", TO(SANDBOX_STARTING) | TO(SANDBOX_ENDED) },
    [SANDBOX_ENDED] = { "ended", 0 },
};

struct ending {
    const char *reason;
    int64_t at_us;
    struct error told; /* To later calls. */
    bool set_aside;
    bool gone; /* Its last process too, and its save unless it was set aside. */
};

/* What comes and goes with a jail. The jail's events reach the sandbox through it, so that it can be moved. */
struct quarters {
    struct sandbox *sandbox;
    bool is_ready;
    uint64_t charged_cpu_us;
    struct workspace *workspace;
    bool awaits_workspace;
    struct outlet *outlet;
    bool awaits_outlet;
    struct leftovers *leftovers;
    struct timer *taken; /* Stands in for the `ready` of a jail that came from the pool. */

    sandbox_built_fn *built;
    void *built_arg;

    int awaited;          /* Once it is being left: the jail, the keeper and a workspace that was asked for. */
    bool save_is_settled; /* It had ended by then, so the keeper has dealt with its save. */
    event_fn *gone;
    void *gone_arg;
};

/* Whatever is large hangs off a pointer, so that a sandbox with no jail costs little. */
struct inner {
    struct sandbox sandbox;
    unsigned references, holds;
    struct list observers;
    json_t *enforced; /* NULL unless it has a jail, or ended with one. */
    struct notices notices;
    bool state_lost, has_run;
    struct ending *ending;
    struct error *wake_failure;
    struct quarters *quarters;
    const struct environment *environment; /* Held until it ends. */

    struct timer *clock;
    /* On clock_monotonic_ms, which a change of the date does not move. Those of an earlier broker may be negative. */
    int64_t expires_ms, used_ms, paused_ms, settled_ms;
};

static int64_t now_ms(void)
{
    return (int64_t)clock_monotonic_ms();
}

static struct inner *inner_of(const struct sandbox *self)
{
    return container_of((struct sandbox *)self, struct inner, sandbox);
}

static void enter(struct sandbox *self, enum sandbox_state state)
{
    assert(states[self->state].moves & TO(state));
    self->state = state;
}

struct sandbox *sandbox_ref(struct sandbox *self)
{
    inner_of(self)->references++;
    return self;
}

void sandbox_unref(struct sandbox **pointer)
{
    struct sandbox *self = take_ptr(pointer);
    if (!self || --inner_of(self)->references > 0)
        return;
    struct inner *inner = inner_of(self);
    timer_destroy(&inner->clock);
    environment_release(&inner->environment);
    principal_unref(&self->owner);
    record_free(&self->record);
    json_decref(inner->enforced);
    notices_free(&inner->notices);
    free(inner->ending);
    free(inner->wake_failure);
    free(self->resting_contexts);
    free(inner);
}

void sandbox_observe(struct sandbox *self, struct sandbox_observer *observer)
{
    list_append(&inner_of(self)->observers, &observer->link);
}

struct sandbox_observer *sandbox_next_observer(const struct sandbox *self,
                                               void (*changed)(struct sandbox_observer *, struct sandbox *),
                                               const struct sandbox_observer *after)
{
    struct list *head = &inner_of(self)->observers;
    for (struct list *link = after ? after->link.next : head->next; link != head; link = link->next) {
        struct sandbox_observer *observer = container_of(link, struct sandbox_observer, link);
        if (observer->changed == changed)
            return observer;
    }
    return NULL;
}

static void tell_observers(struct sandbox *self)
{
    /* An observer may remove any other, so each is taken from a list that stays sound. */
    struct sandbox *held = sandbox_ref(self);
    struct list *observers = &inner_of(self)->observers, waiting;
    list_init(&waiting);
    list_append(observers, &waiting);
    list_remove(observers);
    for (struct sandbox_observer *observer = NULL; (observer = list_first(&waiting, struct sandbox_observer, link));) {
        list_remove(&observer->link);
        if (self->state != SANDBOX_ENDED)
            list_append(observers, &observer->link);
        observer->changed(observer, self);
    }
    sandbox_unref(&held);
}

int sandbox_check_alive(const struct sandbox *self, struct error *err)
{
    if (self->state != SANDBOX_ENDED)
        return 0;
    *err = inner_of(self)->ending->told;
    return -1;
}

bool sandbox_is_gone(const struct sandbox *self)
{
    return self->state == SANDBOX_ENDED && inner_of(self)->ending->gone;
}

bool sandbox_is_set_aside(const struct sandbox *self)
{
    return self->state == SANDBOX_ENDED && inner_of(self)->ending->set_aside;
}

bool sandbox_is_changing(const struct sandbox *self)
{
    return self->state == SANDBOX_STARTING || self->state == SANDBOX_SETTLING;
}

bool sandbox_is_paused(const struct sandbox *self)
{
    return self->record.paused_us && self->state != SANDBOX_ENDED;
}

const struct error *sandbox_wake_failure(const struct sandbox *self)
{
    return inner_of(self)->wake_failure;
}

const json_t *sandbox_network(const struct sandbox *self)
{
    return self->record.network ? self->profile->network : NULL;
}

struct file_root sandbox_file_root(const struct sandbox *self)
{
    return (struct file_root){ .loop = self->broker->loop,
                               .fd = jail_root_fd(self->jail),
                               .uid = jail_host_uid(self->jail),
                               .gid = jail_host_gid(self->jail) };
}

struct command *sandbox_start_command(struct sandbox *self, const struct command_spec *spec, const json_t *env,
                                      const struct command_listener *listener, void *arg, struct error *err)
{
    auto_strings struct strings envp = { 0 };
    json_auto_t *own = env_of_sandbox(&self->record, self->profile);
    env_for_program(self->profile, &self->record.limits, own, env, &envp);
    auto_free char *cwd = record_folder(&self->record, spec->cwd);
    struct command_spec whole = *spec;
    whole.envp = envp.items;
    whole.cwd = cwd;
    whole.leftovers = inner_of(self)->quarters->leftovers;
    self->has_run_programs = true;
    return command_start(self->broker->loop, self->jail, &whole, listener, arg, err);
}

void sandbox_add_notice(struct sandbox *self, enum notice_code code, const char *sentence)
{
    if (inner_of(self)->notices.count < MAX_NOTICES)
        notices_append_once(&inner_of(self)->notices, (struct notice){ code, json_text(sentence), false });
}

void sandbox_take_notices(struct sandbox *self, struct notices *notices)
{
    notices_move(notices, &inner_of(self)->notices);
}

bool sandbox_take_state_lost(struct sandbox *self)
{
    bool lost = inner_of(self)->state_lost;
    inner_of(self)->state_lost = false;
    return lost;
}

void sandbox_mark_state_lost(struct sandbox *self)
{
    inner_of(self)->state_lost = true;
}

bool sandbox_holds_default_state(const struct sandbox *self)
{
    return self->record.is_default && inner_of(self)->has_run;
}

/* Describing it. */

static json_t *timestamp(int64_t unix_us)
{
    char text[TIMESTAMP_SIZE];
    clock_format(text, unix_us);
    return json_string(text);
}

/* Whole numbers stay whole, as the caller wrote them. */
static json_t *amount_or_null(double amount)
{
    if (amount == 0)
        return json_null();
    return (double)(json_int_t)amount == amount ? json_integer((json_int_t)amount) : json_real(amount);
}

static json_t *expiry(const struct inner *inner)
{
    if (!inner->sandbox.record.expires_us)
        return json_null();
    if (!sandbox_is_paused(&inner->sandbox))
        return timestamp(inner->sandbox.record.expires_us);
    return timestamp(clock_unix_us() + (inner->expires_ms - inner->paused_ms) * 1000);
}

json_t *sandbox_describe(const struct sandbox *self)
{
    const struct sandbox_record *record = &self->record;
    const struct inner *inner = inner_of(self);
    const struct sandbox_limits *limits = &record->limits;
    json_t *description = json_pack(
        "{ss ss ss ss ss? ss sb so so so so so s{sI so sI sI sI} sO? sb sb so ss sb}", "sandbox_id", self->id, "state",
        states[sandbox_is_paused(self) ? SANDBOX_PAUSED : self->state].name, "key_id", record->key_id, "profile",
        record->profile, "workspace", record->workspace, "home", record->home, "is_default", record->is_default,
        "metadata", record->metadata ? json_copy(record->metadata) : json_object(), "created_at",
        timestamp(record->created_us), "expires_at", expiry(inner), "ttl_s", amount_or_null(record->ttl_s), "idle_s",
        amount_or_null(record->idle_s), "limits", "memory_mb", (json_int_t)limits->memory_mb, "cpus",
        amount_or_null(limits->cpus), "processes", (json_int_t)limits->processes, "disk_mb",
        (json_int_t)limits->disk_mb, "contexts", (json_int_t)limits->contexts, "enforced", inner->enforced, "network",
        record->network, "durable", record->durable, "sleep_s", amount_or_null(record->sleep_s), "on_expiry",
        record->pauses_on_expiry ? "pause" : "end", "resume_on_use", record->resumes_on_use);
    json_auto_t *secrets = outlet_secrets(record, self->profile);
    if (json_array_size(secrets) > 0)
        json_object_set_new(description, "secrets", secrets_without_values(secrets));
    if (record->environment)
        json_object_set_new(description, "environment", json_string(record->environment));
    if (self->state == SANDBOX_ENDED)
        json_object_update_new(description, json_pack("{ss so so}", "reason", inner->ending->reason, "message",
                                                      json_text(inner->ending->told.message), "ended_at",
                                                      timestamp(inner->ending->at_us)));
    return description;
}

/* One that is set aside has not ended for its users. */
void sandbox_publish(const struct sandbox *self)
{
    if (feed_is_read(self->broker->feed) && !sandbox_is_set_aside(self))
        feed_publish(self->broker->feed, self->record.key_id,
                     json_pack("{ss so}", "type", "sandbox", "sandbox", sandbox_describe(self)));
}

json_t *sandbox_describe_contexts(const struct sandbox *self)
{
    if (self->resting_contexts)
        return json_loads(self->resting_contexts, 0, NULL);
    json_t *contexts = json_array();
    const struct context *context = NULL;
    for (size_t i = 0; (context = sandbox_context_at(self, i, NULL)); i++)
        json_array_append_new(contexts, keeper_describe_context(self->keeper, context));
    return contexts;
}

/* What the store knows of it. */

static json_int_t date_of(int64_t monotonic_ms)
{
    return clock_unix_us() - (now_ms() - monotonic_ms) * 1000;
}

static int64_t moment_of(int64_t unix_us)
{
    int64_t age_ms = (clock_unix_us() - unix_us) / 1000;
    return unix_us && age_ms > 0 ? now_ms() - age_ms : now_ms();
}

json_t *sandbox_stored(const struct sandbox *self)
{
    const struct inner *inner = inner_of(self);
    /* If the broker is killed while it runs, nobody will know whether it had worked, or how long it had been idle. */
    bool rests = self->sleep_cause;
    /* `env` may hold secrets, which stay out of the database. It is in the save, which goes with the sandbox. */
    json_t *record = record_to_json(&self->record);
    json_object_del(record, "env");
    return json_pack("{so sb so ss sb sb sI sI}", "record", record, "has_env",
                     self->awaits_env || json_object_size(self->record.env) > 0, "contexts",
                     sandbox_describe_contexts(self), "cause", rests ? self->sleep_cause : "crash", "has_worked",
                     self->has_worked || !rests, "has_save", self->has_save, "used_us",
                     rests ? date_of(inner->used_ms) : 0, "slept_us", rests ? date_of(inner->settled_ms) : 0);
}

/* Writes its ending or, while it lasts, what the next broker needs: to take it up, or to say how it ended. */
static void store_sandbox(const struct sandbox *self, bool synced)
{
    bool lasts = self->state != SANDBOX_ENDED || sandbox_is_set_aside(self);
    struct store *store = self->broker->store;
    if (!self->owner || (store_is_temporary(store) && (lasts || self->broker->draining)))
        return;
    json_auto_t *description = sandbox_describe(self);
    json_auto_t *stored = lasts && self->record.durable ? sandbox_stored(self) : NULL;
    if (lasts)
        json_object_update_new(
            description, json_pack("{ss ss so sn}", "state", "ended", "reason", "broker_died", "message",
                                   json_textf("sandbox %s has ended: the broker was killed", self->id), "ended_at"));
    store_put_sandbox(store, &(struct sandbox_row){ .id = self->id,
                                                    .owner = self->owner->key_id,
                                                    .description = description,
                                                    .stored = stored,
                                                    .live = lasts,
                                                    .ends_default = !stored && sandbox_holds_default_state(self),
                                                    .synced = synced });
}

/* When it ends or sleeps by itself. */

struct deadline {
    int64_t at_ms;      /* INT64_MAX for never. */
    const char *reason; /* NULL if it only falls asleep. */
    const char *clause;
    double seconds;
};

static int64_t to_ms(double seconds)
{
    return (int64_t)(seconds * 1000);
}

static double setting(const struct sandbox *self, const char *name)
{
    return json_get_number(json_object_get(self->broker->config, "sandboxes"), name, 0);
}

static void consider(struct deadline *soonest, int64_t from_ms, double seconds, const char *reason, const char *clause)
{
    if (seconds > 0 && from_ms + to_ms(seconds) < soonest->at_ms)
        *soonest = (struct deadline){ from_ms + to_ms(seconds), reason, clause, seconds };
}

static struct deadline next_deadline(const struct sandbox *self)
{
    const struct inner *inner = inner_of(self);
    const struct sandbox_record *record = &self->record;
    struct deadline soonest = { .at_ms = INT64_MAX };
    if (sandbox_is_paused(self)) {
        consider(&soonest, inner->paused_ms, setting(self, "paused_s"), "idle", "it stayed paused for");
        return soonest;
    }
    if (record->expires_us)
        soonest =
            (struct deadline){ inner->expires_ms, "expired", "it reached its lifetime (ttl_s) of", record->ttl_s };
    if (inner->holds > 0)
        return soonest;
    consider(&soonest, inner->used_ms, record->idle_s, "idle", "it was idle (idle_s) for");
    if (self->state == SANDBOX_RUNNING && !self->broker->draining)
        consider(&soonest, inner->used_ms > inner->settled_ms ? inner->used_ms : inner->settled_ms, record->sleep_s,
                 NULL, NULL);
    if (self->state == SANDBOX_SLEEPING && record->idle_s == 0 && !record->expires_us)
        consider(&soonest, inner->settled_ms, setting(self, "keep_s"), "idle", "it slept (keep_s) for");
    return soonest;
}

static void wind(struct sandbox *self)
{
    if (!inner_of(self)->clock)
        return;
    int64_t at_ms = next_deadline(self).at_ms;
    if (at_ms == INT64_MAX)
        timer_stop(inner_of(self)->clock);
    else
        timer_start(inner_of(self)->clock, at_ms > now_ms() ? (uint64_t)(at_ms - now_ms()) + 1 : 1);
}

/* The clocks stand still during a pause. */
static int64_t clock_time_us(const struct sandbox *self)
{
    return sandbox_is_paused(self) ? self->record.paused_us : clock_unix_us();
}

/* Sets the monotonic clock's deadline from the record's date. */
static void follow_lifetime(struct sandbox *self)
{
    struct inner *inner = inner_of(self);
    int64_t left_ms = (self->record.expires_us - clock_time_us(self) + 999) / 1000;
    inner->expires_ms = (sandbox_is_paused(self) ? inner->paused_ms : now_ms()) + (left_ms > 0 ? left_ms : 0);
}

static void announce(struct sandbox *self)
{
    store_sandbox(self, false);
    wind(self);
    tell_observers(self);
}

/* Its saves. */

/* An `mcp` process has no database, and finds the save of its one durable sandbox by the workspace's name. */
static char *save_id_of(const struct sandbox *self)
{
    if (!self->record.durable)
        return NULL;
    return store_is_temporary(self->broker->store) ? workspace_save_id(self->record.workspace) : xstrdup(self->id);
}

static void on_keeper_changed(struct sandbox *self, bool saved)
{
    /* A save that survives a power cut needs a record that does. */
    bool is_first = saved && !self->has_save;
    self->has_save |= saved;
    if (self->record.durable && inner_of(self)->has_run)
        store_sandbox(self, is_first);
}

void sandbox_report_failed_save(struct sandbox *self, const struct error *cause)
{
    struct audit_subject subject = { .principal = self->owner, .operation = "save_failed", .sandbox_id = self->id };
    audit_action(self->broker->audit, &subject, json_pack("{ss}", "code", cause->code));
    metrics_count(self->broker->metrics, COUNTER_SAVES_FAILED, cause->code);
    log_warning("save_failed", "sandbox_id", self->id, "code", cause->code, "cause",
                cause->kind == ERR_INTERNAL ? cause->message : NULL);
    auto_free char *sentence = xasprintf(
        "The sandbox could not be saved: %s. It keeps running, and any earlier save is kept.", cause->message);
    sandbox_add_notice(self, NOTICE_SAVE_FAILED, sentence);
}

static void begin_keeping(struct sandbox *self)
{
    static const struct keeper_events events = { .changed = on_keeper_changed, .failed = sandbox_report_failed_save };
    auto_free char *save_id = save_id_of(self);
    self->keeper = keeper_new(self, save_id, &events);
}

void sandbox_begin_work(struct sandbox *self)
{
    self->has_worked = true;
    keeper_begin_work(self->keeper);
}

void sandbox_end_work(struct sandbox *self)
{
    if (self->keeper)
        keeper_end_work(self->keeper);
}

/* Leaving its jail, to sleep or to end. */

static void on_save_removed(void *arg, json_t *result, const struct error *err)
{
    (void)result;
    struct sandbox *self = arg;
    if (err)
        log_error("save_not_removed", "sandbox_id", self->id, "cause", err->message);
    inner_of(self)->ending->gone = true;
    tell_observers(self);
    sandbox_unref(&self);
}

static void finish_ending(struct sandbox *self, bool save_is_settled)
{
    auto_free char *save_id = save_is_settled || sandbox_is_set_aside(self) ? NULL : save_id_of(self);
    if (save_id)
        snapshots_delete_sandbox(self->broker->snapshots, self->record.key_id, save_id, on_save_removed,
                                 sandbox_ref(self));
    else
        on_save_removed(sandbox_ref(self), NULL, NULL);
}

static void on_part_gone(void *arg)
{
    struct quarters *quarters = arg;
    if (--quarters->awaited > 0)
        return;
    struct sandbox *self = quarters->sandbox;
    struct inner *inner = inner_of(self);
    workspace_release(&quarters->workspace);
    inner->quarters = NULL;
    bool sleeps = self->state != SANDBOX_ENDED;
    if (sleeps) {
        json_decref(take_ptr(&inner->enforced));
        self->has_run_programs = false;
        enter(self, SANDBOX_SLEEPING);
    }
    if (quarters->gone)
        quarters->gone(quarters->gone_arg);
    if (sleeps)
        announce(self);
    else
        finish_ending(self, quarters->save_is_settled);
    free(quarters);
    sandbox_unref(&self);
}

int64_t sandbox_charge_cpu(struct sandbox *self)
{
    if (!self->jail || !self->owner)
        return 0;
    struct quarters *quarters = inner_of(self)->quarters;
    int64_t used_us = (int64_t)(jail_cpu_us(self->jail) - quarters->charged_cpu_us);
    if (used_us <= 0)
        return 0;
    quarters->charged_cpu_us += (uint64_t)used_us;
    access_charge_cpu(self->broker->access, self->owner, used_us);
    return used_us;
}

static void leave_quarters(struct sandbox *self, const char *reason, bool discard)
{
    struct quarters *quarters = inner_of(self)->quarters;
    if (quarters->awaited > 0)
        return;
    sandbox_ref(self);
    quarters->awaited = 1 + quarters->awaits_workspace + (self->keeper != NULL) + (self->jail != NULL);
    quarters->save_is_settled = self->state == SANDBOX_ENDED;
    sandbox_charge_cpu(self);
    contexts_destroy(&self->contexts, reason);
    outlet_destroy(&quarters->outlet);
    file_tracker_destroy(&self->tracker);
    json_decref(take_ptr(&self->listening));
    self->socket_count = 0;
    leftovers_destroy(&quarters->leftovers);
    timer_destroy(&quarters->taken);
    if (self->keeper)
        keeper_close(&self->keeper, discard, on_part_gone, quarters);
    if (self->jail)
        jail_destroy_then(&self->jail, on_part_gone, quarters);
    on_part_gone(quarters);
}

static char *as_stopped(json_t *contexts)
{
    for (size_t i = 0; i < json_array_size(contexts); i++)
        json_object_set_new(json_array_get(contexts, i), "state", json_string("stopped"));
    return json_is_array(contexts) ? json_dumps(contexts, JSON_COMPACT) : xstrdup("[]");
}

static void note_rest(struct sandbox *self, const char *cause)
{
    if (self->resting_contexts)
        return;
    json_auto_t *contexts = sandbox_describe_contexts(self);
    self->resting_contexts = as_stopped(contexts);
    self->sleep_cause = cause;
    inner_of(self)->settled_ms = now_ms();
}

void sandbox_settle(struct sandbox *self)
{
    enter(self, SANDBOX_SETTLING);
}

void sandbox_unsettle(struct sandbox *self)
{
    inner_of(self)->settled_ms = now_ms();
    enter(self, SANDBOX_RUNNING);
    announce(self);
}

void sandbox_fall_asleep(struct sandbox *self, event_fn *gone, void *arg)
{
    inner_of(self)->quarters->gone = gone;
    inner_of(self)->quarters->gone_arg = arg;
    note_rest(self, "sleep");
    leave_quarters(self, "the sandbox fell asleep", false);
}

/* Whoever waits for the jail is told why it will not come. */
static void call_built(struct quarters *quarters, const struct error *err)
{
    sandbox_built_fn *built = take_ptr(&quarters->built);
    if (built)
        built(quarters->built_arg, err);
}

static void end_with(struct sandbox *self, const struct ending *ending, const char *detail)
{
    struct inner *inner = inner_of(self);
    if (self->state == SANDBOX_ENDED)
        return;
    struct sandbox *held = sandbox_ref(self);
    bool is_stored_already = ending->set_aside && self->state == SANDBOX_SLEEPING;
    enter(self, SANDBOX_ENDED);
    inner->ending = xnew(struct ending);
    *inner->ending = *ending;
    inner->ending->at_us = clock_unix_us();
    timer_destroy(&inner->clock);
    environment_release(&inner->environment);
    if (!is_stored_already)
        store_sandbox(self, false);
    if (self->owner && !ending->set_aside) {
        metrics_count(self->broker->metrics, COUNTER_SANDBOXES_ENDED, ending->reason);
        log_info("sandbox_ended", "sandbox_id", self->id, "reason", ending->reason, "detail", detail);
    }
    tell_observers(self);

    if (inner->quarters) {
        call_built(inner->quarters, &ending->told);
        /* A workspace's save is not to be removed by a sandbox that never got to use it. */
        leave_quarters(self, detail,
                       !ending->set_aside && (inner->has_run || !store_is_temporary(self->broker->store)));
    } else {
        finish_ending(self, false);
    }
    sandbox_unref(&held);
}

void sandbox_end(struct sandbox *self, const char *reason, const char *detail)
{
    struct ending ending = { .reason = reason };
    error_set_code(&ending.told, ERR_GONE, "sandbox_ended", "sandbox %s has ended: %s", self->id, detail);
    end_with(self, &ending, detail);
}

void sandbox_set_aside(struct sandbox *self, const char *cause, const char *reason, const char *detail)
{
    if (!self->record.durable || !inner_of(self)->has_run || self->state == SANDBOX_ENDED) {
        sandbox_end(self, reason, detail);
        return;
    }
    struct ending ending = { .reason = reason, .set_aside = true };
    error_set_code(&ending.told, ERR_UNAVAILABLE, self->broker->draining ? "draining" : "unavailable",
                   "sandbox %s has stopped, and will come back from its last save: %s", self->id, detail);
    note_rest(self, cause);
    end_with(self, &ending, detail);
}

/* Calls that wait for the sandbox get the cause itself, not a 410. */
void sandbox_fail_start(struct sandbox *self, const struct error *cause)
{
    struct inner *inner = inner_of(self);
    if (self->state == SANDBOX_ENDED)
        return;
    if (cause->kind == ERR_INTERNAL)
        log_error("sandbox_failed", "sandbox_id", self->id, "cause", cause->message);
    if (!self->sleep_cause) {
        end_with(self, &(struct ending){ .reason = "failed", .told = *cause }, cause->message);
        return;
    }
    free(inner->wake_failure);
    inner->wake_failure = xnew(struct error);
    *inner->wake_failure = *cause;
    leave_quarters(self, cause->message, false);
}

/* Building its jail. */

static void fail(struct quarters *quarters, const struct error *cause)
{
    if (quarters->built)
        call_built(quarters, cause);
    /* Whoever is filling it finds out for itself that the jail has gone. */
    else if (!quarters->sandbox->sleep_cause)
        sandbox_fail_start(quarters->sandbox, cause);
}

static void open_keeper(struct sandbox *self)
{
    struct file_root root = sandbox_file_root(self);
    inner_of(self)->has_run = true;
    keeper_open(self->keeper, &root);
}

void sandbox_open(struct sandbox *self)
{
    struct inner *inner = inner_of(self);
    struct error err;
    if (jail_check_alive(self->jail, &err) < 0 ||
        (sandbox_is_paused(self) && jail_freeze(self->jail, true, &err) < 0)) {
        sandbox_fail_start(self, &err);
        return;
    }
    struct jail_enforcement levels = jail_enforcement(self->jail);
    if (inner->quarters->workspace && inner->quarters->workspace->is_limit_hard)
        levels.disk = ENFORCED_HARD;
    inner->enforced =
        json_pack("{ss ss ss ss}", "memory_mb", enforcement_name(levels.memory), "cpus", enforcement_name(levels.cpus),
                  "processes", enforcement_name(levels.processes), "disk_mb", enforcement_name(levels.disk));
    struct file_root root = sandbox_file_root(self);
    self->tracker = file_tracker_new(self->broker->file_watcher, &root);
    if (self->keeper)
        open_keeper(self);
    self->sleep_cause = NULL;
    free(take_ptr(&self->resting_contexts));
    free(take_ptr(&inner->wake_failure));
    enter(self, sandbox_is_paused(self) ? SANDBOX_PAUSED : SANDBOX_RUNNING);
    announce(self);
}

static void go_on_if_whole(struct quarters *quarters)
{
    if (!quarters->is_ready || quarters->awaits_outlet || quarters->awaits_workspace)
        return;
    if (quarters->built)
        call_built(quarters, NULL);
    else
        sandbox_open(quarters->sandbox);
}

static void on_limit_enforced(void *arg, struct workspace *workspace, const struct error *none)
{
    (void)none;
    struct quarters *quarters = arg;
    quarters->awaits_workspace = false;
    quarters->workspace = workspace;
    if (quarters->awaited > 0)
        on_part_gone(quarters);
    else
        go_on_if_whole(quarters);
}

static void on_jail_ready(void *arg)
{
    struct quarters *quarters = arg;
    quarters->is_ready = true;
    if (quarters->workspace && quarters->workspace->quota_fd >= 0) {
        quarters->awaits_workspace = true;
        workspaces_enforce_limit(quarters->sandbox->broker->workspaces, take_ptr(&quarters->workspace),
                                 on_limit_enforced, quarters);
    }
    go_on_if_whole(quarters);
}

static void on_jail_ended(void *arg, enum jail_end cause, const struct error *err)
{
    struct quarters *quarters = arg;
    struct sandbox *self = quarters->sandbox;
    if (cause == JAIL_END_FAILED || (self->state == SANDBOX_STARTING && self->sleep_cause))
        fail(quarters, err);
    else if (cause == JAIL_END_DIED)
        sandbox_set_aside(self, "crash", "died", err->message);
    else
        sandbox_end(self, cause == JAIL_END_MEMORY ? "out_of_memory" : "out_of_disk", err->message);
}

static void on_connection_refused(void *arg, const char *notice)
{
    struct quarters *quarters = arg;
    sandbox_add_notice(quarters->sandbox, NOTICE_CONNECTION_REFUSED, notice);
}

static void on_outlet_opened(void *arg, const struct error *err)
{
    struct quarters *quarters = arg;
    quarters->awaits_outlet = err != NULL;
    if (err)
        fail(quarters, err);
    else
        go_on_if_whole(quarters);
}

static int build_jail(struct quarters *quarters, struct error *err)
{
    static const struct jail_events events = { .ready = on_jail_ready, .ended = on_jail_ended };
    struct sandbox *self = quarters->sandbox;
    struct jail_spec spec;
    profile_jail_spec(self->profile, &self->record.limits, &spec);
    if (quarters->workspace) {
        spec.limits.disk_mb = self->record.limits.disk_mb = quarters->workspace->disk_mb;
        spec.workspace_folder = quarters->workspace->folder;
    }
    self->jail = jail_new(self->broker->spawner, &spec, &events, quarters, err);
    if (!self->jail)
        return -1;
    if (!self->record.network)
        return 0;
    static const struct outlet_events outlet_events = { .opened = on_outlet_opened, .refused = on_connection_refused };
    quarters->outlet = outlet_new(self, &outlet_events, quarters, err);
    quarters->awaits_outlet = true;
    if (!quarters->outlet)
        jail_destroy(&self->jail);
    return self->jail ? 0 : -1;
}

static void on_workspace(void *arg, struct workspace *workspace, const struct error *refusal)
{
    struct quarters *quarters = arg;
    struct error err;
    quarters->awaits_workspace = false;
    quarters->workspace = workspace;
    if (quarters->awaited > 0)
        on_part_gone(quarters);
    else if (!workspace || build_jail(quarters, &err) < 0)
        fail(quarters, workspace ? &err : refusal);
}

static int build_quarters(struct sandbox *self, struct error *err)
{
    auto_free struct quarters *quarters = xnew(struct quarters);
    *quarters = (struct quarters){ .sandbox = self, .awaits_workspace = self->record.workspace != NULL };
    if (self->record.workspace)
        workspaces_acquire(self->broker->workspaces, self->owner, self->record.workspace, self->record.limits.disk_mb,
                           on_workspace, quarters);
    else if (build_jail(quarters, err) < 0)
        return -1;
    quarters->leftovers = leftovers_new(self->broker->loop);
    inner_of(self)->quarters = take_ptr(&quarters);
    self->contexts = contexts_new();
    return 0;
}

static void take_quarters(struct sandbox *self, struct sandbox *donor)
{
    struct quarters *quarters = inner_of(self)->quarters = take_ptr(&inner_of(donor)->quarters);
    quarters->sandbox = self;
    quarters->taken = timer_new(self->broker->loop, on_jail_ready, quarters);
    timer_start(quarters->taken, 0);
    self->jail = take_ptr(&donor->jail);
    self->contexts = take_ptr(&donor->contexts);
    sandbox_end_other_spares(self); /* The files that they keep in /tmp are about to be replaced. */
    file_tracker_destroy(&donor->tracker);
    sandbox_end(donor, "deleted", "its jail went to another sandbox");
}

int sandbox_start(struct sandbox *self, struct sandbox *donor, sandbox_built_fn *built, void *arg, struct error *err)
{
    if (donor)
        take_quarters(self, donor);
    else if (build_quarters(self, err) < 0)
        return -1;
    inner_of(self)->quarters->built = built;
    inner_of(self)->quarters->built_arg = arg;
    if (self->state == SANDBOX_SLEEPING)
        enter(self, SANDBOX_STARTING);
    if (self->owner)
        begin_keeping(self);
    return 0;
}

/* Making it, and changing it. */

static void on_clock(void *arg)
{
    struct sandbox *self = arg;
    struct deadline deadline = next_deadline(self);
    bool pauses = self->record.pauses_on_expiry && !sandbox_is_paused(self);
    struct error err;
    if (deadline.at_ms > now_ms()) {
        wind(self);
    } else if (!deadline.reason) {
        self->drowsy(self);
    } else if (pauses && sandbox_is_changing(self)) {
        /* The next state winds the clock again. */
    } else if (pauses && sandbox_set_paused(self, true, &err) == 0) {
        if (self->record.ttl_s > 0)
            self->record.expires_us = self->record.paused_us + to_ms(self->record.ttl_s) * 1000;
        follow_lifetime(self);
        store_sandbox(self, false);
    } else {
        auto_free char *detail = xasprintf("%s %g s", deadline.clause, deadline.seconds);
        sandbox_end(self, deadline.reason, detail);
    }
}

static void take_record(struct sandbox *self, struct principal *owner, struct sandbox_record *record)
{
    struct inner *inner = inner_of(self);
    record_free(&self->record);
    self->record = *record;
    *record = (struct sandbox_record){ 0 };
    if (!owner)
        return;
    self->owner = principal_ref(owner);
    inner->used_ms = now_ms();
    inner->paused_ms = moment_of(self->record.paused_us);
    inner->clock = timer_new(self->broker->loop, on_clock, self);
    follow_lifetime(self);
    wind(self);
}

struct sandbox *sandbox_new(struct broker *broker, const struct profile *profile, struct principal *owner,
                            struct sandbox_record *record)
{
    struct inner *inner = xnew(struct inner);
    struct sandbox *self = &inner->sandbox;
    *self = (struct sandbox){ .broker = broker, .id = self->record.id, .profile = profile };
    inner->references = 1;
    inner->environment = environment_hold(profile->environment);
    list_init(&inner->observers);
    list_init(&self->processes);
    list_init(&self->tasks);
    take_record(self, owner, record);
    return self;
}

void sandbox_set_profile(struct sandbox *self, const struct profile *profile)
{
    const struct environment *earlier = inner_of(self)->environment;
    inner_of(self)->environment = environment_hold(profile->environment);
    environment_release(&earlier);
    self->profile = profile;
}

struct sandbox *sandbox_recall(struct broker *broker, const struct profile *profile, struct principal *owner,
                               struct sandbox_record *record, const json_t *stored)
{
    static const char *const causes[] = { "sleep", "restart" };
    struct sandbox *self = sandbox_new(broker, profile, owner, record);
    struct inner *inner = inner_of(self);
    const char *cause = json_get_text(stored, "cause");
    self->sleep_cause = "crash";
    for (size_t i = 0; cause && i < COUNT_OF(causes); i++) {
        if (strcmp(cause, causes[i]) == 0)
            self->sleep_cause = causes[i];
    }
    self->resting_contexts = as_stopped(json_object_get(stored, "contexts"));
    self->has_worked = json_get_bool(stored, "has_worked");
    self->awaits_env = json_get_bool(stored, "has_env");
    self->has_save = json_get_bool(stored, "has_save");
    inner->has_run = true;
    inner->used_ms = moment_of(json_get_integer(stored, "used_us", 0));
    inner->settled_ms = moment_of(json_get_integer(stored, "slept_us", 0));
    enter(self, SANDBOX_SLEEPING);
    /* Or else each start would begin its clocks again. */
    if (!json_get_integer(stored, "slept_us", 0))
        store_sandbox(self, false);
    wind(self);
    return self;
}

void sandbox_claim(struct sandbox *self, struct principal *owner, struct sandbox_record *record)
{
    memcpy(record->id, self->record.id, sizeof(record->id));
    memcpy(record->access_token, self->record.access_token, sizeof(record->access_token));
    take_record(self, owner, record);
    sandbox_adapt_spare(self);
    begin_keeping(self);
    if (self->state != SANDBOX_RUNNING)
        return;
    open_keeper(self);
    store_sandbox(self, false);
}

int sandbox_update(struct sandbox *self, const json_t *args, struct error *err)
{
    if (record_update(&self->record, self->broker->config, args, clock_time_us(self), err) < 0)
        return -1;
    if (json_object_get(args, "ttl_s"))
        follow_lifetime(self);
    wind(self);
    store_sandbox(self, false);
    sandbox_publish(self);
    return 0;
}

void sandbox_set_ports(struct sandbox *self, json_t *ports)
{
    json_decref(self->record.ports);
    self->record.ports = ports;
    store_sandbox(self, true);
}

int sandbox_set_paused(struct sandbox *self, bool paused, struct error *err)
{
    struct inner *inner = inner_of(self);
    if (paused == sandbox_is_paused(self))
        return paused ? error_set_code(err, ERR_CONFLICT, "sandbox_paused", "the sandbox is already paused") : 0;
    bool has_jail = self->state != SANDBOX_SLEEPING;
    if (has_jail && jail_freeze(self->jail, paused, err) < 0)
        return -1;
    inner->used_ms = now_ms();
    if (paused)
        inner->paused_ms = inner->used_ms;
    if (!paused && self->record.expires_us) {
        inner->expires_ms += inner->used_ms - inner->paused_ms;
        self->record.expires_us = date_of(inner->expires_ms);
    }
    self->record.paused_us = paused ? clock_unix_us() : 0;
    if (has_jail)
        enter(self, paused ? SANDBOX_PAUSED : SANDBOX_RUNNING);
    announce(self);
    return 0;
}

struct sandbox *sandbox_hold(struct sandbox *self)
{
    inner_of(self)->holds++;
    return sandbox_ref(self);
}

void sandbox_release(struct sandbox **pointer)
{
    struct sandbox *self = *pointer;
    if (!self)
        return;
    inner_of(self)->used_ms = now_ms();
    if (--inner_of(self)->holds == 0)
        wind(self);
    sandbox_unref(pointer);
}

int64_t sandbox_last_used_us(const struct sandbox *self)
{
    return date_of(inner_of(self)->used_ms);
}

unsigned sandbox_hold_count(const struct sandbox *self)
{
    return inner_of(self)->holds;
}
