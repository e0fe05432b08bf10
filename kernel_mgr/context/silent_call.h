/* silent_call.h: turns that run code on the broker's own behalf, and leave no trace in the history. */
#pragma once

#include "kernel_mgr/context/journal.h"
#include "kernel_mgr/context/turn_queue.h"

/* An execute_request for such code. */
struct jmsg *silent_request(const char *code);
/* Queues code whose outcome nobody waits for, ahead of all else. */
void silent_run_first(struct turn_queue *queue, const char *code);
/* The same for the kernel's after_interrupt code, if it has any. */
void silent_end_interrupt(struct turn_queue *queue);
/* See context_call. */
void silent_call(struct turn_queue *queue, const char *function, const json_t *args, uint64_t deadline_ms,
                 context_done_fn *done, void *arg);
/* Tells the kernel of a change that its recipe already holds. `args` is {env, cwd}. */
void silent_set_env(struct turn_queue *queue, struct journal *journal, const json_t *args);
