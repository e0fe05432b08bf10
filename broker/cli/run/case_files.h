/* case_files.h: a folder of test cases, as judges keep them: NAME.in, with NAME.out or NAME.ans. */
#pragma once

#include "base/error.h"
#include "base/string_list.h"

#include <jansson.h>

/* A new array for run_job's `cases`, in natural order. Appends each one's NAME to `names`. */
json_t *case_files_read(const char *folder, struct strings *names, struct error *err);
