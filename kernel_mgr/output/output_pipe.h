/* output_pipe.h: a kernel's stdout or stderr, read as valid UTF-8 and kept in order with its iopub messages.
 *
 * The kernel flushes, sends message N, and then writes mark N (stream_marks.h). So when the message arrives, all that
 * precedes it is already in the pipe; and when the mark arrives first, reading waits for the message. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <uv.h>

struct output_pipe;

/* The pipe may be destroyed from here. */
typedef void output_pipe_fn(void *arg, const char *text, size_t size);

/* Takes `fd`. `key` is the kernel's, whose start tags the marks. */
struct output_pipe *output_pipe_new(uv_loop_t *loop, int fd, const char *key, output_pipe_fn *text, void *arg);
void output_pipe_destroy(struct output_pipe **self);

/* Hands over the read end, or -1 if every writer has gone. Destroy the pipe next. */
int output_pipe_take_fd(struct output_pipe *self);

/* These two deliver text before they return, but do nothing inside the pipe's own callback. */

/* Delivers what precedes message `number`. What follows it comes on a later turn of the loop. */
void output_pipe_reach(struct output_pipe *self, uint64_t number);
/* Delivers all that has been written so far. */
void output_pipe_drain(struct output_pipe *self);

/* Stops waiting for a message, because one was lost. */
void output_pipe_skip_mark(struct output_pipe *self);
/* While paused it is read only to reach a message or to drain it, so its writers soon block. */
void output_pipe_set_paused(struct output_pipe *self, bool paused);
