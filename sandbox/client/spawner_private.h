/* spawner_private.h: the spawner as the rest of sandbox/ sees it. */
#pragma once

#include "base/list.h"
#include "sandbox/client/channel.h"
#include "sandbox/client/spawner.h"
#include "sandbox/wire/plans.h"

struct spawner {
    uv_loop_t *loop;
    pid_t keeper;
    struct channel *channel; /* NULL once it has died. */
    event_fn *died;
    void *arg;
    struct host host;
    uint64_t last_serial;
    uint32_t last_slot;
    bool slot_taken[SLOT_COUNT];
    struct list leases;
};
