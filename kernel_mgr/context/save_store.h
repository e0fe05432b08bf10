/* save_store.h: where a context's saves are kept. Its owner supplies this; kernel_mgr knows no disk layout.
 *
 * A save is a few blobs, each named by the SHA-256 of its content, and a JSON record that lists them. The bytes come
 * from a sandbox, and nothing outside one may interpret them. */
#pragma once

#include "base/crypto.h"
#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define SAVE_MAX_BLOBS 1024

/* The owner's own type: one save being written, or one being read. It may outlive its context and its sandbox. */
struct save_session;

struct save_store {
    /* On the loop thread. No blob that a session has found, added or opened may be collected before `close`, which
     * comes exactly once, after `saved` if the save was completed. It discards a blob that was begun and not ended. */
    struct save_session *(*open)(void *arg, struct error *err);
    void (*close)(struct save_session *session);

    /* On the thread pool, one call at a time for each session. These may block on the disk. A name is 64 lowercase hex
     * digits, and may be a sandbox's claim: look only among the blobs of the sandbox's own key. */
    bool (*has)(struct save_session *session, const char *name, uint64_t size);
    /* Exactly `size` bytes follow, in pieces. This is the place to refuse over a quota. */
    int (*begin_blob)(struct save_session *session, uint64_t size, struct error *err);
    int (*write)(struct save_session *session, const void *data, size_t size, struct error *err);
    /* Makes the blob durable, under the hash of the bytes that were written, and sets `name` to that. */
    int (*end_blob)(struct save_session *session, char name[SHA256_HEX_SIZE], struct error *err);
    /* A new read-only descriptor of a regular file with just that blob. It is passed into the sandbox, which maps it:
     * the file may be unlinked afterwards, but never changed. */
    int (*open_blob)(struct save_session *session, const char *name, struct error *err);

    /* On the loop thread, and never after context_destroy. They may run inside a function of context.h, and must not
     * call one that changes the context. */

    /* `record` replaces the context's earlier one: store it, and keep its blobs. Keep a reference or a copy; it never
     * changes. It is opaque but for `blobs`, [{name, size}], and `lost`, [{name, type, reason}]. */
    void (*saved)(void *arg, const char *context_id, json_t *record);
    /* The variables have moved on from the last record, if there is one. Once for each record at most, and before the
     * reply of the cell that did it: what is noted here must survive a kill -9, to be given to context_resume. */
    void (*outdated)(void *arg, const char *context_id);
};
