/* execute.h: POST /execute. A run_code call becomes a stream of E2B's events, one JSON object a line. */
#pragma once

#include <jansson.h>

struct visit;

/* Runs the body's code. Steals `language`, which may be NULL. */
void execute_code(struct visit *visit, json_t *language);
