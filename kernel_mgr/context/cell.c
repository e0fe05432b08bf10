#include "kernel_mgr/context/cell.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "kernel_mgr/context/saves.h"
#include "kernel_mgr/context/silent_call.h"
#include "kernel_mgr/kernel/kernel_host.h"

#include <ctype.h>
#include <string.h>

#define MAX_WAITING_CELLS 256
/* What ipykernel and its kin take for the end of input. */
#define END_OF_INPUT "\x04"

enum cell_phase {
    CELL_WAITING,
    CELL_CHECKPOINTING, /* For rollback_on_error. */
    CELL_SETTING_ENV,   /* In a kernel that does not take `env` with the request. */
    CELL_RUNNING,
    CELL_ROLLING_BACK,
};

struct cell {
    struct turn turn;
    struct journal *journal;
    struct saves *saves;
    struct frontends *frontends;
    const struct recipe *recipe;
    enum cell_phase phase;
    const struct cell_listener *listener;
    void *arg;
    json_t *code, *author;
    json_t *options; /* The request's metadata.cellblock. */
    struct jmsg *frontend_request;
    double timeout_s;
    bool rollback_on_error, rollback_files, timed_out, changed_env, names_displays;
    size_t stdin_offset;
    int64_t count_before;
    uint64_t place_before, began_ms;
    struct collector *collector;
    struct notices notices, fork_notices;
    struct run_outcome outcome;
};

static struct cell *cell_of(struct turn *turn)
{
    return container_of(turn, struct cell, turn);
}

static bool is_closing(const struct cell *self)
{
    return turn_queue_end_reason(self->turn.queue);
}

/* Output */

static void on_collected_text(void *arg, enum output_stream stream, const char *text, size_t size)
{
    struct cell *self = arg;
    if (self->listener->text)
        self->listener->text(self->arg, output_stream_name(stream), text, size);
}

static void on_collected_result(void *arg, json_t *result)
{
    struct cell *self = arg;
    if (self->listener->result)
        self->listener->result(self->arg, result);
}

void cell_set_paused(struct cell *self, bool paused)
{
    if (self->turn.queue && turn_kernel(&self->turn) && self->phase == CELL_RUNNING)
        kernel_set_output_paused(turn_kernel(&self->turn), paused && !self->timed_out);
}

/* A kernel that cannot take `stdin` with the request asks for it line by line. */
static void answer_input_request(struct cell *self, struct jmsg *request)
{
    const json_t *input = json_object_get(self->options, "stdin");
    size_t size = json_string_length(input);
    json_t *value = NULL;
    if (self->stdin_offset < size) {
        const char *line = json_string_value(input) + self->stdin_offset;
        const char *end = memchr(line, '\n', size - self->stdin_offset);
        size_t length = end ? (size_t)(end - line) : size - self->stdin_offset;
        self->stdin_offset += length + 1;
        value = json_stringn(line, length > 0 && line[length - 1] == '\r' ? length - 1 : length);
    }
    json_t *content = json_pack("{s:s, s:o}", "status", "ok", "value", value ? value : json_string(END_OF_INPUT));
    auto_jmsg struct jmsg *reply = jmsg_new("input_reply", API_SESSION, request->header, content);
    struct error err;
    if (kernel_send(turn_kernel(&self->turn), JMSG_STDIN, reply, &err) < 0)
        self->stdin_offset = size;
}

static void on_message(struct turn *turn, enum jmsg_channel channel, struct jmsg *message)
{
    struct cell *self = cell_of(turn);
    if (self->phase != CELL_RUNNING)
        return;
    if (channel == JMSG_STDIN) {
        if (!turn->from_frontend && jmsg_is(message, "input_request"))
            answer_input_request(self, message);
        return;
    }
    bool is_start = jmsg_is(message, "execute_input");
    if (is_start || channel == JMSG_SHELL)
        self->journal->execution_count =
            json_get_integer(message->content, "execution_count", self->journal->execution_count);
    history_add(self->journal->history, message);
    collector_add(self->collector, message);
    if (is_start && self->listener->started)
        self->listener->started(self->arg, self->journal->execution_count);
}

static bool on_text(struct turn *turn, enum output_stream stream, const char *text, size_t size)
{
    struct cell *self = cell_of(turn);
    if (self->phase != CELL_RUNNING)
        return false;
    history_add_text(self->journal->history, stream, text, size);
    collector_add_text(self->collector, stream, text, size);
    return true;
}

static void on_dropped(struct turn *turn)
{
    collector_set_truncated(cell_of(turn)->collector);
}

/* The end */

static void set_error(struct cell *self, const char *name, const char *cause, const char *outcome)
{
    auto_free char *value = xasprintf("%s. %s", cause, outcome);
    value[0] = (char)toupper((unsigned char)value[0]);
    collector_set_error(self->collector, name, value);
    history_add_error(self->journal->history, name, value);
}

static bool needs_stdin_code(const struct cell *self)
{
    return self->recipe->spec.set_stdin_code && json_object_get(self->options, "stdin");
}

/* New code that gives the variables in the call's `env` these `values`, and the kernel this `input`. */
static char *surroundings_code(const struct cell *self, const json_t *values, const json_t *input)
{
    const struct recipe *recipe = self->recipe;
    auto_free char *for_env = recipe_env_code(recipe, json_object_get(self->options, "env"), values);
    auto_free char *for_stdin = needs_stdin_code(self) ? recipe_stdin_code(recipe, input) : NULL;
    return xasprintf("%s%s%s", for_env ? for_env : "", for_stdin ? "\n" : "", for_stdin ? for_stdin : "");
}

static void restore_env(struct cell *self)
{
    if (!self->changed_env || !kernel_is_ready(turn_kernel(&self->turn)))
        return;
    json_auto_t *lasting = recipe_env(self->recipe);
    auto_free char *code = surroundings_code(self, lasting, NULL);
    silent_run_first(self->turn.queue, code);
}

static void reply(struct cell *self)
{
    self->outcome = collector_outcome(self->collector);
    notices_move(&self->outcome.notices, &self->notices);
    self->outcome.generation = self->journal->generation;
    self->outcome.timed_out = self->timed_out;
    if (!self->turn.from_frontend)
        journal_tell(self->journal, &self->outcome);
    restore_env(self);
    if (self->turn.interrupts > 0 && kernel_is_ready(turn_kernel(&self->turn)))
        silent_end_interrupt(self->turn.queue);
    turn_reply(&self->turn, NULL);
}

static void on_turn_ended(void *arg, json_t *nothing, const struct error *err)
{
    (void)nothing;
    struct cell *self = arg;
    self->listener->done(self->arg, err ? NULL : &self->outcome, err);
}

static void conclude(struct cell *self)
{
    cell_set_paused(self, false);
    history_end(self->journal->history);
    if (!self->turn.spare || !collector_error_name(self->collector)) {
        reply(self);
        return;
    }
    self->phase = CELL_ROLLING_BACK;
    self->journal->execution_count = self->count_before;
    history_return_to(self->journal->history, self->place_before);
    turn_adopt(&self->turn, take_ptr(&self->turn.spare));
}

static void on_rolled_back(struct cell *self)
{
    history_note(self->journal->history, "The cell above failed, and its changes to variables were rolled back.");
    notices_add(&self->notices, NOTICE_ROLLED_BACK,
                "The cell failed, so the variables were rolled back to what they "
                "were before it.%s",
                self->rollback_files ? "" : " Files were not.");
    notices_move(&self->notices, &self->fork_notices);
    reply(self);
}

static void fail_unrun(struct cell *self, enum error_kind kind, const char *code, const char *cause)
{
    struct error err;
    error_set_code(&err, kind, code, "%s; nothing ran", cause);
    restore_env(self);
    turn_refuse(&self->turn, &err);
}

static void run_unprotected(struct cell *self, const struct error *err);

static bool on_kernel_ended(struct turn *turn, const struct kernel_end *end)
{
    struct cell *self = cell_of(turn);
    if (self->phase == CELL_ROLLING_BACK) {
        notices_add(&self->notices, NOTICE_ROLLBACK_FAILED, "The variables could not be rolled back, and are lost: %s.",
                    end->cause.message);
        reply(self);
        return true;
    }
    if (self->phase == CELL_CHECKPOINTING && self->turn.spare && end->kind != KERNEL_STOPPED) {
        turn_adopt(&self->turn, take_ptr(&self->turn.spare));
        run_unprotected(self, &end->cause);
        return true;
    }
    /* Its code has not been sent, so it gets what a cell that still waits would get. */
    if (self->phase != CELL_RUNNING && is_closing(self)) {
        struct error err;
        error_set(&err, ERR_GONE, "%s; nothing ran", turn_queue_end_reason(turn->queue));
        turn_refuse(turn, &err);
        return false;
    }
    if (self->phase != CELL_RUNNING && end->kind == KERNEL_STOPPED) {
        collector_destroy(&self->collector);
        notices_free(&self->notices);
        notices_free(&self->fork_notices);
        self->phase = CELL_WAITING;
        self->changed_env = false;
        turn_wait_again(turn);
        return false;
    }
    if (self->phase != CELL_RUNNING) {
        fail_unrun(self, ERR_CONFLICT, "kernel_died", end->cause.message);
        return false;
    }
    const char *name = end->kind == KERNEL_OUT_OF_MEMORY ? "OutOfMemory"
                       : self->timed_out                 ? "TimeoutError"
                                                         : "KernelDied";
    auto_free char *cause = self->timed_out ? xasprintf("the cell ran past its timeout of %g s, and %s",
                                                        self->timeout_s, end->cause.message)
                                            : xstrdup(end->cause.message);
    const char *outcome =
        is_closing(self)   ? "The context is gone."
        : self->turn.spare ? "A copy from before the cell takes over."
        : saves_will_load(self->saves)
            ? "The next call gets a new kernel, with the variables from before this cell. Files are kept as they are."
            : "Variables are lost and files are kept; the next call gets a new kernel.";
    bool reaches_agent = !turn->from_frontend;
    set_error(self, name, cause, outcome);
    conclude(self);
    return reaches_agent;
}

/* Deno reports code that its interrupt_request has stopped as a failure of its own, which has no traceback. */
static bool was_stopped_by_message(const struct cell *self)
{
    const struct jmsg *reply = turn_trip(&self->turn)->reply;
    return self->recipe->spec.signal_first && self->turn.interrupts > 1 && reply &&
           collector_error_name(self->collector) && json_array_size(json_object_get(reply->content, "traceback")) == 0;
}

static void note_outcome(struct cell *self)
{
    if (turn_trip(&self->turn)->lost_idle) {
        collector_set_truncated(self->collector);
        notices_add(&self->notices, NOTICE_OUTPUT_MISSING,
                    "Some output may be missing: it came faster than it could be read.");
    }
    uint64_t killed = kernel_take_oom_kills(turn_kernel(&self->turn));
    if (killed > 0)
        notices_add(&self->notices, NOTICE_PROCESS_OUT_OF_MEMORY,
                    "The sandbox's memory limit of %jd MB killed %ju other process%s.",
                    (intmax_t)self->recipe->jail.limits.memory_mb, (uintmax_t)killed, killed == 1 ? "" : "es");
    if (self->timed_out) {
        auto_free char *cause = xasprintf("the cell ran past its timeout of %g s and was interrupted", self->timeout_s);
        set_error(self, "TimeoutError", cause,
                  self->turn.spare ? "A copy from before the cell takes over." : "Variables are kept.");
    } else if (was_stopped_by_message(self)) {
        set_error(self, "InterruptError", "the cell was interrupted", "Variables are kept.");
    } else if (!turn_trip(&self->turn)->reply && !collector_error_name(self->collector)) {
        notices_add(&self->notices, NOTICE_REPLY_LOST, "The kernel's reply was lost, so the cell may have failed.");
    }
}

/* The way in */

static struct jmsg *make_request(struct cell *self)
{
    if (self->frontend_request)
        return jmsg_ref(self->frontend_request);
    json_t *content =
        json_pack("{s:O, s:b, s:b, s:{}, s:b, s:b}", "code", self->code, "silent", false, "store_history", true,
                  "user_expressions", "allow_stdin", turn_uses_stdin(&self->turn), "stop_on_error", false);
    struct jmsg *request = jmsg_new("execute_request", API_SESSION, NULL, content);
    jmsg_set(request, JMSG_METADATA, "cellblock", json_incref(self->options));
    return request;
}

static void run(struct cell *self)
{
    auto_jmsg struct jmsg *request = make_request(self);
    struct error err;
    if (turn_send(&self->turn, request, &err) < 0) {
        /* A kernel that is on its way out ends the cell with the real cause. */
        if (kernel_is_ready(turn_kernel(&self->turn)))
            fail_unrun(self, err.kind, err.code, err.message);
        return;
    }
    self->phase = CELL_RUNNING;
    self->count_before = self->journal->execution_count;
    self->place_before = history_place(self->journal->history);
    self->began_ms = clock_monotonic_ms();
    turn_mark_code_sent(&self->turn);
    frontends_set_speaker(self->frontends, request, self->turn.from_frontend);
    self->journal->frontend_cells += self->turn.from_frontend;
    if (json_get_bool(request->content, "silent"))
        return;
    history_begin(self->journal->history, json_string_value(self->code), json_string_length(self->code),
                  self->turn.from_frontend ? "frontend" : "api");
    history_sign(self->journal->history, self->author);
}

static void set_env_and_run(struct cell *self)
{
    const json_t *env = json_object_get(self->options, "env");
    bool has_env = json_object_size(env) > 0;
    if (!(has_env || needs_stdin_code(self)) || kernel_is_ours(turn_kernel(&self->turn))) {
        run(self);
        return;
    }
    if (has_env && !recipe_has_env_code(self->recipe)) {
        auto_free char *cause = xasprintf("a %s kernel cannot take `env` for one call: give it to the sandbox instead",
                                          self->recipe->spec.language);
        fail_unrun(self, ERR_INVALID, "env_unsupported", cause);
        return;
    }
    auto_free char *code = surroundings_code(self, env, json_object_get(self->options, "stdin"));
    auto_jmsg struct jmsg *request = silent_request(code);
    struct error err;
    self->phase = CELL_SETTING_ENV;
    self->changed_env = true;
    if (turn_send(&self->turn, request, &err) < 0)
        fail_unrun(self, err.kind, err.code, err.message);
}

/* The broker's own variables, such as the port for tools, are not the caller's input. */
static bool has_callers_env(const struct cell *self)
{
    const char *name;
    json_t *unused;
    json_object_foreach (json_object_get(self->options, "env"), name, unused)
        if (strncmp(name, "CELLBLOCK_", strlen("CELLBLOCK_")) != 0)
            return true;
    return false;
}

static void record_for_replay(struct cell *self)
{
    const json_t *input = json_object_get(self->options, "stdin");
    struct replay_step step = {
        .stdin_text = json_string_value(input),
        .stdin_size = json_string_length(input),
        .failed = collector_error_name(self->collector),
        .had_more = has_callers_env(self) || json_array_size(json_object_get(self->options, "argv")) > 1,
    };
    if (step.failed && self->turn.interrupts > 0)
        step.stopped_after_s = (double)(self->turn.first_interrupt_ms - self->began_ms + 1) / 1000;
    history_finish(self->journal->history, step);
}

static void on_answered(struct turn *turn)
{
    struct cell *self = cell_of(turn);
    if (self->phase == CELL_SETTING_ENV) {
        run(self);
        return;
    }
    if (turn_is_insisting(turn))
        kernel_kill_new_children(turn_kernel(&self->turn));
    saves_note_change(self->saves);
    note_outcome(self);
    record_for_replay(self);
    conclude(self);
}

static void on_spare_ended(void *arg, const struct process_exit *exit, const struct error *err)
{
    (void)exit;
    (void)err;
    struct cell *self = arg;
    kernel_process_destroy(&self->turn.spare);
    journal_add_notice(self->journal, NOTICE_ROLLBACK_UNAVAILABLE,
                       json_string("The copy kept for rollback_on_error was killed, so nothing could be rolled back."));
}

/* A checkpoint is over when the copy is parked and the kernel is connected again, in either order. */
static void on_kernel_ready(struct turn *turn)
{
    struct cell *self = cell_of(turn);
    if (self->phase == CELL_ROLLING_BACK)
        on_rolled_back(self);
    else if (self->phase == CELL_CHECKPOINTING && !self->turn.fork && kernel_is_ready(turn_kernel(&self->turn)))
        set_env_and_run(self);
}

static void run_unprotected(struct cell *self, const struct error *err)
{
    notices_add(&self->notices, NOTICE_ROLLBACK_UNAVAILABLE,
                "The cell ran without rollback_on_error, because no checkpoint "
                "could be taken: %s",
                err->message);
    on_kernel_ready(&self->turn);
}

static void on_spare_made(void *arg, struct kernel_process *child, const struct notices *notices,
                          const struct error *err)
{
    static const struct kernel_process_events events = { .ended = on_spare_ended };
    struct cell *self = arg;
    self->turn.fork = NULL;
    if (err) {
        run_unprotected(self, err);
        return;
    }
    self->turn.spare = child;
    kernel_process_listen(child, &events, self);
    notices_extend(&self->fork_notices, notices);
    on_kernel_ready(&self->turn);
}

static void begin(struct turn *turn)
{
    struct cell *self = cell_of(turn);
    struct collector_listener listener = { on_collected_text, on_collected_result, self };
    self->collector =
        collector_new(&kernel_host_shared(turn_queue_config(turn->queue)->host)->output_limits, &listener);
    if (self->names_displays)
        collector_name_displays(self->collector);
    if (self->listener->begin)
        self->listener->begin(self->arg);
    if (!turn->queue || !kernel_is_ready(turn_kernel(&self->turn)))
        return;
    if (!self->rollback_on_error) {
        set_env_and_run(self);
        return;
    }
    struct error err;
    self->phase = CELL_CHECKPOINTING;
    self->turn.fork = kernel_fork(turn_kernel(&self->turn), on_spare_made, self, &err);
    if (!self->turn.fork)
        run_unprotected(self, &err);
}

static void on_overdue(struct turn *turn)
{
    struct cell *self = cell_of(turn);
    if (self->phase < CELL_RUNNING) {
        fail_unrun(self, ERR_CONFLICT, "context_busy", "the time ran out while the kernel was being prepared");
    } else if (self->phase == CELL_RUNNING) {
        self->timed_out = !turn_trip(&self->turn)->reply;
        cell_set_paused(self, false);
        turn_insist(&self->turn, "the kernel was killed because it did not stop within 2 s of an interrupt");
    }
}

static void release(struct turn *turn)
{
    struct cell *self = cell_of(turn);
    json_decref(self->code);
    json_decref(self->author);
    json_decref(self->options);
    notices_free(&self->notices);
    notices_free(&self->fork_notices);
    run_outcome_free(&self->outcome);
    jmsg_unref(&self->frontend_request);
    collector_destroy(&self->collector);
}

static const struct turn_type cell_type = { .begin = begin,
                                            .overdue = on_overdue,
                                            .message = on_message,
                                            .text = on_text,
                                            .dropped = on_dropped,
                                            .answered = on_answered,
                                            .kernel_ready = on_kernel_ready,
                                            .kernel_ended = on_kernel_ended,
                                            .release = release };

static json_t *options_of(const struct cell_request *request)
{
    if (request->frontend_request)
        return json_object();
    return json_pack("{s:O*, s:O*, s:O*, s:O*, s:o*, s:o*}", "env", request->env, "stdin", request->stdin_text,
                     "extras", request->extras, "argv", request->argv, "filename",
                     request->filename ? json_text(request->filename) : NULL, "streams_results",
                     request->streams_results ? json_true() : NULL);
}

struct cell *context_submit(struct context *self, const struct cell_request *request,
                            const struct cell_listener *listener, void *arg)
{
    struct turn_queue *queue = context_queue(self);
    const char *context_id = turn_queue_config(queue)->context_id;
    bool from_frontend = request->frontend_request;
    struct cell *cell = xnew(struct cell);
    *cell = (struct cell){
        .turn = { .type = &cell_type,
                  .from_frontend = from_frontend,
                  .stdin_use = from_frontend         ? STDIN_ALWAYS
                               : request->stdin_text ? STDIN_UNLESS_OURS
                                                     : STDIN_NEVER,
                  .done = on_turn_ended,
                  .arg = cell },
        .arg = arg,
        .journal = context_journal(self),
        .saves = context_saves(self),
        .frontends = context_frontends(self),
        .recipe = turn_queue_config(queue)->recipe,
        .listener = listener,
        .code = json_bytes(request->code ? request->code : "", request->code_size),
        .author = json_incref(request->author),
        .options = options_of(request),
        .frontend_request = from_frontend ? jmsg_ref(request->frontend_request) : NULL,
        .timeout_s = request->timeout_s,
        .rollback_on_error = request->rollback_on_error && !from_frontend,
        .rollback_files = request->rollback_files,
        .names_displays = request->names_displays,

    };
    log_debug("cell_queued", "context", context_id, "run_id", request->run_id);
    turn_enqueue(queue, &cell->turn, from_frontend ? 0 : request->deadline_ms);
    if (turn_queue_status(queue).waiting > MAX_WAITING_CELLS) {
        struct error err;
        error_set(&err, ERR_RATE_LIMITED, "%d calls already wait for context '%s'", MAX_WAITING_CELLS, context_id);
        err.retry_after_s = 1;
        turn_refuse(&cell->turn, &err);
    }
    return cell;
}

void cell_cancel(struct cell *self, bool insist)
{
    if (!self->turn.queue || is_closing(self) || self->phase == CELL_ROLLING_BACK)
        return;
    if (self->phase != CELL_RUNNING)
        fail_unrun(self, ERR_CONFLICT, "cancelled", "the call was cancelled");
    else if (insist)
        turn_insist(&self->turn, "the call was cancelled, and the kernel was killed because it ignored the interrupt");
    else
        turn_queue_interrupt(self->turn.queue);
}

void cell_move_deadline(struct cell *self, uint64_t deadline_ms)
{
    if (self->turn.queue && !is_closing(self) && self->phase == CELL_RUNNING && !turn_is_insisting(&self->turn))
        turn_set_deadline(&self->turn, deadline_ms);
}
