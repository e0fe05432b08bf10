/* visit.h: a door, and one HTTP request to it, which is answered by a chain of calls to operations. A visit moves
 * uploads and downloads with back-pressure, and leaves its call when the client hangs up. Loop thread only.
 *
 *     static void on_listed(struct visit *visit, const json_t *reply) { visit_reply(visit, 200, translate(reply)); }
 *     static void list(struct visit *visit) { visit_call(visit, "list_sandboxes", NULL, (struct step){ on_listed }); }
 *
 *     static const struct route routes[] = { { "GET", "/things", list }, { 0 } };
 *     const struct door thing_door = { .name = "thing", .prefixes = { "/thing" }, .routes = { routes } };
 *
 * Then list the door in doors.c. */
#pragma once

#include "broker/broker.h"
#include "broker/calls/credentials.h"
#include "broker/doors/chain.h"
#include "broker/http/request.h"

struct visit;

typedef void visit_fn(struct visit *self);

struct route {
    const char *method;  /* NULL takes any. */
    const char *pattern; /* What follows the door's prefix: see http_path_match. */
    visit_fn *handle;
    int kind;                          /* The door's own. */
    const void *detail;                /* Likewise. */
    bool is_public;                    /* It needs no credentials. */
    bool reads_own_body;               /* Despite the door's `parse_body`. */
    const char *unsupported;           /* In place of `handle`: what to tell the user. */
    const struct operation *operation; /* Set by the router, for `serve_operation`. */
};

/* Only the first three are required. */
struct door {
    const char *name;              /* For the logs and the audit. */
    const char *prefixes[2];       /* "/mcp" takes /mcp and /mcp/...; "" takes all. The longest match wins. */
    const struct route *routes[8]; /* Tables that end with `{ 0 }`. The first row that fits wins. */
    const char *unmounted;         /* One more prefix, which stays on the path. */
    visit_fn *serve_operation;     /* Adds a route for each operation that has one. */
    bool answers_head;             /* As it would a GET. */
    bool takes_any_origin;         /* It serves only what anyone may read. */
    /* In place of prefixes and routes: the requests that go to `unrouted`, whatever their path and Origin. */
    bool (*claims)(const struct broker *broker, const struct http_request *request);

    /* What lasts between visits. It is closed after the server's end. */
    void *(*open)(struct broker *broker);
    void (*close)(void *shared);

    /* Sets the chain's principal, or refuses and returns false. By default it takes an API key from the headers. */
    bool (*admit)(struct visit *visit);
    /* Makes `body` from the whole content, before a route's handler runs. */
    json_t *(*parse_body)(const struct visit *visit, const char *data, size_t size, struct error *err);
    /* The default is a 404, or a 405 that lists the methods. */
    visit_fn *unrouted;
    /* For a step that has no `done`. The default sends the operation's status and reply. */
    void (*answer)(struct visit *visit, const json_t *reply);
    /* The default is http_refuse, in the shape of `describe_error`. */
    void (*refuse)(struct visit *visit, const struct error *err);
    http_describe_fn *describe_error;
};

/* What follows a call. All are optional, JSON is borrowed, and none runs once the visit is refused. */
struct step {
    /* It may start another call. */
    void (*done)(struct visit *self, const json_t *reply);
    /* The default is visit_refuse. */
    void (*failed)(struct visit *self, const struct error *err);
    /* See struct sink. A `download` event begins the reply, as application/octet-stream, unless this does. */
    void (*event)(struct visit *self, const char *type, const json_t *event);
    /* The call has kept the client waiting for http.keepalive_s with no reply begun, wherever it waits: begin the
     * stream, or a proxy gives up. A quicker refusal thus keeps its own status. */
    visit_fn *long_wait;
    /* The streamed reply's queue is empty, and the call is unpaused. */
    visit_fn *drained;

    const char *idempotency_key;
    bool uploads;        /* The content comes from the request's body. */
    int64_t upload_size; /* With `uploads`: usually http_body_size. */
    bool downloads;      /* Raw bytes become the reply's body. */
    /* The client may leave the stream unread for a day. Once it stalls the call goes on, for 64 MiB more. */
    bool is_read_late;
};

/* For a route that decodes a streamed body itself: see struct http_hooks. By default it goes to the call as it is. */
struct body_reader {
    bool (*chunk)(struct visit *self, const char *data, size_t size);
    visit_fn *ended, *wants_upload;
};

struct visit {
    struct chain chain;
    struct http_request *request;
    const struct door *door;
    void *shared; /* From the door's `open`. */
    const struct route *route;
    json_t *params;           /* The pattern's {names}. */
    json_t *body;             /* NULL if it is empty or unread. */
    struct sandbox_pass pass; /* If a sandbox's token let the client in. */
    int status;               /* Of the last call. */
    bool refused;

    /* The route's own, freed with the visit. */
    json_t *kept;
    void *state;
    void (*free_state)(void *state);
    const struct body_reader *reader;

    struct step step;
    visit_fn *after_body;
    struct timer *long_wait;
    uint64_t stalled_at_ms; /* 0 while the client keeps up. */
};

/* For the router. The visit lives as long as the request. */
struct visit *visit_new(struct broker *broker, struct http_request *request, const struct door *door, void *shared);
/* Checks the credentials, then runs the route. */
void visit_follow(struct visit *self, const struct route *route);
/* Only once other code, such as a WebSocket, has taken over the request's hooks. */
void visit_free(struct visit *self);

/* Sets the chain's principal from `key`, which may be NULL. On false the visit has been refused. */
MUST_USE bool visit_authenticate(struct visit *self, const char *key);
/* Sets `body`, then runs `next`. */
void visit_read_json(struct visit *self, visit_fn *next);
/* Starts the named operation, which must exist. Steals `args`, which may be NULL. */
void visit_call(struct visit *self, const char *operation, json_t *args, struct step step);
/* As a step's `long_wait`, for a door that makes its calls in another way. */
void visit_on_long_wait(struct visit *self, visit_fn *long_wait);
/* Pauses the call until the streamed reply has drained, if its queue is full. */
void visit_hold_if_full(struct visit *self);
/* Begins an NDJSON reply, unless it has begun, with a keepalive line for each silence of `interval_ms` (0 is
 * http.keepalive_s). */
void visit_open_lines(struct visit *self, int status, uint64_t interval_ms);

/* Steals `reply`, which may be NULL. */
void visit_reply(struct visit *self, int status, json_t *reply);
void visit_refuse(struct visit *self, const struct error *err);
PRINTF_LIKE(3, 4) void visit_refuse_with(struct visit *self, enum error_kind kind, const char *format, ...);
