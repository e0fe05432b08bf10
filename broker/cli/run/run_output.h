/* run_output.h: a run on the terminal. Output keeps its colours, but cannot otherwise drive the terminal; output that
 * is redirected is left exactly as it is. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Prints an event of a struct sink. Returns false once stdout has been closed by its reader. */
bool output_show_event(const json_t *event);
/* Prints what no event has said: the error and the notices. */
void output_show_ending(const json_t *reply);
/* 0, EXIT_CODE_FAILED or EXIT_TIMED_OUT. */
int output_exit_code(const json_t *reply);
