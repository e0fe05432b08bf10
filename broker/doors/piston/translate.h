/* translate.h: Piston's requests and replies, to and from those of run_job and list_languages. All results are new. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* The arguments of run_job for the body of an execute request, or NULL with Piston's own words in `err`. */
json_t *piston_job_args(const json_t *body, struct error *err);
/* `output` is the program's two streams in order of arrival, and is stolen. */
json_t *piston_execute_reply(const json_t *job, const char *version, json_t *output);

json_t *piston_runtime(const json_t *language);
json_t *piston_package(const json_t *language);
