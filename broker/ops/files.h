/* files.h: what the handlers of the file operations share. */
#pragma once

#include "broker/calls/handler.h"
#include "broker/sandboxes/sandbox.h"
#include "sandbox/files/files.h"

#define LISTING_MAX_ENTRIES 10000

/* The call's `path`. */
const char *files_path_of(const struct call *call);
enum file_reach files_reach_of(const struct call *call);
/* Ends the call with a fault of the file layer, or with the sandbox's end if that is the true cause. */
void files_fail(struct call *call, const struct error *err);
/* Ends the call with the listing of its `path`. */
void files_reply_listing(struct call *call, int depth, size_t limit);

void files_run_read(struct call *call);
void files_run_write(struct call *call);
void files_run_watch(struct call *call);
