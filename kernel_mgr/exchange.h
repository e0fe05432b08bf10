/* exchange.h: one request on shell, followed until both its reply and its idle status have come. A kernel can lose
 * either. Then a kernel_info_request serves as a fence: requests are answered in order, so once its reply or its idle
 * status has come, ours never will. */
#pragma once

#include "kernel_mgr/kernel.h"

/* Read the fields freely. */
struct exchange {
    struct kernel *kernel;
    struct jmsg *request; /* NULL while there is none. */
    struct jmsg *reply;
    bool begun, shell_done, iopub_done;
    bool lost_idle; /* Output may have been lost with it. */

    struct timer *fence_timer;
    char fence_tag[17];
    unsigned fences;
};

void exchange_init(struct exchange *self, uv_loop_t *loop);
void exchange_free(struct exchange *self);

/* Sends `request`, forgetting any earlier one. With `may_be_ignored`, silence from the kernel is fenced too. */
MUST_USE int exchange_begin(struct exchange *self, struct kernel *kernel, struct jmsg *request, bool may_be_ignored,
                            struct error *err);
void exchange_clear(struct exchange *self);

/* Whether `message` has the request as its parent. */
bool exchange_owns(const struct exchange *self, const struct jmsg *message);
/* Takes every message from the kernel. Returns true for the one that completes the exchange. */
bool exchange_hear(struct exchange *self, enum jmsg_channel channel, struct jmsg *message);
