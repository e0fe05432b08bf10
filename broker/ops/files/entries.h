/* entries.h: the handlers that list, describe, make, move and delete a folder's entries. */
#pragma once

#include <stddef.h>

struct call;

void files_run_list(struct call *call);
void files_run_stat(struct call *call);
void files_run_make_folder(struct call *call);
void files_run_make_symlink(struct call *call);
void files_run_move(struct call *call);
void files_run_delete(struct call *call);

/* Ends the call with the listing of its `path`. */
void files_reply_listing(struct call *call, int depth, size_t limit);
