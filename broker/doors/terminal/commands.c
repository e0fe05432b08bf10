/* /execute: shell commands, which outlive the request that starts them. */
#include "base/encoding.h"
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/terminal_text.h"
#include "broker/doors/terminal/program.h"

#include <string.h>

#define LONGEST_COMMAND_S 86400
#define GRACE_MS 3000
/* When the shell ends, its terminal hangs up on what it started with &, often before nohup has taken effect. */
#define WITHOUT_HANGUPS "trap '' HUP; exec bash -c \"$0\""

/* A visit that waits for a command. */
struct wait {
    struct visit *visit;
    struct program_watcher watcher;
    struct timer *deadline;
};

static void wait_free(void *state)
{
    auto_free struct wait *self = state;
    program_unwatch(&self->watcher);
    timer_destroy(&self->deadline);
}

static struct wait *wait_new(struct visit *visit, struct program *program, const struct program_events *events,
                             event_fn *on_deadline)
{
    struct wait *self = visit->state = xnew(struct wait);
    *self = (struct wait){ visit, .deadline = timer_new(visit->chain.broker->loop, on_deadline, self) };
    visit->free_state = wait_free;
    program_watch(program, &self->watcher, events);
    return self;
}

static struct wait *wait_of(struct program_watcher *watcher)
{
    return container_of(watcher, struct wait, watcher);
}

static json_t *summary_of(const struct program *program)
{
    const char *status = !program->exit ? "running" : program->is_doomed ? "killed" : "done";
    json_t *summary = json_pack("{ss ss ss sn sn}", "id", program->id, "command", program->command, "status", status,
                                "exit_code", "log_path");
    json_object_update(summary, program->exit);
    return summary;
}

static size_t start_of_last_lines(const struct buffer *text, int64_t count)
{
    size_t at = text->size > 0 ? text->size - 1 : 0;
    while (at > 0 && (text->data[at - 1] != '\n' || --count > 0))
        at--;
    return at;
}

static void reply_with_output(struct visit *visit, const struct program *program)
{
    auto_buffer struct buffer raw = { 0 }, text = { 0 };
    bool truncated = false;
    const struct clip *kept = &program->output;
    /* A clip may hold more of the tail than it promises, and the answer must not depend on that. */
    uint64_t tail_start = clip_truncated(kept) ? kept->total - (kept->limit - kept->head.size) : 0;
    for (uint64_t at = (uint64_t)json_get_integer(visit->params, "offset", 0); at < kept->total;) {
        auto_buffer struct buffer piece = { 0 };
        uint64_t from = at;
        bool skipped = at >= kept->head.size && at < tail_start;
        at = clip_read(kept, skipped ? tail_start : from, INT32_MAX, &piece, &skipped);
        if (skipped)
            buffer_printf(&raw, CLIP_OMISSION, at - from - piece.size);
        buffer_append(&raw, buffer_text(&piece), piece.size);
        truncated |= skipped;
    }
    terminal_final_text(&text, buffer_text(&raw), raw.size);
    size_t start = start_of_last_lines(&text, json_get_integer(visit->params, "tail", INT64_MAX));
    json_t *output = text.size == 0 ? json_array()
                                    : json_pack("[{ss so}]", "type", "output", "data",
                                                json_bytes(text.data + start, text.size - start));
    json_t *reply = summary_of(program);
    json_object_update_new(reply, json_pack("{so sb sI}", "output", output, "truncated", truncated || start > 0,
                                            "next_offset", (json_int_t)program->output.total));
    visit_reply(visit, 200, reply);
}

static void on_waited(void *arg)
{
    struct wait *self = arg;
    reply_with_output(self->visit, self->watcher.program);
}

static void start_waiting(struct program_watcher *watcher)
{
    struct wait *self = wait_of(watcher);
    timer_start(self->deadline, (uint64_t)(json_get_number(self->visit->params, "wait", 0) * 1000));
}

static void on_ended(struct program_watcher *watcher, const struct error *err)
{
    struct wait *self = wait_of(watcher);
    timer_stop(self->deadline);
    if (err)
        visit_refuse(self->visit, err);
    else
        on_waited(self);
}

static const struct program_events waiting = { .started = start_waiting, .ended = on_ended };

static void run_command(struct visit *visit)
{
    const char *command = json_get_text(visit->params, "command");
    /* Nobody pages through the output of a model's command. */
    json_t *env = json_pack("{ss ss ss}", "TERM", "dumb", "PAGER", "cat", "GIT_PAGER", "cat");
    json_object_update(env, json_object_get(visit->params, "env"));
    json_t *args =
        json_pack("{s[ssss] so ss s{si si} si}", "argv", "bash", "-c", WITHOUT_HANGUPS, command, "env", env, "cwd",
                  action_path(visit, "cwd"), "terminal", "columns", 200, "rows", 50, "timeout_s", LONGEST_COMMAND_S);
    wait_new(visit, program_launch(visit, command, args), &waiting, on_waited);
}

/* On NULL the visit has been refused. */
static struct program *named_command(struct visit *visit)
{
    const char *id = json_get_text(visit->params, "process_id");
    struct program *program = program_find(visit->shared, action_sandbox_id(visit), id, true);
    if (!program)
        visit_refuse_with(visit, ERR_NOT_FOUND,
                          "there is no command %s; one that has ended is kept for an hour at most", id);
    return program;
}

static void get_status(struct visit *visit)
{
    struct program *program = named_command(visit);
    if (program && program->exit)
        reply_with_output(visit, program);
    else if (program)
        start_waiting(&wait_new(visit, program, &waiting, on_waited)->watcher);
}

static void list_commands(struct visit *visit)
{
    const struct terminal_door *door = visit->shared;
    json_t *summaries = json_array();
    list_each (program, &door->programs, struct program, link)
        if (program->command && program_is_of_chat(program, visit))
            json_array_append_new(summaries, summary_of(program));
    visit_reply(visit, 200, summaries);
}

/* Models often spell a key out, as a backslash and "n" or "x03". Text with a real line end is taken as it is. */
static json_t *keys_in(const json_t *input)
{
    const char *text = json_string_value(input);
    size_t size = json_string_length(input);
    auto_buffer struct buffer keys = { 0 }, encoded = { 0 };
    bool is_spelled = !memchr(text, '\n', size);
    for (size_t at = 0; at < size; at++) {
        static const char letters[] = "nrt\\", meanings[] = "\n\r\t\\";
        bool escapes = is_spelled && text[at] == '\\' && text[at + 1];
        const char *letter = escapes ? strchr(letters, text[at + 1]) : NULL;
        if (escapes && text[at + 1] == 'x' && at + 4 <= size && hex_decode(&keys, text + at + 2, 2) == 0) {
            at += 3;
            continue;
        }
        buffer_append(&keys, letter ? &meanings[letter - letters] : &text[at], 1);
        at += letter != NULL;
    }
    base64_encode(&encoded, buffer_text(&keys), keys.size);
    return json_string(buffer_text(&encoded));
}

static void on_written(struct visit *visit, const json_t *unused)
{
    (void)unused;
    visit_reply(visit, 200, json_pack("{ss}", "status", "ok"));
}

static void send_input(struct visit *visit)
{
    const struct program *program = named_command(visit);
    if (program && program->exit)
        visit_refuse_with(visit, ERR_INVALID, "the command has ended");
    else if (program)
        visit_call(
            visit, "write_process",
            json_pack("{si so}", "pid", program->pid, "base64", keys_in(json_object_get(visit->params, "input"))),
            (struct step){ .done = on_written });
}

static void reply_killed(struct visit *visit)
{
    visit_reply(visit, 200, json_pack("{ss}", "status", "killed"));
}

static void on_killed(struct program_watcher *watcher, const struct error *err)
{
    (void)err;
    timer_stop(wait_of(watcher)->deadline);
    reply_killed(wait_of(watcher)->visit);
}

static void on_signalled(struct visit *visit, const json_t *unused)
{
    (void)unused;
    struct wait *self = visit->state;
    if (self->watcher.program)
        timer_start(self->deadline, GRACE_MS);
}

static void on_signal_refused(struct visit *visit, const struct error *err)
{
    struct wait *self = visit->state;
    if (!self->watcher.program || strcmp(err->code, "process_not_found") == 0)
        return;
    self->watcher.program->is_doomed = false;
    visit_refuse(visit, err);
}

static void send_signal(struct wait *self, const char *name)
{
    visit_call(self->visit, "signal_process", json_pack("{si ss}", "pid", self->watcher.program->pid, "signal", name),
               (struct step){ .done = on_signalled, .failed = on_signal_refused });
}

static void on_grace_over(void *self)
{
    send_signal(self, "SIGKILL");
}

static void kill_command(struct visit *visit)
{
    static const struct program_events dying = { .ended = on_killed };
    struct program *program = named_command(visit);
    if (program && program->exit) {
        reply_killed(visit);
    } else if (program) {
        program->is_doomed = true;
        send_signal(wait_new(visit, program, &dying, on_grace_over),
                    json_get_bool(visit->params, "force") ? "SIGKILL" : "SIGTERM");
    }
}

// clang-format off
#define ID_FIELD { "process_id", FIELD_STRING, .required = true, .max = 64, .help = "The id that run_command gave." }
#define OUTPUT_FIELDS \
    { "wait", FIELD_NUMBER, .max = 300, .help = "Seconds to wait for it to end, such as 30. Without it the answer comes at once." }, \
    { "tail", FIELD_INTEGER, .min = 1, .help = "Only this many of the last lines." }

const struct route terminal_command_routes[] = {
    ACTION("POST", "/execute", run_command, .tool = "run_command",
           .help = "Run a bash command, and get its output and exit code. Set wait. One that takes longer goes on in the "
                   "background: pass its id to get_process_status.",
           FIELDS({ "command", FIELD_STRING, .required = true, .max = (128 << 10) - 1 },
                  PATH_FIELD("cwd", .help = "The folder to run it in."),
                  { "env", MAP_OF(.type = FIELD_STRING), .help = "More environment variables." },
                  OUTPUT_FIELDS)),
    ACTION("GET", "/execute", list_commands, .tool = "list_processes",
           .help = "List this chat's commands, running and ended."),
    ACTION("GET", "/execute/{process_id}/status", get_status, .tool = "get_process_status",
           .help = "Get a command's status, exit code and output.",
           FIELDS(ID_FIELD, OUTPUT_FIELDS,
                  { "offset", FIELD_INTEGER, .help = "The last next_offset, to get only what is new." })),
    ACTION("POST", "/execute/{process_id}/input", send_input, .tool = "send_process_input",
           .help = "Type into a running command.",
           FIELDS(ID_FIELD, { "input", FIELD_TEXT, .required = true,
                              .help = "End a line with \\n. \\x03 is Ctrl-C, and \\x04 ends the input." })),
    ACTION("DELETE", "/execute/{process_id}", kill_command, .tool = "kill_process",
           .help = "Stop a command: SIGTERM, and SIGKILL after 3 s.",
           FIELDS(ID_FIELD, { "force", FIELD_BOOLEAN, .help = "SIGKILL at once." })),
    { 0 },
};
// clang-format on
