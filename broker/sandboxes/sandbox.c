#include "broker/sandboxes/sandbox.h"

#include "base/clock.h"
#include "base/events.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/environments/environments.h"
#include "broker/metrics/metrics.h"
#include "broker/sandboxes/env.h"
#include "broker/sandboxes/leftovers.h"
#include "broker/store/store.h"
#include "broker/workspaces/workspaces.h"
#include "sandbox/client/jail.h"
#include "sandbox/egress/egress.h"
#include "sandbox/files/tracker.h"

#include <assert.h>
#include <string.h>

#define MAX_NOTICES 16
#define TO(state) (1u << (state))

static const struct {
    const char *name;
    unsigned moves;
} states[] = {
    [SANDBOX_STARTING] = { "starting", TO(SANDBOX_RUNNING) | TO(SANDBOX_ENDED) },
    [SANDBOX_RUNNING] = { "running", TO(SANDBOX_PAUSED) | TO(SANDBOX_ENDED) },
    [SANDBOX_PAUSED] = { "paused", TO(SANDBOX_RUNNING) | TO(SANDBOX_ENDED) },
    [SANDBOX_ENDED] = { "ended", 0 },
};

struct ending {
    const char *reason;
    int64_t at_us;
    struct error told; /* To later calls. */
    bool gone;         /* Its last process too. */
};

/* Whatever is large hangs off a pointer, so that a sandbox with no jail costs little. */
struct inner {
    struct sandbox sandbox;
    unsigned references, holds;
    struct list observers;
    json_t *enforced; /* NULL until it has started. */
    struct notices notices;
    bool state_lost;
    struct ending *ending;

    struct timer *clock;
    uint64_t expires_ms, used_ms, paused_ms; /* On clock_monotonic_ms, which a change of the date does not move. */

    const struct environment *environment; /* Held until it ends. */
    struct workspace *workspace;
    struct jail_request *listening;
    struct egress *egress;
    struct leftovers *leftovers;
};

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
    whole.leftovers = inner_of(self)->leftovers;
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
    return self->record.is_default && inner_of(self)->enforced;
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
    if (!inner->expires_ms)
        return json_null();
    if (inner->sandbox.state != SANDBOX_PAUSED)
        return timestamp(inner->sandbox.record.expires_us);
    return timestamp(clock_unix_us() + ((int64_t)inner->expires_ms - (int64_t)inner->paused_ms) * 1000);
}

json_t *sandbox_describe(const struct sandbox *self)
{
    const struct sandbox_record *record = &self->record;
    const struct inner *inner = inner_of(self);
    const struct sandbox_limits *limits = &record->limits;
    json_t *description = json_pack(
        "{ss ss ss ss ss? ss sb so so so so so s{sI so sI sI sI} sO? sb}", "sandbox_id", self->id, "state",
        states[self->state].name, "key_id", record->key_id, "profile", record->profile, "workspace", record->workspace,
        "home", record->home, "is_default", record->is_default, "metadata",
        record->metadata ? json_copy(record->metadata) : json_object(), "created_at", timestamp(record->created_us),
        "expires_at", expiry(inner), "ttl_s", amount_or_null(record->ttl_s), "idle_s", amount_or_null(record->idle_s),
        "limits", "memory_mb", (json_int_t)limits->memory_mb, "cpus", amount_or_null(limits->cpus), "processes",
        (json_int_t)limits->processes, "disk_mb", (json_int_t)limits->disk_mb, "contexts", (json_int_t)limits->contexts,
        "enforced", inner->enforced, "network", record->network);
    if (record->environment)
        json_object_set_new(description, "environment", json_string(record->environment));
    if (self->state == SANDBOX_ENDED)
        json_object_update_new(description, json_pack("{ss so so}", "reason", inner->ending->reason, "message",
                                                      json_text(inner->ending->told.message), "ended_at",
                                                      timestamp(inner->ending->at_us)));
    return description;
}

/* Writes its ending to the store or, while it lives, what is to be read if the broker is killed. */
static void store_description(const struct sandbox *self)
{
    bool live = self->state != SANDBOX_ENDED;
    struct store *store = self->broker->store;
    if (!self->owner || (store_is_temporary(store) && (live || self->broker->draining)))
        return;
    json_auto_t *description = sandbox_describe(self);
    if (live)
        json_object_update_new(
            description, json_pack("{ss ss so sn}", "state", "ended", "reason", "broker_died", "message",
                                   json_textf("sandbox %s has ended: the broker was killed", self->id), "ended_at"));
    store_put_sandbox(store, self->id, self->owner->key_id, description, live, sandbox_holds_default_state(self));
}

/* Building it, and ending it. */

/* Ends all that runs for it, but for the jail itself. */
static void empty_jail(struct sandbox *self, const char *reason)
{
    struct inner *inner = inner_of(self);
    contexts_destroy(&self->contexts, reason);
    jail_request_cancel(&inner->listening);
    egress_destroy(&inner->egress);
    file_tracker_destroy(&self->tracker);
    leftovers_destroy(&inner->leftovers);
}

static void on_gone(void *arg)
{
    struct sandbox *self = arg;
    workspace_release(&inner_of(self)->workspace);
    inner_of(self)->ending->gone = true;
    tell_observers(self);
    sandbox_unref(&self);
}

static void end_with(struct sandbox *self, const char *reason, const char *detail, const struct error *told)
{
    struct inner *inner = inner_of(self);
    if (self->state == SANDBOX_ENDED)
        return;
    sandbox_ref(self);
    enter(self, SANDBOX_ENDED);
    inner->ending = xnew(struct ending);
    *inner->ending = (struct ending){ .reason = reason, .at_us = clock_unix_us(), .told = *told };
    timer_destroy(&inner->clock);
    environment_release(&inner->environment);
    if (self->owner) {
        store_description(self);
        metrics_count(self->broker->metrics, COUNTER_SANDBOXES_ENDED, reason);
        log_info("sandbox_ended", "sandbox_id", self->id, "reason", reason, "detail", detail);
    }
    tell_observers(self);

    empty_jail(self, detail);
    if (self->jail)
        jail_destroy_then(&self->jail, on_gone, self);
    else
        on_gone(self);
}

void sandbox_end(struct sandbox *self, const char *reason, const char *detail)
{
    struct error told;
    error_set_code(&told, ERR_GONE, "sandbox_ended", "sandbox %s has ended: %s", self->id, detail);
    end_with(self, reason, detail, &told);
}

/* Calls that wait for the sandbox get the cause itself, not a 410. */
static void fail(struct sandbox *self, const struct error *cause)
{
    if (cause->kind == ERR_INTERNAL)
        log_error("sandbox_failed", "sandbox_id", self->id, "cause", cause->message);
    end_with(self, "failed", cause->message, cause);
}

static void become_ready_if_whole(struct sandbox *self)
{
    if (!self->tracker || inner_of(self)->listening)
        return;
    enter(self, SANDBOX_RUNNING);
    store_description(self);
    tell_observers(self);
}

static void on_jail_ready(void *arg)
{
    struct sandbox *self = arg;
    struct jail_enforcement levels = jail_enforcement(self->jail);
    inner_of(self)->enforced =
        json_pack("{ss ss ss ss}", "memory_mb", enforcement_name(levels.memory), "cpus", enforcement_name(levels.cpus),
                  "processes", enforcement_name(levels.processes), "disk_mb", enforcement_name(levels.disk));
    struct file_root root = sandbox_file_root(self);
    self->tracker = file_tracker_new(self->broker->file_watcher, &root);
    become_ready_if_whole(self);
}

static void on_jail_ended(void *arg, enum jail_end cause, const struct error *err)
{
    static const char *const reasons[] = {
        [JAIL_END_MEMORY] = "out_of_memory",
        [JAIL_END_DISK] = "out_of_disk",
        [JAIL_END_DIED] = "died",
    };
    if (cause == JAIL_END_FAILED)
        fail(arg, err);
    else
        sandbox_end(arg, reasons[cause], err->message);
}

static void on_connection_refused(void *arg, const char *notice)
{
    sandbox_add_notice(arg, NOTICE_CONNECTION_REFUSED, notice);
}

static void on_listening(void *arg, int fd, const struct error *err)
{
    struct sandbox *self = arg;
    inner_of(self)->listening = NULL;
    if (fd < 0) {
        fail(self, err);
        return;
    }
    inner_of(self)->egress =
        egress_new(self->broker->loop, fd, sandbox_network(self), self->id, on_connection_refused, self);
    become_ready_if_whole(self);
}

static int build_jail(struct sandbox *self, struct error *err)
{
    static const struct jail_events events = { .ready = on_jail_ready, .ended = on_jail_ended };
    struct inner *inner = inner_of(self);
    struct jail_spec spec;
    profile_jail_spec(self->profile, &self->record.limits, &spec);
    if (inner->workspace) {
        int64_t quota_mb = inner->workspace->quota_bytes >> 20;
        if (quota_mb < spec.limits.disk_mb)
            spec.limits.disk_mb = self->record.limits.disk_mb = quota_mb > 0 ? quota_mb : 1;
        spec.workspace_folder = inner->workspace->folder;
    }
    self->jail = jail_new(self->broker->spawner, &spec, &events, self, err);
    if (!self->jail)
        return -1;
    if (!self->record.network)
        return 0;
    inner->listening = jail_listen(self->jail, EGRESS_PORT, on_listening, self, err);
    return inner->listening ? 0 : -1;
}

static void on_workspace(void *arg, struct workspace *workspace, const struct error *refusal)
{
    struct sandbox *self = arg;
    struct error err;
    if (self->state == SANDBOX_ENDED) {
        workspace_release(&workspace);
    } else if (!workspace) {
        fail(self, refusal);
    } else {
        inner_of(self)->workspace = workspace;
        if (build_jail(self, &err) < 0)
            fail(self, &err);
    }
    sandbox_unref(&self);
}

int sandbox_start(struct sandbox *self, struct error *err)
{
    self->contexts = contexts_new();
    inner_of(self)->leftovers = leftovers_new(self->broker->loop);
    if (self->record.workspace) {
        workspaces_acquire(self->broker->workspaces, self->owner, self->record.workspace, on_workspace,
                           sandbox_ref(self));
        return 0;
    }
    if (build_jail(self, err) == 0)
        return 0;
    empty_jail(self, err->message);
    jail_destroy(&self->jail);
    return -1;
}

/* When it ends by itself: its lifetime, its idle time, and how long it may stay paused. */

struct deadline {
    uint64_t at_ms; /* UINT64_MAX for never. */
    const char *reason, *clause;
    double seconds;
};

static uint64_t to_ms(double seconds)
{
    return (uint64_t)(seconds * 1000);
}

static struct deadline next_deadline(const struct sandbox *self)
{
    const struct inner *inner = inner_of(self);
    if (self->state == SANDBOX_PAUSED) {
        double most_s = json_get_number(json_object_get(self->broker->config, "sandboxes"), "paused_s", 0);
        return (struct deadline){ inner->paused_ms + to_ms(most_s), "idle", "it stayed paused for", most_s };
    }
    struct deadline deadline = { inner->expires_ms ? inner->expires_ms : UINT64_MAX, "expired",
                                 "it reached its lifetime (ttl_s) of", self->record.ttl_s };
    uint64_t idle_ends_ms = inner->used_ms + to_ms(self->record.idle_s);
    if (self->record.idle_s > 0 && inner->holds == 0 && idle_ends_ms < deadline.at_ms)
        return (struct deadline){ idle_ends_ms, "idle", "it was idle (idle_s) for", self->record.idle_s };
    return deadline;
}

static void wind(struct sandbox *self)
{
    if (!inner_of(self)->clock)
        return;
    uint64_t at_ms = next_deadline(self).at_ms, now_ms = clock_monotonic_ms();
    if (at_ms == UINT64_MAX)
        timer_stop(inner_of(self)->clock);
    else
        timer_start(inner_of(self)->clock, at_ms > now_ms ? at_ms - now_ms : 1);
}

/* The clocks stand still during a pause. */
static int64_t clock_time_us(const struct sandbox *self)
{
    return self->state == SANDBOX_PAUSED ? self->record.paused_us : clock_unix_us();
}

/* Sets the monotonic clock's deadline from the record's date. */
static void follow_lifetime(struct sandbox *self)
{
    struct inner *inner = inner_of(self);
    uint64_t from_ms = self->state == SANDBOX_PAUSED ? inner->paused_ms : clock_monotonic_ms();
    int64_t left_ms = (self->record.expires_us - clock_time_us(self) + 999) / 1000;
    inner->expires_ms = self->record.expires_us ? from_ms + (uint64_t)(left_ms > 0 ? left_ms : 0) : 0;
}

static void on_clock(void *arg)
{
    struct sandbox *self = arg;
    struct deadline deadline = next_deadline(self);
    if (deadline.at_ms > clock_monotonic_ms()) {
        wind(self);
        return;
    }
    struct error err;
    if (self->record.pauses_on_expiry && self->state == SANDBOX_RUNNING && sandbox_set_paused(self, true, &err) == 0) {
        if (self->record.ttl_s > 0)
            self->record.expires_us = self->record.paused_us + (int64_t)to_ms(self->record.ttl_s) * 1000;
        follow_lifetime(self);
        return;
    }
    auto_free char *detail = xasprintf("%s %g s", deadline.clause, deadline.seconds);
    sandbox_end(self, deadline.reason, detail);
}

static void take_record(struct sandbox *self, struct principal *owner, struct sandbox_record *record)
{
    record_free(&self->record);
    self->record = *record;
    *record = (struct sandbox_record){ 0 };
    if (!owner)
        return;
    self->owner = principal_ref(owner);
    inner_of(self)->used_ms = clock_monotonic_ms();
    inner_of(self)->clock = timer_new(self->broker->loop, on_clock, self);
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

void sandbox_claim(struct sandbox *self, struct principal *owner, struct sandbox_record *record)
{
    memcpy(record->id, self->record.id, sizeof(record->id));
    memcpy(record->access_token, self->record.access_token, sizeof(record->access_token));
    take_record(self, owner, record);
    sandbox_adapt_spare(self);
    if (self->state == SANDBOX_RUNNING)
        store_description(self);
}

int sandbox_update(struct sandbox *self, const json_t *args, struct error *err)
{
    if (record_update(&self->record, self->broker->config, args, clock_time_us(self), err) < 0)
        return -1;
    if (json_object_get(args, "ttl_s"))
        follow_lifetime(self);
    wind(self);
    store_description(self);
    return 0;
}

int sandbox_set_paused(struct sandbox *self, bool paused, struct error *err)
{
    struct inner *inner = inner_of(self);
    if (paused == (self->state == SANDBOX_PAUSED))
        return paused ? error_set_code(err, ERR_CONFLICT, "sandbox_paused", "the sandbox is already paused") : 0;
    if (jail_freeze(self->jail, paused, err) < 0)
        return -1;
    uint64_t now_ms = clock_monotonic_ms();
    if (paused)
        inner->paused_ms = now_ms;
    if (!paused && inner->expires_ms) {
        inner->expires_ms += now_ms - inner->paused_ms;
        self->record.expires_us = clock_unix_us() + ((int64_t)inner->expires_ms - (int64_t)now_ms) * 1000;
    }
    inner->used_ms = now_ms;
    self->record.paused_us = paused ? clock_unix_us() : 0;
    enter(self, paused ? SANDBOX_PAUSED : SANDBOX_RUNNING);
    wind(self);
    tell_observers(self);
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
    inner_of(self)->used_ms = clock_monotonic_ms();
    if (--inner_of(self)->holds == 0)
        wind(self);
    sandbox_unref(pointer);
}
