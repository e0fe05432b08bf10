/* interpreter.h: finding a Python that has ipykernel, and the host paths that it needs. Blocks: for start-up only. */
#pragma once

#include "base/error.h"
#include "base/string_list.h"

struct interpreter {
    char *path; /* Absolute: the interpreter itself, never a shim or a wrapper. */
    char *prefix;
    char *version;
    bool is_venv;
    struct strings shown; /* See shown_paths.h. */
};

/* `request` is a path, a prefix or a command. NULL takes the distribution's Python, or else the first on PATH that has
 * ipykernel. Fills `out`, which needs interpreter_free only on success. */
MUST_USE int interpreter_find(const char *request, struct interpreter *out, struct error *err);
void interpreter_free(struct interpreter *self);

/* A new path to the first executable `name` in the colon-separated `folders`, or NULL. */
char *find_program(const char *name, const char *folders);
