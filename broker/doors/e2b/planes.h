/* planes.h: requests, replies and refusals, each in the shape that its part of E2B's API has. */
#pragma once

#include "broker/doors/visit.h"

/* E2B is several servers, and each has its own credentials and its own shape of error. This is a route's `kind`. */
enum plane {
    PLANE_CONTROL,     /* The API key; {code: number, message}. */
    PLANE_INTERPRETER, /* From here on, a sandbox's token. Plain text. */
    PLANE_FILES,       /* {code: number, message}; a signature may replace the token. */
    PLANE_RPC,         /* Connect: {code: string, message}. */
    PLANE_RPC_STREAM,  /* Connect: the same, in a last frame. */
};

/* Each ends with `{ 0 }`. */
extern const struct route e2b_sandbox_routes[], e2b_interpreter_routes[], e2b_filesystem_routes[], e2b_process_routes[];
extern const struct route e2b_signed_url_routes[];

/* The hooks of struct door. A body is an object without null members. The default answer is 204, or {} for Connect. */
json_t *plane_parse_body(const struct visit *visit, const char *data, size_t size, struct error *err);
void plane_answer(struct visit *self, const json_t *reply);
void plane_refuse(struct visit *self, const struct error *err);
json_t *plane_describe_error(const struct http_request *request, const struct error *err);

/* Refuses the visit, and returns true, if its sandbox ended during its call. */
bool plane_refuse_if_ended(struct visit *self);

/* A Connect stream. The first message sends the headers; `keepalive` is the message for silences. Steals `message`. */
void plane_send_message(struct visit *self, json_t *message, const char *keepalive);
void plane_end_messages(struct visit *self);
/* The client's Connect-Timeout-Ms as a new JSON number of seconds, or NULL. */
json_t *plane_timeout_s(const struct visit *self);
/* For a stream's `long_wait`. The SDKs fail on any message before the start, so this begins the start's own frame, and
 * keeps the stream alive with spaces inside it. If the call is refused, `stand_in` fills that frame before the error.
 */
void plane_await_start(struct visit *self, const char *stand_in);
