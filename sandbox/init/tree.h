/* tree.h: finding all that descends from a process, even after setsid or a double fork.
 * The tag is the hard RLIMIT_LOCKS, which Linux passes to every descendant and otherwise ignores. A limit can only
 * be lowered, so tags count down. */
#pragma once

#include <stdint.h>
#include <sys/resource.h>
#include <sys/types.h>

rlim_t tree_highest_tag(void);
/* `pid` 0 is the caller. */
void tree_tag(pid_t pid, rlim_t tag);
void tree_kill(rlim_t tag);
/* Spares `root`, the processes that are no later than the mark (see process_mark), and what descends from those. */
void tree_kill_newcomers(rlim_t tag, pid_t root, int64_t mark_tick, pid_t mark_pid);
/* SIGINT, once, for those same processes if they are in the process group of `root`. */
void tree_interrupt_newcomers(pid_t root, int64_t mark_tick, pid_t mark_pid);
