/* carrier.h: a process that joins a descriptor to a named pipe in the sandbox, for a kernel that cannot be handed a
 * descriptor. So a save takes no room in the sandbox's files. */
#pragma once

#include "kernel_mgr/kernel/recipe.h"
#include "sandbox/client/process.h"

enum carrier_direction { CARRY_FROM_KERNEL, CARRY_TO_KERNEL };

/* Borrows `fd`. Sets `*code` to new code for the kernel: the spec's `save_code` or `load_code`, with the pipe's path.
 */
struct process *carrier_start(struct jail *jail, const struct recipe *recipe, enum carrier_direction direction, int fd,
                              char **code, struct error *err);
/* Safe on NULL. */
void carrier_stop(struct process **self);
