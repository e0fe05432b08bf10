/* archive.h: the handler that sends a folder as an archive. */
#pragma once

struct call;

/* The values of `format`, which are also the archives' extensions. Ends with NULL. */
extern const char *const archive_formats[];

void files_run_archive(struct call *call);
