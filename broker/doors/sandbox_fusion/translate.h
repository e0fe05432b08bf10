/* translate.h: SandboxFusion's /run_code in terms of run_job. Pure. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* New arguments for run_job. Members of `body` that it does not know are passed over, as SandboxFusion does. */
json_t *fusion_job_args(const json_t *body, struct error *err);
json_t *fusion_reply(const json_t *job);
json_t *fusion_refusal(const struct error *err);
