/* template.h: a warm, trusted program whose forks move into jails. join/join.h is the program's side.
 * spawner.h has the rules on callbacks. */
#pragma once

#include "sandbox/client/process.h"

struct template;

/* It sees what a jail with the same mounts sees, as the same user, with an empty workspace as its folder.
 * Descriptor 3 is its request channel; 1 and 2 are kept for the `died` notice. */
struct template_spec {
    char *const *argv;
    char *const *envp; /* Every fork inherits it: no secrets. */
    const struct jail_mount *mounts;
    size_t mount_count;
};

struct template_events {
    event_fn *ready; /* May be NULL. */
    /* At most once, and before its waiting processes fail. `output` is the tail of what it printed. Processes that
     * have started live on. The handle still needs template_destroy. */
    void (*died)(void *arg, const struct error *err, const char *output);
};

/* Copies `spec` and `events`. */
struct template *template_new(struct spawner *spawner, const struct template_spec *spec,
                              const struct template_events *events, void *arg, struct error *err);
/* Kills it. Processes that wait for it fail with "template_died". */
void template_destroy(struct template **self);

/* The template's pid on the host, or 0 before `ready`. */
int template_host_pid(const struct template *self);

/* Forks the template into `jail`, with `fds` (borrowed; -1 gives /dev/null) as descriptors 0 to 3. Waits for both
 * to be ready. The process leads a new session and starts in the workspace; `forbid_exec` holds for it. */
struct process *template_spawn(struct template *self, struct jail *jail, const int fds[PROCESS_MAX_FDS],
                               const struct process_events *events, void *arg, struct error *err);
