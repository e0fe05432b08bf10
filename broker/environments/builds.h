/* builds.h: the builds that this broker is running, and the logs of its last few. Loop thread only. */
#pragma once

#include "base/error.h"
#include "base/list.h"

#include <jansson.h>

struct broker;
struct builds;

typedef void build_fn(void *arg, const struct error *err);

/* Embed it to hear of a build's end. Stop with list_remove(&waiter->link). */
struct build_waiter {
    struct list link;
    void (*ended)(struct build_waiter *self); /* Already unlinked. */
};

/* `built` runs for each new environment. */
struct builds *builds_new(struct broker *broker, void (*built)(struct broker *broker, const char *name));
/* Cancels every build, and runs the loop until they have cleared up: call it outside uv_run, before spawner_destroy. */
void builds_destroy(struct builds **self);

/* `args` are those of create_environment. `answer` runs once, when the build is accepted or refused. */
void builds_start(struct builds *self, const json_t *args, build_fn *answer, void *arg);
/* False, and nothing is done, unless `name` is being built. */
bool builds_await(struct builds *self, const char *name, struct build_waiter *waiter);
/* A running build soon ends and is forgotten, and one that has ended is forgotten now. Returns whether `name` had one
 * that is running or has failed. */
bool builds_drop(struct builds *self, const char *name);

/* A new {state, cause?, log, log_end}, with the log from the byte `log_from` on; NULL if `name` has no build. */
json_t *builds_describe(const struct builds *self, const char *name, size_t log_from);
/* A new {name: state} for those that are "building" or "failed". */
json_t *builds_unready(const struct builds *self);
