/* headers.h: precompiled headers, such as <bits/stdc++.h>, made on first use for each profile, standard and level of
 * optimisation. Nothing else of a request goes into one, so all keys share them. The compiler itself judges whether one
 * fits a source's flags and macros, and reads the plain header if not. Loop thread only. */
#pragma once

#include "base/events.h"
#include "broker/jobs/job_plan.h"

struct broker;
struct headers;

/* Empties `folder`, and keeps the headers there. Blocks. `settled` runs whenever one has been made or has failed. */
struct headers *headers_new(struct broker *broker, const char *folder, event_fn *settled, void *arg);
/* Removes the folder. Blocks. */
void headers_destroy(struct headers **self);

enum header_state { HEADER_ABSENT, HEADER_COMING, HEADER_READY };

/* HEADER_READY sets `*folder`, to be mounted at JOB_HEADERS_INSIDE. The call that has a header made gets HEADER_ABSENT,
 * since a plain compile ends sooner. */
enum header_state headers_find(struct headers *self, const struct job_plan *plan, const char **folder);
