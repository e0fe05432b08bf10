/* program.h: a command or an interactive shell on a terminal in a user's sandbox. The door follows it, so that its
 * output and its end can be asked for later. Loop thread only. */
#pragma once

#include "base/budget.h"
#include "base/clip.h"
#include "base/utf8.h"
#include "broker/doors/terminal/action.h"

struct program_watcher;

/* All are optional. */
struct program_events {
    void (*started)(struct program_watcher *self);
    void (*output)(struct program_watcher *self, const char *data, size_t size);
    /* Once, already unlinked. With `err` it never started. The program is valid only until this returns. */
    void (*ended)(struct program_watcher *self, const struct error *err);
};

/* Embed it, and stop with program_unwatch. */
struct program_watcher {
    struct list link;
    const struct program_events *events;
    struct program *program;
};

/* Read-only outside program.c, but for `is_doomed`. */
struct program {
    struct list link, watchers;
    char id[13], chat[CHAT_TAG_SIZE];
    char *command; /* Cut if it is long. NULL for a shell. */
    int64_t created_us;
    struct chain chain; /* Its scope names the sandbox. */
    int pid;            /* 0 until it has started. */
    struct clip output;
    struct utf8_decoder decoder;
    bool is_doomed;
    json_t *exit; /* NULL while it runs; then {exit_code, signal?}. */
    struct timer *expiry;
    struct holding holding; /* Once a command has ended. */
};

/* Steals `args`, those of start_process. Watch it at once. A shell is killed after a minute with no watcher. */
struct program *program_launch(struct visit *visit, const char *command, json_t *args);
/* A command, or else a running shell, of that sandbox. */
struct program *program_find(const struct terminal_door *door, const char *sandbox_id, const char *id, bool is_command);
/* Whether it has started, in the visit's own sandbox and chat. */
bool program_is_of_chat(const struct program *self, const struct visit *visit);
/* It must have no watcher. A process that runs goes on. */
void program_forget(struct program *self);

/* Only while it runs. */
void program_watch(struct program *self, struct program_watcher *watcher, const struct program_events *events);
/* Safe after `ended`, and on a zeroed watcher. A program that has yet to start is given up. */
void program_unwatch(struct program_watcher *watcher);
