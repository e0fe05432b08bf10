/* A client's connection: its deadline, its hang-up, and its suspension while a door is at work. */
#include "base/events.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/http/internal.h"

#include <sys/epoll.h>
#include <sys/socket.h>

/* The daemon can miss an end of input that arrives together with data. */
#define HUNG_UP_GRACE_MS 1000
#define QUIET_SENDER_MS 1000

static bool is_sending(const struct http_connection *self)
{
    return self->request && self->request->phase >= PHASE_SENDING;
}

/* The daemon notices the dead socket and cleans up in its usual way. */
static void on_deadline(void *arg)
{
    struct http_connection *self = arg;
    if (self->request && http_request_owes_refusal(self->request)) {
        http_response_send_early(self->request);
        http_request_drop(self->request);
    } else if (self->request && !self->hung_up) {
        log_info("http_client_stalled", "request_id", self->request->id);
    }
    if (is_sending(self)) {
        /* A reset, so that Linux does not keep the unsent bytes either. */
        struct linger at_once = { .l_onoff = 1 };
        setsockopt(self->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    }
    shutdown(self->fd, SHUT_RDWR);
}

static void set_deadline(struct http_connection *self, uint64_t delay_ms)
{
    timer_start(self->deadline, self->hung_up && !is_sending(self) ? HUNG_UP_GRACE_MS : delay_ms);
}

void http_connection_expect_progress(struct http_connection *self)
{
    set_deadline(self, self->server->limits.stall_ms);
}

void http_connection_hasten_refusal(struct http_connection *self)
{
    set_deadline(self, QUIET_SENDER_MS);
}

/* So that connections which never send a request cannot lock everyone else out. */
static void make_room(struct http_server *server)
{
    if (server->connection_count < server->limits.connections)
        return;
    list_each (connection, &server->connections, struct http_connection, link) {
        if (!connection->request && !connection->hung_up) {
            connection->hung_up = true;
            shutdown(connection->fd, SHUT_RDWR);
            return;
        }
    }
}

void http_connection_expect_request(struct http_connection *self)
{
    set_deadline(self, self->server->limits.idle_ms);
    list_remove(&self->link);
    list_append(&self->server->connections, &self->link);
    make_room(self->server);
}

static struct http_connection *connection_new(struct http_server *server, struct MHD_Connection *handle)
{
    struct http_connection *self = xnew(struct http_connection);
    self->server = server;
    self->handle = handle;
    self->fd = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    self->deadline = timer_new(server->loop, on_deadline, self);
    server->connection_count++;
    make_room(server);
    list_append(&server->connections, &self->link);

    struct epoll_event event = { .events = EPOLLRDHUP | EPOLLONESHOT, .data.ptr = self };
    /* A connection that cannot be watched must never be left waiting. */
    self->hung_up = epoll_ctl(server->hangup_fd, EPOLL_CTL_ADD, self->fd, &event) < 0;
    http_connection_expect_progress(self);
    return self;
}

static void connection_destroy(struct http_connection *self)
{
    epoll_ctl(self->server->hangup_fd, EPOLL_CTL_DEL, self->fd, NULL);
    timer_destroy(&self->deadline);
    list_remove(&self->link);
    self->server->connection_count--;
    /* A daemon that had run out of connections or descriptors listens again only on its next run. */
    http_server_wake(self->server);
    free(self->target);
    free(self);
}

void http_connection_notify(void *server, struct MHD_Connection *handle, void **context,
                            enum MHD_ConnectionNotificationCode code)
{
    if (code == MHD_CONNECTION_NOTIFY_STARTED)
        *context = connection_new(server, handle);
    else
        connection_destroy(take_ptr(context));
}

struct http_connection *http_connection_of(struct MHD_Connection *handle)
{
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

void http_connections_collect_hangups(void *server, int events)
{
    (void)events;
    struct epoll_event hangups[64];
    int count = epoll_wait(((struct http_server *)server)->hangup_fd, hangups, COUNT_OF(hangups), 0);
    for (int i = 0; i < count; i++) {
        struct http_connection *connection = hangups[i].data.ptr;
        connection->hung_up = true;
        if (connection->suspended)
            http_request_drop(connection->request);
        else if (!is_sending(connection))
            http_connection_expect_progress(connection);
    }
}

bool http_connection_suspend(struct http_connection *self)
{
    if (self->hung_up)
        return false;
    self->suspended = true;
    timer_stop(self->deadline);
    MHD_suspend_connection(self->handle);
    return true;
}

void http_connection_resume(struct http_connection *self)
{
    if (!self->suspended)
        return;
    self->suspended = false;
    http_connection_expect_progress(self);
    MHD_resume_connection(self->handle);
    http_server_wake(self->server);
}
