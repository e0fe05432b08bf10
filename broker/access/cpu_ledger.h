/* cpu_ledger.h: keeps each key's CPU use across restarts. A charge is written within a second. Loop thread only. */
#pragma once

#include "base/error.h"
#include "broker/access/principal.h"

#include <uv.h>

struct cpu_ledger;
struct store;

/* Blocks while it reads the stored use. With a temporary store nothing is read or written. */
struct cpu_ledger *cpu_ledger_new(uv_loop_t *loop, struct store *store, struct error *err);
/* Writes what is left, and flushes the store. */
void cpu_ledger_destroy(struct cpu_ledger **self);

/* Gives a new principal what its key id had used when the broker started. */
void cpu_ledger_recall(struct cpu_ledger *self, struct principal *principal);
void cpu_ledger_charge(struct cpu_ledger *self, struct principal *principal, int64_t cpu_us);
