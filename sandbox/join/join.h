/* join.h: a template's side of template.h, exported by SANDBOX_LIBEXEC/libcellblock-join.so. Single-threaded:
 *
 *     while (cellblock_next_request(3) == 0) {
 *         pid = fork();
 *         if (pid == 0 && cellblock_join() == 0)
 *             return run_confined();
 *         cellblock_release();
 *     }
 */
#pragma once

#define CELLBLOCK_EXPORT __attribute__((visibility("default")))

/* Blocks until a request comes (0) or the broker is gone (-1). The first call reports that the template is ready.
 * It also reaps the template's children. */
CELLBLOCK_EXPORT int cellblock_next_request(int fd);

/* In the template, after the fork, even a failed one: drops the request's descriptors. */
CELLBLOCK_EXPORT void cellblock_release(void);

/* In the child. Returns 0, in a new process that is fully confined and holds descriptors 0 to 3 and no others.
 * On failure it reports to the broker and exits. */
CELLBLOCK_EXPORT int cellblock_join(void);

/* In a kernel: a fork that becomes a child of pid 1, in a session of its own. Returns its pid, 0 in it, or a negated
 * errno: ETIMEDOUT if a fork handler hung or crashed. SIGALRM kills the copy after the same time, unless it stops that.
 * The copy calls `in_copy` before it returns. */
CELLBLOCK_EXPORT int cellblock_fork_orphan(long timeout_ms, void (*in_copy)(void));

/* Forbids starting programs, for good, in every thread and descendant of the caller. Returns 0, or -1 with errno. */
CELLBLOCK_EXPORT int cellblock_forbid_exec(void);

/* The same if the jail was made with `forbid_exec`; otherwise does nothing. A cold kernel calls it first thing. */
CELLBLOCK_EXPORT int cellblock_lock_if_required(void);
