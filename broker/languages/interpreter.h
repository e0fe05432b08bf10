/* interpreter.h: finding a Python that has ipykernel, and the host paths that it needs. Blocks: for start-up only. */
#pragma once

#include "base/error.h"
#include "base/string_list.h"

#include <jansson.h>

struct interpreter {
    char *path; /* Absolute: the interpreter itself, never a shim or a wrapper. */
    char *prefix;
    char *version;
    json_t *env;             /* What activates it, such as VIRTUAL_ENV. A PATH here replaces the default one. */
    struct strings packages; /* The names of what is installed, in lower case and with hyphens. */
    struct strings shown;    /* See shown_paths.h. */
    /* For an environment, whose paths are a sandbox's: what lies beneath `inside_folder` is beneath `host_folder` on
     * the host. An image's `inside_folder` is "". Borrowed. */
    const char *host_folder, *inside_folder;
};

/* `request` is a path, a prefix or a command. NULL takes the distribution's Python, or else the first on PATH that has
 * ipykernel. Fills `out`, which needs interpreter_free only on success. */
MUST_USE int interpreter_find(const char *request, struct interpreter *out, struct error *err);
void interpreter_free(struct interpreter *self);

/* A new path to the first executable `name` in the colon-separated `folders`, or NULL. */
char *find_program(const char *name, const char *folders);
