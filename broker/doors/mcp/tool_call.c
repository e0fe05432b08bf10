#include "broker/doors/mcp/tool_call.h"

#include "base/crypto.h"
#include "base/events.h"
#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "broker/broker.h"
#include "broker/doors/chain.h"
#include "broker/doors/mcp/answers/answer.h"
#include "broker/doors/mcp/answers/images.h"
#include "broker/doors/mcp/answers/render.h"
#include "broker/doors/mcp/answers/structured.h"
#include "broker/doors/mcp/progress.h"
#include "broker/doors/mcp/resource_uri.h"

#include <string.h>

/* Outside the workspace, so that it is in no repository and no reply's `files`. */
#define SAVED_OUTPUT_FOLDER "/tmp/cellblock-output"
/* The steps after the operation may meet a busy context or a rule that asks for approval. */
#define SAVE_TIMEOUT_MS 5000
#define LINK_TIMEOUT_MS 5000
#define FIT_TIMEOUT_MS 30000
/* What a page of a file leaves of the text limit, for its notes. */
#define PAGE_MARGIN_BYTES 2000
#define MAX_RESOURCE_LINKS 10

struct tool_call {
    struct tool_request request;
    struct progress *progress;

    struct chain chain;
    struct timer *deadline;

    struct answer answer;
    json_t *image_blocks, *link_blocks;
    json_t *structured_content;
    char *saved_path;
};

static void finish(struct tool_call *self)
{
    json_t *content = json_array();
    json_array_append_new(content, json_pack("{ss so}", "type", "text", "text", answer_text(&self->answer)));
    json_array_extend(content, self->image_blocks);
    json_array_extend(content, self->link_blocks);
    self->request.done(self->request.arg, json_pack("{so sO* sb}", "content", content, "structuredContent",
                                                    self->structured_content, "isError", self->answer.failed));
}

static void follow_up(struct tool_call *self, const char *operation, json_t *args, chain_next_fn *next,
                      uint64_t timeout_ms)
{
    self->chain.sink.event = NULL;
    chain_call(&self->chain, operation, args, next);
    timer_start(self->deadline, timeout_ms);
}

static bool has_sandbox(const struct tool_call *self)
{
    return schema_find(self->request.operation->fields, "sandbox_id") != NULL;
}

static void after_saving(struct chain *chain, int status, const json_t *reply, const struct error *err)
{
    (void)status, (void)reply;
    struct tool_call *self = container_of(chain, struct tool_call, chain);
    timer_stop(self->deadline);
    if (err)
        answer_note(&self->answer, "The output was cut, and could not be saved: %s", err->message);
    else
        answer_note(&self->answer, "The output was cut. Read the rest with read_file, or search it with grep: %s",
                    self->saved_path);
    finish(self);
}

static void save_cut_text(struct tool_call *self)
{
    /* First, because the notes on images take room from the text. */
    self->image_blocks = images_admit(&self->answer);
    if (!answer_is_cut(&self->answer) || !self->answer.worth_saving || !has_sandbox(self)) {
        finish(self);
        return;
    }
    char name[9];
    random_hex(name, sizeof name);
    self->saved_path = xasprintf(SAVED_OUTPUT_FOLDER "/%s.txt", name);
    json_t *args = json_pack("{ss so}", "path", self->saved_path, "content", answer_whole_text(&self->answer));
    follow_up(self, "write_file", args, after_saving, SAVE_TIMEOUT_MS);
}

static void after_fitting(struct chain *chain, int status, const json_t *reply, const struct error *err)
{
    (void)status;
    struct tool_call *self = container_of(chain, struct tool_call, chain);
    timer_stop(self->deadline);
    json_t *fitted = json_object_get(reply, "images");
    if (err) {
        answer_note(&self->answer, "Images could not be scaled: %s", err->message);
    } else if (json_is_array(fitted)) {
        json_array_clear(self->answer.images);
        json_array_extend(self->answer.images, fitted);
    }
    save_cut_text(self);
}

static void fit_images(struct tool_call *self)
{
    if (!has_sandbox(self) || images_fit(&self->answer)) {
        save_cut_text(self);
        return;
    }
    json_t *args =
        json_pack("{sO sI sI}", "images", self->answer.images, "max_side", (json_int_t)self->answer.limits.image_side,
                  "max_total_bytes", (json_int_t)self->answer.limits.image_bytes);
    follow_up(self, "fit_images", args, after_fitting, FIT_TIMEOUT_MS);
}

static void link_file(struct tool_call *self, const char *path)
{
    const char *sandbox_id = json_get_text(self->chain.scope, "sandbox_id");
    if (!path || !self->request.options->takes_links || json_array_size(self->link_blocks) == MAX_RESOURCE_LINKS)
        return;
    json_t *block = json_pack("{ss}", "type", "resource_link");
    json_object_update_new(block, resource_describe(sandbox_id ? sandbox_id : "default", path));
    json_array_append_new(self->link_blocks, block);
}

static void link_new_files(struct tool_call *self, const json_t *reply)
{
    const json_t *result = json_object_get(reply, "result");
    size_t index;
    json_t *path;
    json_array_foreach (json_object_get(result ? result : reply, "files"), index, path)
        link_file(self, json_string_value(path));
}

static void after_linking(struct chain *chain, int status, const json_t *reply, const struct error *err)
{
    (void)status;
    struct tool_call *self = container_of(chain, struct tool_call, chain);
    timer_stop(self->deadline);
    if (err)
        answer_note(&self->answer, "No download link could be made for the user: %s", err->message);
    else
        answer_note(&self->answer, "To hand it over, give the user this link, which works for an hour: %s",
                    json_get_text(reply, "url"));
    finish(self);
}

/* A model that reads a PDF or a spreadsheet mostly wants its user to have it. */
static void say_how_to_hand_over(struct tool_call *self, const char *path)
{
    const struct mcp_options *options = self->request.options;
    link_file(self, path);
    if (options->has_output) {
        answer_note(&self->answer,
                    "To hand it over, put it in " MCP_OUTPUT_FOLDER ": all that is there goes to the user.");
    } else if (*options->base_url) {
        json_t *args = json_pack("{ss so}", "path", path, "base_url", json_text(options->base_url));
        follow_up(self, "create_link", args, after_linking, LINK_TIMEOUT_MS);
        return;
    } else {
        answer_note(&self->answer,
                    "To hand it over, tell the user that it is among this server's MCP resources. If their "
                    "client shows none, `cellblock mcp --output DIR` gives them a folder of such files.");
    }
    finish(self);
}

static void after_operation(struct chain *chain, int status, const json_t *reply, const struct error *err)
{
    (void)status;
    struct tool_call *self = container_of(chain, struct tool_call, chain);
    if (err) {
        render_refusal(&self->answer, err);
        finish(self);
        return;
    }
    render_reply(&self->answer, self->request.operation->name, reply);
    if (self->request.options->structured)
        self->structured_content = structured_content(reply, self->answer.limits.text_bytes);
    /* `default` would make a new sandbox if this one has just ended. */
    if (json_get_text(reply, "sandbox_id"))
        json_object_set(self->chain.scope, "sandbox_id", json_object_get(reply, "sandbox_id"));
    const char *kind = json_get_text(reply, "kind");
    if (kind && strcmp(kind, "binary") == 0 && !json_object_get(reply, "content")) {
        say_how_to_hand_over(self, json_get_text(reply, "path"));
        return;
    }
    link_new_files(self, reply);
    fit_images(self);
}

static void on_deadline(void *arg)
{
    struct tool_call *self = arg;
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "it took too long");
    chain_leave(&self->chain);
    self->chain.next(&self->chain, 0, NULL, &err);
}

static void on_event(struct sink *sink, const json_t *event)
{
    progress_note_event(container_of(sink, struct tool_call, chain.sink)->progress, event);
}

static json_t *arguments_for(const struct tool_call *self)
{
    const struct tool_request *request = &self->request;
    json_t *args = request->arguments ? json_copy(request->arguments) : json_object();
    const json_t *named = json_object_get(args, "sandbox_id");
    if (*request->options->sandbox_id && has_sandbox(self) && (!named || json_is_null(named)))
        json_object_set_new(args, "sandbox_id", json_text(request->options->sandbox_id));
    if (schema_find(request->operation->fields, "hide_ignored") && !json_object_get(args, "hide_ignored"))
        json_object_set_new(args, "hide_ignored", json_true());
    if (request->operation->tool_group == TOOL_LINKS)
        json_object_set_new(args, "base_url", json_text(request->options->base_url));
    /* A larger page would be cut, and the next offset would then skip what was cut. */
    json_int_t page_bytes = (json_int_t)self->answer.limits.text_bytes - PAGE_MARGIN_BYTES;
    if (strcmp(request->operation->name, "read_file") == 0 &&
        json_get_integer(args, "max_bytes", INT64_MAX) > page_bytes)
        json_object_set_new(args, "max_bytes", json_integer(page_bytes));
    return args;
}

struct tool_call *tool_call_new(const struct tool_request *request)
{
    struct tool_call *self = xnew(struct tool_call);
    uv_loop_t *loop = request->broker->loop;
    self->request = *request;
    chain_init(&self->chain, request->broker, "mcp", request->principal, request->request_id);
    self->link_blocks = json_array();
    self->deadline = timer_new(loop, on_deadline, self);
    answer_init(&self->answer, answer_limits_from(json_object_get(request->broker->config, "mcp")));
    if (request->progress_token) {
        self->progress = progress_new(loop, request->progress_token, request->progress, request->arg);
        self->chain.sink.event = on_event;
    }

    json_t *args = arguments_for(self);
    self->chain.scope = json_pack("{sO* sO*}", "sandbox_id", json_object_get(args, "sandbox_id"), "agent_id",
                                  json_object_get(args, "agent_id"));
    chain_call(&self->chain, request->operation->name, args, after_operation);
    return self;
}

void tool_call_destroy(struct tool_call **self)
{
    auto_free struct tool_call *call = take_ptr(self);
    if (!call)
        return;
    chain_free(&call->chain);
    timer_destroy(&call->deadline);
    progress_destroy(&call->progress);
    answer_free(&call->answer);
    json_decref(call->image_blocks);
    json_decref(call->link_blocks);
    json_decref(call->structured_content);
    free(call->saved_path);
}
