/* activity.h: a finished call, as the trends and the metrics count it, and the feed and the log tell it. */
#pragma once

#include "broker/calls/handler.h"

struct call_ending {
    const char *sandbox_id; /* May be NULL. */
    const json_t *reply;
    const struct error *refusal;
    uint64_t duration_us;
    bool was_in_background;
};

void activity_note_call(const struct call *call, const char *agent_id, const struct call_ending *ending);
/* The same for the log and the metrics. `status` is that of a call that was not refused. */
void activity_log_call(const struct call *call, const char *request_id, int status, const struct call_ending *ending);
