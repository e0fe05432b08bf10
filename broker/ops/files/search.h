/* search.h: the handler that searches files. ripgrep does it inside the sandbox, within the sandbox's limits. */
#pragma once

struct call;

void files_run_search(struct call *call);
