#include "broker/activity/trends.h"

#include "base/clock.h"
#include "base/list.h"
#include "base/map.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

/* Durations are counted in bands that each end 19 percent later than the last, from 0.1 ms to about 23 minutes. */
#define BANDS 96
#define BANDS_PER_DOUBLING 4
#define FIRST_BAND_US 100.0

static const struct {
    int64_t step_s, steps;
} spans[TREND_SPAN_COUNT] = { [TREND_HOUR] = { 10, 360 }, [TREND_DAY] = { 300, 288 } };

struct point {
    struct list link;
    int64_t step; /* Since 1970. */
    uint32_t calls, refusals, runs, failed_runs, sandboxes;
    uint64_t memory_bytes;
    double p50_ms, p95_ms; /* 0 for none. */
};

struct series {
    struct list points;    /* Oldest first. */
    uint32_t bands[BANDS]; /* Of the last point. */
};

struct account {
    struct series series[TREND_SPAN_COUNT];
};

struct trends {
    int64_t started_s;
    struct map accounts; /* "" is all keys. */
};

struct trends *trends_new(int64_t now_s)
{
    struct trends *self = xnew(struct trends);
    self->started_s = now_s;
    return self;
}

static void account_free(void *pointer)
{
    auto_free struct account *account = pointer;
    for (size_t span = 0; span < TREND_SPAN_COUNT; span++) {
        list_each (point, &account->series[span].points, struct point, link)
            free(point);
    }
}

void trends_destroy(struct trends **pointer)
{
    auto_free struct trends *self = take_ptr(pointer);
    if (self)
        map_free(&self->accounts, account_free);
}

static struct series *series_of(struct trends *self, const char *key_id, size_t span)
{
    const char *name = key_id ? key_id : "";
    struct account *account = map_get(&self->accounts, name);
    if (!account) {
        map_put(&self->accounts, name, account = xnew(struct account));
        for (size_t i = 0; i < TREND_SPAN_COUNT; i++)
            list_init(&account->series[i].points);
    }
    return &account->series[span];
}

static struct point *last_point(const struct series *self)
{
    return list_empty(&self->points) ? NULL : container_of(self->points.previous, struct point, link);
}

static size_t band_of(int64_t duration_us)
{
    double band = BANDS_PER_DOUBLING * log2(fmax((double)duration_us, FIRST_BAND_US) / FIRST_BAND_US);
    return (size_t)fmin(band, BANDS - 1);
}

/* The middle of the band that holds it. */
static double quantile_ms(const struct series *self, double share)
{
    uint64_t total = 0, seen = 0;
    for (size_t band = 0; band < BANDS; band++)
        total += self->bands[band];
    for (size_t band = 0; band < BANDS && total > 0; band++) {
        seen += self->bands[band];
        if ((double)seen >= share * (double)total)
            return round(FIRST_BAND_US * exp2(((double)band + 0.5) / BANDS_PER_DOUBLING) / 10) / 100;
    }
    return 0;
}

static void sum_up_last_point(struct series *self)
{
    if (list_empty(&self->points))
        return;
    struct point *last = last_point(self);
    last->p50_ms = quantile_ms(self, 0.5);
    last->p95_ms = quantile_ms(self, 0.95);
}

/* If the date was set back, that is the last point until the date has caught up. */
static struct point *point_at(struct series *self, size_t span, int64_t now_s)
{
    int64_t step = now_s / spans[span].step_s;
    if (!list_empty(&self->points) && last_point(self)->step >= step)
        return last_point(self);
    sum_up_last_point(self);
    memset(self->bands, 0, sizeof(self->bands));
    list_each (point, &self->points, struct point, link) {
        if (point->step > step - spans[span].steps)
            break;
        list_remove(&point->link);
        free(point);
    }
    struct point *point = xnew(struct point);
    point->step = step;
    list_append(&self->points, &point->link);
    return point;
}

static void count_call(struct trends *self, const char *key_id, int64_t now_s, const struct trend_call *call)
{
    for (size_t span = 0; span < TREND_SPAN_COUNT; span++) {
        struct series *series = series_of(self, key_id, span);
        struct point *point = point_at(series, span, now_s);
        point->calls++;
        point->refusals += call->refused;
        point->runs += call->ran_code;
        point->failed_runs += call->code_failed;
        if (call->run_us >= 0)
            series->bands[band_of(call->run_us)]++;
    }
}

void trends_count_call(struct trends *self, const char *key_id, int64_t now_s, const struct trend_call *call)
{
    count_call(self, key_id, now_s, call);
    count_call(self, NULL, now_s, call);
}

void trends_note_usage(struct trends *self, const char *key_id, int64_t now_s, uint32_t sandboxes,
                       uint64_t memory_bytes)
{
    for (size_t span = 0; span < TREND_SPAN_COUNT; span++) {
        struct point *point = point_at(series_of(self, key_id, span), span, now_s);
        if (sandboxes > point->sandboxes)
            point->sandboxes = sandboxes;
        if (memory_bytes > point->memory_bytes)
            point->memory_bytes = memory_bytes;
    }
}

static json_t *milliseconds_or_null(double milliseconds)
{
    return milliseconds > 0 ? json_real(milliseconds) : json_null();
}

static json_t *describe_point(const struct point *point, int64_t at_s)
{
    char at[TIMESTAMP_SIZE];
    clock_format(at, at_s * 1000000);
    return json_pack("{ss sI sI sI sI so so sI sI}", "at", at, "calls", (json_int_t)point->calls, "refusals",
                     (json_int_t)point->refusals, "runs", (json_int_t)point->runs, "failed_runs",
                     (json_int_t)point->failed_runs, "run_p50_ms", milliseconds_or_null(point->p50_ms), "run_p95_ms",
                     milliseconds_or_null(point->p95_ms), "sandboxes", (json_int_t)point->sandboxes, "memory_bytes",
                     (json_int_t)point->memory_bytes);
}

json_t *trends_describe(struct trends *self, const char *key_id, int64_t now_s, enum trend_span span)
{
    static const struct point quiet = { 0 };
    struct series *series = series_of(self, key_id, span);
    sum_up_last_point(series);
    int64_t step_s = spans[span].step_s, last = now_s / step_s, first = last - spans[span].steps + 1;
    if (first < self->started_s / step_s && self->started_s <= now_s)
        first = self->started_s / step_s;
    json_t *points = json_array();
    const struct list *link = series->points.next;
    for (int64_t step = first; step <= last; step++) {
        while (link != &series->points && container_of(link, struct point, link)->step < step)
            link = link->next;
        const struct point *next = link == &series->points ? &quiet : container_of(link, struct point, link);
        json_array_append_new(points, describe_point(next->step == step ? next : &quiet, step * step_s));
    }
    return json_pack("{sI so}", "step_s", (json_int_t)step_s, "points", points);
}
