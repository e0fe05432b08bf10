#include "sandbox/client/process.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "sandbox/client/conversation.h"
#include "sandbox/limits/census.h"
#include "sandbox/wire/parcel.h"
#include "sandbox/wire/plans.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

enum process_state {
    PROCESS_WAITING,  /* For its jail, before a template can be asked. */
    PROCESS_JOINING,  /* A template was asked; pid 1 does not know of it yet. */
    PROCESS_STARTING, /* pid 1 was asked. */
    PROCESS_RUNNING,
    PROCESS_OVER,
};

struct nursery {
    uv_loop_t *loop;
    struct channel *template;
    struct list waiting;
};

/* What only a template's fork has, until pid 1 adopts it. */
struct birth {
    struct list link;
    struct nursery *nursery;
    struct message_fds fds; /* Its own four, then the fork's end of `status`. */
    struct channel *status;
    struct buffer commands; /* Of struct message, held for pid 1. */
};

struct process {
    struct conversation conversation;
    struct jail *jail; /* Valid while the conversation lasts. */
    enum process_state state;
    struct process_events events;
    void *arg;
    int pid;
    int terminal;
    unsigned commands_on_the_way;
    struct birth birth;
    bool forgotten; /* Destroyed while joining: it stays until its signals can be sent. */
};

static void end_birth(struct process *self)
{
    list_remove(&self->birth.link);
    message_fds_close(&self->birth.fds);
    channel_destroy(&self->birth.status);
    buffer_free(&self->birth.commands);
}

static void process_free(struct process *self)
{
    if (self->state >= PROCESS_STARTING)
        conversation_send(&self->conversation, (struct message){ .type = MESSAGE_FORGET }, NULL);
    conversation_end(&self->conversation);
    end_birth(self);
    fd_close(&self->terminal);
    free(self);
}

/* `err` is NULL to fail in silence. */
static void fail(struct process *self, const struct error *err)
{
    self->state = PROCESS_OVER;
    end_birth(self);
    if (self->forgotten)
        process_free(self);
    else if (err && self->events.failed)
        self->events.failed(self->arg, err);
}

static void report_exit(struct process *self, const struct process_exit *exit)
{
    self->state = PROCESS_OVER;
    if (self->events.exited)
        self->events.exited(self->arg, exit);
}

static void on_answer(struct conversation *conversation, const struct message *message, struct message_fds *fds)
{
    struct process *self = container_of(conversation, struct process, conversation);
    if (self->state == PROCESS_STARTING && message->type == MESSAGE_STARTED) {
        self->state = PROCESS_RUNNING;
        self->pid = (int)message->values[0];
        self->terminal = message_fds_take(fds, 0);
        if (self->events.started)
            self->events.started(self->arg, self->pid);
    } else if (self->state == PROCESS_STARTING && message->type == MESSAGE_FAILED) {
        struct error err;
        message_failure(message, &err);
        fail(self, &err);
    } else if (self->commands_on_the_way > 0 && message->type == MESSAGE_OBEYED) {
        if (--self->commands_on_the_way == 0 && self->state == PROCESS_RUNNING && self->events.signalled)
            self->events.signalled(self->arg);
    } else if (self->state == PROCESS_RUNNING && message->type == MESSAGE_EXITED) {
        int status = (int)message->values[0];
        report_exit(self, &(struct process_exit){ .code = WIFEXITED(status) ? WEXITSTATUS(status) : -1,
                                                  .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
                                                  .user_us = (uint64_t)message->values[1],
                                                  .system_us = (uint64_t)message->values[2],
                                                  .peak_memory_bytes = (uint64_t)message->values[3] });
    }
}

static void on_abandoned(struct conversation *conversation, const struct error *err)
{
    struct process *self = container_of(conversation, struct process, conversation);
    if (self->state == PROCESS_RUNNING && err)
        report_exit(self, &(struct process_exit){ .code = -1, .signal = SIGKILL });
    else if (self->state != PROCESS_OVER)
        fail(self, err);
}

/* Whatever goes wrong here closes the fork's end of `status`, which on_join_status reports. */
static void ask_template(struct conversation *conversation)
{
    struct process *self = container_of(conversation, struct process, conversation);
    if (self->state != PROCESS_WAITING)
        return;
    self->state = PROCESS_JOINING;
    struct message request;
    struct message_fds *fds = &self->birth.fds;
    struct error err;
    if (jail_invite(self->jail, &request, fds, &err) == 0)
        channel_send(self->birth.nursery->template, &request, fds);
    else
        message_send_failure(fds->items[JOIN_STATUS], 0, &err);
    message_fds_close(fds);
    list_remove(&self->birth.link);
}

static struct process *process_new(struct jail *jail, enum process_state state, const struct process_events *events,
                                   void *arg)
{
    static const struct conversation_type type = { on_answer, ask_template, on_abandoned };
    struct process *self = xnew(struct process);
    *self = (struct process){ .jail = jail, .state = state, .events = *events, .arg = arg, .terminal = -1 };
    list_init(&self->birth.link);
    conversation_begin(&self->conversation, jail_conversations(jail), &type);
    return self;
}

static void hand_to_init(struct process *self, int64_t pid)
{
    self->state = PROCESS_STARTING;
    conversation_send(&self->conversation, (struct message){ .type = MESSAGE_ADOPT, .values = { pid } }, NULL);
    struct message command;
    for (size_t offset = 0; offset < self->birth.commands.size; offset += sizeof command) {
        memcpy(&command, self->birth.commands.data + offset, sizeof command);
        conversation_send(&self->conversation, command, NULL);
    }
    end_birth(self);
    if (self->forgotten)
        process_free(self);
}

static void on_join_status(void *arg)
{
    struct process *self = arg;
    struct message message;
    auto_message_fds struct message_fds fds = { 0 };
    enum channel_result result = channel_receive(self->birth.status, &message, &fds);
    struct error err;
    if (result == CHANNEL_CLOSED) {
        error_set_code(&err, ERR_UNAVAILABLE, "template_died", "the template, or its fork, died before the fork began");
        fail(self, &err);
    } else if (result == CHANNEL_MESSAGE && message.type == MESSAGE_STARTED) {
        hand_to_init(self, message.values[0]);
    } else if (result == CHANNEL_MESSAGE) {
        message_failure(&message, &err);
        fail(self, &err);
    }
}

struct nursery *nursery_new(uv_loop_t *loop, struct channel *template)
{
    struct nursery *self = xnew(struct nursery);
    *self = (struct nursery){ .loop = loop, .template = template };
    list_init(&self->waiting);
    return self;
}

struct process *nursery_spawn(struct nursery *nursery, struct jail *jail, const int fds[PROCESS_MAX_FDS],
                              const struct process_events *events, void *arg, struct error *err)
{
    if (jail_check_alive(jail, err) < 0)
        return NULL;
    struct process *self = process_new(jail, PROCESS_WAITING, events, arg);
    struct birth *birth = &self->birth;
    while (birth->fds.count < PROCESS_MAX_FDS && channel_fds_add_copy(&birth->fds, fds[birth->fds.count], err) == 0)
        continue;
    if (birth->fds.count == PROCESS_MAX_FDS)
        birth->status = channel_new(nursery->loop, on_join_status, self, &birth->fds.items[JOIN_STATUS], err);
    if (!birth->status) {
        process_free(self);
        return NULL;
    }
    birth->fds.count++;
    birth->nursery = nursery;
    list_append(&nursery->waiting, &birth->link);
    if (jail_root_fd(jail) >= 0)
        ask_template(&self->conversation);
    return self;
}

void nursery_destroy(struct nursery **address)
{
    auto_free struct nursery *self = take_ptr(address);
    if (!self)
        return;
    list_each (process, &self->waiting, struct process, birth.link) {
        process->state = PROCESS_JOINING;
        message_fds_close(&process->birth.fds);
        list_remove(&process->birth.link);
    }
}

static size_t list_bytes(char *const *list)
{
    size_t bytes = 0;
    for (; list && *list; list++)
        bytes += strlen(*list) + 1;
    return bytes;
}

static int check_spec(const struct jail *jail, const struct process_spec *spec, struct error *err)
{
    if (jail_forbids_exec(jail) && !spec->locks_itself)
        return error_set_code(err, ERR_FORBIDDEN, "exec_forbidden", "this sandbox's profile forbids starting programs");
    if (!spec->argv || !spec->argv[0] || spec->fd_count > PROCESS_MAX_FDS)
        return error_set(err, ERR_INVALID, "a process needs a program, and takes at most %d descriptors",
                         PROCESS_MAX_FDS);
    if (list_bytes(spec->argv) + list_bytes(spec->envp) > PROCESS_MAX_ARGUMENT_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the arguments and environment pass %d bytes", PROCESS_MAX_ARGUMENT_BYTES);
    if (spec->cwd && strlen(spec->cwd) >= PATH_MAX)
        return error_set(err, ERR_TOO_LARGE, "the folder to start in has a path of over %d bytes", PATH_MAX - 1);
    return jail_check_alive(jail, err);
}

struct process *process_spawn(struct jail *jail, const struct process_spec *spec, const struct process_events *events,
                              void *arg, struct error *err)
{
    if (check_spec(jail, spec, err) < 0)
        return NULL;
    struct spawn_plan plan = {
        .has_terminal = spec->terminal != NULL,
        .columns = spec->terminal ? spec->terminal->columns : 0,
        .rows = spec->terminal ? spec->terminal->rows : 0,
        .cpu_s = spec->rlimits.cpu_s,
        .file_bytes = spec->rlimits.file_bytes,
        .open_files = spec->rlimits.open_files,
        .stack_bytes = spec->rlimits.stack_bytes,
    };
    snprintf(plan.cwd, sizeof plan.cwd, "%s", spec->cwd ? spec->cwd : "");
    struct message_fds fds = { .count = 1 };
    for (size_t i = 0; i < spec->fd_count; i++) {
        if (spec->fds[i] >= 0) {
            plan.fd_positions[i] = (int8_t)fds.count;
            fds.items[fds.count++] = spec->fds[i];
        }
    }
    char *const *lists[PARCEL_MAX_LISTS] = { [SPAWN_ARGV] = spec->argv, [SPAWN_ENVP] = spec->envp };
    auto_fd int parcel = parcel_write(&plan, sizeof plan, lists, err);
    if (parcel < 0)
        return NULL;
    fds.items[0] = parcel;
    struct process *self = process_new(jail, PROCESS_STARTING, events, arg);
    conversation_send(&self->conversation, (struct message){ .type = MESSAGE_SPAWN }, &fds);
    return self;
}

struct process *process_adopt(struct jail *jail, int pid, const struct process_events *events, void *arg,
                              struct error *err)
{
    if (jail_check_alive(jail, err) < 0)
        return NULL;
    struct process *self = process_new(jail, PROCESS_STARTING, events, arg);
    conversation_send(&self->conversation, (struct message){ .type = MESSAGE_ADOPT, .values = { pid } }, NULL);
    return self;
}

int process_pid(const struct process *self)
{
    return self->pid;
}

int process_take_terminal(struct process *self)
{
    return take_fd(&self->terminal);
}

static void command(struct process *self, enum message_type type, int64_t first, int64_t second)
{
    struct message message = { .type = type, .values = { first, second } };
    self->commands_on_the_way++;
    if (self->state < PROCESS_STARTING)
        buffer_append(&self->birth.commands, &message, sizeof message);
    else
        conversation_send(&self->conversation, message, NULL);
}

void process_signal(struct process *self, int signal)
{
    command(self, MESSAGE_SIGNAL, signal, 0);
}

void process_signal_group(struct process *self, int signal)
{
    command(self, MESSAGE_SIGNAL_GROUP, signal, 0);
}

void process_kill_tree(struct process *self)
{
    command(self, MESSAGE_KILL_TREE, SIGKILL, 0);
}

struct process_mark process_mark(const struct process *self)
{
    auto_fd int proc = self->conversation.owner ? openat(jail_root_fd(self->jail), "proc", O_PATH | O_CLOEXEC) : -1;
    return (struct process_mark){ .tick = census_tick(), .highest_pid = census_highest_pid(proc) };
}

void process_kill_descendants(struct process *self, struct process_mark since)
{
    command(self, MESSAGE_KILL_DESCENDANTS, since.tick, since.highest_pid);
}

void process_interrupt_since(struct process *self, struct process_mark since)
{
    command(self, MESSAGE_INTERRUPT, since.tick, since.highest_pid);
}

bool process_has_signals_on_the_way(const struct process *self)
{
    return self->commands_on_the_way > 0;
}

void process_destroy(struct process **self)
{
    struct process *process = take_ptr(self);
    if (process && process->state == PROCESS_JOINING && process->birth.commands.size > 0)
        process->forgotten = true;
    else if (process)
        process_free(process);
}
