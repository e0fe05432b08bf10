/* registry.h: every sandbox of a broker, awake or asleep: admission, quotas, the `default` ones, and the record of
 * ended ones. */
#pragma once

#include "broker/sandboxes/sleep.h"

struct registry;

/* The config section "sandboxes". */
extern const struct field registry_settings[];

/* `default_args` are create_sandbox arguments for `default` sandboxes. */
struct registry *registry_new(struct broker *broker, json_t *default_args);
/* Takes up the sandboxes that an earlier broker left, asleep, and reads how each key's `default` one ended, so that
 * the next owns up. Blocks. */
MUST_USE int registry_recall(struct registry *self, struct error *err);
/* Starts the template and keeps `pool_size` sandboxes ready, in the background. */
void registry_warm(struct registry *self, size_t pool_size);
/* `awake` (may be NULL) runs whenever a sandbox is made or begins to wake. */
void registry_on_awake(struct registry *self, event_fn *awake, void *arg);
void registry_empty_pool(struct registry *self);
size_t registry_pool_count(const struct registry *self);
/* For habits.h: the sandbox's first context is the default one of `language`, which is not Python. */
void registry_note_first_language(struct registry *self, const struct sandbox *sandbox, const char *language);
size_t registry_habit_count(const struct registry *self);
void registry_end_all(struct registry *self, const struct principal *owner, const char *reason, const char *detail);
/* For a broker that is stopping. Call the first until it says that every save is done; the second ends what runs. */
bool registry_flush(struct registry *self);
void registry_set_all_aside(struct registry *self, const char *detail);
void registry_destroy(struct registry **self);

/* `args` are those of create_sandbox. The sandbox may still be SANDBOX_STARTING: observe it. The pointer is borrowed.
 */
struct sandbox *registry_create(struct registry *self, struct principal *owner, const json_t *args, struct error *err);
/* The same, filled from a snapshot or another sandbox. */
struct sandbox *registry_create_from(struct registry *self, struct principal *owner, const json_t *args,
                                     const struct origin *origin, struct error *err);
/* Begins to wake a sleeping sandbox, if its key's profiles and quotas allow. Observe it. */
MUST_USE int registry_wake(struct registry *self, struct sandbox *sandbox, struct error *err);
/* The owner's `default` sandbox, or NULL. With `err` set, it is made if there is none. */
struct sandbox *registry_default(struct registry *self, struct principal *owner, struct error *err);
const json_t *registry_default_args(const struct registry *self);

/* These check no owner. They see no sandbox that has ended, and give NULL for none or past the end. */
struct sandbox *registry_find(const struct registry *self, const char *sandbox_id);
/* Oldest first: pass NULL to begin. */
struct sandbox *registry_next(const struct registry *self, const struct sandbox *after);
/* Those that are awake, and the others. */
size_t registry_count(const struct registry *self);
size_t registry_sleeping_count(const struct registry *self);
/* A new {sandboxes, sleeping_sandboxes, memory_mb, disk_mb}: what counts against the key's quotas now. */
json_t *registry_use(const struct registry *self, const struct principal *owner);
/* Whether `principal` may use `sandbox`. */
bool sandbox_visible_to(const struct sandbox *sandbox, const struct principal *principal);

/* A job's jail is no sandbox, but counts against the same quotas. Undo a success with registry_unreserve. */
MUST_USE int registry_reserve(struct registry *self, const struct principal *owner, const struct sandbox_limits *limits,
                              struct error *err);
void registry_unreserve(struct registry *self, const struct principal *owner, const struct sandbox_limits *limits);
