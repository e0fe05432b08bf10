#include "broker/tools/toolbox.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/sandboxes/profile.h"
#include "broker/sandboxes/sandbox.h"
#include "broker/tools/tool_line.h"
#include "kernel_mgr/kernel/kernel_spec.h"
#include "sandbox/client/jail.h"

#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

#define MAX_LINES 32
/* Past either, further requests wait in the sandbox. */
#define MAX_CALLS_IN_FLIGHT 1024
#define MAX_BYTES_IN_FLIGHT ((size_t)32 << 20)

struct toolbox {
    struct call *run;
    const struct toolbox_events *events; /* NULL once closed. */
    void *arg;

    /* Until it has opened. */
    struct jail_request *listening;
    struct timer *deadline;
    struct sandbox_observer observer;

    int listener;
    struct watch *arrivals;
    struct list callers;
    size_t calls_made, caller_count, calls_in_flight, bytes_in_flight;
};

/* One process of the sandbox. */
struct caller {
    struct list link, requests;
    struct toolbox *toolbox;
    struct tool_line *line;
};

/* Stands in for the door of one call_tool or list_server_tools. */
struct request {
    struct list link;
    struct sink sink;
    struct caller *caller;
    struct call *call;
    int64_t id;
    size_t size;
    char *listed_server;
    char number[24]; /* Among the run's calls of tools. Empty for a listing. */
};

static int check_input_schema(const json_t *schema, struct error *err)
{
    return json_is_object(schema) ? 0 : error_set(err, ERR_INVALID, "must be a JSON Schema, as an object");
}

static const struct field tool_fields[] = {
    { "name", FIELD_STRING, .required = true, .min = 1, .max = 128 },
    { "description", FIELD_STRING, .max = 64 << 10, .help = "Becomes the function's docstring." },
    { "input_schema", FIELD_ANY, .fallback = "{}", .check = check_input_schema,
      .help = "A JSON Schema for the object of its arguments." },
    { 0 },
};

const struct field tool_field = { .type = FIELD_OBJECT, .fields = tool_fields };

int check_tools(const json_t *tools, struct error *err)
{
    json_auto_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const char *name = json_get_text(json_array_get(tools, i), "name");
        if (json_object_get(seen, name))
            return error_set(err, ERR_INVALID, "two are named \"%s\"", name);
        json_object_set_new(seen, name, json_true());
    }
    return 0;
}

static bool is_full(const struct toolbox *self)
{
    return self->calls_in_flight >= MAX_CALLS_IN_FLIGHT || self->bytes_in_flight >= MAX_BYTES_IN_FLIGHT ||
           self->run->paused;
}

void toolbox_resume(struct toolbox *self)
{
    list_each (caller, &self->callers, struct caller, link)
        tool_line_hold(caller->line, is_full(self));
}

static void end_request(struct request *request)
{
    struct toolbox *self = request->caller->toolbox;
    if (request->call)
        call_leave(request->call);
    self->bytes_in_flight -= request->size;
    list_remove(&request->link);
    free(request->listed_server);
    free(request);
    if (--self->calls_in_flight == 0 && self->events)
        self->events->waiting(self->arg, false);
    toolbox_resume(self);
}

static void on_answer(struct sink *sink, int status, const json_t *reply, const struct error *err)
{
    (void)status;
    struct request *request = container_of(sink, struct request, sink);
    json_auto_t *failure = err ? json_text(err->message) : json_incref(json_object_get(reply, "error"));
    if (request->listed_server && !failure)
        tool_line_offer(request->caller->line, request->listed_server,
                        json_object_get(json_object_get(reply, "result"), "tools"));
    const struct toolbox *self = request->caller->toolbox;
    if (*request->number && self->events)
        self->events->answered(self->arg, request->number, json_object_get(reply, "result"), failure);
    if (failure)
        tool_line_refuse(request->caller->line, request->id, failure);
    else
        tool_line_answer(request->caller->line, request->id, json_object_get(reply, "result"));
    request->call = NULL;
    end_request(request);
}

/* The call_tool is ready for its answer: the run's client must hear of it. */
static void on_event(struct sink *sink, const json_t *event)
{
    struct toolbox *self = container_of(sink, struct request, sink)->caller->toolbox;
    if (strcmp(json_get_text(event, "type"), "tool_call") != 0)
        return;
    call_emit(self->run, json_incref((json_t *)event));
    toolbox_resume(self);
}

/* Steals `args`. */
static struct request *start_request(struct caller *caller, int64_t id, const char *operation, json_t *args,
                                     size_t size)
{
    struct toolbox *self = caller->toolbox;
    struct call *run = self->run;
    json_object_set_new(args, "sandbox_id", json_string(run->sandbox->id));
    json_object_set(args, "tool_timeout_s", json_object_get(run->args, "tool_timeout_s"));
    struct call_request call = {
        .operation = operation_named(operation), .principal = run->principal, .args = args, .door = run->door
    };
    struct request *request = xnew(struct request);
    *request =
        (struct request){ .sink = { .event = on_event, .done = on_answer }, .caller = caller, .id = id, .size = size };
    request->call = call_start(run->broker, &call, &request->sink);
    if (json_object_get(args, "tool")) {
        snprintf(request->number, sizeof(request->number), "%zu", ++self->calls_made);
        self->events->called(self->arg, request->number, json_get_text(args, "tool"),
                             json_object_get(args, "arguments"));
    }
    json_decref(args);
    list_append(&caller->requests, &request->link);
    self->bytes_in_flight += size;
    if (self->calls_in_flight++ == 0)
        self->events->waiting(self->arg, true);
    toolbox_resume(self);
    return request;
}

static void refuse(struct caller *caller, int64_t id, const char *why)
{
    json_auto_t *text = json_string(why);
    tool_line_refuse(caller->line, id, text);
}

static void call_named(struct caller *caller, int64_t id, const char *server, const json_t *message, size_t size)
{
    const struct call *run = caller->toolbox->run;
    const char *name = json_get_text(message, "name");
    if (!server && !call_has_listener(run))
        refuse(caller, id, "the client that would answer has left");
    else
        start_request(caller, id, "call_tool",
                      json_pack("{ss ss* so sO}", "run_id", run->run_id, "server", server, "tool",
                                server ? json_textf("%s.%s", server, name) : json_string(name), "arguments",
                                json_object_get(message, "arguments")),
                      size);
}

static void list_own(struct caller *caller, int64_t id)
{
    const struct call *run = caller->toolbox->run;
    json_t *tools = json_object_get(run->args, "tools"), *servers = profile_server_names(run->sandbox->profile);
    json_auto_t *catalogue =
        json_pack("{so so}", "tools", tools ? json_incref(tools) : json_array(), "servers", servers);
    tool_line_offer(caller->line, "", tools);
    tool_line_answer(caller->line, id, catalogue);
}

static void drop_caller(void *arg)
{
    auto_free struct caller *caller = arg;
    list_each (request, &caller->requests, struct request, link)
        end_request(request);
    caller->toolbox->caller_count--;
    list_remove(&caller->link);
    tool_line_destroy(&caller->line);
    if (caller->toolbox->arrivals)
        watch_set(caller->toolbox->arrivals, UV_READABLE);
}

static void on_request(void *arg, int64_t id, json_t *message, size_t size)
{
    struct caller *caller = arg;
    const char *op = json_get_text(message, "op") ? json_get_text(message, "op") : "";
    const char *server = json_get_text(message, "server");
    server = server && *server ? server : NULL;
    if (!caller->toolbox->events) {
        refuse(caller, id, "the run was cancelled");
    } else if (strcmp(op, "call") == 0 && json_get_text(message, "name")) {
        call_named(caller, id, server, message, size);
    } else if (strcmp(op, "list") == 0 && server) {
        start_request(caller, id, "list_server_tools", json_pack("{ss}", "server", server), size)->listed_server =
            xstrdup(server);
    } else if (strcmp(op, "list") == 0) {
        list_own(caller, id);
    } else if (strcmp(op, "cancel") == 0) {
        list_each (request, &caller->requests, struct request, link)
            if (request->id == id)
                end_request(request);
    } else {
        drop_caller(caller);
    }
}

/* Past the limit, a process waits in the backlog for another to hang up. */
static void on_arrival(void *arg, int events)
{
    static const struct tool_line_events line_events = { .request = on_request, .closed = drop_caller };
    (void)events;
    struct toolbox *self = arg;
    int fd = accept4(self->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0) {
        struct caller *caller = xnew(struct caller);
        caller->toolbox = self;
        caller->line = tool_line_new(self->run->broker->loop, fd, &line_events, caller);
        list_init(&caller->requests);
        list_append(&self->callers, &caller->link);
        self->caller_count++;
        tool_line_hold(caller->line, is_full(self));
    }
    if (self->caller_count >= MAX_LINES || (fd < 0 && errno != EAGAIN && errno != ECONNABORTED))
        watch_set(self->arrivals, 0);
}

void toolbox_begin(struct toolbox *self)
{
    if (!self->arrivals)
        self->arrivals = watch_new(self->run->broker->loop, self->listener, on_arrival, self);
    watch_set(self->arrivals, UV_READABLE);
}

void toolbox_close(struct toolbox *self)
{
    self->events = NULL;
    list_each (caller, &self->callers, struct caller, link)
        list_each (request, &caller->requests, struct request, link)
            end_request(request);
}

/* Opening */

static void stop_opening(struct toolbox *self)
{
    jail_request_cancel(&self->listening);
    timer_destroy(&self->deadline);
    list_remove(&self->observer.link);
}

static void on_listening(void *arg, int fd, const struct error *failure)
{
    struct toolbox *self = arg;
    struct sockaddr_in address = { 0 };
    self->listening = NULL;
    self->listener = fd;
    stop_opening(self);
    if (fd >= 0)
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) });
    self->events->opened(self->arg, ntohs(address.sin_port), failure);
}

static void on_overdue(void *arg)
{
    struct error err;
    error_set_code(&err, ERR_CONFLICT, "context_busy",
                   "the time ran out while the tools were being set up; nothing ran");
    stop_opening(arg);
    on_listening(arg, -1, &err);
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct toolbox *self = container_of(observer, struct toolbox, observer);
    struct error err;
    if (sandbox_check_alive(sandbox, &err) == 0)
        return;
    stop_opening(self);
    on_listening(self, -1, &err);
}

bool toolbox_is_wanted(const struct call *run, const struct kernel_spec *kernel)
{
    bool can_be_told = !run->frontend && (kernel->python || kernel->set_env_code);
    return json_array_size(json_object_get(run->args, "tools")) > 0 ||
           (can_be_told && json_object_size(run->sandbox->profile->mcp_servers) > 0);
}

struct toolbox *toolbox_new(struct call *run, uint64_t deadline_ms, const struct toolbox_events *events, void *arg,
                            struct error *err)
{
    struct toolbox *self = xnew(struct toolbox);
    *self = (struct toolbox){ .run = run,
                              .events = events,
                              .arg = arg,
                              .deadline = timer_new(run->broker->loop, on_overdue, self),
                              .observer.changed = on_sandbox_changed,
                              .listener = -1 };
    list_init(&self->callers);
    sandbox_observe(run->sandbox, &self->observer);
    uint64_t now_ms = clock_monotonic_ms();
    if (deadline_ms)
        timer_start(self->deadline, deadline_ms > now_ms ? deadline_ms - now_ms : 0);
    self->listening = jail_listen(run->sandbox->jail, 0, on_listening, self, err);
    if (!self->listening)
        toolbox_destroy(&self);
    return self;
}

void toolbox_destroy(struct toolbox **pointer)
{
    auto_free struct toolbox *self = take_ptr(pointer);
    if (!self)
        return;
    self->events = NULL;
    stop_opening(self);
    watch_destroy(&self->arrivals);
    fd_close(&self->listener);
    list_each (caller, &self->callers, struct caller, link)
        drop_caller(caller);
}
