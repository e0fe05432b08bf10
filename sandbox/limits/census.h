/* census.h: a jail's processes as its own /proc lists them, for what no cgroup counts. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct census {
    uint64_t cpu_us; /* Includes the processes that have been waited for. */
    uint64_t memory_bytes;
    int largest_pid; /* Never pid 1; 0 if there is no other. */
};

struct process_facts {
    int parent;
    int64_t start_tick;
    uint64_t cpu_us, resident_bytes;
};

/* The time, in the unit of `start_tick`. */
int64_t census_tick(void);
/* `stat_path` is relative to `folder`. Returns false if the process has gone. */
bool census_read(int folder, const char *stat_path, struct process_facts *out);
int census_highest_pid(int proc);

/* `proc` is a descriptor of the jail's /proc. `visit` gets each pid and its folder, and returns whether to go on. */
void census_each(int proc, bool (*visit)(void *arg, int pid, int folder), void *arg);

/* Memory is resident pages, with shared ones counted for each process; or, if `exact`, each process's share of the
 * pages that no file backs, which takes a walk of its page tables. */
struct census census_take(int proc, bool exact);

/* `pid` 0 means all but pid 1. */
void census_signal(int proc, int pid, int signal);
