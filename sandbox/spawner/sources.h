/* sources.h: detached copies of the host's files that a jail will see, taken while we have the broker's rights. */
#pragma once

#include "sandbox/spawner/site.h"

struct source {
    const char *inside_path;
    int tree;       /* -1 for a link. */
    char link[128]; /* As for /bin on a merged /usr. */
};

struct sources {
    struct source items[JAIL_MAX_MOUNTS + 32];
    size_t count;
    int image;     /* -1 if the base system is the host's. */
    int workspace; /* -1 if it is in memory. */
    int proc;      /* For a template, which has no pid namespace of its own. */
};

/* `workspace_folder` may be -1. Close the result even after a failure. */
MUST_USE int sources_open(struct sources *self, const struct order *order, int workspace_folder, struct error *err);
void sources_close(struct sources *self);
