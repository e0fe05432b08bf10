/* children.h: the processes for which the broker holds a handle. Reports go straight to CHANNEL_FD. */
#pragma once

#include "base/list.h"
#include "sandbox/wire/message.h"

#include <sys/resource.h>

#define UNCLAIMED_EXITS 128

struct exit_record {
    pid_t pid;
    int status;
    struct rusage usage;
};

struct children {
    struct list all;
    rlim_t last_tag;
    int events; /* An epoll descriptor; an event's pointer is for children_on_event. */
    /* A process may die before the broker asks to adopt it. */
    struct exit_record unclaimed[UNCLAIMED_EXITS];
    size_t unclaimed_count;
};

void children_init(struct children *self, int events);
void children_spawn(struct children *self, uint32_t id, struct message_fds *fds);
void children_adopt(struct children *self, uint32_t id, pid_t pid);
/* A signal, a kill or MESSAGE_FORGET. */
void children_command(struct children *self, const struct message *message);
void children_on_event(struct children *self, void *pointer);
void children_reap(struct children *self);
