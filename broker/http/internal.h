/* internal.h: what the files of this folder share. libmicrohttpd pulls: it calls us for each step of a request, and a
 * request that waits for its door is suspended. Doors push: their calls only record a wish and wake the request. */
#pragma once

#include "base/buffer.h"
#include "base/list.h"
#include "broker/http/request.h"
#include "broker/http/server.h"
#include "broker/http/target.h"

#include <microhttpd.h>

#define HTTP_MAX_MOUNTS 16
#define HTTP_REQUEST_ID_SIZE 65

struct http_limits {
    size_t json_bytes, json_depth, buffered_bytes;
    uint64_t stall_ms, idle_ms, keepalive_ms;
    size_t connections;
};

struct http_server {
    uv_loop_t *loop;
    json_t *settings;
    struct http_limits limits;
    char *url;
    bool on_loopback;
    bool stopping;

    struct MHD_Daemon *daemon;
    struct watch *daemon_watch;
    uv_idle_t pump; /* Active while the daemon has work that no descriptor will announce. */
    int hangup_fd;  /* An epoll set: the daemon does not watch suspended connections. */
    struct watch *hangup_watch;

    struct http_mount mounts[HTTP_MAX_MOUNTS];
    size_t mount_count;
    void (*refused)(void *arg, const struct error *err);
    void *refused_arg;

    struct list connections; /* Among those with no request, the longest unused is first. */
    size_t connection_count;
    struct lingerers *lingerers;
    size_t buffered_bytes; /* Of all request bodies held in memory. */
};

struct http_connection {
    struct list link;
    struct http_server *server;
    struct MHD_Connection *handle;
    int fd;
    struct timer *deadline; /* Runs whenever the next move is the client's. */
    bool hung_up;
    bool suspended;
    char *target; /* Of the request being read, as it was sent. */
    struct http_request *request;
};

/* How far the daemon has got. */
enum http_phase { PHASE_HEAD, PHASE_BODY, PHASE_READ, PHASE_SENDING, PHASE_UPGRADED };
/* What the door wants done with the body. */
enum body_wish { BODY_HOLD, BODY_JSON, BODY_WHOLE, BODY_CHUNKS, BODY_DELIVERED };
enum reply_state { REPLY_NONE, REPLY_STREAMING, REPLY_COMPLETE, REPLY_ABORTED, REPLY_UPGRADE, REPLY_DROPPED };

struct http_body {
    enum body_wish wish;
    int64_t size;
    size_t limit;
    struct buffer content;
    size_t charged_bytes; /* Its share of the server's buffered_bytes. */
    size_t size_at_last_deadline;
    struct parse_job *parsing;
};

struct http_reply {
    enum reply_state state;
    int status;
    const char *refusal_code;
    struct list dumps; /* Large JSON lines on their way to the queue, in order. */
    size_t held_bytes; /* Roughly their size, with that of all that waits behind them. */
    int64_t size;
    json_t *headers; /* An array of [name, value]. */
    struct buffer queue;
    size_t queue_start;
    bool owes_drained;
    bool headers_pushed;
    struct buffer filler;
    uint64_t filler_interval_ms;
    struct timer *filler_timer;
    http_upgraded_fn *upgraded;
    struct MHD_UpgradeResponseHandle *upgrade;
};

struct http_request {
    struct http_server *server;
    struct http_connection *connection;
    const struct http_mount *mount;
    const struct http_hooks *hooks;
    void *arg;

    enum http_phase phase;
    const char *method;
    struct http_target target;
    char id[HTTP_REQUEST_ID_SIZE];
    uint64_t started_ms;
    bool refusal_is_counted;
    struct http_body body;
    struct http_reply reply;
};

/* server.c */
void http_server_wake(struct http_server *self);
const struct http_mount *http_server_find_mount(const struct http_server *self, const char *raw_path);

/* connection.c */
void http_connection_notify(void *server, struct MHD_Connection *handle, void **context,
                            enum MHD_ConnectionNotificationCode code);
struct http_connection *http_connection_of(struct MHD_Connection *handle);
void http_connections_collect_hangups(void *server, int events);
void http_connection_expect_progress(struct http_connection *self);
/* The daemon steps a request only when more of its body comes, so a refusal gets a deadline of its own. */
void http_connection_hasten_refusal(struct http_connection *self);
void http_connection_expect_request(struct http_connection *self);
/* Only inside the daemon's callbacks. Returns false, without suspending, if the client has hung up. */
bool http_connection_suspend(struct http_connection *self);
void http_connection_resume(struct http_connection *self);

/* lifecycle.c: the daemon's callbacks. */
void *http_request_note_target(void *server, const char *target, struct MHD_Connection *handle);
enum MHD_Result http_request_step(void *server, struct MHD_Connection *handle, const char *url, const char *method,
                                  const char *version, const char *data, size_t *size, void **context);
void http_request_completed(void *server, struct MHD_Connection *handle, void **context,
                            enum MHD_RequestTerminationCode code);
/* Closes the connection with nothing more sent. */
void http_request_drop(struct http_request *self);

/* origin.c: returns false if it has answered the request, with a refusal or a preflight reply. */
bool http_admit_origin(struct http_request *self);

/* body.c */
MUST_USE int http_body_measure(struct http_request *self, struct error *err);
void http_body_take(struct http_request *self, const char *data, size_t size);
void http_body_deliver(struct http_request *self);
void http_body_free(struct http_request *self);

/* response.c */
enum MHD_Result http_response_queue(struct http_request *self);
/* Sends the reply past the daemon, which cannot answer in the middle of a body. The connection must then close. */
void http_response_send_early(struct http_request *self);
/* Whether it was refused in the middle of a body that is not worth reading to its end. */
bool http_request_owes_refusal(const struct http_request *self);

/* json_reply.c */
/* Keeps a copy of `data`, and returns true, if it must wait behind a line that is still being written out. */
bool http_json_reply_holds(struct http_reply *self, const void *data, size_t size);
void http_json_reply_abandon(struct http_reply *self);

/* reply.c */
void http_reply_enqueue(struct http_request *self, const void *data, size_t size);
void http_reply_free(struct http_reply *self);
