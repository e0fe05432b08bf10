/* python_templates.h: the warm processes that Python jobs are forked from. A job gets one that has loaded just those of
 * its profile's preloaded modules that its sources import, so it pays for no other, in time or in its memory figure.
 * What the sources seem to import decides only how fast a job is. Loop thread only. */
#pragma once

#include "broker/jobs/job_plan.h"
#include "kernel_mgr/templates/templates.h"

struct broker;

/* NULL if the settings forbid templates. Free it with templates_destroy. */
struct templates *python_templates_new(struct broker *broker);

/* Fills `out`, which then needs recipe_free, unless the job starts an interpreter of its own. */
bool python_template_recipe(const struct broker *broker, const struct job_plan *plan, struct recipe *out);
