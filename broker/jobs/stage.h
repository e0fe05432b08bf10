/* stage.h: a compiler's commands, or one run of a program, in a jail of its own, measured and held to its limits.
 * Loop thread only. */
#pragma once

#include "broker/jobs/job_plan.h"

struct broker;
struct jail_mount;
struct stage;
struct template;

/* None runs inside a stage_* call. */
struct stage_listener {
    /* Optional. Output as it comes; `stream` is "stdout" or "stderr". Must not destroy the stage. */
    void (*text)(void *arg, const char *stream, const char *text, size_t size);
    /* Optional, and asked just before the start: the template of Python jobs to fork in place of the command, or NULL.
     */
    struct template *(*template)(void *arg);
    /* Once, unless the stage is destroyed first, with either a JobStage (owned) or `err`. */
    void (*done)(void *arg, json_t *reply, const struct error *err);
};

/* Steals `plan`, and begins to build the jail, with one more mount unless `mount` is NULL. stage_run tells of a
 * failure. */
struct stage *stage_new(struct broker *broker, struct stage_plan plan, const struct jail_mount *mount);
/* Writes `files`, which may be NULL, and runs the commands up to the first that fails. Borrows `listener`. */
void stage_run(struct stage *self, struct file_set *files, const struct stage_listener *listener, void *arg);
/* Kills what runs; `done` follows as usual. */
void stage_kill(struct stage *self);
/* Discards the jail. Safe to repeat, and inside `done`. */
void stage_destroy(struct stage **self);

const struct stage_limits *stage_limits(const struct stage *self);
/* What it left, once `done` has had a reply. */
struct file_root stage_files(const struct stage *self);
