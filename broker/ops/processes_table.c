#include "broker/ops/processes.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"

#include <string.h>

#define MAX_PROCESSES 64
/* For the final reply and the receipt. Followers get everything. */
#define KEPT_OUTPUT_BYTES (64 << 10)

struct process_table {
    struct list processes;
    size_t count;
};

struct follower {
    struct list link;
    struct running_process *process;
    struct call *call;
    bool left;
    bool only_waits;
};

struct running_process {
    struct list link;
    struct sandbox_observer observer;
    struct command *command;
    int pid;
    /* The call that started it stays open even if its caller leaves, since its end is what the audit log records. */
    struct follower starter;
    struct list followers;
};

static void follow_pauses(struct running_process *self)
{
    bool paused = self->pid == 0; /* Output can arrive before the pid does, which readers need first. */
    list_each (follower, &self->followers, struct follower, link)
        paused |= follower->call->paused && !follower->left;
    command_set_paused(self->command, paused);
}

static void emit_started(const struct running_process *self, struct call *call)
{
    call_emit(call, json_pack("{ss si}", "type", "started", "pid", self->pid));
}

static void on_started(void *arg, int pid)
{
    struct running_process *self = arg;
    struct call *call = self->starter.call;
    self->pid = pid;
    if (call_has_listener(call))
        emit_started(self, call);
    else if (!self->starter.left)
        call_go_background(call, json_pack("{si}", "pid", pid));
    follow_pauses(self);
}

static void on_bytes(void *arg, enum output_stream stream, const char *data, size_t size)
{
    struct running_process *self = arg;
    const char *name = json_object_get(self->starter.call->args, "terminal") ? "terminal"
                       : stream == OUTPUT_STDOUT                             ? "stdout"
                                                                             : "stderr";
    json_auto_t *event = NULL;
    list_each (follower, &self->followers, struct follower, link) {
        if (follower->only_waits || !call_has_listener(follower->call))
            continue;
        if (!event) {
            auto_buffer struct buffer encoded = { 0 };
            base64_encode(&encoded, data, size);
            event = json_pack("{ss ss ss}", "type", "output", "stream", name, "base64", buffer_text(&encoded));
        }
        call_emit(follower->call, json_incref(event));
    }
    follow_pauses(self);
}

static void on_done(void *arg, const struct command_result *result, const struct error *err)
{
    (void)result;
    struct running_process *self = arg;
    struct sandbox *sandbox = self->starter.call->sandbox;
    json_auto_t *reply = err ? NULL : command_reply(self->command);
    json_object_set_new(reply, "pid", json_integer(self->pid));

    list_remove(&self->observer.link);
    list_remove(&self->link);
    if (--sandbox->processes->count == 0)
        free(take_ptr(&sandbox->processes));
    list_each (follower, &self->followers, struct follower, link) {
        if (err)
            call_fail(follower->call, err);
        else
            call_reply(follower->call, follower->only_waits ? NULL : json_copy(reply));
        if (follower != &self->starter)
            free(follower);
    }
    command_destroy(&self->command);
    free(self);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    if (sandbox->state == SANDBOX_ENDED)
        command_abandon(container_of(observer, struct running_process, observer)->command);
}

static void on_cancel(struct call *call)
{
    struct follower *follower = call->state;
    struct running_process *self = follower->process;
    follower->left = true;
    if (follower != &self->starter) {
        list_remove(&follower->link);
        free(follower);
        call_refuse(call, ERR_CONFLICT, "the reader left");
    }
    follow_pauses(self);
}

static void on_resume(struct call *call)
{
    struct follower *follower = call->state;
    follow_pauses(follower->process);
}

static void add_follower(struct running_process *self, struct follower *follower, struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel, .resume = on_resume };
    *follower = (struct follower){ .process = self, .call = call };
    list_append(&self->followers, &follower->link);
    call->state = follower;
    call->hooks = &hooks;
}

static struct command *start_command(struct running_process *self, struct call *call, struct error *err)
{
    static const struct command_listener listener = { .started = on_started, .bytes = on_bytes, .done = on_done };
    auto_strings struct strings argv = { 0 };
    auto_strings struct strings envp = { 0 };
    size_t index = 0;
    const json_t *word = NULL, *terminal = json_object_get(call->args, "terminal");
    json_array_foreach (json_object_get(call->args, "argv"), index, word)
        strings_add(&argv, json_string_value(word));
    sandbox_environment(call->sandbox, json_object_get(call->args, "env"), &envp);
    const char *given = json_get_text(call->args, "cwd");
    auto_free char *cwd = !given          ? xstrdup(call->sandbox->home)
                          : *given == '/' ? xstrdup(given)
                                          : xasprintf("%s/%s", call->sandbox->home, given);
    struct command_spec spec = {
        .argv = argv.items,
        .envp = envp.items,
        .cwd = cwd,
        .keep_input_open = terminal || json_get_bool(call->args, "keep_stdin_open"),
        .pty_columns = (unsigned short)json_get_integer(terminal, "columns", 0),
        .pty_rows = (unsigned short)json_get_integer(terminal, "rows", 0),
        .timeout_ms = (uint64_t)(json_get_number(call->args, "timeout_s", 0) * 1000),
        .output_limit = KEPT_OUTPUT_BYTES,
        .leftovers = call->sandbox->leftovers,
    };
    return command_start(call->broker->loop, call->sandbox->jail, &spec, &listener, self, err);
}

void processes_start(struct call *call)
{
    struct sandbox *sandbox = call->sandbox;
    if (sandbox->processes && sandbox->processes->count == MAX_PROCESSES) {
        call_refuse(call, ERR_CONFLICT, "a sandbox can run %d started processes at a time", MAX_PROCESSES);
        return;
    }
    struct error err;
    struct running_process *self = xnew(struct running_process);
    self->command = start_command(self, call, &err);
    if (!self->command) {
        free(self);
        call_fail(call, &err);
        return;
    }
    if (!sandbox->processes) {
        sandbox->processes = xnew(struct process_table);
        list_init(&sandbox->processes->processes);
    }
    sandbox->processes->count++;
    list_append(&sandbox->processes->processes, &self->link);
    list_init(&self->followers);
    add_follower(self, &self->starter, call);
    follow_pauses(self);
    self->observer.changed = on_sandbox_changed;
    sandbox_observe(sandbox, &self->observer);
}

struct running_process *processes_find(const struct sandbox *sandbox, int64_t pid, struct error *err)
{
    if (sandbox->processes)
        list_each (process, &sandbox->processes->processes, struct running_process, link)
            if (process->pid == pid)
                return process;
    error_set_code(err, ERR_NOT_FOUND, "process_not_found", "no started process has the pid %lld", (long long)pid);
    return NULL;
}

json_t *processes_describe(const struct sandbox *sandbox)
{
    json_t *descriptions = json_array();
    if (!sandbox->processes)
        return descriptions;
    list_each (process, &sandbox->processes->processes, struct running_process, link) {
        const json_t *args = process->starter.call->args;
        if (process->pid > 0)
            json_array_append_new(descriptions,
                                  json_pack("{si sO? sO sO? sO? sb}", "pid", process->pid, "tag",
                                            json_object_get(args, "tag"), "argv", json_object_get(args, "argv"), "env",
                                            json_object_get(args, "env"), "cwd", json_object_get(args, "cwd"),
                                            "terminal", json_object_get(args, "terminal") != NULL));
    }
    return descriptions;
}

struct command *running_process_command(struct running_process *self)
{
    return self->command;
}

void running_process_follow(struct running_process *self, struct call *call)
{
    add_follower(self, xnew(struct follower), call);
    emit_started(self, call);
}

void running_process_await(struct running_process *self, struct call *call)
{
    struct follower *follower = xnew(struct follower);
    add_follower(self, follower, call);
    follower->only_waits = true;
}
