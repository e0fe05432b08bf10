#include "sandbox/init/children.h"

#include "base/memory.h"
#include "sandbox/init/program.h"
#include "sandbox/init/tree.h"

#include <signal.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum child_state { CHILD_STARTING, CHILD_RUNNING, CHILD_GONE };

struct child {
    struct list link;
    uint32_t id;
    pid_t pid;
    rlim_t tag;
    enum child_state state;
    int watched;  /* While starting, the program's status pipe. For an adopted process, its pidfd. */
    int terminal; /* Until it goes out with MESSAGE_STARTED. */
};

void children_init(struct children *self, int events)
{
    list_init(&self->all);
    self->last_tag = tree_highest_tag();
    self->events = events;
}

static struct child *add(struct children *self, struct child fields)
{
    struct child *child = xnew(struct child);
    *child = fields;
    list_append(&self->all, &child->link);
    if (child->watched >= 0)
        epoll_ctl(self->events, EPOLL_CTL_ADD, child->watched,
                  &(struct epoll_event){ .events = EPOLLIN, .data.ptr = child });
    return child;
}

static void stop_watching(struct children *self, struct child *child)
{
    /* Closing is not enough while a fresh fork holds a copy. */
    if (child->watched >= 0)
        epoll_ctl(self->events, EPOLL_CTL_DEL, child->watched, NULL);
    fd_close(&child->watched);
}

static struct child *find_living(struct children *self, pid_t pid)
{
    list_each (child, &self->all, struct child, link)
        if (child->pid == pid && child->state != CHILD_GONE)
            return child;
    return NULL;
}

static void report_start(struct child *child)
{
    struct message started = { .type = MESSAGE_STARTED, .id = child->id, .values = { child->pid } };
    message_send(CHANNEL_FD, &started, &(struct message_fds){ { child->terminal }, child->terminal >= 0 });
    fd_close(&child->terminal);
    child->state = CHILD_RUNNING;
}

static void finish_start(struct children *self, struct child *child)
{
    struct error err;
    if (program_outcome(child->watched, &err) == 0) {
        report_start(child);
    } else {
        message_send_failure(CHANNEL_FD, child->id, &err);
        child->state = CHILD_GONE;
    }
    stop_watching(self, child);
}

static int64_t microseconds(struct timeval time)
{
    return time.tv_sec * 1000000 + time.tv_usec;
}

static void report_exit(struct children *self, struct child *child, const struct exit_record *record)
{
    if (child->state == CHILD_STARTING)
        finish_start(self, child);
    struct message exited = {
        .type = MESSAGE_EXITED,
        .id = child->id,
        .values = { record->status, microseconds(record->usage.ru_utime), microseconds(record->usage.ru_stime),
                    record->usage.ru_maxrss * 1024 },
    };
    if (child->state == CHILD_RUNNING)
        message_send(CHANNEL_FD, &exited, NULL);
    child->state = CHILD_GONE;
    stop_watching(self, child);
}

void children_spawn(struct children *self, uint32_t id, struct message_fds *fds)
{
    struct error err;
    struct program program;
    rlim_t tag = --self->last_tag;
    if (program_start(fds, tag, &program, &err) < 0)
        message_send_failure(CHANNEL_FD, id, &err);
    else
        add(self,
            (struct child){
                .id = id, .pid = program.pid, .tag = tag, .watched = program.status, .terminal = program.terminal });
}

static struct exit_record *find_unclaimed(struct children *self, pid_t pid)
{
    for (size_t i = 0; i < UNCLAIMED_EXITS; i++)
        if (self->unclaimed[i].pid == pid)
            return &self->unclaimed[i];
    return NULL;
}

void children_adopt(struct children *self, uint32_t id, pid_t pid)
{
    bool eligible = pid > 1 && !find_living(self, pid);
    int pidfd = eligible ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
    struct exit_record *record = eligible && pidfd < 0 ? find_unclaimed(self, pid) : NULL;
    if (pidfd < 0 && !record) {
        struct error err;
        error_set(&err, ERR_NOT_FOUND, "there is no process %d to adopt", pid);
        message_send_failure(CHANNEL_FD, id, &err);
        return;
    }
    struct child *child =
        add(self, (struct child){ .id = id, .pid = pid, .tag = --self->last_tag, .watched = pidfd, .terminal = -1 });
    tree_tag(pid, child->tag);
    report_start(child);
    if (record) {
        report_exit(self, child, record);
        record->pid = 0;
    }
}

static void obey(struct children *self, struct child *child, const struct message *message)
{
    if (message->type == MESSAGE_FORGET) {
        stop_watching(self, child);
        fd_close(&child->terminal);
        list_remove(&child->link);
        free(child);
        return;
    }
    if (message->type == MESSAGE_KILL_DESCENDANTS) {
        tree_kill_newcomers(child->tag, child->pid, message->values[0], (pid_t)message->values[1]);
        return;
    }
    if (message->type == MESSAGE_INTERRUPT) {
        if (child->state != CHILD_GONE)
            kill(child->pid, SIGINT);
        tree_interrupt_newcomers(child->pid, message->values[0], (pid_t)message->values[1]);
        return;
    }
    int signal = (int)message->values[0];
    /* A fresh fork may not lead its group yet. */
    bool reached = message->type != MESSAGE_SIGNAL && kill(-child->pid, signal) == 0;
    if (child->state != CHILD_GONE && (!reached || signal == SIGKILL))
        kill(child->pid, signal);
    if (message->type == MESSAGE_KILL_TREE)
        tree_kill(child->tag);
}

void children_command(struct children *self, const struct message *message)
{
    list_each (child, &self->all, struct child, link)
        if (child->id == message->id)
            obey(self, child, message);
    if (message->type != MESSAGE_FORGET)
        message_send(CHANNEL_FD, &(struct message){ .type = MESSAGE_OBEYED, .id = message->id }, NULL);
}

void children_on_event(struct children *self, void *pointer)
{
    struct child *child = pointer;
    if (child->state == CHILD_STARTING) {
        finish_start(self, child);
        return;
    }
    children_reap(self);
    /* It has died as another process's child, so its status is not ours to read. */
    if (child->state == CHILD_RUNNING)
        report_exit(self, child, &(struct exit_record){ .status = SIGKILL });
}

void children_reap(struct children *self)
{
    struct exit_record record;
    while ((record.pid = wait4(-1, &record.status, WNOHANG | __WALL, &record.usage)) > 0) {
        struct child *child = find_living(self, record.pid);
        if (child)
            report_exit(self, child, &record);
        else
            self->unclaimed[self->unclaimed_count++ % UNCLAIMED_EXITS] = record;
    }
}
