/* context_lookup.h: from the `context_id` and `language` that a caller gave to a context. */
#pragma once

#include "broker/sandboxes/sandbox.h"

/* 404, naming the contexts that there are, if this one is not. */
struct context *context_lookup(const struct sandbox *sandbox, const char *context_id, struct error *err);

/* The same for a new description of it, which a sleeping sandbox has too. */
json_t *context_lookup_description(const struct sandbox *sandbox, const char *context_id, struct error *err);

/* The language of a new context: the one named, else the one whose default context has this id, else Python. */
const char *context_language_for(const struct sandbox *sandbox, const char *context_id, const char *language);

/* The context for a run, made on first use; either name may be NULL. A new one's first reply names the others. */
struct context *context_for_run(struct sandbox *sandbox, const char *context_id, const char *language,
                                struct error *err);
/* sandbox_new_context, for a caller who asks for one. Its key's next sandbox may then have that kernel ready. */
struct context *context_for_caller(struct sandbox *sandbox, const char *context_id, const char *language,
                                   const char *cwd, struct error *err);
