/* Commands and terminals: the Connect service process.Process. */
#include "broker/doors/e2b/planes.h"

#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/e2b/entries.h"
#include "broker/doors/e2b/frames.h"

#include <ctype.h>
#include <signal.h>
#include <string.h>

#define MAX_INPUT_FRAME_BYTES (8 << 20)
#define INPUT_RETRY_MS 20

static json_t *member(const json_t *object, const char *outer, const char *inner)
{
    return json_object_get(json_object_get(object, outer), inner);
}

static void send_event(struct visit *visit, const char *name, json_t *content)
{
    plane_send_message(visit, json_pack("{s{so}}", "event", name, content), "{\"event\":{\"keepalive\":{}}}");
}

static void on_process_event(struct visit *visit, const char *type, const json_t *event)
{
    if (strcmp(type, "started") == 0) {
        send_event(visit, "start", json_pack("{sO}", "pid", json_object_get(event, "pid")));
    } else if (strcmp(type, "output") == 0) {
        const char *stream = json_get_text(event, "stream");
        send_event(
            visit, "data",
            json_pack("{sO}", strcmp(stream, "terminal") == 0 ? "pty" : stream, json_object_get(event, "base64")));
    }
}

/* In the words of Go's os package, as E2B gives them: "signal: killed". */
static json_t *signal_status(const char *name)
{
    const char *description = name;
    for (int number = 1; number < NSIG; number++)
        if (sigabbrev_np(number) && strncmp(name, "SIG", 3) == 0 && strcmp(name + 3, sigabbrev_np(number)) == 0)
            description = sigdescr_np(number);
    return json_textf("signal: %c%s", tolower(description[0]), description + 1);
}

static void on_process_ended(struct visit *visit, const json_t *reply)
{
    struct error err;
    if (plane_refuse_if_ended(visit))
        return;
    if (json_get_bool(reply, "timed_out")) {
        error_set_code(&err, ERR_CONFLICT, "deadline_exceeded", "the command was killed at its timeout");
        visit_refuse(visit, &err);
        return;
    }
    const char *signal_name = json_get_text(reply, "signal");
    int code = (int)json_get_integer(reply, "exit_code", -1);
    json_auto_t *status = signal_name ? signal_status(signal_name) : json_textf("exit status %d", code);
    send_event(visit, "end",
               json_pack("{si sb sO sO*}", "exitCode", code, "exited", !signal_name, "status", status, "error",
                         code == 0 ? NULL : status));
    plane_end_messages(visit);
}

static void on_start_failed(struct visit *visit, const struct error *err)
{
    if (strcmp(err->code, "cwd_not_found") == 0)
        visit_refuse_with(visit, ERR_INVALID, "%s", err->message);
    else
        visit_refuse(visit, err);
}

static json_t *terminal_size(const json_t *body)
{
    const json_t *size = member(body, "pty", "size");
    return json_pack("{sI sI}", "columns", (json_int_t)json_get_integer(size, "cols", 80), "rows",
                     (json_int_t)json_get_integer(size, "rows", 24));
}

static void await_start(struct visit *visit)
{
    plane_await_start(visit, "{\"event\":{\"start\":{\"pid\":0}}}");
}

/* The sync Python SDK reads a background command's stream only in wait(). */
static const struct step following = {
    .event = on_process_event,
    .done = on_process_ended,
    .failed = on_start_failed,
    .long_wait = await_start,
    .is_read_late = true,
};

static void handle_start(struct visit *visit)
{
    const json_t *body = visit->body, *config = json_object_get(body, "process");
    json_t *argv = json_pack("[O?]", json_object_get(config, "cmd"));
    json_array_extend(argv, json_object_get(config, "args"));
    const char *given = json_get_text(config, "cwd");
    auto_free char *cwd = given && *given ? entries_absolute_path(visit->pass.home, given) : NULL;
    json_t *args = json_pack(
        "{so sO* ss* sO* sb so* so*}", "argv", argv, "env", json_object_get(config, "envs"), "cwd", cwd, "tag",
        json_object_get(body, "tag"), "keep_stdin_open", !json_is_false(json_object_get(body, "stdin")), "terminal",
        json_object_get(body, "pty") ? terminal_size(body) : NULL, "timeout_s", plane_timeout_s(visit));
    visit_call(visit, "start_process", args, following);
}

/* {pid}, from a message that selects a process. */
static json_t *selection(const json_t *message)
{
    return json_pack("{sO*}", "pid", member(message, "process", "pid"));
}

static json_t *selection_with(const json_t *message, json_t *more)
{
    json_t *args = selection(message);
    json_object_update_new(args, more);
    return args;
}

static void handle_connect(struct visit *visit)
{
    visit_call(visit, "follow_process", selection(visit->body), following);
}

static void on_listed(struct visit *visit, const json_t *reply)
{
    json_t *processes = json_array();
    size_t index = 0;
    const json_t *process = NULL;
    json_array_foreach (json_object_get(reply, "processes"), index, process) {
        json_t *argv = json_object_get(process, "argv"), *env = json_object_get(process, "env");
        json_t *rest = json_copy(argv);
        json_array_remove(rest, 0);
        json_array_append_new(
            processes, json_pack("{sO ss* s{sO so sO* ss*}}", "pid", json_object_get(process, "pid"), "tag",
                                 json_get_text(process, "tag"), "config", "cmd", json_array_get(argv, 0), "args", rest,
                                 "envs", json_is_object(env) ? env : NULL, "cwd", json_get_text(process, "cwd")));
    }
    visit_reply(visit, 200, json_pack("{so}", "processes", processes));
}

static void handle_list(struct visit *visit)
{
    visit_call(visit, "list_processes", NULL, (struct step){ .done = on_listed });
}

static void handle_signal(struct visit *visit)
{
    static const char prefix[] = "SIGNAL_";
    const char *name = json_get_text(visit->body, "signal");
    if (name && strncmp(name, prefix, strlen(prefix)) == 0)
        visit_call(visit, "signal_process",
                   selection_with(visit->body, json_pack("{ss}", "signal", name + strlen(prefix))), (struct step){ 0 });
    else
        visit_refuse_with(visit, ERR_INVALID, "signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
}

static json_t *input_of(const json_t *message)
{
    json_t *bytes = member(message, "input", "stdin");
    return json_pack("{sO*}", "base64", bytes ? bytes : member(message, "input", "pty"));
}

static void handle_input(struct visit *visit)
{
    visit_call(visit, "write_process", selection_with(visit->body, input_of(visit->body)), (struct step){ 0 });
}

static void handle_close_stdin(struct visit *visit)
{
    visit_call(visit, "write_process", selection_with(visit->body, json_pack("{sb}", "close", true)),
               (struct step){ 0 });
}

static void handle_update(struct visit *visit)
{
    visit_call(visit, "resize_process", selection_with(visit->body, terminal_size(visit->body)), (struct step){ 0 });
}

/* StreamInput: the body is a stream of frames, each passed on before the next is read. `kept` holds the first. */
struct input_stream {
    struct buffer unread;
    json_t *pending; /* The message that is being passed on. */
    struct timer *retry;
    bool ended;
};

static void input_stream_free(void *state)
{
    auto_free struct input_stream *self = state;
    buffer_free(&self->unread);
    json_decref(self->pending);
    timer_destroy(&self->retry);
}

static void read_input_frames(struct visit *visit);

static void on_input_passed(struct visit *visit, const json_t *reply)
{
    (void)reply;
    struct input_stream *self = visit->state;
    json_decref(take_ptr(&self->pending));
    read_input_frames(visit);
}

/* While the process is behind with its input, the client is held back instead of being refused. */
static void on_input_failed(struct visit *visit, const struct error *err)
{
    struct input_stream *self = visit->state;
    if (err->kind == ERR_RATE_LIMITED)
        timer_start(self->retry, INPUT_RETRY_MS);
    else
        visit_refuse(visit, err);
}

static void pass_input(void *arg)
{
    struct visit *visit = arg;
    struct input_stream *self = visit->state;
    visit_call(visit, "write_process", selection_with(visit->kept, input_of(json_object_get(self->pending, "data"))),
               (struct step){ .done = on_input_passed, .failed = on_input_failed });
}

static int take_input_frame(struct visit *visit, const struct frame *frame, struct error *err)
{
    struct input_stream *self = visit->state;
    if (frame->flags != 0)
        return error_set(err, ERR_INVALID, "input frames must be uncompressed JSON");
    json_auto_t *message = json_parse_request(frame->data, frame->size, err);
    if (!message)
        return -1;
    if (!visit->kept)
        visit->kept = json_incref(json_object_get(message, "start"));
    if (!json_object_get(message, "keepalive"))
        self->pending = take_ptr(&message);
    return 0;
}

static void read_input_frames(struct visit *visit)
{
    struct input_stream *self = visit->state;
    struct frame frame;
    struct error err;
    enum frame_status status = FRAME_PARTIAL;
    size_t used = 0;
    while (!self->pending && (status = frame_parse(buffer_text(&self->unread) + used, self->unread.size - used,
                                                   MAX_INPUT_FRAME_BYTES, &frame)) == FRAME_WHOLE) {
        if (take_input_frame(visit, &frame, &err) < 0) {
            visit_refuse(visit, &err);
            return;
        }
        used += frame.total_size;
    }
    buffer_consume(&self->unread, used);
    if (self->pending) {
        pass_input(visit);
    } else if (status == FRAME_TOO_LARGE || (self->ended && self->unread.size > 0)) {
        visit_refuse_with(visit, ERR_INVALID, "an input frame is cut short, or over 8 MiB");
    } else if (self->ended) {
        plane_send_message(visit, json_object(), NULL);
        plane_end_messages(visit);
    } else {
        http_read_stream(visit->request);
    }
}

static bool on_input_chunk(struct visit *visit, const char *data, size_t size)
{
    struct input_stream *self = visit->state;
    buffer_append(&self->unread, data, size);
    if (!self->pending)
        read_input_frames(visit);
    return !self->pending;
}

static void on_input_ended(struct visit *visit)
{
    struct input_stream *self = visit->state;
    self->ended = true;
    if (!self->pending)
        read_input_frames(visit);
}

static void handle_input_stream(struct visit *visit)
{
    static const struct body_reader reader = { .chunk = on_input_chunk, .ended = on_input_ended };
    struct input_stream *self = xnew(struct input_stream);
    self->retry = timer_new(visit->chain.broker->loop, pass_input, visit);
    visit->state = self;
    visit->free_state = input_stream_free;
    visit->reader = &reader;
    http_read_stream(visit->request);
}

#define SERVICE "/process.Process/"

const struct route e2b_process_routes[] = {
    { "POST", SERVICE "Start", handle_start, .kind = PLANE_RPC_STREAM },
    { "POST", SERVICE "Connect", handle_connect, .kind = PLANE_RPC_STREAM },
    { "POST", SERVICE "List", handle_list, .kind = PLANE_RPC },
    { "POST", SERVICE "SendSignal", handle_signal, .kind = PLANE_RPC },
    { "POST", SERVICE "SendInput", handle_input, .kind = PLANE_RPC },
    { "POST", SERVICE "CloseStdin", handle_close_stdin, .kind = PLANE_RPC },
    { "POST", SERVICE "Update", handle_update, .kind = PLANE_RPC },
    { "POST", SERVICE "StreamInput", handle_input_stream, .kind = PLANE_RPC_STREAM, .reads_own_body = true },
    { 0 },
};
