/* execution.h: what a run and a command share: the deadline, going into the background, and the reply's last fields. */
#pragma once

#include "base/notices.h"
#include "broker/calls/handler.h"
#include "sandbox/changes/change_log.h"

#define DEFAULT_TIMEOUT_S 50

#define TIMEOUT_FIELD                                                                                                  \
    {                                                                                                                  \
        .name = "timeout_s", .type = FIELD_NUMBER, .min = 0.001, .max = 604800,                                        \
        .help = "Default 50; in the background, none."                                                                 \
    }
#define BACKGROUND_FIELD                                                                                               \
    {                                                                                                                  \
        .name = "background", .type = FIELD_BOOLEAN, .help = "Return a task_id at once, for get_task."                 \
    }

#define MAX_NAMED_FILES 100

struct execution {
    struct call *call;
    struct file_mark *mark;
    json_t *reply;
    struct notices notices;
    struct file_changes changes;
    double timeout_s; /* 0 means none. */
    uint64_t disk_kills_before;
};

/* Fails if the call is for the background and its sandbox has no room for a task. Becomes call->state. */
MUST_USE int execution_init(struct execution *self, struct call *call, struct error *err);
/* The same check again, after a wait before execution_launched. */
MUST_USE int execution_check_room(const struct execution *self, struct error *err);
/* On clock_monotonic_ms; 0 means none. */
uint64_t execution_deadline_ms(const struct execution *self);
/* For an operation's row. */
MUST_USE int execution_open_task(struct call *call, struct error *err);
/* The work is under way: answers the door now if the call is for the background. */
void execution_launched(struct execution *self);
/* The code is about to start. */
void execution_begin(struct execution *self);
/* False for a frontend's cell and for a call whose client has gone: news that is told once must wait for another. */
bool execution_reaches_agent(const struct execution *self);
/* Both end the call and free(self), which must be the first member of the handler's state. The first steals `reply`,
 * and adds what every execution has: sandbox_id, run_id, the files, and the sandbox's notices followed by `own`. */
void execution_reply(struct execution *self, json_t *reply, const struct notices *own);
void execution_fail(struct execution *self, const struct error *err);
