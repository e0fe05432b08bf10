#include "broker/sandboxes/meter.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/map.h"
#include "base/memory.h"
#include "broker/activity/feed.h"
#include "broker/activity/trends.h"
#include "broker/sandboxes/registry.h"
#include "kernel_mgr/context/context.h"
#include "sandbox/client/jail.h"

/* Half of the trends' shortest step, so that each gets a figure. */
#define UNWATCHED_PERIOD_MS 5000
#define WATCHED_PERIOD_MS 2000
#define FIRST_ROUND_MS 250
/* Measuring takes at most a tenth of the loop's time, however many sandboxes there are. */
#define SLICE_US 1000
#define BETWEEN_SLICES_MS 9

struct reading {
    uint64_t at_us, cpu_us;
};

struct meter {
    struct broker *broker;
    struct timer *timer;
    bool is_running, is_hurried;
    size_t memory_bytes;
    struct map earlier, latest; /* Readings by sandbox id: of the last round, and of this one. */

    /* NULL between rounds. */
    json_t *unread_ids;
    json_t *by_key; /* {key_id: [usage]} */
};

static void begin_round(struct meter *self)
{
    self->is_hurried = false;
    self->unread_ids = json_array();
    self->by_key = json_object();
    for (const struct sandbox *sandbox = NULL; (sandbox = registry_next(self->broker->registry, sandbox));) {
        if (sandbox->state != SANDBOX_SLEEPING)
            json_array_append_new(self->unread_ids, json_string(sandbox->id));
    }
}

static bool runs_a_cell(const struct sandbox *sandbox)
{
    const struct context *context = NULL;
    for (size_t i = 0; (context = sandbox_context_at(sandbox, i, NULL)); i++) {
        if (context_info(context).state == CONTEXT_BUSY)
            return true;
    }
    return false;
}

static json_t *cpu_percent(const struct reading *before, const struct reading *now)
{
    if (!before || now->cpu_us < before->cpu_us || now->at_us <= before->at_us)
        return json_null();
    return json_integer((json_int_t)((now->cpu_us - before->cpu_us) * 100 / (now->at_us - before->at_us)));
}

static void measure(struct meter *self, const struct sandbox *sandbox)
{
    struct jail_usage usage = jail_usage(sandbox->jail);
    struct reading *reading = xnew(struct reading);
    *reading = (struct reading){ clock_monotonic_us(), usage.cpu_us };
    map_put(&self->latest, sandbox->id, reading);
    const char *key_id = sandbox->record.key_id;
    if (!json_object_get(self->by_key, key_id))
        json_object_set_new(self->by_key, key_id, json_array());
    json_array_append_new(json_object_get(self->by_key, key_id),
                          json_pack("{ss so sI sb}", "sandbox_id", sandbox->id, "cpu_percent",
                                    cpu_percent(map_get(&self->earlier, sandbox->id), reading), "memory_bytes",
                                    (json_int_t)usage.memory_bytes, "busy", runs_a_cell(sandbox)));
}

static void publish(struct meter *self)
{
    int64_t now_s = clock_unix_us() / 1000000;
    uint64_t all_bytes = 0;
    const char *key_id = NULL;
    json_t *sandboxes = NULL;
    json_object_foreach (self->by_key, key_id, sandboxes) {
        uint64_t bytes = 0;
        for (size_t i = 0; i < json_array_size(sandboxes); i++)
            bytes += (uint64_t)json_get_integer(json_array_get(sandboxes, i), "memory_bytes", 0);
        all_bytes += bytes;
        trends_note_usage(self->broker->trends, key_id, now_s, (uint32_t)json_array_size(sandboxes), bytes);
        feed_publish(self->broker->feed, key_id, json_pack("{ss sO}", "type", "usage", "sandboxes", sandboxes));
    }
    self->memory_bytes = all_bytes;
    trends_note_usage(self->broker->trends, NULL, now_s, (uint32_t)self->latest.count, all_bytes);
}

static void end_round(struct meter *self)
{
    json_decref(take_ptr(&self->unread_ids));
    json_decref(take_ptr(&self->by_key));
    map_free(&self->earlier, free);
    self->earlier = self->latest;
    self->latest = (struct map){ 0 };
}

static void on_timer(void *arg)
{
    struct meter *self = arg;
    uint64_t until_us = clock_monotonic_us() + SLICE_US;
    if (!self->unread_ids)
        begin_round(self);
    for (size_t left = json_array_size(self->unread_ids); left > 0; left--) {
        if (clock_monotonic_us() >= until_us) {
            timer_start(self->timer, BETWEEN_SLICES_MS);
            return;
        }
        const char *id = json_string_value(json_array_get(self->unread_ids, left - 1));
        const struct sandbox *sandbox = registry_find(self->broker->registry, id);
        if (sandbox && sandbox->tracker)
            measure(self, sandbox);
        json_array_remove(self->unread_ids, left - 1);
    }
    publish(self);
    end_round(self);
    if (registry_count(self->broker->registry) > 0)
        timer_start(self->timer, feed_is_read(self->broker->feed) ? WATCHED_PERIOD_MS : UNWATCHED_PERIOD_MS);
    else
        self->is_running = false;
}

static void start(struct meter *self)
{
    self->is_running = true;
    timer_start(self->timer, FIRST_ROUND_MS);
}

static void on_awake(void *arg)
{
    struct meter *self = arg;
    if (!self->is_running)
        start(self);
}

size_t meter_memory_bytes(const struct meter *self)
{
    return self && self->is_running ? self->memory_bytes : 0;
}

void meter_hurry(struct meter *self)
{
    if (self && !self->unread_ids && !self->is_hurried) {
        self->is_hurried = true;
        start(self);
    }
}

struct meter *meter_new(struct broker *broker)
{
    struct meter *self = xnew(struct meter);
    self->broker = broker;
    self->timer = timer_new(broker->loop, on_timer, self);
    registry_on_awake(broker->registry, on_awake, self);
    return self;
}

void meter_destroy(struct meter **pointer)
{
    auto_free struct meter *self = take_ptr(pointer);
    if (!self)
        return;
    registry_on_awake(self->broker->registry, NULL, NULL);
    timer_destroy(&self->timer);
    end_round(self);
    map_free(&self->earlier, free);
}
