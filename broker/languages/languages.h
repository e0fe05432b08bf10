/* languages.h: which languages this host has, and what a sandbox needs in order to run them.
 * Names ignore case and have aliases. Only languages_new and languages_runtime block. Loop thread only. */
#pragma once

#include "base/schema.h"
#include "kernel_mgr/kernel/kernel_spec.h"
#include "sandbox/wire/spec.h"

/* The descriptor from which an inline command reads its code. */
#define LANGUAGE_CODE_FD 3

struct interpreter;
struct languages;

/* What every sandbox of one Python interpreter is given. It lives as long as the `struct languages`. */
struct runtime {
    char *python; /* Absolute, and the same inside. */
    /* The interpreter's prefixes, then the optional kernels and toolchains. */
    struct jail_mount *mounts;
    size_t mount_count;
    json_t *env; /* {name: value}: PATH, and VIRTUAL_ENV or CONDA_PREFIX. It goes beneath every other environment. */
    struct strings packages; /* The names of the installed packages. */
};

/* The config file's section "languages". */
extern const struct field languages_settings[];

/* Reads the language table and the kernelspecs, and runs nothing. `settings` is the checked section, or NULL. */
struct languages *languages_new(const json_t *settings, struct error *err);
void languages_destroy(struct languages **self);

/* `interpreter` is a path, a prefix or a command; NULL finds one that has ipykernel. The first call for each runs it
 * once (some 20 ms), so make that call at start-up, for every profile. Later calls are look-ups. */
const struct runtime *languages_runtime(struct languages *self, const char *interpreter, struct error *err);

/* So that the loop need not wait: whether that look-up would run nothing, and what interpreter_find found for it. */
bool languages_have_runtime(const struct languages *self, const char *interpreter);
const struct runtime *languages_adopt_runtime(struct languages *self, const char *interpreter,
                                              const struct interpreter *found);

/* The same for an interpreter that is already known, such as an environment's. It runs nothing. */
const struct runtime *languages_add_runtime(struct languages *self, const struct interpreter *python);

/* The name that `name` stands for, installed or not: a valid context id. NULL if it is unknown. */
const char *languages_canonical_name(const struct languages *self, const char *name);

/* The next two fail with ERR_INVALID: "unknown_language" with near matches, or "language_not_installed" with the
 * remedy, or "language_unsupported" if it cannot run in this way. */

/* Overwrites `out`, whose `language` is the canonical name. For Python, add `preload` and `allowed_imports`. */
MUST_USE int languages_kernel(const struct languages *self, const struct runtime *runtime, const char *name,
                              struct kernel_spec *out, struct error *err);

/* Appends the command that runs a program in a fresh process. It reads the program from LANGUAGE_CODE_FD, which must
 * be a memfd at offset 0, and leaves stdin to the program. */
MUST_USE int languages_inline_command(const struct languages *self, const struct runtime *runtime, const char *name,
                                      struct strings *argv, struct error *err);

/* The row that runs jobs in `name`; or, if that is NULL, in the language of `file_name`. Fails like the two above. */
const json_t *languages_job_row(const struct languages *self, const struct runtime *runtime, const char *name,
                                const char *file_name, struct error *err);
/* A new array of the other names of the canonical `name`. */
json_t *languages_aliases(const struct languages *self, const struct runtime *runtime, const char *name);
