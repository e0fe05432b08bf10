/* trends.h: calls, errors, latency and memory over the last hour and day, for each key and for all together.
 * It is kept in memory, and a quiet stretch costs nothing. It reads no clock. Loop thread only. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct trends;

enum trend_span { TREND_HOUR, TREND_DAY, TREND_SPAN_COUNT };

struct trend_call {
    bool refused, ran_code, code_failed;
    int64_t run_us; /* How long a caller waited for its code; negative if none did. */
};

/* Times are in seconds since 1970. */
struct trends *trends_new(int64_t now_s);
void trends_destroy(struct trends **self);

void trends_count_call(struct trends *self, const char *key_id, int64_t now_s, const struct trend_call *call);
/* What one key has awake at this moment or, with NULL, all keys. A step keeps its highest. */
void trends_note_usage(struct trends *self, const char *key_id, int64_t now_s, uint32_t sandboxes,
                       uint64_t memory_bytes);
/* A new {step_s, points}, oldest first, up to the step that `now_s` lies in. A NULL `key_id` is all keys. */
json_t *trends_describe(struct trends *self, const char *key_id, int64_t now_s, enum trend_span span);
