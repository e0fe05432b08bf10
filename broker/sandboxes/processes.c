#include "broker/sandboxes/processes.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/string_list.h"

#define MAX_PROCESSES 64
/* For the final reply and the receipt. Followers get everything. */
#define KEPT_OUTPUT_BYTES (64 << 10)

static void follow_pauses(struct sandbox_process *self)
{
    bool paused = self->pid == 0; /* Output can arrive before the pid does, which readers need first. */
    list_each (follower, &self->followers, struct process_follower, link)
        paused |= follower->paused;
    command_set_paused(self->command, paused);
}

static void on_started(void *arg, int pid)
{
    struct sandbox_process *self = arg;
    self->pid = pid;
    list_each (follower, &self->followers, struct process_follower, link)
        follower->events->started(follower, pid);
    follow_pauses(self);
}

static void on_bytes(void *arg, enum output_stream stream, const char *data, size_t size)
{
    struct sandbox_process *self = arg;
    const char *name = json_get_bool(self->given, "terminal") ? "terminal" : output_stream_name(stream);
    list_each (follower, &self->followers, struct process_follower, link) {
        if (follower->events->output)
            follower->events->output(follower, name, data, size);
    }
}

static void on_done(void *arg, const struct command_result *result, const struct error *err)
{
    (void)result;
    auto_free struct sandbox_process *self = arg;
    json_auto_t *reply = err ? NULL : command_reply(self->command);
    json_object_set_new(reply, "pid", json_integer(self->pid));
    list_remove(&self->observer.link);
    list_remove(&self->link);
    list_each (follower, &self->followers, struct process_follower, link) {
        list_remove(&follower->link);
        follower->events->ended(follower, reply, err);
    }
    command_destroy(&self->command);
    json_decref(self->given);
    sandbox_end_work(self->sandbox);
    sandbox_release(&self->sandbox);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    if (sandbox->state == SANDBOX_ENDED)
        command_abandon(container_of(observer, struct sandbox_process, observer)->command);
}

static struct command *start_command(struct sandbox_process *self, struct sandbox *sandbox, const json_t *args,
                                     struct error *err)
{
    static const struct command_listener listener = { .started = on_started, .bytes = on_bytes, .done = on_done };
    auto_strings struct strings argv = { 0 };
    size_t index = 0;
    const json_t *word = NULL, *terminal = json_object_get(args, "terminal");
    json_array_foreach (json_object_get(args, "argv"), index, word)
        strings_add(&argv, json_string_value(word));
    struct command_spec spec = {
        .argv = argv.items,
        .cwd = json_get_text(args, "cwd"),
        .keep_input_open = terminal || json_get_bool(args, "keep_stdin_open"),
        .pty_columns = (unsigned short)json_get_integer(terminal, "columns", 0),
        .pty_rows = (unsigned short)json_get_integer(terminal, "rows", 0),
        .timeout_ms = (uint64_t)(json_get_number(args, "timeout_s", 0) * 1000),
        .output_limit = KEPT_OUTPUT_BYTES,
    };
    return sandbox_start_command(sandbox, &spec, json_object_get(args, "env"), &listener, self, err);
}

struct sandbox_process *processes_start(struct sandbox *sandbox, const json_t *args, struct error *err)
{
    size_t count = 0;
    list_each (process, &sandbox->processes, struct sandbox_process, link)
        count++;
    if (count == MAX_PROCESSES) {
        error_set(err, ERR_CONFLICT, "a sandbox can run %d started processes at a time", MAX_PROCESSES);
        return NULL;
    }
    auto_free struct sandbox_process *self = xnew(struct sandbox_process);
    if (!(self->command = start_command(self, sandbox, args, err)))
        return NULL;
    self->given = json_pack("{sO? sO sO? sO? sb}", "tag", json_object_get(args, "tag"), "argv",
                            json_object_get(args, "argv"), "env", json_object_get(args, "env"), "cwd",
                            json_object_get(args, "cwd"), "terminal", json_object_get(args, "terminal") != NULL);
    self->sandbox = sandbox_hold(sandbox);
    sandbox_begin_work(sandbox);
    self->observer.changed = on_sandbox_changed;
    sandbox_observe(sandbox, &self->observer);
    list_append(&sandbox->processes, &self->link);
    list_init(&self->followers);
    follow_pauses(self);
    return take_ptr(&self);
}

struct sandbox_process *processes_find(const struct sandbox *sandbox, int64_t pid, struct error *err)
{
    list_each (process, &sandbox->processes, struct sandbox_process, link) {
        if (process->pid == pid)
            return process;
    }
    error_set_code(err, ERR_NOT_FOUND, "process_not_found", "no started process has the pid %lld", (long long)pid);
    return NULL;
}

json_t *processes_describe(const struct sandbox *sandbox)
{
    json_t *descriptions = json_array();
    list_each (process, &sandbox->processes, struct sandbox_process, link) {
        if (process->pid == 0)
            continue;
        json_t *description = json_pack("{si}", "pid", process->pid);
        json_object_update(description, process->given);
        json_array_append_new(descriptions, description);
    }
    return descriptions;
}

void follower_begin(struct process_follower *self, struct sandbox_process *process,
                    const struct follower_events *events)
{
    *self = (struct process_follower){ .events = events, .process = process };
    list_append(&process->followers, &self->link);
}

void follower_set_paused(struct process_follower *self, bool paused)
{
    self->paused = paused;
    follow_pauses(self->process);
}
