#include "broker/metrics/metrics.h"

#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "broker/broker.h"
#include "kernel_mgr/kernel/kernel_host.h"

#include <inttypes.h>
#include <string.h>

static const uint64_t bucket_ends_us[] = { 1000,   2500,    5000,    10000,   25000,    50000,    100000,   250000,
                                           500000, 1000000, 2500000, 5000000, 10000000, 30000000, 60000000, 300000000 };

static const struct family {
    const char *name, *label, *help;
} counter_families[COUNTER_COUNT] = {
    [COUNTER_POOL_REQUESTS] = { "pool_requests_total", "result", "Sandboxes that the pool could or could not supply." },
    [COUNTER_REFUSALS] = { "refusals_total", "code", "Refused requests." },
    [COUNTER_SANDBOXES_ENDED] = { "sandboxes_ended_total", "reason", "Sandboxes that have ended." },
    [COUNTER_SLEEPS] = { "sandbox_sleeps_total", "cause", "Sandboxes that have fallen asleep." },
    [COUNTER_WAKES] = { "sandbox_wakes_total", "cause", "Sandboxes that have woken, by what put them to sleep." },
    [COUNTER_SAVES_FAILED] = { "sandbox_saves_failed_total", "code", "Sandboxes that could not be saved." },
    [COUNTER_RUNS] = { "runs_total", "outcome", "Calls that run code, by how they ended." },
    [COUNTER_APPROVALS] = { "approvals_total", "result", "Waits for approval that an admin or the clock ended." },
};

struct histogram {
    struct list link;
    const char *operation;
    uint64_t buckets[COUNT_OF(bucket_ends_us)], count, sum_us;
};

struct metrics {
    const struct gauge *gauges;
    json_t *counters[COUNTER_COUNT]; /* {label value: count} */
    struct list histograms;
};

struct metrics *metrics_new(const struct gauge *gauges)
{
    struct metrics *self = xnew(struct metrics);
    self->gauges = gauges;
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        self->counters[i] = i == COUNTER_POOL_REQUESTS ? json_pack("{sisi}", "hit", 0, "miss", 0) : json_object();
    list_init(&self->histograms);
    return self;
}

void metrics_destroy(struct metrics **pointer)
{
    auto_free struct metrics *self = take_ptr(pointer);
    if (!self)
        return;
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        json_decref(self->counters[i]);
    list_each (histogram, &self->histograms, struct histogram, link)
        free(histogram);
}

void metrics_count(struct metrics *self, enum counter counter, const char *label)
{
    json_t *counts = self->counters[counter];
    json_object_set_new(counts, label, json_integer(json_get_integer(counts, label, 0) + 1));
}

static struct histogram *histogram_of(struct metrics *self, const char *operation)
{
    list_each (histogram, &self->histograms, struct histogram, link) {
        if (strcmp(histogram->operation, operation) == 0)
            return histogram;
    }
    struct histogram *histogram = xnew(struct histogram);
    histogram->operation = operation;
    list_append(&self->histograms, &histogram->link);
    return histogram;
}

void metrics_time_call(struct metrics *self, const char *operation, uint64_t duration_us)
{
    struct histogram *histogram = histogram_of(self, operation);
    for (size_t i = 0; i < COUNT_OF(bucket_ends_us); i++)
        histogram->buckets[i] += duration_us <= bucket_ends_us[i];
    histogram->count++;
    histogram->sum_us += duration_us;
}

static void render_heading(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP cellblock_%s %s\n# TYPE cellblock_%s %s\n", name, help, name, type);
}

static void render_gauge(struct buffer *out, const char *name, const char *help, size_t value)
{
    render_heading(out, name, strstr(name, "_total") ? "counter" : "gauge", help);
    buffer_printf(out, "cellblock_%s %zu\n", name, value);
}

static void render_counter(struct buffer *out, const struct family *family, json_t *counts)
{
    render_heading(out, family->name, "counter", family->help);
    const char *label = NULL;
    json_t *count = NULL;
    json_object_foreach (counts, label, count)
        buffer_printf(out, "cellblock_%s{%s=\"%s\"} %" JSON_INTEGER_FORMAT "\n", family->name, family->label, label,
                      json_integer_value(count));
}

static void render_histogram(struct buffer *out, const struct histogram *histogram)
{
#define SERIES(suffix) "cellblock_call_duration_seconds_" suffix "{operation=\"%s\""
    const char *operation = histogram->operation;
    for (size_t i = 0; i < COUNT_OF(bucket_ends_us); i++)
        buffer_printf(out, SERIES("bucket") ",le=\"%g\"} %" PRIu64 "\n", operation, (double)bucket_ends_us[i] / 1e6,
                      histogram->buckets[i]);
    buffer_printf(out, SERIES("bucket") ",le=\"+Inf\"} %" PRIu64 "\n", operation, histogram->count);
    buffer_printf(out, SERIES("sum") "} %.6f\n", operation, (double)histogram->sum_us / 1e6);
    buffer_printf(out, SERIES("count") "} %" PRIu64 "\n", operation, histogram->count);
}

void metrics_render(const struct broker *broker, struct buffer *out)
{
    static const struct family deaths = { "kernel_deaths_total", "cause", "Kernels that died or had to be killed." };
    const struct metrics *self = broker->metrics;
    for (const struct gauge *gauge = self->gauges; gauge->name; gauge++)
        render_gauge(out, gauge->name, gauge->help, gauge->read(broker));
    render_gauge(out, "draining", "1 once the broker has begun to shut down.", broker->draining);
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        render_counter(out, &counter_families[i], self->counters[i]);
    json_auto_t *death_counts = kernel_host_deaths(broker->kernels);
    render_counter(out, &deaths, death_counts);
    render_heading(out, "call_duration_seconds", "histogram", "From the arrival of a call to its end.");
    list_each (histogram, &self->histograms, struct histogram, link)
        render_histogram(out, histogram);
}
