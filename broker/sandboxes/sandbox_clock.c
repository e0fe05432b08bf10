/* sandbox_clock.c: when a sandbox ends by itself: its lifetime, its idle time, and how long it may stay paused. */
#include "broker/sandboxes/sandbox_private.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "sandbox/client/jail.h"

#include <string.h>

struct ending {
    uint64_t at_ms; /* UINT64_MAX for never. */
    const char *reason, *clause;
    double seconds;
};

static double setting(const struct broker *broker, const char *name)
{
    return json_get_number(json_object_get(broker->config, "sandboxes"), name, 0);
}

static uint64_t to_ms(double seconds)
{
    return (uint64_t)(seconds * 1000);
}

static struct ending next_ending(const struct sandbox *self)
{
    const struct sandbox_private *inner = self->internals;
    if (self->state == SANDBOX_PAUSED) {
        double most_s = setting(self->broker, "paused_s");
        return (struct ending){ inner->paused_ms + to_ms(most_s), "idle", "it stayed paused for", most_s };
    }
    struct ending ending = { inner->expires_ms ? inner->expires_ms : UINT64_MAX, "expired",
                             "it reached its lifetime (ttl_s) of", inner->ttl_s };
    uint64_t idle_ends_ms = inner->used_ms + to_ms(inner->idle_s);
    if (inner->idle_s > 0 && inner->holds == 0 && idle_ends_ms < ending.at_ms)
        return (struct ending){ idle_ends_ms, "idle", "it was idle (idle_s) for", inner->idle_s };
    return ending;
}

static void wind(struct sandbox *self)
{
    if (!self->internals->clock)
        return;
    uint64_t at_ms = next_ending(self).at_ms, now_ms = clock_monotonic_ms();
    if (at_ms == UINT64_MAX)
        timer_stop(self->internals->clock);
    else
        timer_start(self->internals->clock, at_ms > now_ms ? at_ms - now_ms : 1);
}

static void set_lifetime(struct sandbox *self, double ttl_s)
{
    struct sandbox_private *inner = self->internals;
    uint64_t from_ms = self->state == SANDBOX_PAUSED ? inner->paused_ms : clock_monotonic_ms();
    inner->ttl_s = ttl_s;
    inner->expires_ms = ttl_s > 0 ? from_ms + to_ms(ttl_s) : 0;
    inner->expires_us = clock_unix_us() + (int64_t)to_ms(ttl_s) * 1000;
}

static void on_clock(void *arg)
{
    struct sandbox *self = arg;
    struct ending ending = next_ending(self);
    if (ending.at_ms > clock_monotonic_ms()) {
        wind(self);
        return;
    }
    struct error err;
    if (self->internals->pauses_on_expiry && self->state == SANDBOX_RUNNING &&
        sandbox_set_paused(self, true, &err) == 0) {
        set_lifetime(self, self->internals->ttl_s);
        return;
    }
    auto_free char *detail = xasprintf("%s %g s", ending.clause, ending.seconds);
    sandbox_end(self, ending.reason, detail);
}

int sandbox_clock_check(const struct broker *broker, const json_t *args, struct error *err)
{
    double most_s = setting(broker, "max_ttl_s");
    if (most_s > 0 && json_get_number(args, "ttl_s", 0) > most_s)
        return error_set(err, ERR_INVALID, "ttl_s: the limit on this broker is %g s", most_s);
    return 0;
}

void sandbox_clock_claim(struct sandbox *self, const json_t *args)
{
    struct sandbox_private *inner = self->internals;
    inner->created_us = clock_unix_us();
    inner->used_ms = clock_monotonic_ms();
    inner->idle_s = json_get_number(args, "idle_s", setting(self->broker, "idle_s"));
    const char *on_expiry = json_get_text(args, "on_expiry");
    inner->pauses_on_expiry = on_expiry && strcmp(on_expiry, "pause") == 0;
    inner->clock = timer_new(self->broker->loop, on_clock, self);
    set_lifetime(self, json_get_number(args, "ttl_s", setting(self->broker, "max_ttl_s")));
    wind(self);
}

int sandbox_update(struct sandbox *self, const json_t *args, struct error *err)
{
    if (sandbox_clock_check(self->broker, args, err) < 0)
        return -1;
    if (json_object_get(args, "ttl_s"))
        set_lifetime(self, json_get_number(args, "ttl_s", 0));
    self->internals->idle_s = json_get_number(args, "idle_s", self->internals->idle_s);
    json_t *metadata = json_object_get(args, "metadata");
    if (metadata) {
        json_object_clear(self->metadata);
        json_object_update(self->metadata, metadata);
    }
    wind(self);
    sandbox_record(self);
    return 0;
}

int sandbox_set_paused(struct sandbox *self, bool paused, struct error *err)
{
    struct sandbox_private *inner = self->internals;
    if (paused == (self->state == SANDBOX_PAUSED))
        return paused ? error_set_code(err, ERR_CONFLICT, "sandbox_paused", "the sandbox is already paused") : 0;
    if (jail_freeze(self->jail, paused, err) < 0)
        return -1;
    uint64_t now_ms = clock_monotonic_ms();
    if (paused)
        inner->paused_ms = now_ms;
    if (!paused && inner->expires_ms) {
        inner->expires_ms += now_ms - inner->paused_ms;
        inner->expires_us = clock_unix_us() + ((int64_t)inner->expires_ms - (int64_t)now_ms) * 1000;
    }
    inner->used_ms = now_ms;
    self->state = paused ? SANDBOX_PAUSED : SANDBOX_RUNNING;
    wind(self);
    sandbox_tell_observers(self);
    return 0;
}

struct sandbox *sandbox_hold(struct sandbox *self)
{
    self->internals->holds++;
    return sandbox_ref(self);
}

void sandbox_release(struct sandbox **pointer)
{
    struct sandbox *self = *pointer;
    if (!self)
        return;
    self->internals->used_ms = clock_monotonic_ms();
    if (--self->internals->holds == 0)
        wind(self);
    sandbox_unref(pointer);
}
