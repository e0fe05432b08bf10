/* watch.h: watch_files, which gives a folder's changes as events, until the caller leaves or the time is up. */
#pragma once

struct call;

void files_run_watch(struct call *call);
