/* shapes.h: what the operations on jobs answer. */
#pragma once

#include "base/schema.h"

extern const struct shape job_shape, job_case_event, job_summary_shape, background_job_shape;
