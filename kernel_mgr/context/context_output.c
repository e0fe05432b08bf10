#include "base/json.h"
#include "base/terminal_text.h"
#include "kernel_mgr/context/context_internals.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MAX_NOTICES 16
#define NOTICE_BYTES 4096
#define UNREAD "From an earlier call that was cancelled: "
#define MAX_KERNEL_INFO_BYTES 65536

static void keep_notice(struct context *self, struct notice notice)
{
    notices_append_once(&self->notices, notice);
    if (self->notices.count > MAX_NOTICES)
        notices_drop_oldest(&self->notices);
}

void context_add_notice(struct context *self, enum notice_code code, const char *format, ...)
{
    char text[NOTICE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    keep_notice(self, (struct notice){ code, json_text(text), false });
}

static void retell(struct context *self, struct notice notice)
{
    json_t *sentence = json_textf("%s%s", notice.retold ? "" : UNREAD, json_string_value(notice.sentence));
    keep_notice(self, (struct notice){ notice.code, sentence, true });
}

void context_retell(struct context *self, const struct run_outcome *unread)
{
    for (size_t i = 0; i < unread->notices.count; i++)
        retell(self, unread->notices.items[i]);
    self->state_lost |= unread->state_lost;
    if (unread->state_lost && unread->error_is_ours)
        retell(self, (struct notice){ NOTICE_VARIABLES_LOST, json_object_get(unread->error, "value"), false });
}

static json_t *stray_output_notice(const struct clip *stray)
{
    auto_buffer struct buffer raw = { 0 }, text = { 0 };
    clip_render(stray, &raw);
    buffer_append_text(&text, "Output that arrived between calls:\n");
    terminal_final_text(&text, raw.data, raw.size);
    return json_bytes(text.data, text.size);
}

void context_report_news(struct context *self, struct run_outcome *outcome)
{
    struct notices notices = { 0 };
    notices_move(&notices, &self->notices);
    if (self->frontend_cells > 0)
        notices_add(
            &notices, NOTICE_FRONTEND_RAN_CELLS,
            "Someone else ran %u cell%s in this context from an attached frontend, so its variables may have changed.",
            self->frontend_cells, self->frontend_cells == 1 ? "" : "s");
    if (self->stray_output.total > 0)
        notices_append(&notices,
                       (struct notice){ NOTICE_OUTPUT_BETWEEN_CALLS, stray_output_notice(&self->stray_output), false });
    notices_move(&notices, &outcome->notices);
    outcome->notices = notices;
    outcome->state_lost = self->state_lost;
    self->frontend_cells = 0;
    self->state_lost = false;
    clip_free(&self->stray_output);
}

static bool answers_session(const struct jmsg *message, const char *name)
{
    const char *session = json_get_text(message->parent, "session");
    return session && strcmp(session, name) == 0;
}

/* Output of a cell that has already been answered, as from one of its threads. */
static void keep_stray_message(struct context *self, struct jmsg *message)
{
    const json_t *text = json_object_get(message->content, "text");
    if (jmsg_is(message, "display_data")) {
        const json_t *plain = json_object_get(json_object_get(message->content, "data"), "text/plain");
        if (json_is_string(plain))
            clip_append(&self->stray_output, json_string_value(plain), json_string_length(plain));
        clip_append(&self->stray_output, "\n", 1);
    } else if (jmsg_is(message, "stream") && json_is_string(text)) {
        clip_append(&self->stray_output, json_string_value(text), json_string_length(text));
    } else if (jmsg_is(message, "update_display_data")) {
        history_add(self->history, message);
    }
}

static void keep_kernel_info(struct context *self, struct jmsg *message)
{
    if (!jmsg_is(message, "kernel_info_reply") || jmsg_size(message) > MAX_KERNEL_INFO_BYTES)
        return;
    json_decref(self->kernel_info);
    self->kernel_info = json_incref(message->content);
}

/* Observers hear first, so that a frontend has a cell's last messages by the time the cell is done. */
void context_on_message(void *arg, enum jmsg_channel channel, struct jmsg *message)
{
    struct context *self = arg;
    bool from_api = answers_session(message, API_SESSION);
    if (answers_session(message, HOUSEKEEPING_SESSION))
        keep_kernel_info(self, message);
    else if (channel == JMSG_IOPUB || !from_api)
        observers_show(self, channel, message);

    if (round_trip_owns(&self->trip, message)) {
        if (self->running->type->message)
            self->running->type->message(self->running, channel, message);
    } else if (from_api && channel == JMSG_IOPUB) {
        keep_stray_message(self, message);
    }
    if (round_trip_hear(&self->trip, channel, message) && !self->end_reason)
        self->running->type->answered(self->running);
}

static void show_as_stream(struct context *self, enum output_stream stream, const char *text, size_t size)
{
    json_t *content =
        json_pack("{s:s, s:o}", "name", output_stream_name(stream), "text", json_stringn_nocheck(text, size));
    auto_jmsg struct jmsg *message =
        jmsg_new("stream", API_SESSION, self->last_request ? self->last_request->header : NULL, content);
    observers_show(self, JMSG_IOPUB, message);
}

void context_on_text(void *arg, enum output_stream stream, const char *text, size_t size)
{
    struct context *self = arg;
    if (!list_empty(&self->observers))
        show_as_stream(self, stream, text, size);
    struct turn *turn = self->running;
    bool taken = turn && turn->type->text && turn->type->text(turn, stream, text, size);
    if (!taken && !self->frontend_spoke_last)
        clip_append(&self->stray_output, text, size);
}

void context_on_dropped(void *arg, const char *reason)
{
    struct context *self = arg;
    if (!self->frontend_spoke_last)
        context_add_notice(self, NOTICE_MESSAGE_DROPPED, "A message from the kernel was dropped: %s.", reason);
    if (self->running && self->running->type->dropped)
        self->running->type->dropped(self->running);
}
