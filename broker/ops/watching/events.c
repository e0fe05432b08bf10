/* events.c: what the whole broker is doing, as it happens and over time. A key sees its own share. */
#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/principal.h"
#include "broker/activity/feed.h"
#include "broker/activity/trends.h"
#include "broker/broker.h"
#include "broker/calls/handler.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/meter.h"

#include <string.h>

#define MAX_STREAMS_PER_KEY 64

struct stream {
    struct feed_reader reader;
    struct call *call;
    json_int_t missed;
};

static const char *scope_of(const struct call *call)
{
    return call->principal->admin ? NULL : call->principal->key_id;
}

/* Nothing waits for a slow reader, and nothing is hoarded for it. */
static void hear(struct feed_reader *reader, json_t *event)
{
    struct stream *self = container_of(reader, struct stream, reader);
    if (self->call->paused || self->missed > 0)
        self->missed++;
    else
        call_emit(self->call, json_incref(event));
}

static void on_resume(struct call *call)
{
    struct stream *self = call->state;
    json_int_t missed = self->missed;
    self->missed = 0;
    if (missed > 0)
        call_emit(call, json_pack("{ss sI}", "type", "missed", "count", missed));
}

static void on_cancel(struct call *call)
{
    auto_free struct stream *self = call->state;
    list_remove(&self->reader.link);
    call_reply(call, json_object());
}

static void watch_events(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel, .resume = on_resume };
    if (!call_has_listener(call)) {
        call_refuse(call, ERR_INVALID, "a watch is a stream: send Accept: application/x-ndjson");
        return;
    }
    if (feed_count_readers(call->broker->feed, scope_of(call)) >= MAX_STREAMS_PER_KEY) {
        call_refuse(call, ERR_CONFLICT, "a key, or all admins together, can have %d event streams at a time",
                    MAX_STREAMS_PER_KEY);
        return;
    }
    struct stream *self = xnew(struct stream);
    *self = (struct stream){ .reader = { .key_id = scope_of(call), .hear = hear }, .call = call };
    call->state = self;
    call->hooks = &hooks;
    feed_add_reader(call->broker->feed, &self->reader);
    meter_hurry(call->broker->meter);
    call_emit(call, json_pack("{ss}", "type", "watching"));
}

static void get_activity(struct call *call)
{
    enum trend_span span = strcmp(json_get_text(call->args, "span"), "day") == 0 ? TREND_DAY : TREND_HOUR;
    call_reply(call, trends_describe(call->broker->trends, scope_of(call), clock_unix_us() / 1000000, span));
}

// clang-format off
static const struct field no_fields[] = { { 0 } };
static const struct field activity_fields[] = {
    { "span", FIELD_STRING, .fallback = "\"hour\"", CHOICES("hour", "day"), .help = "In steps of 10 s, or of 5 minutes." },
    { 0 },
};

static const struct shape sandbox_event = { "SandboxEvent", MEMBERS(
    EVENT_TYPE("sandbox"),
    { "sandbox", .shape = &sandbox_shape, .help = "It was made, has changed, or has ended." }) };

static const struct shape sandbox_usage_shape = { "SandboxUsage", MEMBERS(
    { "sandbox_id", .type = FIELD_STRING },
    { "cpu_percent", FIELD_INTEGER, .nullable = true, .help = "Since the last event. 100 is one core." },
    { "memory_bytes", .type = FIELD_INTEGER },
    { "busy", FIELD_BOOLEAN, .help = "One of its contexts is at work." }) };

static const struct shape usage_event = { "UsageEvent", MEMBERS(
    EVENT_TYPE("usage"),
    { "sandboxes", ARRAY_OF(.shape = &sandbox_usage_shape), .help = "Those of one key that are awake." }) };

static const struct shape call_event = { "CallEvent", MEMBERS(
    EVENT_TYPE("call"),
    { "at", FIELD_STRING, .help = "When it ended. Calls that only read are left out." },
    { "operation", .type = FIELD_STRING },
    { "key_id", .type = FIELD_STRING },
    { "key_name", .type = FIELD_STRING },
    { "agent_id", FIELD_STRING, .nullable = true },
    { "door", .type = FIELD_STRING },
    { "sandbox_id", FIELD_STRING, .nullable = true },
    { "run_id", FIELD_STRING, .nullable = true },
    { "refusal", FIELD_STRING, .nullable = true, .help = "The error's code, if it was refused." },
    { "failed", FIELD_BOOLEAN, .help = "Its code raised, timed out, or exited with another status than 0." },
    { "duration_ms", .type = FIELD_INTEGER }) };

static const struct shape approval_event = { "ApprovalEvent", MEMBERS(
    EVENT_TYPE("approval"),
    { "approval_id", .type = FIELD_STRING },
    { "waiting", FIELD_BOOLEAN, .help = "False once it is decided, has expired, or its caller has left." }) };

static const struct shape environment_event = { "EnvironmentEvent", MEMBERS(
    EVENT_TYPE("environment"),
    { "name", FIELD_STRING, .help = "Its build has ended. For admins." }) };

static const struct shape missed_event = { "MissedEvent", MEMBERS(
    EVENT_TYPE("missed"),
    { "count", FIELD_INTEGER, .help = "Events that came faster than they were read. List again what you follow." }) };

static const struct shape point_shape = { "ActivityPoint", MEMBERS(
    { "at", FIELD_STRING, .help = "When its step begins." },
    { "calls", FIELD_INTEGER, .help = "Those that ended in it, but for those that only read." },
    { "refusals", .type = FIELD_INTEGER },
    { "runs", FIELD_INTEGER, .help = "Cells, commands and jobs." },
    { "failed_runs", .type = FIELD_INTEGER },
    { "run_p50_ms", FIELD_NUMBER, .nullable = true, .help = "Within a tenth, of runs that were not in the background." },
    { "run_p95_ms", FIELD_NUMBER, .nullable = true },
    { "sandboxes", FIELD_INTEGER, .help = "The most that were seen awake." },
    { "memory_bytes", FIELD_INTEGER, .help = "The most that they were seen to use together." }) };

static const struct shape activity_shape = { "Activity", MEMBERS(
    { "step_s", .type = FIELD_INTEGER },
    { "points", ARRAY_OF(.shape = &point_shape), .help = "Oldest first, and none from before the broker's start." }) };
// clang-format on

const struct operation event_operations[] = {
    { .name = "watch_events",
      .governed_by = "list_sandboxes",
      .method = "GET",
      .route = "/v1/events",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY | OP_STREAMS,
      .summary = "Follow sandboxes, their use of CPU and memory, calls and approvals as they happen",
      .fields = no_fields,
      .reply = &(const struct shape){ 0 },
      .events = SHAPES(&watching_event, &sandbox_event, &usage_event, &call_event, &approval_event, &environment_event,
                       &missed_event),
      .run = watch_events },
    { .name = "get_activity",
      .method = "GET",
      .route = "/v1/activity",
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_READ_ONLY | OP_IDEMPOTENT,
      .summary = "Get calls, errors, latency and memory over the last hour or day",
      .fields = activity_fields,
      .reply = &activity_shape,
      .run = get_activity },
    { 0 },
};
