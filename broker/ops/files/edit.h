/* edit.h: the handler that replaces a piece of a file. */
#pragma once

struct call;

void files_run_edit(struct call *call);
