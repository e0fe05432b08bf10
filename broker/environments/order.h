/* order.h: from a request for an environment to all that its build is given: tools, mounts, network and the
 * operator's settings for indexes and mirrors. It blocks, and runs nothing. */
#pragma once

#include "base/schema.h"
#include "base/string_list.h"
#include "sandbox/wire/spec.h"

/* The config section "environments". */
extern const struct field environments_settings[];

struct order {
    const char *kind; /* "venv", "conda" or "image". */
    json_t *input;    /* What the builder reads: see builder/build.py. */
    json_t *network;
    struct strings argv, envp;
    struct strings shown; /* Host paths, each mounted at its own place. */
    char *builder_folder, *image_path;
};

/* `args` are those of create_environment, and `settings` the checked section. Needs order_free even if it fails. */
MUST_USE int order_prepare(struct order *out, const json_t *args, const json_t *settings, struct error *err);
/* A new array that borrows from the order. */
struct jail_mount *order_mounts(const struct order *self, size_t *count);
void order_free(struct order *self);
