/* read.h: read_file, as a streamed download, or one page in JSON. */
#pragma once

struct call;

void files_run_read(struct call *call);
