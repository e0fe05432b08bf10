/* save_intake.h: one save on its way from a sandbox into the store. docs/reference/saving.md has the lines that the
 * sandbox sends; all of them are hostile. The reading and writing are done on the thread pool. */
#pragma once

#include "kernel_mgr/context/save_store.h"
#include "kernel_mgr/output/history.h"

#include <uv.h>

struct save_intake;

/* The intake may be destroyed from either. */
struct save_intake_events {
    /* The kernel has fixed what the save will hold. */
    void (*begun)(void *arg);
    /* Destroy it then. `stored` is {history, blobs, lost}, whose blobs are safe until that. The error's code
     * is "cancelled" if the kernel gave way to other work. */
    void (*ended)(void *arg, json_t *stored, const struct error *err);
};

struct save_intake_config {
    uv_loop_t *loop;
    const struct save_store *store; /* Copied. */
    void *store_arg;
    int fd;                        /* A socket, which it takes even on failure; or -1 for the history alone. */
    const struct history *history; /* Copied. */
    uint64_t max_bytes;            /* Of new blobs. */
    const struct save_intake_events *events;
    void *arg;
};

struct save_intake *save_intake_new(const struct save_intake_config *config, struct error *err);
/* Hangs up at once. No event follows. */
void save_intake_destroy(struct save_intake **self);
