/* waiting.h: tells the user what a call to a server is waiting for. */
#pragma once

#include <jansson.h>

/* Takes list_waiting's entry for the call, and prints a note unless `*told`, the entry of the last note, said the same.
 * Release `*told` with json_decref. */
void waiting_tell(json_t *entry, json_t **told);
