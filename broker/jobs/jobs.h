/* jobs.h: the broker's jobs: their limits, the few that run, and the bounded queue of those that wait.
 * Loop thread only. */
#pragma once

#include "broker/jobs/job.h"

struct background;
struct jobs;
struct language_probes;
struct ticket;

/* The config file's section "jobs". */
extern const struct field jobs_settings[];

/* `lasts` is false for a broker that ends after one command, which would gain nothing from a template. With no
 * `state_folder`, no header is precompiled. */
struct jobs *jobs_new(struct broker *broker, bool lasts, const char *state_folder);
/* Whatever runs or waits fails with 503. Destroy it before the registry, the kernel host and the spawner. */
void jobs_destroy(struct jobs **self);

/* `args` are those of run_job, already checked against its fields; the caller keeps `owner` alive. The pointer is
 * valid until `done`. On NULL, no callback runs. */
struct ticket *jobs_submit(struct jobs *self, const struct principal *owner, const json_t *args,
                           const struct job_listener *listener, void *arg, struct error *err);
bool ticket_is_waiting(const struct ticket *self);
/* A running job is killed, and a waiting one fails with 409 cancelled. `done` runs on a later turn of the loop. */
void ticket_cancel(struct ticket *self);

/* After its section of the config has changed. */
void jobs_reconfigure(struct jobs *self);
/* Ends the templates that keep a folder open. */
void jobs_forget_mount(struct jobs *self, const char *host_path);

size_t jobs_running(const struct jobs *self);
size_t jobs_waiting(const struct jobs *self);
struct background *jobs_background(struct jobs *self);
struct language_probes *jobs_probes(struct jobs *self);
