/* /run_code: cells in a context for each chat and language, with their plots saved as files that can be shown. */
#include "base/clip.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/notices.h"
#include "base/terminal_text.h"
#include "broker/doors/terminal/action.h"

#include <string.h>

#define CONTEXT_PREFIX "chat-"
#define PLOT_FOLDER TERMINAL_HOME "/plots"
#define TEXT_BYTES 16000
#define MAX_PLOTS 20

struct cell {
    bool has_made_room;
    json_t *results, *reply;
    char *run_id;
    size_t next_result;
};

static void cell_free(void *state)
{
    auto_free struct cell *self = state;
    json_decref(self->results);
    json_decref(self->reply);
    free(self->run_id);
}

static void add_text(json_t *reply, const char *name, const char *text, size_t size)
{
    auto_buffer struct buffer plain = { 0 }, shown = { 0 };
    terminal_final_text(&plain, size > 0 ? text : "", size);
    if (clip_text(&shown, buffer_text(&plain), plain.size, TEXT_BYTES))
        json_object_set_new(reply, "truncated", json_true());
    json_object_set_new(reply, name, json_bytes(shown.data, shown.size));
}

static void add_string(json_t *reply, const char *name, const json_t *string)
{
    add_text(reply, name, json_string_value(string), json_string_length(string));
}

static json_t *describe_run(const json_t *run)
{
    json_t *reply = json_pack("{sn sn s[] sO sO sO s[]}", "result", "error", "images", "files",
                              json_object_get(run, "files"), "timed_out", json_object_get(run, "timed_out"),
                              "truncated", json_object_get(run, "truncated"), "notices");
    add_string(reply, "stdout", json_object_get(run, "stdout"));
    add_string(reply, "stderr", json_object_get(run, "stderr"));
    auto_buffer struct buffer shown = { 0 }, failure = { 0 };
    size_t index = 0;
    json_t *item = NULL;
    json_array_foreach (json_object_get(run, "results"), index, item) {
        const json_t *markdown = json_object_get(item, "markdown"),
                     *text = markdown ? markdown : json_object_get(item, "text");
        buffer_append_text(&shown, shown.size > 0 && text ? "\n" : "");
        buffer_append(&shown, text ? json_string_value(text) : "", json_string_length(text));
    }
    if (shown.size > 0)
        add_text(reply, "result", shown.data, shown.size);
    const json_t *error = json_object_get(run, "error");
    if (json_is_object(error)) {
        buffer_printf(&failure, "%s: %s\n%s", json_get_text(error, "name"), json_get_text(error, "value"),
                      json_get_text(error, "traceback"));
        add_text(reply, "error", failure.data, failure.size);
    }
    if (json_get_bool(run, "state_lost"))
        json_array_append_new(json_object_get(reply, "notices"),
                              json_string("Some or all earlier variables and imports are gone."));
    /* Those name tools that this door does not have. */
    json_array_foreach (json_object_get(run, "notices"), index, item)
        if (!notice_is(run, index, NOTICE_PORT_LISTENING) && !notice_is(run, index, NOTICE_RESTORE_AVAILABLE))
            json_array_append(json_object_get(reply, "notices"), item);
    return reply;
}

static void save_next_plot(struct visit *visit);

static void on_plot_saved(struct visit *visit, const json_t *written)
{
    struct cell *self = visit->state;
    json_array_append(json_object_get(self->reply, "images"), json_object_get(written, "path"));
    save_next_plot(visit);
}

static void on_plot_lost(struct visit *visit, const struct error *err)
{
    struct cell *self = visit->state;
    json_array_append_new(json_object_get(self->reply, "notices"),
                          json_textf("Not every image was saved: %s", err->message));
    http_reply_json(visit->request, 200, self->reply);
}

static void save_next_plot(struct visit *visit)
{
    struct cell *self = visit->state;
    size_t saved = json_array_size(json_object_get(self->reply, "images"));
    while (self->next_result < json_array_size(self->results)) {
        const json_t *result = json_array_get(self->results, self->next_result++);
        const char *format = json_object_get(result, "png") ? "png" : json_object_get(result, "jpeg") ? "jpeg" : "svg";
        json_t *content = json_object_get(result, format);
        if (!content)
            continue;
        struct error err;
        error_set(&err, ERR_TOO_LARGE, "the limit is %d a call.", MAX_PLOTS);
        if (saved == MAX_PLOTS)
            on_plot_lost(visit, &err);
        else
            visit_call(visit, "write_file",
                       json_pack("{so sO ss}", "path",
                                 json_textf(PLOT_FOLDER "/%s-%zu.%s", self->run_id, saved + 1, format), "content",
                                 content, "encoding", strcmp(format, "svg") == 0 ? "utf8" : "base64"),
                       (struct step){ .done = on_plot_saved, .failed = on_plot_lost });
        return;
    }
    http_reply_json(visit->request, 200, self->reply);
}

static void on_run(struct visit *visit, const json_t *run)
{
    struct cell *self = visit->state;
    const char *run_id = json_get_text(run, "run_id");
    self->reply = describe_run(run);
    self->results = json_incref(json_object_get(run, "results"));
    self->run_id = xstrdup(run_id + strlen(run_id) - 10);
    save_next_plot(visit);
}

static void submit(struct visit *visit, const json_t *unused);

static void on_contexts_listed(struct visit *visit, const json_t *listed)
{
    size_t index = 0;
    const json_t *context = NULL;
    json_array_foreach (json_object_get(listed, "contexts"), index, context) {
        const char *id = json_get_text(context, "context_id"), *state = json_get_text(context, "state");
        if (strncmp(id, CONTEXT_PREFIX, strlen(CONTEXT_PREFIX)) == 0 && strcmp(state, "busy") != 0 &&
            strcmp(state, "starting") != 0) {
            visit_call(visit, "delete_context", json_pack("{ss}", "context_id", id), (struct step){ .done = submit });
            return;
        }
    }
    submit(visit, NULL);
}

/* At the sandbox's limit nothing has run, and the oldest chat's variables make way. */
static void on_refused(struct visit *visit, const struct error *err)
{
    struct cell *self = visit->state;
    if (self->has_made_room || strcmp(err->code, "too_many_contexts") != 0) {
        visit_refuse(visit, err);
        return;
    }
    self->has_made_room = true;
    visit_call(visit, "list_contexts", NULL, (struct step){ .done = on_contexts_listed });
}

static void submit(struct visit *visit, const json_t *unused)
{
    (void)unused;
    char chat[CHAT_TAG_SIZE];
    action_tag_chat(chat, visit);
    json_t *args = json_copy(visit->params);
    json_object_set_new(args, "context_id", json_textf(CONTEXT_PREFIX "%s-%s", chat, json_get_text(args, "language")));
    visit_call(visit, "run_code", args, (struct step){ .done = on_run, .failed = on_refused });
}

static void run_code(struct visit *visit)
{
    visit->state = xnew(struct cell);
    visit->free_state = cell_free;
    submit(visit, NULL);
}

// clang-format off
const struct route terminal_code_routes[] = {
    ACTION("POST", "/run_code", run_code, .tool = "run_code",
           .help = "Run code in a Jupyter kernel that starts in " TERMINAL_HOME ". Variables and imports last through "
                   "this chat. Gives what it printed and the last expression's value. Plots are saved, and listed in "
                   "`images`: show one to the user with display_file, or look at it with read_file.",
           FIELDS({ "code", FIELD_TEXT, .required = true },
                  { "language", FIELD_STRING, .fallback = "\"python\"", CHOICES("python", "javascript", "typescript", "bash", "r", "java") },
                  { "timeout_s", FIELD_NUMBER, .min = 0.001, .help = "Then the code is interrupted." })),
    { 0 },
};
// clang-format on
