/* registry.h: every live sandbox of a broker: admission, quotas, the `default` ones, and the record of ended ones. */
#pragma once

#include "broker/sandboxes/sandbox.h"

struct registry;

/* The config section "sandboxes". */
extern const struct field registry_settings[];

/* `default_args` are create_sandbox arguments for `default` sandboxes. */
struct registry *registry_new(struct broker *broker, json_t *default_args);
/* Reads which keys had a `default` sandbox under an earlier broker, so that their next one owns up. Blocks. */
MUST_USE int registry_recall_defaults(struct registry *self, struct error *err);
/* Starts the template and keeps `pool_size` sandboxes ready, in the background. */
void registry_warm(struct registry *self, size_t pool_size);
void registry_empty_pool(struct registry *self);
size_t registry_pool_count(const struct registry *self);
/* Ends the sandboxes of `owner`, or all of them if it is NULL. */
void registry_end_all(struct registry *self, const struct principal *owner, const char *reason, const char *detail);
void registry_destroy(struct registry **self);

/* `args` are those of create_sandbox. The sandbox may still be SANDBOX_STARTING: observe it. The pointer is borrowed.
 */
struct sandbox *registry_create(struct registry *self, struct principal *owner, const json_t *args, struct error *err);
/* The owner's `default` sandbox, or NULL. With `err` set, it is made if there is none. */
struct sandbox *registry_default(struct registry *self, struct principal *owner, struct error *err);
const json_t *registry_default_args(const struct registry *self);

/* These check no owner. They see live sandboxes only, and give NULL for none or past the end. */
struct sandbox *registry_find(const struct registry *self, const char *sandbox_id);
/* Oldest first: pass NULL to begin. */
struct sandbox *registry_next(const struct registry *self, const struct sandbox *after);
size_t registry_count(const struct registry *self);
/* Whether `principal` may use `sandbox`. */
bool sandbox_visible_to(const struct sandbox *sandbox, const struct principal *principal);

/* A job's jail is no sandbox, but counts against the same quotas. Undo a success with registry_unreserve. */
MUST_USE int registry_reserve(struct registry *self, const struct principal *owner, const struct sandbox_limits *limits,
                              struct error *err);
void registry_unreserve(struct registry *self, const struct principal *owner, const struct sandbox_limits *limits);
