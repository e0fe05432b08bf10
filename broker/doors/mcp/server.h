/* server.h: answers MCP messages, whatever carries them. Loop thread only. */
#pragma once

#include "broker/doors/mcp/protocol.h"
#include "broker/doors/mcp/tools.h"

struct broker;
struct mcp_server;
struct principal;

/* Where the answers to one payload, a message or a batch, go. Embed it in the transport's own state. */
struct mcp_channel {
    /* A progress notification, which may be dropped. */
    void (*notify)(struct mcp_channel *self, const json_t *notification);
    /* Exactly once unless the channel is left, and possibly inside mcp_server_receive. `status` is for HTTP.
     * `response` is NULL if there is nothing to say: 202 for notifications, 200 for a cancelled request. */
    void (*respond)(struct mcp_channel *self, int status, const json_t *response);
    struct mcp_work *work; /* The server's. */
};

/* Borrowed for mcp_server_receive only. */
struct mcp_client {
    struct principal *principal;
    const struct mcp_options *options;
    const char *session;               /* Within which request ids can be cancelled; NULL if there is none. */
    const struct mcp_headers *headers; /* NULL on stdio. */
    const char *request_id;            /* Optional, for the logs. */
    const char *version;               /* Of a legacy client; NULL or empty if it has not said. */
    bool may_batch;
};

struct mcp_server *mcp_server_new(struct broker *broker);
/* Cancels every call. Leave the channels first. */
void mcp_server_destroy(struct mcp_server **self);

void mcp_server_receive(struct mcp_server *self, const struct mcp_client *client, json_t *payload,
                        struct mcp_channel *channel);
void mcp_server_cancel_session(struct mcp_server *self, const char *session);
/* The channel is never used again. Its calls are interrupted, or else run on unheard. Safe after `respond`. */
void mcp_channel_leave(struct mcp_channel *self, bool interrupt);
