/* job_files.h: the `code` and `files` of a job's request, checked, named and decoded. */
#pragma once

#include "broker/jobs/file_set.h"

/* A new set whose first file is the program. `row` is the language's. */
struct file_set *job_files_read(const json_t *row, const json_t *args, struct error *err);
