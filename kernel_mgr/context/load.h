/* load.h: the turn that loads a save into a kernel that has run nothing. */
#pragma once

#include "kernel_mgr/context/save_store.h"
#include "kernel_mgr/context/turn_queue.h"

/* These run only if the turn begins. */
struct load_events {
    /* Returns the save to load, borrowed, with its store; or NULL, which ends the turn with no more said. */
    json_t *(*choose)(void *arg, const struct save_store **store, void **store_arg);
    /* With {lost, notes}, where notes are the kernel's sentences; or with `err`, and then the kernel is gone. */
    void (*ended)(void *arg, json_t *loaded, const struct error *err);
};

/* Queues it ahead of all but the kernel's set-up. `events` must last. */
void load_enqueue(struct turn_queue *queue, const struct load_events *events, void *arg);
