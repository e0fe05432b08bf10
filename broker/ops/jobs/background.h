/* background.h: the step from a call of run_job to a job that get_job can find. */
#pragma once

#include "broker/calls/handler.h"

/* Answers the door with 202, and keeps the call's end for its key. */
void job_go_background(struct call *call);
