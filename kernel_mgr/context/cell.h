/* cell.h: the turn that runs a user's code. The rules of context.h hold. */
#pragma once

#include "kernel_mgr/context/context.h"
#include "kernel_mgr/output/outcome.h"

struct cell;

struct cell_request {
    const char *code; /* Valid UTF-8; may hold NUL. Everything here is copied or referenced. */
    size_t code_size;
    json_t *env;          /* Optional {name: value}, for this cell alone. */
    json_t *stdin_text;   /* Optional string. */
    json_t *extras;       /* Optional array of "data" and "chart". */
    json_t *argv;         /* Optional array of strings. */
    const char *filename; /* Optional. */
    bool streams_results; /* The caller gets each as it comes, so the kernel must not stop once a reply is full. */
    const char *run_id;   /* Optional; for the log. */
    json_t *author;       /* Optional; see history_sign. */
    uint64_t deadline_ms; /* On clock_monotonic_ms; 0 means none. */
    double timeout_s;     /* What the deadline stands for, for the TimeoutError's text. */
    bool names_displays;  /* See collector_name_displays. */
    bool rollback_on_error;
    bool rollback_files; /* The caller sees to that; it only changes a notice. */
    /* Optional: a frontend's execute_request, which is signed and sent as it is. Such a cell ignores the options above
     * (but set `code` and `author`), has no deadline, and leaves a notice for the next reply to anyone else. */
    struct jmsg *frontend_request;
};

struct cell_listener {
    /* Optional. The cell has left the queue and is about to be sent. */
    void (*begin)(void *arg);
    /* Optional. */
    void (*started)(void *arg, int64_t execution_count);
    /* Optional. `stream` is "stdout" or "stderr"; the text is valid UTF-8 and is not limited. */
    void (*text)(void *arg, const char *stream, const char *text, size_t size);
    /* Optional. One entry of `results`, before any later clear or update. */
    void (*result)(void *arg, const json_t *result);
    /* With `outcome`, which the receiver may change; or with `err` if the cell never ran: 409 context_busy or
     * cancelled, 410, 429 (the queue is full), or a failed start. */
    void (*done)(void *arg, struct run_outcome *outcome, const struct error *err);
};

/* Queues a cell. `listener` must outlive it. The pointer is valid until `done`. */
struct cell *context_submit(struct context *self, const struct cell_request *request,
                            const struct cell_listener *listener, void *arg);
/* A waiting cell fails with 409 cancelled. A running one is interrupted; if `insist`, it is treated as at its deadline:
 * the processes that it started are killed, and so is a kernel that is still busy 2 s later.
 */
void cell_cancel(struct cell *self, bool insist);
/* Replaces the deadline of a running cell, unless it is already being stopped. */
void cell_move_deadline(struct cell *self, uint64_t deadline_ms);
/* Makes a running cell's writes to stdout and stderr block. The pause ends with the cell, or at its deadline. */
void cell_set_paused(struct cell *self, bool paused);
