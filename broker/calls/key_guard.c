#include "broker/calls/key_guard.h"

#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "broker/access/principal.h"
#include "broker/sandboxes/processes.h"
#include "broker/sandboxes/sleep.h"

#include <signal.h>

#define TICK_MS 1000
/* CPU time that a sandbox may use once its key was stopped: for interrupted cells to unwind, and for a save. */
#define GRACE_US 1000000
#define LAST_GRACE_US 5000000

struct key_guard {
    struct broker *broker;
    void (*cancel_code)(struct broker *, const struct principal *);
    struct list wards;
    struct map by_id;
    struct timer *tick;
};

struct ward {
    struct list link;
    struct key_guard *guard;
    struct sandbox *sandbox; /* Referenced, so that ending one cannot free it under the loop over them. */
    bool is_stopped, has_tried_sleep;
    int64_t overdrawn_us;
};

static void ward_free(struct ward *self)
{
    list_remove(&self->link);
    map_remove(&self->guard->by_id, self->sandbox->id);
    sandbox_unref(&self->sandbox);
    free(self);
}

static void stop_work(struct ward *self, const struct error *cause)
{
    struct sandbox *sandbox = self->sandbox;
    auto_free char *notice = xasprintf("Running code was stopped: %s.", cause->message);
    log_warning("key_stopped", "key_id", sandbox->owner->key_id, "sandbox_id", sandbox->id, "code", cause->code);
    /* In one that is at rest, the notice would greet the first run after the budget has been renewed. */
    if (sandbox_hold_count(sandbox) > 0)
        sandbox_add_notice(sandbox, NOTICE_KEY_STOPPED, notice);
    self->guard->cancel_code(self->guard->broker, sandbox->owner);
    list_each (process, &sandbox->processes, struct sandbox_process, link)
        command_signal(process->command, SIGKILL);
}

/* Threads and background programs belong to no call. Sleep ends them and loses nothing else, so it is tried first. */
static void look_at(struct ward *self)
{
    struct sandbox *sandbox = self->sandbox;
    struct error cause;
    bool stands = principal_check_standing(sandbox->owner, &cause) == 0;
    if (stands && principal_check_cpu_budget(sandbox->owner, &cause) == 0) {
        self->is_stopped = self->has_tried_sleep = false;
        self->overdrawn_us = 0;
        return;
    }
    if (!self->is_stopped) {
        self->is_stopped = true;
        stop_work(self, &cause);
        return;
    }
    if (sandbox->state != SANDBOX_RUNNING)
        return;
    bool can_sleep = sandbox->record.durable && sandbox_hold_count(sandbox) == 0 && !self->has_tried_sleep;
    if (can_sleep && (!stands || self->overdrawn_us > GRACE_US)) {
        self->has_tried_sleep = true;
        sleep_when_idle(sandbox);
    } else if (self->overdrawn_us > LAST_GRACE_US) {
        auto_free char *detail = xasprintf("it went on using CPU time, although %s", cause.message);
        sandbox_set_aside(sandbox, "crash", "key_stopped", detail);
    }
}

static void charge(struct ward *self)
{
    int64_t used_us = sandbox_charge_cpu(self->sandbox);
    self->overdrawn_us += self->is_stopped ? used_us : 0;
}

static void on_tick(void *arg)
{
    struct key_guard *self = arg;
    /* All are charged first, so that each of a key's sandboxes is told why its calls are cancelled. */
    list_each (ward, &self->wards, struct ward, link) {
        if (ward->is_stopped || ward->sandbox->owner->quotas.cpu_us > 0)
            charge(ward);
    }
    list_each (ward, &self->wards, struct ward, link) {
        if (ward->sandbox->state == SANDBOX_ENDED || ward->sandbox->state == SANDBOX_SLEEPING)
            ward_free(ward);
        else
            look_at(ward);
    }
    if (!list_empty(&self->wards))
        timer_start(self->tick, TICK_MS);
}

void key_guard_follow(struct key_guard *self, struct sandbox *sandbox)
{
    struct ward *ward = map_get(&self->by_id, sandbox->id);
    if (ward && ward->sandbox == sandbox) {
        ward->is_stopped = false;
        return;
    }
    /* One whose jail died has been taken up again under its id. */
    if (ward)
        ward_free(ward);
    if (list_empty(&self->wards))
        timer_start(self->tick, TICK_MS);
    ward = xnew(struct ward);
    *ward = (struct ward){ .guard = self, .sandbox = sandbox_ref(sandbox) };
    list_append(&self->wards, &ward->link);
    map_put(&self->by_id, sandbox->id, ward);
}

void key_guard_settle(struct key_guard *self, const struct principal *owner)
{
    list_each (ward, &self->wards, struct ward, link) {
        if (ward->sandbox->owner == owner)
            charge(ward);
    }
}

struct key_guard *key_guard_new(struct broker *broker, void (*cancel_code)(struct broker *, const struct principal *))
{
    struct key_guard *self = xnew(struct key_guard);
    *self = (struct key_guard){ .broker = broker, .cancel_code = cancel_code };
    self->tick = timer_new(broker->loop, on_tick, self);
    list_init(&self->wards);
    return self;
}

void key_guard_destroy(struct key_guard **pointer)
{
    auto_free struct key_guard *self = take_ptr(pointer);
    if (!self)
        return;
    list_each (ward, &self->wards, struct ward, link)
        ward_free(ward);
    map_free(&self->by_id, NULL);
    timer_destroy(&self->tick);
}
