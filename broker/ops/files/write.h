/* write.h: write_file, as a streamed upload, or content that came in the arguments. */
#pragma once

struct call;

void files_run_write(struct call *call);
