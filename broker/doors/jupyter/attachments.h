/* attachments.h: which frontends are attached to which contexts. Loop thread only.
 *
 * An attachment is what the gateway API calls a kernel. Each has an id of its own, so that deleting one only detaches.
 * It has any number of frontends (WebSockets). All attachments to one context share a hub, which follows it. */
#pragma once

#include "base/list.h"
#include "base/map.h"
#include "broker/doors/chain.h"
#include "broker/doors/jupyter/outlet.h"

#define JUPYTER_DOOR "jupyter"
#define NODE_PREFIX_SIZE 64
#define ATTACHMENT_ID_SIZE (NODE_PREFIX_SIZE + 40)

struct attachments {
    struct broker *broker;
    struct map by_id, hubs_by_name;
    struct list all, hubs;
};

struct hub {
    struct list link;
    struct attachments *owner;
    char *name; /* SANDBOX_ID.CONTEXT_ID */
    /* Its call is follow_context, and its scope names the context. It is the broker's own, since it outlasts any one
     * key; each attachment has passed attach_frontend. */
    struct chain chain;
    bool has_ended;
    struct list attachments, frontends;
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
    json_t *documents;   /* Its entries in /api/sessions: {path, name, type} by id. */
    bool owns_sandbox;   /* The sandbox was made for it, and is deleted with it. */
    bool for_one_socket; /* It ends with its connection. */
    bool debugs;         /* It has used the debugger. */
    bool restarting;     /* It asked for the restart that is under way. */
};

struct frontend;

struct frontend_hooks {
    /* Each of the kernel's messages, whoever it is for. */
    void (*deliver)(struct frontend *self, enum jmsg_channel channel, struct jmsg *message);
    /* Close the socket, and clear `attachment`. */
    void (*detach)(struct frontend *self, const char *reason);
    /* At shutdown, once detached: leave any call. */
    void (*abandon)(struct frontend *self);
};

/* A connection, as its hub sees it. */
struct frontend {
    struct list link; /* In the hub. */
    const struct frontend_hooks *hooks;
    struct hub *hub;
    struct attachment *attachment; /* NULL once detached. */
    struct outlet outlet;
    bool is_away;     /* It may come back, but the kernel no longer waits for it. */
    json_t *sessions; /* The set of session ids that it has used. Replies find it by these. */
};

/* Whether `message` answers this frontend. */
bool frontend_is_addressee(const struct frontend *self, const struct jmsg *message);

void attachments_init(struct attachments *self, struct broker *broker);
/* Also leaves the calls that closed connections still had running. */
void attachments_free(struct attachments *self);

/* Call it once `attach_frontend` has succeeded. When a context has too many, the oldest unconnected one makes way. */
struct attachment *attachments_add(struct attachments *self, struct principal *principal, const char *sandbox_id,
                                   const char *context_id, const char *spec_name, struct error *err);
/* NULL unless it exists and belongs to `principal`. Look it up again after any wait. */
struct attachment *attachments_find(const struct attachments *self, const struct principal *principal, const char *id);
/* A new id that a proxy routes as it does the attachment's own. */
void attachment_make_id(const struct attachment *self, char out[ATTACHMENT_ID_SIZE]);
/* Closes its connections and frees it. */
void attachment_remove(struct attachment *self, const char *reason);
/* The gateway's model of a kernel, from what describe_kernel gave. */
json_t *attachment_describe(const struct attachment *self, const json_t *kernel);

struct hub *hub_ref(struct hub *self);
void hub_unref(struct hub **self);
/* A new {sandbox_id, context_id}, for a call. */
json_t *hub_args(const struct hub *self);
/* Answers the pending input request, if any, with end of file. */
void hub_end_input(struct hub *self);
/* Undoes whatever would keep the kernel waiting for a frontend that has gone: a prompt, or the debugger. */
void hub_release_kernel(struct hub *self);
