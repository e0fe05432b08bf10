/* inventory.h: which rows and kernels are installed beside one Python interpreter, judged by their files alone. */
#pragma once

#include "broker/languages/interpreter.h"
#include "broker/languages/language_table.h"
#include "broker/languages/languages.h"

#define LANGUAGE_SUPPORT_INSIDE "/opt/cellblock/languages"

struct inventory {
    struct runtime runtime;
    char *python_version;
    json_t *values;       /* For language_expand: {python} and {support}. */
    json_t *programs;     /* {command: absolute path}, for the rows that are installed. */
    json_t *jobs;         /* {name: row}, for the same rows. */
    json_t *kernels;      /* {name: kernel}, with the command ready to run. Python is not among them. */
    json_t *kernel_names; /* {alias: name}, for kernelspecs that no row names. */
    struct strings shown;
    const char *host_folder, *inside_folder; /* As in `struct interpreter`. */
    size_t first_row_mount;                  /* Entries of `shown` from here on serve only the rows that list them. */
};

struct inventory_sources {
    const struct language_table *table;
    const struct strings *toolchains;
    const char *support_folder;
    const json_t *kernelspec_folders; /* NULL means Jupyter's own. */
};

/* Borrows `support_folder` and the rows. Blocks. */
struct inventory *inventory_new(const struct inventory_sources *sources, const struct interpreter *python);
void inventory_destroy(struct inventory **self);

const struct inventory *inventory_of(const struct runtime *runtime);
/* Appends one of a row's commands, expanded with `values`, with its program's absolute path. */
void inventory_command(const struct inventory *self, const json_t *command, const json_t *values, struct strings *argv);
/* Whether `mount` is there only for rows other than `row`. */
bool inventory_mount_is_foreign(const struct inventory *self, const json_t *row, const struct jail_mount *mount);
