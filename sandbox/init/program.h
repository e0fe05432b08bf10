/* program.h: starting a program for the broker, without ever waiting for it. */
#pragma once

#include "sandbox/wire/message.h"

#include <sys/resource.h>
#include <sys/types.h>

struct program {
    pid_t pid;
    int status;   /* Becomes readable once it has started or failed to: see program_outcome. */
    int terminal; /* The master, or -1. */
};

/* `fds` came with MESSAGE_SPAWN. The caller owns the descriptors in `out`. */
MUST_USE int program_start(const struct message_fds *fds, rlim_t tag, struct program *out, struct error *err);
MUST_USE int program_outcome(int status, struct error *err);
