/* ignore.h: which of a sandbox's paths git would ignore, by each repository's .gitignore files and .git/info/exclude.
 * Outside a repository nothing is ignored. The rules are hostile: once they have cost too much, they hide nothing more.
 * These block, between file_root_enter and file_root_leave. */
#pragma once

#include "sandbox/files/files.h"

struct ignorer;

/* Borrows `root`. */
struct ignorer *ignorer_new(const struct file_root *root);
/* `path` is as in files.h. `.git` itself counts as ignored. It is quickest when paths come in order. */
bool ignorer_hides(struct ignorer *self, const char *path, bool is_folder);
void ignorer_destroy(struct ignorer **self);
#define auto_ignorer __attribute__((cleanup(ignorer_destroy)))
