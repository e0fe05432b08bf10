/* language_table.h: the rows of languages.json and of the operator's own files. docs/guides/languages.md gives the
 * format. A row is a checked JSON object. */
#pragma once

#include "base/schema.h"
#include "base/string_list.h"

/* A zeroed struct is empty. */
struct language_table {
    json_t *rows;  /* {name: row}, in the order read. */
    json_t *names; /* {name or alias: name} */
};

/* The part of a row's `kernel` that a kernelspec can give too, under metadata.cellblock. */
extern const struct field kernel_option_fields[];

/* A row replaces an earlier one of the same name. Blocks. */
MUST_USE int language_table_read(struct language_table *self, const char *path, struct error *err);
void language_table_free(struct language_table *self);

/* By name or alias, in any case. NULL if there is none. */
const json_t *language_table_find(const struct language_table *self, const char *name);
/* The first row that has the extension of `file_name`, or NULL. */
const json_t *language_table_find_by_file(const struct language_table *self, const char *file_name);
bool language_owns_file(const json_t *row, const char *file_name);

/* A new copy in lower case. */
char *language_fold_name(const char *name);

/* A new string with each {name} that `values` has as a string replaced. What is put in is not looked at again. */
char *language_expand(const char *text, const json_t *values);
/* Appends `command`, expanded. An item that is just the {name} of an array stands for all its entries. */
void language_expand_command(const json_t *command, const json_t *values, struct strings *argv);
