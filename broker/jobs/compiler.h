/* compiler.h: a job's compile stage, done at the least cost: taken from the cache, or from the same compile under way
 * for another job of the key, or run with a precompiled header. Loop thread only. */
#pragma once

#include "broker/jobs/job_plan.h"

struct broker;
struct compilation;
struct compiler;

/* Runs once, on a later turn of the loop, unless the compilation is destroyed first. `reply` is an owned JobStage with
 * `cached`, or NULL if nothing ran. `files` (borrowed) is what the program starts with: NULL if it did not compile, or
 * with `err`. */
typedef void compiled_fn(void *arg, json_t *reply, struct file_set *files, const struct error *err);

/* With no `header_folder`, no header is precompiled. */
struct compiler *compiler_new(struct broker *broker, size_t cache_bytes, const char *header_folder);
/* After its compilations. */
void compiler_destroy(struct compiler **self);

/* `key_id` and `plan` must outlive it. */
struct compilation *compilation_start(struct compiler *compiler, const char *key_id, const struct job_plan *plan,
                                      compiled_fn *done, void *arg);
/* `done` follows as usual. */
void compilation_kill(struct compilation *self);
/* Safe to repeat, and inside `done`. */
void compilation_destroy(struct compilation **self);
