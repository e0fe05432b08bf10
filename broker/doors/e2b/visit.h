/* visit.h: one request to the E2B door, answered by a chain of calls to operations. Loop thread only. */
#pragma once

#include "base/map.h"
#include "broker/doors/exchange.h"
#include "broker/sandboxes/sandbox.h"

struct visit;

struct e2b_door {
    struct broker *broker;
    struct map watchers; /* See watchers.c. */
};

/* E2B is several servers, and each has its own credentials and its own shape of error. */
enum plane {
    PLANE_CONTROL,     /* The API key; {code: number, message}. */
    PLANE_INTERPRETER, /* From here on, a sandbox's token. Plain text. */
    PLANE_FILES,       /* {code: number, message}; a signature may replace the token. */
    PLANE_RPC,         /* Connect: {code: string, message}. */
    PLANE_RPC_STREAM,  /* Connect: the same, in a last frame. */
};

/* What happens next in a visit. All are optional. */
struct step {
    void (*event)(struct visit *self, const char *type, const json_t *event);
    /* The default answers 204, or {} on the RPC planes. */
    void (*done)(struct visit *self, const json_t *reply);
    /* The default is visit_refuse. */
    void (*failed)(struct visit *self, const struct error *err);
    struct exchange_options options;
};

/* For a route that reads the body itself. */
struct body_reader {
    bool (*chunk)(struct visit *self, const char *data, size_t size);
    void (*ended)(struct visit *self);
    void (*wants_upload)(struct visit *self);
};

struct visit {
    struct exchange exchange;
    struct http_request *request;
    struct e2b_door *door;
    const struct route *route;
    enum plane plane;
    char *parameter;                  /* What the route's "*" stood for. */
    char sandbox_id[SANDBOX_ID_SIZE]; /* Outside the control plane: the sandbox that the credentials are for. */
    const char *home;
    json_t *body; /* An object, without null members. */
    json_t *kept; /* The route's own, between steps. */
    struct step step;
    bool refused;

    const struct body_reader *reader;
    void *state;
    void (*free_state)(void *state);
};

struct route {
    const char *method;
    const char *path; /* One "*" may stand for a segment. */
    enum plane plane;
    void (*handle)(struct visit *self);
    bool reads_own_body;
    const char *unsupported; /* In place of `handle`: what to tell the user. */
};

/* Each ends with `{ 0 }`. */
extern const struct route e2b_sandbox_routes[], e2b_interpreter_routes[], e2b_filesystem_routes[], e2b_process_routes[];

/* Checks the credentials and reads the body, then runs the route. Takes `parameter`. */
void visit_begin(struct e2b_door *door, struct http_request *request, const struct route *route, char *parameter);
/* Starts an operation on the visit's sandbox. Steals `args`, which may be NULL. */
void visit_call(struct visit *self, const char *operation, json_t *args, struct step step);
/* The same, with no sandbox_id added. */
void visit_call_global(struct visit *self, const char *operation, json_t *args, struct step step);
/* The visit's sandbox, or NULL if it has ended. */
struct sandbox *visit_sandbox(const struct visit *self);

/* Steals `reply`. */
void visit_reply(struct visit *self, int status, json_t *reply);
void visit_refuse(struct visit *self, const struct error *err);
PRINTF_LIKE(3, 4) void visit_refuse_with(struct visit *self, enum error_kind kind, const char *format, ...);
/* For refusals that come from the HTTP server itself. */
json_t *e2b_describe_error(const struct http_request *request, const struct error *err);

/* A Connect stream. The first message sends the headers; `keepalive` is the message for silences. Steals `message`. */
void visit_send_message(struct visit *self, json_t *message, const char *keepalive);
void visit_end_messages(struct visit *self);
/* The client's Connect-Timeout-Ms as a new JSON number of seconds, or NULL. */
json_t *visit_timeout_s(const struct visit *self);
