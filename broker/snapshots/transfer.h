/* transfer.h: a snapshot streamed out or in as a tar, in bounded memory and at the pace of the slower side.
 * Loop thread only; no callback runs inside these functions. */
#pragma once

#include "broker/snapshots/snapshots.h"

struct transfer;

struct transfer_events {
    /* For an export: it was found, and `size` bytes follow. */
    void (*began)(void *arg, json_t *description, int64_t size);
    /* For an export. Return false to hear no more until transfer_resume. */
    bool (*bytes)(void *arg, const char *data, size_t size);
    /* For an import: there is room (again). */
    void (*wants_more)(void *arg);
    /* Exactly once, and the transfer is then gone. An import gives the new snapshot's description. */
    snapshots_fn *done;
};

/* `events` is borrowed. They fail with 429 when the key, or the broker, has too many under way. */
struct transfer *transfer_export(struct snapshots *snapshots, const char *key_id, const char *which,
                                 const struct transfer_events *events, void *arg, struct error *err);
struct transfer *transfer_import(struct snapshots *snapshots, const char *key_id, const char *name,
                                 const struct transfer_events *events, void *arg, struct error *err);

void transfer_resume(struct transfer *self);
/* Copies the bytes. On false, wait for `wants_more`. */
bool transfer_write(struct transfer *self, const char *data, size_t size);
void transfer_finish(struct transfer *self);
/* Leads to `done`. */
void transfer_cancel(struct transfer *self);
