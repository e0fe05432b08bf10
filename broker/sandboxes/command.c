#include "broker/sandboxes/command.h"

#include "base/clock.h"
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/string_list.h"
#include "base/utf8.h"
#include "base/whole_file.h"
#include "broker/sandboxes/leftovers.h"
#include "sandbox/client/template.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define READ_BYTES 65536
#define MAX_UNREAD_INPUT (16 << 20)
/* What a terminal can hold; unlike a pipe, it does not tell how much is on its way. */
#define TERMINAL_BACKLOG (256 << 10)
/* A frozen or starved sandbox may never report the kill. */
#define KILL_GRACE_MS 2000

enum phase { RUNNING, KILLED, EXITED };
enum input_kind { INPUT_NONE, INPUT_PIPE, INPUT_FILE }; /* As in cellblock_kernel/jobs/program.py. */

struct output {
    struct command *command;
    int fd;
    struct watch *watch;
    struct utf8_decoder decoder;
    struct clip text;
};

struct command {
    uv_loop_t *loop;
    struct jail *jail;
    struct process *process;
    const struct command_listener *listener; /* NULL once destroyed. */
    void *arg;
    unsigned references; /* The owner's, and one for each event being handled. */
    enum phase phase;
    struct timer *deadline;
    struct leftovers *leftovers;
    struct output outputs[2];
    bool paused, on_terminal;

    int input_fd;
    struct watch *input_watch;
    struct buffer input;
    size_t input_sent;
    bool input_ends;
    bool holds_input; /* Until a fork has started. */

    uint64_t started_ms, oom_kills_before;
    struct command_result result;
};

static void unref(struct command *self)
{
    if (--self->references > 0)
        return;
    for (size_t i = 0; i < COUNT_OF(self->outputs); i++)
        clip_free(&self->outputs[i].text);
    free(self);
}

static void close_input_now(struct command *self)
{
    watch_destroy(&self->input_watch);
    fd_close(&self->input_fd);
    buffer_free(&self->input);
    self->input_sent = 0;
    self->input_ends = true;
}

static void on_input_writable(void *arg, int events)
{
    (void)events;
    struct command *self = arg;
    size_t left = self->input.size - self->input_sent;
    ssize_t count = left ? write(self->input_fd, self->input.data + self->input_sent, left) : 0;
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count < 0 || ((size_t)count == left && self->input_ends)) {
        close_input_now(self);
        return;
    }
    self->input_sent += (size_t)count;
    if (self->input_sent >= self->input.size / 2) {
        buffer_consume(&self->input, self->input_sent);
        self->input_sent = 0;
    }
    if (self->input.size == 0)
        watch_set(self->input_watch, 0);
}

static void wake_input(struct command *self)
{
    if (self->input_fd < 0 || self->holds_input)
        return;
    if (!self->input_watch)
        self->input_watch = watch_new(self->loop, self->input_fd, on_input_writable, self);
    watch_set(self->input_watch, UV_WRITABLE);
}

static void close_output(struct output *output)
{
    watch_destroy(&output->watch);
    fd_close(&output->fd);
}

static void deliver(struct output *output, const char *data, size_t size)
{
    struct command *self = output->command;
    enum output_stream stream = output == &self->outputs[OUTPUT_STDOUT] ? OUTPUT_STDOUT : OUTPUT_STDERR;
    auto_buffer struct buffer text = { 0 };
    if (size)
        utf8_decoder_feed(&output->decoder, &text, data, size);
    else
        utf8_decoder_finish(&output->decoder, &text);
    clip_append(&output->text, text.data, text.size);
    if (size && self->listener && self->listener->bytes)
        self->listener->bytes(self->arg, stream, data, size);
    if (text.size && self->listener && self->listener->text)
        self->listener->text(self->arg, stream, text.data, text.size);
}

/* Returns how many bytes came. */
static size_t read_once(struct output *output)
{
    char data[READ_BYTES];
    ssize_t count = output->fd < 0 ? 0 : read(output->fd, data, sizeof(data));
    if (count > 0)
        deliver(output, data, (size_t)count);
    else if (count == 0 || (errno != EAGAIN && errno != EINTR))
        close_output(output);
    return count > 0 ? (size_t)count : 0;
}

static void on_output_readable(void *arg, int events)
{
    (void)events;
    struct command *self = ((struct output *)arg)->command;
    self->references++;
    read_once(arg);
    unref(self);
}

static void watch_output(struct command *self, enum output_stream stream, int fd)
{
    struct output *output = &self->outputs[stream];
    output->fd = fd;
    output->watch = watch_new_yielding(self->loop, fd, on_output_readable, output);
    watch_set(output->watch, self->paused ? 0 : UV_READABLE);
}

/* Takes what was written before the exit, and no more: a background child may write for ever. */
static void drain(struct output *output)
{
    struct command *self = output->command;
    int backlog = TERMINAL_BACKLOG;
    if (!self->on_terminal && output->fd >= 0 && ioctl(output->fd, FIONREAD, &backlog) < 0)
        backlog = 0;
    for (size_t taken = 0, count = 1; count > 0 && taken <= (size_t)backlog; taken += count)
        count = read_once(output);
    deliver(output, NULL, 0);
    watch_destroy(&output->watch);
    if (output->fd >= 0 && self->leftovers && self->listener && !self->on_terminal)
        leftovers_add(self->leftovers, take_fd(&output->fd));
    close_output(output);
}

static void finish(struct command *self, const struct error *failure)
{
    self->references++;
    self->phase = EXITED;
    timer_destroy(&self->deadline);
    process_destroy(&self->process);
    close_input_now(self);
    for (size_t i = 0; i < COUNT_OF(self->outputs); i++)
        drain(&self->outputs[i]);
    self->result.duration_ms = clock_monotonic_ms() - self->started_ms;
    if (self->listener)
        self->listener->done(self->arg, failure ? NULL : &self->result, failure);
    unref(self);
}

static void on_started(void *arg, int pid)
{
    struct command *self = arg;
    if (self->on_terminal) {
        int master = process_take_terminal(self->process);
        if (master >= 0) {
            watch_output(self, OUTPUT_STDOUT, master);
            self->input_fd = fcntl(master, F_DUPFD_CLOEXEC, 0);
            wake_input(self);
        }
    }
    if (self->holds_input) {
        self->holds_input = false;
        wake_input(self);
    }
    if (self->listener->started)
        self->listener->started(self->arg, pid);
}

static void on_failed(void *arg, const struct error *err)
{
    finish(arg, err);
}

static void on_exited(void *arg, const struct process_exit *exit)
{
    struct command *self = arg;
    self->result.exit_code = exit->code;
    self->result.signal = exit->signal;
    self->result.cpu_ms = (int64_t)((exit->user_us + exit->system_us) / 1000);
    self->result.peak_memory_bytes = (int64_t)exit->peak_memory_bytes;
    self->result.out_of_memory = exit->code != 0 && jail_oom_kills(self->jail) > self->oom_kills_before;
    finish(self, NULL);
}

static void kill_tree(struct command *self)
{
    if (self->phase != RUNNING)
        return;
    self->phase = KILLED;
    process_kill_tree(self->process);
    timer_start(self->deadline, KILL_GRACE_MS);
}

static void on_deadline(void *arg)
{
    struct command *self = arg;
    if (self->phase == KILLED) {
        finish(self, NULL);
        return;
    }
    self->result.timed_out = true;
    kill_tree(self);
}

/* F_SEAL_WRITE would also refuse a shared mapping that only reads, before Linux 6.7. */
static int sealed_file(const char *name, const char *data, size_t size, struct error *err)
{
    auto_fd int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || fd_write_all(fd, data, size) < 0 || lseek(fd, 0, SEEK_SET) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return error_errno(err, "hold the %s in memory", name);
    return take_fd(&fd);
}

static enum input_kind input_kind_of(const struct command_spec *spec)
{
    if (spec->input_size && spec->input_is_file)
        return INPUT_FILE;
    return spec->input_size || spec->keep_input_open ? INPUT_PIPE : INPUT_NONE;
}

/* Fills `theirs` with the program's ends. */
static int open_streams(struct command *self, const struct command_spec *spec, int theirs[], struct error *err)
{
    int ends[2];
    if (spec->script && (theirs[3] = sealed_file("script", spec->script, spec->script_size, err)) < 0)
        return -1;
    if (self->on_terminal)
        return 0;
    /* A fork's stdin brings its order, so it gets the file beside that. */
    int *file = &theirs[spec->template ? 3 : STDIN_FILENO];
    if (input_kind_of(spec) == INPUT_FILE && (*file = sealed_file("input", spec->input, spec->input_size, err)) < 0)
        return -1;
    if (self->input.size || spec->keep_input_open) {
        if (jail_pipe(self->jail, ends, err) < 0)
            return -1;
        theirs[STDIN_FILENO] = ends[0];
        self->input_fd = ends[1];
        wake_input(self);
    }
    for (enum output_stream stream = OUTPUT_STDOUT; stream <= OUTPUT_STDERR; stream++) {
        if (jail_pipe(self->jail, ends, err) < 0)
            return -1;
        theirs[STDOUT_FILENO + stream] = ends[1];
        watch_output(self, stream, ends[0]);
    }
    return 0;
}

static int spawn(struct command *self, const struct command_spec *spec, struct error *err)
{
    static const struct process_events events = { .started = on_started, .failed = on_failed, .exited = on_exited };
    struct process_terminal terminal = { .columns = spec->pty_columns, .rows = spec->pty_rows };
    struct process_spec process = { .argv = spec->argv,
                                    .envp = spec->envp,
                                    .cwd = spec->cwd,
                                    .fds = { -1, -1, -1, -1 },
                                    .fd_count = spec->script ? 4 : 3,
                                    .terminal = self->on_terminal ? &terminal : NULL,
                                    .rlimits = { .cpu_s = spec->cpu_limit_s, .stack_bytes = spec->stack_bytes } };
    if (open_streams(self, spec, process.fds, err) == 0)
        self->process = spec->template ? template_spawn(spec->template, self->jail, process.fds, &events, self, err)
                                       : process_spawn(self->jail, &process, &events, self, err);
    for (size_t i = 0; i < COUNT_OF(process.fds); i++)
        fd_close(&process.fds[i]);
    return self->process ? 0 : -1;
}

/* A fork reads its order from stdin, ahead of the program's input: see cellblock_kernel/jobs/program.py. So nothing of
 * a job passes through the template, and none of its code runs before pid 1 has taken charge of the fork. */
static void append_order(struct buffer *input, const struct command_spec *spec)
{
    size_t count = 0;
    while (spec->argv[count])
        count++;
    auto_strings struct strings head = { 0 };
    strings_addf(&head, "%u %d %zu", spec->cpu_limit_s, (int)input_kind_of(spec), count);
    char *const *lists[] = { head.items, spec->argv, spec->envp };
    auto_buffer struct buffer order = { 0 };
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (char *const *word = lists[i]; *word; word++)
            buffer_append(&order, *word, strlen(*word) + 1);
    buffer_printf(input, "%010zu", order.size);
    buffer_append(input, order.data, order.size);
}

struct command *command_start(uv_loop_t *loop, struct jail *jail, const struct command_spec *spec,
                              const struct command_listener *listener, void *arg, struct error *err)
{
    struct command *self = xnew(struct command);
    *self = (struct command){ .loop = loop,
                              .jail = jail,
                              .listener = listener,
                              .arg = arg,
                              .references = 1,
                              .deadline = timer_new(loop, on_deadline, self),
                              .leftovers = spec->leftovers,
                              .on_terminal = spec->pty_columns > 0,
                              .input_fd = -1,
                              .input_ends = !spec->keep_input_open && spec->pty_columns == 0,
                              .holds_input = spec->template != NULL,
                              .started_ms = clock_monotonic_ms(),
                              .oom_kills_before = jail_oom_kills(jail),
                              .result = { .exit_code = -1, .signal = SIGKILL } };
    for (size_t i = 0; i < COUNT_OF(self->outputs); i++)
        self->outputs[i] = (struct output){ .command = self, .fd = -1, .text.limit = spec->output_limit };
    if (spec->template)
        append_order(&self->input, spec);
    if (input_kind_of(spec) == INPUT_PIPE)
        buffer_append(&self->input, spec->input, spec->input_size);
    if (spawn(self, spec, err) < 0)
        command_destroy(&self);
    else if (spec->timeout_ms)
        timer_start(self->deadline, spec->timeout_ms);
    return self;
}

void command_abandon(struct command *self)
{
    if (self->phase == EXITED)
        return;
    self->phase = KILLED;
    self->leftovers = NULL;
    process_destroy(&self->process);
    timer_start(self->deadline, 0);
}

void command_destroy(struct command **pointer)
{
    struct command *self = take_ptr(pointer);
    if (!self)
        return;
    self->listener = NULL;
    if (self->process)
        kill_tree(self);
    process_destroy(&self->process);
    timer_destroy(&self->deadline);
    close_input_now(self);
    for (size_t i = 0; i < COUNT_OF(self->outputs); i++)
        close_output(&self->outputs[i]);
    unref(self);
}

void command_signal(struct command *self, int signal)
{
    if (signal == SIGKILL)
        kill_tree(self);
    else if (self->phase == RUNNING)
        process_signal_group(self->process, signal);
}

int command_write(struct command *self, const char *data, size_t size, struct error *err)
{
    if (self->input_ends)
        return error_set_code(err, ERR_CONFLICT, "stdin_closed", "the process's stdin is not open");
    if (self->input.size - self->input_sent > MAX_UNREAD_INPUT) {
        error_set(err, ERR_RATE_LIMITED, "the process has over %d MiB of unread input", MAX_UNREAD_INPUT >> 20);
        err->retry_after_s = 1;
        return -1;
    }
    buffer_append(&self->input, data, size);
    wake_input(self);
    return 0;
}

void command_close_input(struct command *self)
{
    self->input_ends = true;
    wake_input(self);
}

int command_resize(struct command *self, unsigned short columns, unsigned short rows, struct error *err)
{
    int master = self->outputs[OUTPUT_STDOUT].fd;
    if (!self->on_terminal || master < 0)
        return error_set(err, ERR_CONFLICT, "the process has no terminal");
    if (ioctl(master, TIOCSWINSZ, &(struct winsize){ .ws_col = columns, .ws_row = rows }) < 0)
        return error_errno(err, "resize the terminal");
    return 0;
}

void command_set_paused(struct command *self, bool paused)
{
    self->paused = paused;
    for (size_t i = 0; i < COUNT_OF(self->outputs); i++) {
        if (self->outputs[i].watch)
            watch_set(self->outputs[i].watch, paused ? 0 : UV_READABLE);
    }
}

const struct clip *command_output(const struct command *self, enum output_stream stream)
{
    return &self->outputs[stream].text;
}

static json_t *signal_name(int signal)
{
    if (signal == 0)
        return json_null();
    return sigabbrev_np(signal) ? json_textf("SIG%s", sigabbrev_np(signal)) : json_textf("SIG%d", signal);
}

json_t *command_reply(const struct command *self)
{
    const struct command_result *result = &self->result;
    const struct clip *out = command_output(self, OUTPUT_STDOUT), *error = command_output(self, OUTPUT_STDERR);
    return json_pack("{so so so so sb sb sI}", "exit_code",
                     result->signal ? json_null() : json_integer(result->exit_code), "signal",
                     signal_name(result->signal), "stdout", clip_json(out), "stderr", clip_json(error), "timed_out",
                     result->timed_out, "truncated", clip_truncated(out) || clip_truncated(error), "duration_ms",
                     (json_int_t)result->duration_ms);
}
