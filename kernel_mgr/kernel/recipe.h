/* recipe.h: everything that starting a context's kernel takes, and the command and environment that follow from it. */
#pragma once

#include "kernel_mgr/kernel/kernel_spec.h"
#include "sandbox/client/env.h"
#include "sandbox/wire/spec.h"

#define PACKAGE_FOLDER "/opt/cellblock/python"
#define LAUNCH_SCRIPT (PACKAGE_FOLDER "/launch.py")
#define JOBS_LAUNCH_SCRIPT (PACKAGE_FOLDER "/launch_jobs.py")
/* How the script exits if the installed ipykernel does not fit our kernel. */
#define EXIT_UNFIT 78

/* It owns all that it points to. */
struct recipe {
    struct kernel_spec spec;
    struct jail_spec jail; /* Without its `workspace_folder`. */
    char *cwd;
    json_t *env; /* The sandbox's own. */
};

/* `cwd` and `env` may be NULL. */
void recipe_init(struct recipe *self, const struct kernel_spec *spec, const struct jail_spec *jail, const char *cwd,
                 const json_t *env);
void recipe_free(struct recipe *self);

/* New objects: the environment without and with the sandbox's own. */
json_t *recipe_shared_env(const struct recipe *self);
json_t *recipe_env(const struct recipe *self);

/* The command for a kernel that reads a connection file: the spec's, or the stock ipykernel. */
void recipe_stock_argv(const struct recipe *self, const char *connection_file, struct strings *out);
/* Whether such a kernel can change its environment while it runs. */
bool recipe_has_env_code(const struct recipe *self);
/* New code that gives each name in `names` its value in `values`, or removes it if it has none there. */
char *recipe_env_code(const struct recipe *self, const json_t *names, const json_t *values);
/* New code that makes the string `input`, or nothing if it is NULL, the kernel's stdin. Needs `set_stdin_code`. */
char *recipe_stdin_code(const struct recipe *self, const json_t *input);
/* A new copy of `code` with {path} replaced by a path that needs no quoting. */
char *recipe_code_with_path(const char *code, const char *path);
