/* shown_paths.h: choosing the host paths that a sandbox must see in order to run a program, and no more.
 * Paths that the base system or an earlier entry already shows are left out. These functions block. */
#pragma once

#include "base/string_list.h"

/* Whether `path` is `folder` or lies beneath it, by name alone. */
bool path_is_within(const char *path, const char *folder);
/* A new string: `path` less its last component. */
char *path_parent(const char *path);
/* Whether the base system or one of `shown` holds `path`. */
bool path_is_shown(const struct strings *shown, const char *path);

/* One file or folder, if it exists. */
void show_path(struct strings *shown, const char *path);
/* An installation prefix, under its own name and its real one. Where the prefix is also a home or a project folder,
 * only the folders that hold programs are shown. */
void show_prefix(struct strings *shown, const char *prefix);
/* A place that Python imports from. Of a home or a project folder, only the modules and packages are shown. */
void show_modules(struct strings *shown, const char *path);
/* A program, each link on the way to it, and the prefix of each that lies in a `bin` folder. */
void show_program(struct strings *shown, const char *program);
