/* kernelspecs.h: the Jupyter kernelspecs that are installed on this host. Blocks: for start-up only. */
#pragma once

#include "base/string_list.h"

#include <jansson.h>

/* Appends Jupyter's own data folders, in its order: JUPYTER_PATH, the user's, then each of `prefixes`. */
void kernelspec_default_folders(const struct strings *prefixes, struct strings *folders);

/* A new {name: kernel} of the kernelspecs under FOLDER/kernels; the first of a name wins. A kernel has the keys of a
 * language row's `kernel`, with `language` and `folder`. A broken kernelspec is logged and left out. */
json_t *kernelspecs_read(const struct strings *folders);

/* Adds the kernel's folder, its program and the files that its command names. */
void kernelspec_show(const json_t *kernel, struct strings *shown);
