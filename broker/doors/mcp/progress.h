/* progress.h: a running call's progress notifications: its latest line of output, a few times a second at most, and a
 * sign of life while it is silent, since progress is what keeps a client's own timeout from firing. */
#pragma once

#include <jansson.h>
#include <uv.h>

struct progress;

struct progress *progress_new(uv_loop_t *loop, json_t *token, void (*send)(void *arg, const json_t *params), void *arg);
/* Takes the events of a struct sink. */
void progress_note_event(struct progress *self, const json_t *event);
void progress_destroy(struct progress **self);
