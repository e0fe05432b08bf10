/* build.h: one environment being built. The builder runs in a jail whose only writable folder is the new
 * environment, and whose only way out is the egress proxy. Loop thread only. */
#pragma once

#include "base/error.h"

#include <jansson.h>

struct broker;
struct build;

struct build_events {
    /* The request is sound and the name is claimed. Not for a build that is refused. */
    void (*accepted)(void *arg);
    /* Valid UTF-8. */
    void (*said)(void *arg, const char *text, size_t size);
    /* Exactly once, and the build is gone afterwards. With `err`, nothing of it is left on disk. */
    void (*ended)(void *arg, const struct error *err);
};

/* `root` is as in folders.h, and `args` are those of create_environment. Borrows `root` and `events`. No event runs
 * inside these calls. */
struct build *build_start(const struct broker *broker, const char *root, const json_t *args,
                          const struct build_events *events, void *arg);
/* It ends with `why`, unless it is already being put in place. Safe to repeat. */
void build_cancel(struct build *self, const char *why);
