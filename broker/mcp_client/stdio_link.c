/* stdio_link.c: an MCP server as a child of the broker, outside any sandbox. */
#include "broker/mcp_client/link.h"

#include "base/events.h"
#include "base/json.h"
#include "base/lines.h"
#include "base/list.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/string_list.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#define READ_BYTES (64 << 10)
#define LOG_LINE_BYTES 2048

struct stream {
    int fd;
    struct watch *watch;
    struct lines lines;
};

struct stdio_link {
    struct mcp_link link;
    char *name;
    struct mcp_inbox *inbox;
    uv_process_t process;
    bool runs;
    struct stream input, output, log;
    struct buffer unsent;
    size_t sent;
};

static void close_stream(struct stream *stream)
{
    watch_destroy(&stream->watch);
    fd_close(&stream->fd);
    lines_free(&stream->lines);
}

/* Returns whether there may be more to read at once. */
static bool read_lines(struct stdio_link *self, struct stream *stream, line_fn *take)
{
    char data[READ_BYTES];
    ssize_t size = stream->watch ? read(stream->fd, data, sizeof(data)) : 0;
    if (size > 0)
        lines_feed(&stream->lines, data, (size_t)size, take, self);
    else if (size == 0 || errno != EAGAIN)
        close_stream(stream);
    return size > 0;
}

static void take_message(void *arg, const char *line, size_t size)
{
    mcp_inbox_add(((struct stdio_link *)arg)->inbox, line, size);
}

static void take_log_line(void *arg, const char *line, size_t size)
{
    auto_free char *text = line ? xmemdup(line, size) : NULL;
    log_info("mcp_server_said", "server", ((struct stdio_link *)arg)->name, "text", text);
}

static void on_output(void *arg, int events)
{
    (void)events;
    read_lines(arg, &((struct stdio_link *)arg)->output, take_message);
}

static void on_log(void *arg, int events)
{
    (void)events;
    read_lines(arg, &((struct stdio_link *)arg)->log, take_log_line);
}

static void on_writable(void *arg, int events)
{
    (void)events;
    struct stdio_link *self = arg;
    ssize_t size = write(self->input.fd, self->unsent.data + self->sent, self->unsent.size - self->sent);
    self->sent += size > 0 ? (size_t)size : 0;
    if (self->sent < self->unsent.size && (size >= 0 || errno == EAGAIN))
        return;
    buffer_free(&self->unsent);
    self->sent = 0;
    watch_set(self->input.watch, 0);
}

static void send_message(struct mcp_link *link, const json_t *message)
{
    struct stdio_link *self = container_of(link, struct stdio_link, link);
    json_append(&self->unsent, message, 0);
    buffer_append(&self->unsent, "\n", 1);
    if (self->runs)
        watch_set(self->input.watch, UV_WRITABLE);
}

static void on_closed(uv_handle_t *process)
{
    struct stdio_link *self = process->data;
    buffer_free(&self->unsent);
    free(self->name);
    free(self);
}

static void on_exit_of_server(uv_process_t *process, int64_t code, int signal)
{
    struct stdio_link *self = process->data;
    struct error why;
    self->runs = false;
    /* Such as the real server beneath npx. */
    kill(-process->pid, SIGKILL);
    while (read_lines(self, &self->output, take_message) || read_lines(self, &self->log, take_log_line))
        continue;
    error_set(&why, ERR_UNAVAILABLE, signal ? "it was killed by signal %d" : "it exited with code %d",
              signal ? signal : (int)code);
    mcp_inbox_end(self->inbox, MCP_WHOLE_LINK, &why);
}

static void reap(void *arg)
{
    auto_free pid_t *pid = arg;
    waitpid(*pid, NULL, 0);
}

static void destroy(struct mcp_link *link)
{
    struct stdio_link *self = container_of(link, struct stdio_link, link);
    close_stream(&self->input);
    close_stream(&self->output);
    close_stream(&self->log);
    if (self->runs) {
        pid_t *pid = xnew(pid_t);
        *pid = self->process.pid;
        kill(-*pid, SIGKILL);
        pool_run(self->process.loop, reap, NULL, pid);
    }
    uv_close((uv_handle_t *)&self->process, on_closed);
}

/* As MCP's own clients do, it passes on only what any program needs, and none of the broker's secrets. */
static void make_env(const json_t *settings, struct strings *out)
{
    static const char *const inherited[] = { "HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER" };
    json_t *own = json_object_get(settings, "env"), *value = NULL;
    const char *name = NULL;
    for (size_t i = 0; i < COUNT_OF(inherited); i++) {
        if (getenv(inherited[i]) && !json_object_get(own, inherited[i]))
            strings_addf(out, "%s=%s", inherited[i], getenv(inherited[i]));
    }
    json_object_foreach (own, name, value)
        strings_addf(out, "%s=%s", name, json_string_value(value));
}

/* Returns the child's end, or -1, which uv_spawn refuses. A `limit` of 0 makes a stream to write to. */
static int open_stream(struct stdio_link *self, uv_loop_t *loop, struct stream *stream, watch_fn *ready, size_t limit)
{
    int ends[2] = { -1, -1 };
    bool reads = limit > 0;
    *stream = (struct stream){ .fd = -1, .lines.limit = limit };
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    stream->fd = ends[!reads];
    stream->watch = watch_new(loop, stream->fd, ready, self);
    watch_set(stream->watch, reads ? UV_READABLE : 0);
    return ends[reads];
}

struct mcp_link *mcp_stdio_link_new(uv_loop_t *loop, const char *name, const json_t *settings, struct mcp_inbox *inbox)
{
    struct stdio_link *self = xnew(struct stdio_link);
    *self = (struct stdio_link){ .link = { .send = send_message, .destroy = destroy },
                                 .name = xstrdup(name),
                                 .inbox = inbox };
    auto_strings struct strings argv = { 0 }, env = { 0 };
    const json_t *args = json_object_get(settings, "args");
    strings_add(&argv, json_get_text(settings, "command"));
    for (size_t i = 0; i < json_array_size(args); i++)
        strings_add(&argv, json_string_value(json_array_get(args, i)));
    make_env(settings, &env);
    auto_fd int input = open_stream(self, loop, &self->input, on_writable, 0);
    auto_fd int output = open_stream(self, loop, &self->output, on_output, MCP_MESSAGE_BYTES);
    auto_fd int log = open_stream(self, loop, &self->log, on_log, LOG_LINE_BYTES);
    uv_stdio_container_t stdio[] = { { UV_INHERIT_FD, .data.fd = input },
                                     { UV_INHERIT_FD, .data.fd = output },
                                     { UV_INHERIT_FD, .data.fd = log } };
    uv_process_options_t options = { .exit_cb = on_exit_of_server,
                                     .file = argv.items[0],
                                     .args = argv.items,
                                     .env = env.items ? env.items : (char *[]){ NULL },
                                     .cwd = json_get_text(settings, "cwd"),
                                     .flags = UV_PROCESS_DETACHED,
                                     .stdio_count = COUNT_OF(stdio),
                                     .stdio = stdio };
    int fault = uv_spawn(loop, &self->process, &options);
    self->process.data = self;
    self->runs = fault == 0;
    if (fault) {
        struct error why;
        error_set(&why, ERR_UNAVAILABLE, "its command cannot be started: %s", uv_strerror(fault));
        mcp_inbox_end(inbox, MCP_WHOLE_LINK, &why);
    }
    return &self->link;
}
