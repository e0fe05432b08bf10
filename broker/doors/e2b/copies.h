/* copies.h: E2B's snapshots and forks of a sandbox. */
#pragma once

#include "broker/doors/visit.h"

void copies_handle_fork(struct visit *visit);
void copies_handle_snapshot(struct visit *visit);
void copies_handle_list(struct visit *visit);
void copies_handle_delete(struct visit *visit);
