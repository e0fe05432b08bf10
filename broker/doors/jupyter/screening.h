/* screening.h: what a frontend's message may do, and the form in which a kernel gets it. Safe on any thread. */
#pragma once

#include "base/error.h"
#include "jmsg/message.h"

enum handling {
    HANDLE_UNSUPPORTED,
    HANDLE_PASS,        /* It carries no code, and goes straight to the context. */
    HANDLE_CHECKED,     /* It can run code: a `send_frontend_message` call. */
    HANDLE_CELL,        /* A `run_code` call. */
    HANDLE_KERNEL_INFO, /* Answered without the kernel where possible, so that one can attach while it is busy. */
    HANDLE_INTERRUPT,
    HANDLE_SHUTDOWN,
};

enum handling screening_handling(enum jmsg_channel channel, const struct jmsg *message);

/* A new message with a plain header, and without what would let it bypass the queue, pose as an API call, abort other
 * callers' cells, or go unanswered. */
struct jmsg *screening_clean(const struct jmsg *message, struct error *err);

/* A new string: what an approver is shown, and what the audit log hashes. */
json_t *screening_code(const struct jmsg *message);
