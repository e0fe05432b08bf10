/* templates.h: the warm Python processes that kernels or jobs are forked from: one for each interpreter, set of mounts,
 * list of modules and shared environment in use. One that dies is replaced. */
#pragma once

#include "kernel_mgr/kernel/recipe.h"
#include "sandbox/client/template.h"

struct template_waiter;
struct templates;

enum templates_purpose { TEMPLATES_FOR_KERNELS, TEMPLATES_FOR_JOBS };

/* `preload` is borrowed, and serves specs that name no modules. */
struct templates *templates_new(uv_loop_t *loop, struct spawner *spawner, enum templates_purpose purpose,
                                const struct strings *preload, uint64_t start_timeout_ms);
void templates_destroy(struct templates **self);

/* The template for `recipe` if it is ready, to be used at once. Otherwise NULL, and one is started. */
struct template *templates_find(struct templates *self, const struct recipe *recipe);
/* Ends the templates that have `host_path` mounted, since it is about to be deleted. */
void templates_forget(struct templates *self, const char *host_path);
/* Whether a kernel should start cold rather than wait. While the template starts, only the first few should: a crowd
 * of cold starts would take the CPU from it and from each other. */
bool templates_allow_cold_start(struct templates *self, const struct recipe *recipe);
/* Runs `done` on a later turn of the loop, once that template is ready or has failed. With no `recipe`, nothing is
 * waited for. The result is valid until then, and is NULL if `done` is. */
struct template_waiter *templates_await(struct templates *self, const struct recipe *recipe, event_fn *done, void *arg);
/* `done` will not run. Clears the pointer; safe on NULL. */
void template_waiter_cancel(struct template_waiter **self);
