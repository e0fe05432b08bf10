/* command.h: one program run in a jail, with its input fed, its output captured and a deadline.
 * It ends when the program exits, even if a background child still holds its output. Loop thread only. */
#pragma once

#include "base/clip.h"
#include "base/error.h"
#include "base/output_stream.h"

#include <uv.h>

struct command;
struct leftovers;
struct jail;
struct template;

struct command_spec {
    char *const *argv, *const *envp;
    const char *cwd;
    const char *input; /* Fed to stdin, which is then closed unless `keep_input_open`. */
    size_t input_size;
    bool keep_input_open;
    bool input_is_file; /* In place of a pipe. Not with `keep_input_open` or a terminal. */
    const char *script; /* If set, readable on descriptor 3, also as /dev/fd/3. */
    size_t script_size;
    unsigned short pty_columns, pty_rows; /* If set, it runs on a terminal, and all output is OUTPUT_STDOUT. */
    uint64_t timeout_ms;                  /* Then its whole tree is killed. 0 means none. */
    unsigned cpu_limit_s;                 /* RLIMIT_CPU; 0 means none. */
    uint64_t stack_bytes;                 /* RLIMIT_STACK; 0 leaves it. */
    size_t output_limit;                  /* Bytes kept of each stream. */
    struct leftovers *leftovers;          /* Optional: keeps background children from dying of SIGPIPE. */
    /* Optional: a template of Python jobs, whose fork stands in for `argv`. It takes no `cwd`, `script`, terminal or
     * `stack_bytes`. If `done` gets an error, the fork never learnt its program. */
    struct template *template;
};

struct command_result {
    int exit_code; /* -1 if a signal ended it. */
    int signal;
    bool timed_out, out_of_memory;
    uint64_t duration_ms;
    int64_t cpu_ms, peak_memory_bytes; /* Of the program and the children that it waited for. */
};

/* None runs inside a command_* call. Any may destroy the command. */
struct command_listener {
    void (*started)(void *arg, int pid);                                                /* Optional. */
    void (*bytes)(void *arg, enum output_stream stream, const char *data, size_t size); /* Optional; as written. */
    void (*text)(void *arg, enum output_stream stream, const char *text, size_t size);  /* Optional; valid UTF-8. */
    /* Exactly once, unless destroyed first: `err` if it never started, else `result`. If the jail dies under it,
     * the result is SIGKILL. */
    void (*done)(void *arg, const struct command_result *result, const struct error *err);
};

/* Copies `spec`; borrows `listener`. On NULL, no callback runs. */
struct command *command_start(uv_loop_t *loop, struct jail *jail, const struct command_spec *spec,
                              const struct command_listener *listener, void *arg, struct error *err);
/* Its jail is being destroyed, which tells no process: `done` follows on the next turn, with SIGKILL. Call it from a
 * sandbox observer that sees SANDBOX_ENDED. */
void command_abandon(struct command *self);
/* Kills the whole tree if it still runs. Safe to repeat. */
void command_destroy(struct command **self);

/* SIGKILL reaches the whole tree; other signals reach the process group. */
void command_signal(struct command *self, int signal);
/* Queues input. 409 if it is closed; 429 while more than 16 MiB are unread. */
MUST_USE int command_write(struct command *self, const char *data, size_t size, struct error *err);
void command_close_input(struct command *self);
/* 409 without a terminal. */
MUST_USE int command_resize(struct command *self, unsigned short columns, unsigned short rows, struct error *err);
/* Stops reading output, so that the program blocks when its pipes fill. */
void command_set_paused(struct command *self, bool paused);

const struct clip *command_output(const struct command *self, enum output_stream stream);
/* After `done`: {exit_code, signal, stdout, stderr, timed_out, truncated, duration_ms}. `signal` is a name, and either
 * it or `exit_code` is null. */
json_t *command_reply(const struct command *self);
