/* environments.h: the named, read-only sets of software that the operator built, as sandboxes use them. The disk is
 * asked at each first use, so what another process has built is usable at once. Loop thread only. */
#pragma once

#include "broker/environments/folders.h"
#include "broker/languages/languages.h"

#include <uv.h>

struct environments;

/* One build of one name. The struct lasts as long as the broker; its files, only while it is held. */
struct environment {
    const char *name;
    const struct runtime *runtime;
    struct jail_mount mount;
    const json_t *preload;   /* Modules for its template. */
    const json_t *requested; /* The names of the packages that the operator asked for. */
    bool is_image;
    bool has_kernel; /* False for an image without ipykernel. */
};

/* `state_folder` need not exist. Borrows `languages`. */
struct environments *environments_new(uv_loop_t *loop, struct languages *languages, const char *state_folder);
void environments_destroy(struct environments **self);
/* For folders.h. */
const char *environments_root(const struct environments *self);

/* It cannot be deleted during this turn of the loop: hold it to keep it. Unless it is held already this reads its
 * manifest, and the first time it looks for languages: a few milliseconds in all. */
const struct environment *environments_find(struct environments *self, const char *name, struct error *err);
/* Both take NULL. */
const struct environment *environment_hold(const struct environment *self);
void environment_release(const struct environment **self);

/* Before deleting: lets go of the folder, or fails with "environment_in_use". If this broker has used the
 * environment, `*shown` is its mount's host path; otherwise NULL. */
MUST_USE int environments_vacate(struct environments *self, const char *name, const char **shown, struct error *err);
