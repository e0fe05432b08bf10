/* local_broker.h: a broker inside this process, with the event loop that it runs on. */
#pragma once

#include "broker/assembly.h"
#include "broker/cli/commands/flags.h"

struct local_broker {
    uv_loop_t loop;
    struct broker *broker;
};

/* `listen` may be NULL. Follow with local_broker_close, whether or not this succeeds. */
MUST_USE int local_broker_open(struct local_broker *self, enum broker_mode mode, const struct broker_flags *flags,
                               const char *listen, struct error *err);
/* Call outside uv_run, having closed whatever else is on the loop. */
void local_broker_close(struct local_broker *self);
/* Runs the loop until all that was closed on it is gone, and closes it. */
void loop_finish(uv_loop_t *loop);
