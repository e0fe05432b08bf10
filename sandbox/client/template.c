#include "sandbox/client/template.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "sandbox/client/channel.h"
#include "sandbox/client/lease.h"
#include "sandbox/client/remedy.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define OUTPUT_TAIL_BYTES 8192
#define SCRATCH_MB 256

struct template
{
    struct template_events events;
    void *arg;
    struct lease *lease;
    struct channel *channel;
    struct nursery *nursery; /* NULL once the template has died. */
    int host_pid;
    int output;
    struct watch *output_watch;
    struct buffer output_tail;
    struct error failure; /* What it reported before it died, if anything. */
};

static void read_output(void *arg, int events)
{
    (void)events;
    struct template *self = arg;
    char chunk[1 << 16]; /* A whole pipe. */
    ssize_t size = read(self->output, chunk, sizeof chunk);
    if (size == 0)
        watch_destroy(&self->output_watch);
    if (size > 0)
        buffer_append(&self->output_tail, chunk, (size_t)size);
    if (self->output_tail.size > OUTPUT_TAIL_BYTES)
        buffer_consume(&self->output_tail, self->output_tail.size - OUTPUT_TAIL_BYTES);
}

/* Returns whether it said that it is ready. */
static bool read_messages(struct template *self)
{
    bool ready = false;
    struct message message;
    struct message_fds fds;
    while (channel_receive(self->channel, &message, &fds) == CHANNEL_MESSAGE) {
        struct ucred maker;
        if (message.type == MESSAGE_FAILED && self->failure.kind == ERR_NONE) {
            message_failure(&message, &self->failure);
            remedy_append(&self->failure);
            channel_hang_up(self->channel); /* One of another version would wait for requests. */
        } else if (message.type == MESSAGE_READY) {
            ready = true;
            if (fds.count > 0 &&
                getsockopt(fds.items[0], SOL_SOCKET, SO_PEERCRED, &maker, &(socklen_t){ sizeof maker }) == 0)
                self->host_pid = maker.pid;
        }
        message_fds_close(&fds);
    }
    return ready;
}

static void on_readable(void *arg)
{
    struct template *self = arg;
    if (read_messages(self) && self->events.ready)
        self->events.ready(self->arg);
}

static void explain_death(const struct template *self, struct error *err)
{
    int status = lease_report(self->lease)->status;
    if (self->failure.kind != ERR_NONE)
        *err = self->failure;
    else if (status < 0)
        error_set(err, ERR_UNAVAILABLE, "the spawner died");
    else if (WIFSIGNALED(status))
        error_set(err, ERR_UNAVAILABLE, "the template was killed by signal %d (%s)", WTERMSIG(status),
                  strsignal(WTERMSIG(status)));
    else
        error_set(err, ERR_UNAVAILABLE, "the template exited with code %d", WEXITSTATUS(status));
}

static void on_ended(void *arg)
{
    struct template *self = arg;
    read_messages(self);
    read_output(self, UV_READABLE);
    watch_destroy(&self->output_watch);
    nursery_destroy(&self->nursery);
    channel_destroy(&self->channel);
    struct error err;
    explain_death(self, &err);
    lease_release(&self->lease, NULL, NULL);
    auto_free char *output = buffer_take(&self->output_tail);
    if (self->events.died)
        self->events.died(self->arg, &err, output);
}

static int start(struct template *self, struct spawner *spawner, const struct template_spec *spec, struct error *err)
{
    int pipe_ends[2];
    if (pipe2(pipe_ends, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    auto_fd int output = pipe_ends[1];
    self->output = pipe_ends[0];
    self->output_watch = watch_new(spawner_loop(spawner), self->output, read_output, self);
    watch_set(self->output_watch, UV_READABLE);

    auto_fd int peer = -1;
    if (!(self->channel = channel_new(spawner_loop(spawner), on_readable, self, &peer, err)))
        return -1;
    self->nursery = nursery_new(spawner_loop(spawner), self->channel);
    struct lease_order order = {
        .plan = { .is_template = true, .limits.disk_mb = SCRATCH_MB },
        .mounts = spec->mounts,
        .mount_count = spec->mount_count,
        .argv = spec->argv,
        .envp = spec->envp,
        .control = peer,
        .output = output,
    };
    self->lease = lease_new(spawner_leases(spawner), &order, on_ended, self, err);
    return self->lease ? 0 : -1;
}

struct template *template_new(struct spawner *spawner, const struct template_spec *spec,
                              const struct template_events *events, void *arg, struct error *err)
{
    struct template *self = xnew(struct template);
    *self = (struct template){ .events = *events, .arg = arg, .output = -1 };
    if (start(self, spawner, spec, err) < 0)
        template_destroy(&self);
    return self;
}

void template_destroy(struct template **self)
{
    struct template *template = take_ptr(self);
    if (!template)
        return;
    nursery_destroy(&template->nursery);
    channel_destroy(&template->channel);
    lease_release(&template->lease, NULL, NULL);
    watch_destroy(&template->output_watch);
    fd_close(&template->output);
    buffer_free(&template->output_tail);
    free(template);
}

int template_host_pid(const struct template *self)
{
    return self->host_pid;
}

struct process *template_spawn(struct template *self, struct jail *jail, const int fds[PROCESS_MAX_FDS],
                               const struct process_events *events, void *arg, struct error *err)
{
    if (!self->nursery) {
        error_set_code(err, ERR_UNAVAILABLE, "template_died", "the template has died");
        return NULL;
    }
    return nursery_spawn(self->nursery, jail, fds, events, arg, err);
}
