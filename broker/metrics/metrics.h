/* metrics.h: counters and histograms, rendered for Prometheus. Label values must come from a small fixed set. */
#pragma once

#include "base/buffer.h"

#include <stdint.h>

struct broker;
struct metrics;

enum counter {
    COUNTER_POOL_REQUESTS,   /* result: hit, miss */
    COUNTER_REFUSALS,        /* code */
    COUNTER_SANDBOXES_ENDED, /* reason */
    COUNTER_SLEEPS,          /* cause: asked, idle */
    COUNTER_WAKES,           /* cause: sleep, restart, crash */
    COUNTER_SAVES_FAILED,    /* code */
    COUNTER_RUNS,            /* outcome, as in the audit log */
    COUNTER_APPROVALS,       /* result: approved, or the code of the refusal */
    COUNTER_COUNT,
};

/* A value that a higher layer holds, read at each scrape. One whose name ends in _total only rises. */
struct gauge {
    const char *name, *help;
    size_t (*read)(const struct broker *broker);
};

/* Borrows `gauges`, which `{ 0 }` ends. */
struct metrics *metrics_new(const struct gauge *gauges);
void metrics_destroy(struct metrics **self);

void metrics_count(struct metrics *self, enum counter counter, const char *label);
void metrics_time_call(struct metrics *self, const char *operation, uint64_t duration_us);
/* Appends the text exposition format. */
void metrics_render(const struct broker *broker, struct buffer *out);
