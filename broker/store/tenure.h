/* tenure.h: a server's sole right to its state folder, and with it to every sandbox that is saved there. */
#pragma once

#include "base/schema.h"

struct tenure;

/* The config file's `handover` section. */
extern const struct field handover_settings[];

/* Makes `folder` and locks it. Blocks. If another server has it, that is ERR_CONFLICT.
 *
 * With `handover.enabled` it waits instead, and a signal to stop meanwhile ends the process with status 0. From then
 * on, the process is ended at once if it can no longer show that the lock is its own. */
struct tenure *tenure_new(const char *folder, const json_t *settings, struct error *err);
bool tenure_was_waited_for(const struct tenure *self);
/* Last, when nothing more will be written. Safe on NULL. */
void tenure_destroy(struct tenure **self);
