/* keeper.h: keeps what runs in one sandbox saved: its files and its contexts, together. A sandbox has a keeper for as
 * long as it has a jail and an owner. Loop thread only. */
#pragma once

#include "base/events.h"
#include "broker/snapshots/saver.h"

/* How long a save that holds up a sandbox may take. */
#define SAVE_LIMIT_MS 300000

struct context;
struct keeper;
struct sandbox;

struct keeper_events {
    /* A context was added or removed, or a save has reached the disk. */
    void (*changed)(struct sandbox *sandbox, bool saved);
    /* A save that nobody waits for has failed. Once, until another succeeds. */
    void (*failed)(struct sandbox *sandbox, const struct error *err);
};

/* `sandbox` has its `contexts`, and must last until the `closed` of keeper_close. With a NULL `save_id` nothing is
 * written unless a copy is asked for. */
struct keeper *keeper_new(struct sandbox *sandbox, const char *save_id, const struct keeper_events *events);
/* The jail is ready, and holds its files: saving may begin. */
void keeper_open(struct keeper *self, const struct file_root *root);
/* Destroy the contexts first, in the same turn of the loop. `discard` removes the save. `closed` runs exactly once,
 * after every `done`, and never inside this call. */
void keeper_close(struct keeper **self, bool discard, event_fn *closed, void *arg);

/* Its draft's `sandbox` is {env, secrets, left_behind}. */
struct saver *keeper_saver(const struct keeper *self);
/* A named workspace lasts by itself, so it is no part of its sandbox's own saves. */
enum saved_folders keeper_own_folders(const struct keeper *self);

/* Around any work that may change files. Saves follow by themselves. */
void keeper_begin_work(struct keeper *self);
void keeper_end_work(struct keeper *self);
/* Call before a context's variables are thrown away on purpose, so that no kill -9 can bring them back. */
void keeper_disown(struct keeper *self, const char *context_id);

enum save_purpose {
    SAVE_ROUTINE,  /* The files, and what contexts have saved by themselves. */
    SAVE_FOR_STOP, /* Also each context that is not running a cell. One that fails does not stop the others. */
    SAVE_FOR_REST, /* Everything, or it fails. */
    SAVE_FOR_COPY, /* Everything, a named workspace too, into the draft alone: take the copy inside `done`. */
};

/* Saves take turns. `done` gets {lost}, exactly once and never inside the call. A zero deadline means none. */
void keeper_save(struct keeper *self, enum save_purpose purpose, uint64_t deadline_ms, snapshots_fn *done, void *arg);
/* For a broker that is stopping: begins a save if one is needed, and says whether nothing is left to do. */
bool keeper_flush(struct keeper *self);

/* Makes a context and brings its save back. `saved` is its entry in the draft, or NULL if it never got one. */
MUST_USE int keeper_resume(struct keeper *self, const char *context_id, const json_t *settings, const json_t *saved,
                           const char *cause, struct error *err);
/* context_describe, where `saved_count` is that of the last save to have reached the disk. */
json_t *keeper_describe_context(const struct keeper *self, const struct context *context);
