/* headers.h: precompiled headers, such as <bits/stdc++.h>, made on first use for each profile and a few standards.
 * All keys share them. So nothing else of a request goes into one, and whether a compile gets one depends on its own
 * request alone, never on what came before. The compiler judges whether one fits a source's macros, and reads the plain
 * header if not. Loop thread only. */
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

/* HEADER_READY sets `*folder`, to be mounted at JOB_HEADERS_INSIDE. After HEADER_COMING, ask again at `settled`. */
enum header_state headers_find(struct headers *self, const struct job_plan *plan, const char **folder);
