#include "sandbox/wire/message.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

union control {
    char bytes[CMSG_SPACE(sizeof(int) * MESSAGE_MAX_FDS)];
    struct cmsghdr alignment;
};

/* An error's code must be a literal, so it travels as an index into this table. */
static const char *const codes[] = {
    "",           "program_not_found", "cwd_not_found", "not_executable", "process_limit",
    "bad_mount",  "version_mismatch",  STEP_NAMESPACE,  STEP_MOUNT,       STEP_MOUNT_PROC,
    STEP_SECCOMP,
};

static int64_t code_number(const char *code)
{
    for (size_t i = 1; i < COUNT_OF(codes); i++)
        if (strcmp(code, codes[i]) == 0)
            return (int64_t)i;
    return 0;
}

int message_send(int socket, const struct message *message, const struct message_fds *fds)
{
    union control control = { 0 };
    struct message stamped = *message;
    stamped.version = WIRE_VERSION;
    struct iovec data = { .iov_base = &stamped, .iov_len = sizeof stamped };
    struct msghdr header = { .msg_iov = &data, .msg_iovlen = 1 };
    if (fds && fds->count > 0) {
        size_t size = sizeof(int) * fds->count;
        header.msg_control = control.bytes;
        header.msg_controllen = CMSG_SPACE(size);
        control.alignment =
            (struct cmsghdr){ .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS };
        memcpy(control.bytes + CMSG_LEN(0), fds->items, size);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL)) < 0 ? -1 : 0;
}

int message_receive(int socket, struct message *message, struct message_fds *fds)
{
    union control control;
    struct iovec data = { .iov_base = message, .iov_len = sizeof *message };
    struct msghdr header = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.bytes, .msg_controllen = sizeof control
    };
    fds->count = 0;
    ssize_t size;
    /* A peer that left with mail unread causes one ECONNRESET, ahead of its own last words. */
    do
        size = recvmsg(socket, &header, MSG_CMSG_CLOEXEC);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (size < 0)
        return -1;

    const struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    if (rights && rights->cmsg_type == SCM_RIGHTS) {
        fds->count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->items, CMSG_DATA(rights), fds->count * sizeof(int));
    }
    bool understood = size == sizeof *message && message->version == WIRE_VERSION;
    /* A receiver that is out of descriptors gets the message with none, and can refuse just that one. */
    if (!understood || (header.msg_flags & MSG_CTRUNC))
        message_fds_close(fds);
    if (size == 0)
        return 0;
    if (!understood)
        *message = (struct message){
            .type = MESSAGE_FAILED,
            .values = { ERR_UNAVAILABLE, 0, code_number("version_mismatch") },
            .text = "cellblock's files are from different versions: finish installing it, then restart it",
        };
    message->text[sizeof message->text - 1] = '\0';
    return 1;
}

int message_fds_take(struct message_fds *self, size_t index)
{
    return index < self->count ? take_fd(&self->items[index]) : -1;
}

void message_fds_close(struct message_fds *self)
{
    while (self->count > 0)
        fd_close(&self->items[--self->count]);
}

void message_send_failure(int socket, uint32_t id, const struct error *err)
{
    struct message message = { .type = MESSAGE_FAILED,
                               .id = id,
                               .values = { err->kind, err->system_errno, code_number(err->code) } };
    snprintf(message.text, sizeof message.text, "%.*s", (int)sizeof message.text - 1, err->message);
    message_send(socket, &message, NULL);
}

int message_failure(const struct message *message, struct error *err)
{
    int64_t kind = message->values[0], code = message->values[2];
    error_set(err, kind > ERR_NONE && kind <= ERR_NO_SPACE ? (enum error_kind)kind : ERR_INTERNAL, "%s", message->text);
    err->system_errno = (int)message->values[1];
    if (code > 0 && code < (int64_t)COUNT_OF(codes))
        err->code = codes[code];
    return -1;
}

int step_failed(struct error *err, const char *step, const char *format, ...)
{
    char action[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(action, sizeof action, format, args);
    va_end(args);
    error_errno(err, "%s", action);
    err->code = step;
    return -1;
}
