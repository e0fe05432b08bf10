/* frontends.h: the Jupyter clients that are attached to one context: what they are shown, and what they send. */
#pragma once

#include "kernel_mgr/context/turn_queue.h"

/* The session of cells that do not come from a frontend. */
#define API_SESSION "cellblock"

enum context_event {
    CONTEXT_KERNEL_LOST,     /* It died or is being restarted; requests that it had not answered never will be. */
    CONTEXT_KERNEL_REPLACED, /* A rollback: another process has taken over, with no gap. */
    CONTEXT_KERNEL_READY,    /* After either of the above, and after the first start. */
    CONTEXT_ENDED,           /* The context is gone, and the observer is already removed. */
};

/* Embed it in the frontend's own state. */
struct context_observer {
    /* Every iopub message but those of the context's own housekeeping, with output read from the kernel's pipes as
     * `stream` messages; and on the other channels, whatever does not answer the context's own requests. Route those by
     * their parent. */
    void (*message)(struct context_observer *self, enum jmsg_channel channel, struct jmsg *message);
    void (*event)(struct context_observer *self, enum context_event event);
    struct list link; /* The context's. */
};

struct frontends;

struct frontends *frontends_new(struct turn_queue *queue);
/* Tells the observers CONTEXT_ENDED. */
void frontends_destroy(struct frontends **self);

void frontends_add(struct frontends *self, struct context_observer *observer);
/* Safe to repeat, from a callback too, and after CONTEXT_ENDED. No callback follows it. */
void context_unobserve(struct context_observer *observer);
bool frontends_are_attached(const struct frontends *self);

void frontends_tell(struct frontends *self, enum context_event event);
void frontends_show(struct frontends *self, enum jmsg_channel channel, struct jmsg *message);
/* Shows text from the kernel's pipes as a `stream` message. */
void frontends_show_text(struct frontends *self, enum output_stream stream, const char *text, size_t size);
/* Such text belongs to `request` from now on. */
void frontends_set_speaker(struct frontends *self, struct jmsg *request, bool is_frontend);
bool frontends_spoke_last(const struct frontends *self);

/* See context_send. Returns 1 if it is the first message to be held until a kernel is ready. */
MUST_USE int frontends_send(struct frontends *self, enum jmsg_channel channel, struct jmsg *message, struct error *err);
/* Sends the held messages if the kernel is ready, and otherwise drops them. */
void frontends_flush(struct frontends *self);
