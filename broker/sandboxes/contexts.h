/* contexts.h: the contexts of one sandbox. They are destroyed when deleted or when it ends, so look them up again
 * after any wait. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

struct context;
struct contexts;
struct kernel_spec;
struct sandbox;

/* For a field, such as a context's id: [A-Za-z0-9_-]{1,64} */
int check_name(const json_t *value, struct error *err);

/* NULL if there is none. */
struct context *sandbox_context(const struct sandbox *self, const char *context_id);
/* Oldest first; NULL past the end. `context_id` may be NULL. */
struct context *sandbox_context_at(const struct sandbox *self, size_t index, const char **context_id);
/* Whether one more context or checkpoint fits (409 if not), and `context_id` (may be NULL) is free (409 if not). */
MUST_USE int sandbox_check_room(const struct sandbox *self, const char *context_id, struct error *err);
/* Takes `context`. Call sandbox_check_room first, in the same turn of the loop. */
void sandbox_add_context(struct sandbox *self, const char *context_id, struct context *context);
/* Makes a context, whose kernel starts on demand. `cwd` may be NULL, or relative to the home. */
struct context *sandbox_new_context(struct sandbox *self, const char *context_id, const char *language, const char *cwd,
                                    struct error *err);
/* Destroys it, giving `reason` to its running call. Does nothing if there is none. */
void sandbox_remove_context(struct sandbox *self, const char *context_id, const char *reason);
/* A Python context that users never see, for work on their behalf. It starts on demand, and its kernel ends when each
 * borrow has been returned. */
struct context *sandbox_borrow_helper(struct sandbox *self, struct error *err);
void sandbox_return_helper(struct sandbox *self);

/* For the sandbox itself and the pool. */

struct contexts *contexts_new(void);
/* Told of each context that is added, and with NULL of each that sandbox_remove_context has destroyed. */
typedef void contexts_watch_fn(void *arg, const char *context_id, struct context *added);
void contexts_watch(struct contexts *self, contexts_watch_fn *changed, void *arg);
/* `reason` goes to their running calls. */
void contexts_destroy(struct contexts **self, const char *reason);
/* Starts the default Python context ahead of its use. `started` runs exactly once, unless this fails. */
MUST_USE int sandbox_start_spare(struct sandbox *self,
                                 void (*started)(void *arg, json_t *reply, const struct error *err), void *arg,
                                 struct error *err);
/* context_stand_by for that context. */
void sandbox_stand_by(struct sandbox *self, bool stands_by);
/* Gives that context the home and `env` of the record that the sandbox has been claimed with. */
void sandbox_adapt_spare(struct sandbox *self);
/* Starts another language's default context ahead of its use. It serves only as the sandbox's first context, and only
 * with the default home and no `env`. `started` runs exactly once. */
void sandbox_start_other_spare(struct sandbox *self, const struct kernel_spec *kernel,
                               void (*started)(void *arg, json_t *reply, const struct error *err), void *arg);
void sandbox_end_other_spares(struct sandbox *self);
