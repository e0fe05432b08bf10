/* attachments.h: which frontends are attached to which contexts. Loop thread only.
 *
 * An attachment is what the gateway API calls a kernel. Each has an id of its own, so that deleting one only detaches.
 * It has any number of connections (WebSockets). All attachments to one context share a hub, which observes it. */
#pragma once

#include "base/map.h"
#include "broker/sandboxes/sandbox.h"
#include "kernel_mgr/context/context.h"

#define JUPYTER_DOOR "jupyter"
#define ATTACHMENT_ID_SIZE (SANDBOX_ID_SIZE + 40)

struct attachments {
    struct broker *broker;
    struct map by_id, hubs_by_name;
    struct list all, hubs;
};

struct hub {
    struct list link;
    struct attachments *owner;
    char *name; /* SANDBOX_ID.CONTEXT_ID */
    char *context_id;
    struct sandbox *sandbox;
    struct context *context; /* NULL once it has ended. */
    struct context_observer observer;
    struct list attachments, connections;
    unsigned references;

    struct jmsg *input_request; /* The one that the kernel is waiting on, or NULL. */
    bool debugging;
};

struct attachment {
    struct list link, hub_link;
    char id[ATTACHMENT_ID_SIZE];
    char *spec_name;
    struct principal *principal;
    struct hub *hub;
    bool owns_sandbox;   /* The sandbox was made for it, and is deleted with it. */
    bool for_one_socket; /* It ends with its connection. */
    bool debugs;         /* It has used the debugger. */
    bool restarting;     /* It asked for the restart that is under way. */
};

void attachments_init(struct attachments *self, struct broker *broker);
/* Also leaves the calls that closed connections still had running. */
void attachments_free(struct attachments *self);

/* Call it once `attach_frontend` has succeeded. When a context has too many, the oldest unconnected one makes way. */
struct attachment *attachments_add(struct attachments *self, struct principal *principal, const char *sandbox_id,
                                   const char *context_id, const char *spec_name, struct error *err);
/* NULL unless it exists and belongs to `principal`. Look it up again after any wait. */
struct attachment *attachments_find(const struct attachments *self, const struct principal *principal, const char *id);
/* Closes its connections and frees it. */
void attachment_remove(struct attachment *self, const char *reason);
/* The gateway's model of a kernel. */
json_t *attachment_describe(const struct attachment *self);

struct hub *hub_ref(struct hub *self);
void hub_unref(struct hub **self);
/* A new {sandbox_id, context_id}, for a call. */
json_t *hub_args(const struct hub *self);
/* Answers the pending input request, if any, with end of file. */
void hub_end_input(struct hub *self);
/* Undoes whatever would keep the kernel waiting for a frontend that has gone: a prompt, or the debugger. */
void hub_release_kernel(struct hub *self);
