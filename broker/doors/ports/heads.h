/* heads.h: which parts of a request's head reach a sandbox's server, and which of its reply's reach the visitor. */
#pragma once

#include "base/buffer.h"
#include "broker/http/request.h"

struct broker;

#define PORT_TOKEN_HEADER "X-Cellblock-Token"
#define E2B_TOKEN_HEADER "E2B-Traffic-Access-Token"

/* Appends the path and query as they were sent, less the token. */
void heads_write_target(struct buffer *out, const struct http_request *request);
/* A new string: the token in the query, or NULL. */
char *heads_token_in_query(const struct http_request *request);
bool heads_asks_for_websocket(const struct http_request *request);
/* Appends the whole head, with none of the broker's credentials. It asks the server to close after its reply. */
void heads_write_request(struct buffer *out, struct broker *broker, const struct http_request *request);
/* Adds a header of the server's reply to the visitor's, unless it is about the connection or reaches past the port. */
void heads_pass_reply_header(struct http_request *request, const char *name, const char *value);
/* The only headers that may pass on an origin that is not the port's own. A cookie would be set on that origin, and a
 * redirect would be followed there with the client's key. */
bool heads_describes_content(const char *name);
/* Whether the header is part of a WebSocket's handshake. */
bool heads_opens_websocket(const char *name);
