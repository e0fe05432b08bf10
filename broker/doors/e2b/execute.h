/* execute.h: POST /execute. A run_code call becomes a stream of E2B's events, one JSON object a line. */
#pragma once

struct visit;

void execute_handle(struct visit *visit);
