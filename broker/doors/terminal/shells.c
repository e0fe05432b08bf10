/* /api/terminals: a person's interactive shells, and the WebSocket that shows one. */
#include "base/clock.h"
#include "base/encoding.h"
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/terminal/program.h"
#include "broker/http/websocket.h"

#include <string.h>

#define MAX_MESSAGE_BYTES ((size_t)1 << 20)
#define MAX_SIGN_IN_BYTES 4096
#define SIGN_IN_MS 10000
#define CATCH_UP_MS 20

struct opening {
    struct visit *visit;
    struct program_watcher watcher;
};

struct viewer {
    struct terminal_door *door;
    struct websocket *socket;
    struct chain chain; /* It has a principal once the first message has shown a key. */
    char workspace[WORKSPACE_NAME_SIZE];
    char *shell_id;
    struct program_watcher watcher;
    struct timer *sign_in, *catch_up;
};

static json_t *describe(const struct program *shell)
{
    char created_at[TIMESTAMP_SIZE];
    clock_format(created_at, shell->created_us);
    return json_pack("{ss ss si}", "id", shell->id, "created_at", created_at, "pid", shell->pid);
}

static void opening_free(void *state)
{
    auto_free struct opening *self = state;
    program_unwatch(&self->watcher);
}

static void on_opened(struct program_watcher *watcher)
{
    visit_reply(container_of(watcher, struct opening, watcher)->visit, 200, describe(watcher->program));
}

static void on_not_opened(struct program_watcher *watcher, const struct error *err)
{
    if (err)
        visit_refuse(container_of(watcher, struct opening, watcher)->visit, err);
}

static void open_shell(struct visit *visit)
{
    static const struct program_events events = { .started = on_opened, .ended = on_not_opened };
    struct opening *self = visit->state = xnew(struct opening);
    self->visit = visit;
    visit->free_state = opening_free;
    json_t *args = json_pack("{s[s] s{ss} ss s{si si}}", "argv", "bash", "env", "TERM", "xterm-256color", "cwd",
                             action_folder(visit), "terminal", "columns", 80, "rows", 24);
    program_watch(program_launch(visit, NULL, args), &self->watcher, &events);
}

static void list_shells(struct visit *visit)
{
    const struct terminal_door *door = visit->shared;
    json_t *shells = json_array();
    list_each (program, &door->programs, struct program, link)
        if (!program->command && !program->exit && program_is_of_chat(program, visit))
            json_array_append_new(shells, describe(program));
    visit_reply(visit, 200, shells);
}

/* On NULL the visit has been refused. */
static const struct program *named_shell(struct visit *visit)
{
    const char *id = json_get_text(visit->params, "id");
    const struct program *shell = program_find(visit->shared, action_sandbox_id(visit), id, false);
    if (!shell)
        visit_refuse_with(visit, ERR_NOT_FOUND, "there is no terminal %s", id);
    return shell;
}

static void get_shell(struct visit *visit)
{
    const struct program *shell = named_shell(visit);
    if (shell)
        visit_reply(visit, 200, describe(shell));
}

static void on_deleted(struct visit *visit, const json_t *unused)
{
    (void)unused;
    visit_reply(visit, 200, json_pack("{ss}", "status", "deleted"));
}

static void delete_shell(struct visit *visit)
{
    const struct program *shell = named_shell(visit);
    if (shell)
        visit_call(visit, "signal_process", json_pack("{si}", "pid", shell->pid), (struct step){ .done = on_deleted });
}

/* The WebSocket */

/* The shell waits for a viewer that is behind, as it would for a real terminal. */
static void pace(void *arg)
{
    struct viewer *self = arg;
    bool is_behind = websocket_queued_bytes(self->socket) > HTTP_QUEUE_FULL_BYTES;
    if (self->watcher.program)
        call_set_paused(self->watcher.program->chain.call, is_behind);
    if (is_behind)
        timer_start(self->catch_up, CATCH_UP_MS);
}

static void show(struct program_watcher *watcher, const char *data, size_t size)
{
    struct viewer *self = container_of(watcher, struct viewer, watcher);
    if (websocket_queued_bytes(self->socket) > 8 * HTTP_QUEUE_FULL_BYTES)
        websocket_close(self->socket, WEBSOCKET_TRY_LATER, "another viewer of the terminal is far ahead");
    if (size > 0)
        websocket_send(self->socket, WEBSOCKET_BINARY, data, size);
    pace(self);
}

static void on_shell_ended(struct program_watcher *watcher, const struct error *err)
{
    (void)err;
    websocket_close(container_of(watcher, struct viewer, watcher)->socket, WEBSOCKET_NORMAL, "the shell has ended");
}

static void on_sandbox_found(struct chain *chain, int status, const json_t *found, const struct error *err)
{
    (void)status;
    static const struct program_events events = { .output = show, .ended = on_shell_ended };
    struct viewer *self = container_of(chain, struct viewer, chain);
    const char *sandbox_id = json_get_text(found, "sandbox_id");
    struct program *shell = sandbox_id ? program_find(self->door, sandbox_id, self->shell_id, false) : NULL;
    if (!shell) {
        websocket_close(self->socket, WEBSOCKET_NOT_FOUND, err ? err->message : "there is no such terminal");
        return;
    }
    self->chain.scope = json_incref(shell->chain.scope);
    program_watch(shell, &self->watcher, &events);
    auto_buffer struct buffer earlier = { 0 };
    clip_render(&shell->output, &earlier);
    show(&self->watcher, earlier.data, earlier.size);
    websocket_set_paused(self->socket, false);
}

static void sign_in(struct viewer *self, const json_t *message)
{
    struct error err;
    timer_stop(self->sign_in);
    self->chain.principal =
        credentials_check_key(self->chain.broker, TERMINAL_DOOR, json_get_text(message, "token"), &err);
    if (!self->chain.principal) {
        websocket_close(self->socket, WEBSOCKET_UNAUTHENTICATED, err.message);
        return;
    }
    websocket_set_paused(self->socket, true);
    chain_call(&self->chain, "find_workspace_sandbox", json_pack("{ss}", "workspace", self->workspace),
               on_sandbox_found);
}

static void on_passed(struct chain *chain, int status, const json_t *reply, const struct error *err)
{
    (void)status, (void)reply;
    struct viewer *self = container_of(chain, struct viewer, chain);
    auto_free char *line = err ? xasprintf("\r\n[%s]\r\n", err->message) : NULL;
    if (line)
        websocket_send(self->socket, WEBSOCKET_BINARY, line, strlen(line));
    websocket_set_paused(self->socket, false);
}

/* One at a time, so that keys keep their order. */
static void pass_on(struct viewer *self, const char *operation, json_t *args)
{
    json_object_set_new(args, "pid", json_integer(self->watcher.program->pid));
    websocket_set_paused(self->socket, true);
    chain_call(&self->chain, operation, args, on_passed);
}

static void on_message(void *arg, const struct websocket_message *message)
{
    struct viewer *self = arg;
    struct error ignored;
    bool is_control = message->opcode == WEBSOCKET_TEXT && message->size <= MAX_SIGN_IN_BYTES;
    json_auto_t *control = is_control ? json_parse_request(message->data, message->size, &ignored) : NULL;
    const char *type = json_get_text(control, "type");
    if (!self->chain.principal) {
        sign_in(self, control);
    } else if (self->watcher.program && message->opcode == WEBSOCKET_BINARY) {
        auto_buffer struct buffer keys = { 0 };
        base64_encode(&keys, message->data, message->size);
        pass_on(self, "write_process", json_pack("{ss}", "base64", buffer_text(&keys)));
    } else if (self->watcher.program && type && strcmp(type, "resize") == 0) {
        pass_on(self, "resize_process",
                json_pack("{sO* sO*}", "columns", json_object_get(control, "cols"), "rows",
                          json_object_get(control, "rows")));
    }
}

static void on_sign_in_missed(void *arg)
{
    websocket_close(((struct viewer *)arg)->socket, WEBSOCKET_UNAUTHENTICATED, "the first message must show a key");
}

static void on_closed(void *arg)
{
    auto_free struct viewer *self = arg;
    if (self->watcher.program)
        call_set_paused(self->watcher.program->chain.call, false);
    program_unwatch(&self->watcher);
    chain_free(&self->chain);
    timer_destroy(&self->sign_in);
    timer_destroy(&self->catch_up);
    free(self->shell_id);
}

static void open_viewer(struct visit *visit)
{
    static const struct websocket_hooks hooks = { .message = on_message, .closed = on_closed };
    uv_loop_t *loop = visit->chain.broker->loop;
    struct viewer *self = xnew(struct viewer);
    *self = (struct viewer){ .door = visit->shared,
                             .shell_id = xstrdup(json_get_text(visit->params, "id")),
                             .sign_in = timer_new(loop, on_sign_in_missed, self),
                             .catch_up = timer_new(loop, pace, self) };
    /* Older versions of Open WebUI name the user only in the query. */
    const char *user_id = http_header(visit->request, "X-User-Id");
    action_name_workspace(self->workspace, user_id ? user_id : http_query(visit->request, "user_id"));
    chain_branch(&self->chain, &visit->chain);
    timer_start(self->sign_in, SIGN_IN_MS);
    self->socket = websocket_accept(
        loop, visit->request,
        &(struct websocket_options){ .max_message_bytes = MAX_MESSAGE_BYTES, .hooks = &hooks, .arg = self });
    visit_free(visit);
}

/* A WebSocket shows its key in its first message. */
static void view_or_describe(struct visit *visit)
{
    struct error ignored;
    if (websocket_check_request(visit->request, &ignored) == 0)
        open_viewer(visit);
    else if (visit_authenticate(visit, http_api_key(visit->request)))
        action_serve(visit);
}

#define ID_FIELDS FIELDS({ "id", FIELD_STRING, .required = true, .max = 64 })

const struct route terminal_shell_routes[] = {
    ACTION("POST", "/api/terminals", .run = open_shell),
    ACTION("GET", "/api/terminals", .run = list_shells),
    { "GET", "/api/terminals/{id}", view_or_describe, .detail = &(const struct action){ get_shell, ID_FIELDS },
      .is_public = true },
    ACTION("DELETE", "/api/terminals/{id}", delete_shell, ID_FIELDS),
    { 0 },
};
