#include "broker/calls/activity.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "broker/access/principal.h"
#include "broker/activity/feed.h"
#include "broker/activity/trends.h"
#include "broker/audit/ending.h"
#include "broker/broker.h"
#include "broker/metrics/metrics.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void activity_note_call(const struct call *call, const char *agent_id, const struct call_ending *ending)
{
    /* Or else whoever watches would see mostly themselves. */
    if (call->operation->flags & (OP_READ_ONLY | OP_INTERNAL))
        return;
    int64_t now_us = clock_unix_us();
    bool ran_code = *call->run_id && !ending->refusal;
    /* A process lasts as long as its user likes, which says nothing about latency. */
    bool was_awaited = ran_code && !ending->was_in_background && strcmp(call->operation->name, "start_process") != 0;
    struct trend_call counted = { .refused = ending->refusal != NULL,
                                  .ran_code = ran_code,
                                  .code_failed = ran_code && strcmp(ending_outcome(ending->reply), "ok") != 0,
                                  .run_us = was_awaited ? (int64_t)ending->duration_us : -1 };
    trends_count_call(call->broker->trends, call->principal->key_id, now_us / 1000000, &counted);
    if (!feed_is_read(call->broker->feed))
        return;
    char at[TIMESTAMP_SIZE];
    clock_format(at, now_us);
    feed_publish(call->broker->feed, call->principal->key_id,
                 json_pack("{ss ss ss ss ss ss? ss so ss? ss? sb sI}", "type", "call", "at", at, "operation",
                           call->operation->name, "key_id", call->principal->key_id, "key_name", call->principal->name,
                           "agent_id", agent_id, "door", call->door, "sandbox_id", json_text(ending->sandbox_id),
                           "run_id", *call->run_id ? call->run_id : NULL, "refusal",
                           ending->refusal ? ending->refusal->code : NULL, "failed", counted.code_failed, "duration_ms",
                           (json_int_t)(ending->duration_us / 1000)));
}

void activity_log_call(const struct call *call, const char *request_id, int status, const struct call_ending *ending)
{
    const struct error *err = ending->refusal;
    metrics_time_call(call->broker->metrics, call->operation->name, ending->duration_us);
    if (err)
        metrics_count(call->broker->metrics, COUNTER_REFUSALS, err->code);
    char status_text[16], duration[32];
    snprintf(status_text, sizeof(status_text), "%d", err ? error_http_status(err) : status);
    snprintf(duration, sizeof(duration), "%" PRIu64 ".%03" PRIu64, ending->duration_us / 1000,
             ending->duration_us % 1000);
    /* Other messages may quote what the client sent. */
    bool our_fault = err && err->kind == ERR_INTERNAL;
    log_event(our_fault ? LOG_LEVEL_ERROR : LOG_LEVEL_INFO, "call", "request_id", request_id, "door", call->door,
              "key_id", call->principal->key_id, "operation", call->operation->name, "sandbox_id", ending->sandbox_id,
              "run_id", *call->run_id ? call->run_id : NULL, "status", status_text, "code", err ? err->code : NULL,
              "duration_ms", duration, "cause", our_fault ? err->message : NULL, NULL);
}
