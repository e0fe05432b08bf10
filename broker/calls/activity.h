/* activity.h: a finished call, as the trends count it and the feed tells it. */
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
