/* save_reader.h: a save's blobs, opened and checked on the thread pool, one at a time. */
#pragma once

#include "kernel_mgr/context/save_store.h"
#include "kernel_mgr/output/history.h"

#include <uv.h>

struct save_reader;

/* Gets `err`, or else what was asked for: `fd`, which is borrowed, or `history`, to own. The reader may be destroyed
 * from here. */
typedef void save_reader_fn(void *arg, int fd, struct history *history, const struct error *err);

/* Copies `store`. */
struct save_reader *save_reader_new(uv_loop_t *loop, const struct save_store *store, void *store_arg,
                                    save_reader_fn *done, void *arg, struct error *err);
/* No callback follows. */
void save_reader_destroy(struct save_reader **self);

/* `blob` is a valid {name, size}. Its size is always checked, and its content too if `verify`. */
void save_reader_open(struct save_reader *self, const json_t *blob, bool verify);
void save_reader_read_history(struct save_reader *self, const json_t *blob, size_t limit_bytes);
bool save_reader_is_busy(const struct save_reader *self);
