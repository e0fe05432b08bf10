/* round_trip.h: one request on shell, followed until both its reply and its idle status have come. A kernel can lose
 * either. Then a kernel_info_request serves as a fence: requests are answered in order, so once its reply or its idle
 * status has come, ours never will. */
#pragma once

#include "kernel_mgr/kernel/kernel.h"

/* Read the fields freely. */
struct round_trip {
    struct kernel *kernel;
    struct jmsg *request; /* NULL while there is none. */
    struct jmsg *reply;
    bool begun, shell_done, iopub_done;
    bool lost_idle; /* Output may have been lost with it. */

    struct timer *fence_timer;
    char fence_tag[17];
    unsigned fences;
};

void round_trip_init(struct round_trip *self, uv_loop_t *loop);
void round_trip_free(struct round_trip *self);

/* Sends `request`, forgetting any earlier one. With `may_be_ignored`, silence from the kernel is fenced too. */
MUST_USE int round_trip_begin(struct round_trip *self, struct kernel *kernel, struct jmsg *request, bool may_be_ignored,
                              struct error *err);
void round_trip_clear(struct round_trip *self);

/* Whether `message` has the request as its parent. */
bool round_trip_owns(const struct round_trip *self, const struct jmsg *message);
/* Takes every message from the kernel. Returns true for the one that completes the round trip. */
bool round_trip_hear(struct round_trip *self, enum jmsg_channel channel, struct jmsg *message);
