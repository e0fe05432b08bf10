/* A request from its first line to its end, as the daemon steps through it. */
#include "base/clock.h"
#include "base/crypto.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/http/internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* An unwanted body up to this size is read to its end, so that the connection can be used again. */
#define SKIPPABLE_BODY_BYTES (64 << 10)
#define NEW_ID_SIZE 25

static const struct http_hooks no_hooks;

void *http_request_note_target(void *server, const char *target, struct MHD_Connection *handle)
{
    (void)server;
    struct http_connection *connection = http_connection_of(handle);
    free(connection->target);
    connection->target = xstrdup(target);
    return NULL;
}

static void choose_id(struct http_request *self)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:";
    const char *given = http_header(self, "X-Request-Id");
    size_t size = given ? strspn(given, plain) : 0;
    if (size > 0 && size < sizeof self->id && !given[size])
        memcpy(self->id, given, size + 1);
    else
        random_hex(self->id, NEW_ID_SIZE);
}

static struct http_request *request_new(struct http_connection *connection, const char *method)
{
    struct http_request *self = xnew(struct http_request);
    self->server = connection->server;
    self->connection = connection;
    self->hooks = &no_hooks;
    self->method = method;
    self->started_ms = clock_monotonic_ms();
    self->reply.headers = json_array();
    list_init(&self->reply.dumps);
    connection->request = self;
    choose_id(self);
    http_add_header(self, "X-Request-Id", self->id);
    http_connection_expect_progress(connection);
    return self;
}

static void dispatch(struct http_request *self)
{
    struct error err = { 0 };
    int parsed = http_target_parse(&self->target, self->connection->target ? self->connection->target : "", &err);
    self->mount = http_server_find_mount(self->server, self->target.raw_path);
    if (http_body_measure(self, &err) < 0 || parsed < 0) {
        http_refuse(self, &err);
    } else if (!self->mount) {
        error_set(&err, ERR_NOT_FOUND, "there is nothing at this path");
        http_refuse(self, &err);
    } else if (http_admit_origin(self)) {
        self->mount->handle(self->mount->arg, self);
    }
}

static enum MHD_Result wait_for_door(struct http_request *self)
{
    return http_connection_suspend(self->connection) ? MHD_YES : MHD_NO;
}

static bool refusal_cannot_wait(const struct http_request *self)
{
    if (self->reply.state != REPLY_COMPLETE || self->reply.status < 400)
        return false;
    bool client_waits = self->phase == PHASE_HEAD && http_header(self, "Expect");
    return client_waits || self->body.size < 0 || self->body.size > SKIPPABLE_BODY_BYTES;
}

bool http_request_owes_refusal(const struct http_request *self)
{
    return self->phase == PHASE_BODY && refusal_cannot_wait(self);
}

/* Before or within the body; `*size` is 0 before it. */
static enum MHD_Result step_in_body(struct http_request *self, const char *data, size_t *size)
{
    if (!http_has_replied(self)) {
        if (self->body.wish == BODY_HOLD)
            return wait_for_door(self);
        if (*size > 0)
            http_body_take(self, data, *size);
    }
    if (refusal_cannot_wait(self)) {
        http_response_send_early(self);
        return MHD_NO;
    }
    self->phase = PHASE_BODY;
    *size = 0;
    return MHD_YES;
}

static enum MHD_Result step_after_body(struct http_request *self)
{
    self->phase = PHASE_READ;
    if (!http_has_replied(self))
        http_body_deliver(self);
    return http_has_replied(self) ? http_response_queue(self) : wait_for_door(self);
}

enum MHD_Result http_request_step(void *server, struct MHD_Connection *handle, const char *url, const char *method,
                                  const char *version, const char *data, size_t *size, void **context)
{
    (void)url, (void)version;
    if (((struct http_server *)server)->stopping)
        return MHD_NO;
    struct http_request *self = *context;
    if (!self) {
        *context = self = request_new(http_connection_of(handle), method);
        dispatch(self);
    }
    if (self->reply.state == REPLY_DROPPED)
        return MHD_NO;
    if (self->connection->suspended)
        return MHD_YES;
    if (self->phase == PHASE_HEAD && self->body.size == 0) {
        /* The daemon closes the connection after a reply that is queued at this first step. */
        self->phase = PHASE_BODY;
        return MHD_YES;
    }
    return self->phase == PHASE_HEAD || *size > 0 ? step_in_body(self, data, size) : step_after_body(self);
}

void http_request_drop(struct http_request *self)
{
    http_upgrade_close(self);
    self->reply.state = REPLY_DROPPED;
    http_connection_resume(self->connection);
}

/* The query is left out: it may hold a token. */
static void log_request(const struct http_request *self)
{
    char status[16], duration[24];
    snprintf(status, sizeof status, "%d", self->reply.status);
    snprintf(duration, sizeof duration, "%" PRIu64, clock_monotonic_ms() - self->started_ms);
    log_event(self->reply.status >= 400 ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG, "http_request", "request_id", self->id,
              "method", self->method, "path", self->target.raw_path, "status", self->reply.status ? status : "none",
              "code", self->reply.refusal_code, "duration_ms", duration, NULL);
}

void http_request_completed(void *server, struct MHD_Connection *handle, void **context,
                            enum MHD_RequestTerminationCode code)
{
    (void)server, (void)handle, (void)code;
    struct http_request *self = take_ptr(context);
    if (!self)
        return;
    self->reply.state = REPLY_DROPPED;
    self->reply.upgrade = NULL;
    self->connection->suspended = false;
    if (self->hooks->closed)
        self->hooks->closed(self->arg);
    log_request(self);

    self->connection->request = NULL;
    http_connection_expect_request(self->connection);
    http_body_free(self);
    http_reply_free(&self->reply);
    http_target_free(&self->target);
    free(self);
}
