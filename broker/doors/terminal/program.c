#include "broker/doors/terminal/program.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/encoding.h"
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"

#include <string.h>

#define KEPT_OUTPUT_BYTES (64 << 10)
#define KEPT_COMMAND_BYTES 4096
#define MAX_ENDED_PER_SANDBOX 64
#define MAX_ENDED_PER_KEY 1024
#define ENDED_KEPT_MS (3600 * 1000)
#define UNWATCHED_SHELL_MS 60000

static const char *sandbox_of(const struct program *self)
{
    return json_get_text(self->chain.scope, "sandbox_id");
}

void program_forget(struct program *self)
{
    holding_set(&self->holding, 0);
    list_remove(&self->link);
    chain_free(&self->chain);
    clip_free(&self->output);
    timer_destroy(&self->expiry);
    json_decref(self->exit);
    free(self->command);
    free(self);
}

static void give_up(struct holding *holding)
{
    program_forget(container_of(holding, struct program, holding));
}

static void on_expiry(void *arg)
{
    struct program *self = arg;
    if (self->exit || self->pid == 0)
        program_forget(self);
    else
        chain_call(&self->chain, "signal_process", json_pack("{si}", "pid", self->pid), NULL);
}

static void take_output(struct program *self, const char *encoded)
{
    auto_buffer struct buffer bytes = { 0 }, text = { 0 };
    if (base64_decode(&bytes, encoded, strlen(encoded)) < 0)
        return;
    utf8_decoder_feed(&self->decoder, &text, buffer_text(&bytes), bytes.size);
    clip_append(&self->output, buffer_text(&text), text.size);
    list_each (watcher, &self->watchers, struct program_watcher, link)
        if (watcher->events->output)
            watcher->events->output(watcher, buffer_text(&text), text.size);
}

static void on_event(struct sink *sink, const json_t *event)
{
    struct program *self = container_of(sink, struct program, chain.sink);
    const char *type = json_get_text(event, "type");
    if (strcmp(type, "output") == 0)
        take_output(self, json_get_text(event, "base64"));
    if (strcmp(type, "started") != 0)
        return;
    self->pid = (int)json_get_integer(event, "pid", 0);
    list_each (watcher, &self->watchers, struct program_watcher, link)
        if (watcher->events->started)
            watcher->events->started(watcher);
}

static void on_ended(struct chain *chain, int status, const json_t *reply, const struct error *err)
{
    (void)status;
    struct program *self = container_of(chain, struct program, chain);
    auto_buffer struct buffer rest = { 0 };
    utf8_decoder_finish(&self->decoder, &rest);
    clip_append(&self->output, buffer_text(&rest), rest.size);
    self->is_doomed |= err || json_get_bool(reply, "timed_out");
    self->exit = json_pack("{sO? ss*}", "exit_code", json_object_get(reply, "exit_code"), "signal",
                           json_get_text(reply, "signal"));
    list_each (watcher, &self->watchers, struct program_watcher, link) {
        list_remove(&watcher->link);
        if (watcher->events->ended)
            watcher->events->ended(watcher, self->pid ? NULL : err);
        watcher->program = NULL;
    }
    holding_set(&self->holding, sizeof *self + self->output.head.size + self->output.tail.size);
    timer_start(self->expiry, self->command && self->pid ? ENDED_KEPT_MS : 0);
}

/* The key's limit also clears away the commands of sandboxes that have ended. */
static void forget_oldest(const struct visit *visit)
{
    struct terminal_door *door = visit->shared;
    size_t key_count = 0, sandbox_count = 0;
    struct program *oldest_of_key = NULL, *oldest_of_sandbox = NULL;
    list_each (program, &door->programs, struct program, link) {
        if (!program->exit || program->chain.principal != visit->chain.principal)
            continue;
        if (key_count++ == 0)
            oldest_of_key = program;
        if (strcmp(sandbox_of(program), action_sandbox_id(visit)) == 0 && sandbox_count++ == 0)
            oldest_of_sandbox = program;
    }
    if (sandbox_count >= MAX_ENDED_PER_SANDBOX)
        program_forget(oldest_of_sandbox);
    else if (key_count >= MAX_ENDED_PER_KEY)
        program_forget(oldest_of_key);
}

struct program *program_launch(struct visit *visit, const char *command, json_t *args)
{
    struct terminal_door *door = visit->shared;
    forget_oldest(visit);
    struct program *self = xnew(struct program);
    *self = (struct program){ .created_us = clock_unix_us(),
                              .output.limit = KEPT_OUTPUT_BYTES,
                              .expiry = timer_new(visit->chain.broker->loop, on_expiry, self) };
    if (command) {
        auto_buffer struct buffer shown = { 0 };
        clip_text(&shown, command, strlen(command), KEPT_COMMAND_BYTES);
        self->command = buffer_take(&shown);
    }
    random_hex(self->id, sizeof self->id);
    action_tag_chat(self->chat, visit);
    holding_init(&self->holding, visit->chain.broker->budget, give_up);
    list_init(&self->watchers);
    list_append(&door->programs, &self->link);
    chain_branch(&self->chain, &visit->chain);
    self->chain.sink.event = on_event;
    chain_call(&self->chain, "start_process", args, on_ended);
    return self;
}

struct program *program_find(const struct terminal_door *door, const char *sandbox_id, const char *id, bool is_command)
{
    list_each (program, &door->programs, struct program, link)
        if (program->pid && strcmp(program->id, id) == 0 && strcmp(sandbox_of(program), sandbox_id) == 0)
            return (is_command ? program->command != NULL : !program->command && !program->exit) ? program : NULL;
    return NULL;
}

bool program_is_of_chat(const struct program *self, const struct visit *visit)
{
    char chat[CHAT_TAG_SIZE];
    if (!self->pid || strcmp(sandbox_of(self), action_sandbox_id(visit)) != 0)
        return false;
    action_tag_chat(chat, visit);
    return strcmp(self->chat, chat) == 0;
}

void program_watch(struct program *self, struct program_watcher *watcher, const struct program_events *events)
{
    *watcher = (struct program_watcher){ .events = events, .program = self };
    list_append(&self->watchers, &watcher->link);
    timer_stop(self->expiry);
}

void program_unwatch(struct program_watcher *watcher)
{
    struct program *self = take_ptr(&watcher->program);
    if (!self)
        return;
    list_remove(&watcher->link);
    if (list_empty(&self->watchers) && (self->pid == 0 || !self->command))
        timer_start(self->expiry, self->pid == 0 ? 0 : UNWATCHED_SHELL_MS);
}
