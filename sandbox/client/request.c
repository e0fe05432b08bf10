/* Sockets that a jail's pid 1 makes for the broker. */
#include "base/memory.h"
#include "sandbox/client/conversation.h"
#include "sandbox/client/jail.h"

#include <stdio.h>
#include <string.h>
#include <sys/un.h>

struct jail_request {
    struct conversation conversation;
    jail_socket_fn *done;
    void *arg;
};

static void complete(struct jail_request *self, int fd, const struct error *err)
{
    jail_socket_fn *done = self->done;
    void *arg = self->arg;
    jail_request_cancel(&self);
    done(arg, fd, err);
}

static void on_answer(struct conversation *conversation, const struct message *message, struct message_fds *fds)
{
    struct error err;
    int fd = message_fds_take(fds, 0);
    if (message->type == MESSAGE_FAILED)
        message_failure(message, &err);
    else if (fd < 0)
        error_set(&err, ERR_UNAVAILABLE, "the broker has run out of file descriptors");
    complete(container_of(conversation, struct jail_request, conversation), fd, fd < 0 ? &err : NULL);
}

static void on_abandoned(struct conversation *conversation, const struct error *err)
{
    if (err)
        complete(container_of(conversation, struct jail_request, conversation), -1, err);
}

static struct jail_request *ask(struct jail *jail, const struct message *message, jail_socket_fn *done, void *arg,
                                struct error *err)
{
    static const struct conversation_type type = { .answered = on_answer, .abandoned = on_abandoned };
    if (jail_check_alive(jail, err) < 0)
        return NULL;
    struct jail_request *self = xnew(struct jail_request);
    *self = (struct jail_request){ .done = done, .arg = arg };
    conversation_begin(&self->conversation, jail_conversations(jail), &type);
    conversation_send(&self->conversation, *message, NULL);
    return self;
}

struct jail_request *jail_dial_unix(struct jail *self, const char *path, jail_socket_fn *done, void *arg,
                                    struct error *err)
{
    if (!path[0] || strlen(path) >= sizeof((struct sockaddr_un){ 0 }.sun_path)) {
        error_set(err, ERR_INVALID, "a socket's path takes 1 to 107 bytes");
        return NULL;
    }
    struct message message = { .type = MESSAGE_DIAL_UNIX };
    snprintf(message.text, sizeof message.text, "%s", path);
    return ask(self, &message, done, arg, err);
}

struct jail_request *jail_dial_tcp(struct jail *self, uint16_t port, jail_socket_fn *done, void *arg, struct error *err)
{
    return ask(self, &(struct message){ .type = MESSAGE_DIAL_TCP, .values = { port } }, done, arg, err);
}

struct jail_request *jail_listen(struct jail *self, uint16_t port, jail_socket_fn *done, void *arg, struct error *err)
{
    return ask(self, &(struct message){ .type = MESSAGE_LISTEN, .values = { port } }, done, arg, err);
}

void jail_request_cancel(struct jail_request **request)
{
    struct jail_request *self = take_ptr(request);
    if (self)
        conversation_end(&self->conversation);
    free(self);
}
