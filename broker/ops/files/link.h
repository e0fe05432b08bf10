/* link.h: the handler that makes a download link. Nothing is stored: the link is its terms and their signature. */
#pragma once

struct call;

void files_run_create_link(struct call *call);
