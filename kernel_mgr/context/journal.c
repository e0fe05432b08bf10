#include "kernel_mgr/context/journal.h"

#include "base/json.h"
#include "base/terminal_text.h"

#define MAX_NOTICES 16
#define STRAY_OUTPUT_BYTES 2000
#define UNREAD "From an earlier call that was cancelled: "

void journal_init(struct journal *self, size_t history_bytes)
{
    *self = (struct journal){ .history = history_new(history_bytes),
                              .generation = 1,
                              .stray_output.limit = STRAY_OUTPUT_BYTES };
}

void journal_free(struct journal *self)
{
    history_destroy(&self->history);
    json_decref(self->kernel_info);
    json_decref(self->restored);
    notices_free(&self->notices);
    clip_free(&self->stray_output);
}

void journal_inherit(struct journal *self, const struct journal *source)
{
    self->execution_count = source->execution_count;
    self->kernel_info = json_incref(source->kernel_info);
    history_destroy(&self->history);
    self->history = history_copy(source->history);
}

void journal_lose_state(struct journal *self)
{
    self->generation++;
    self->execution_count = 0;
    self->state_lost = true;
    history_return_to(self->history, REPLAY_START);
    history_note(self->history, "The kernel restarted here, and its variables were lost.");
}

static void keep_notice(struct journal *self, struct notice notice)
{
    notices_append_once(&self->notices, notice);
    if (self->notices.count > MAX_NOTICES)
        notices_drop_oldest(&self->notices);
}

void journal_add_notice(struct journal *self, enum notice_code code, json_t *sentence)
{
    keep_notice(self, (struct notice){ code, sentence, false });
}

void journal_add_stray_message(struct journal *self, struct jmsg *message)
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

static json_t *stray_output_notice(const struct clip *stray)
{
    auto_buffer struct buffer raw = { 0 }, text = { 0 };
    clip_render(stray, &raw);
    buffer_append_text(&text, "Output that arrived between calls:\n");
    terminal_final_text(&text, raw.data, raw.size);
    return json_bytes(text.data, text.size);
}

void journal_tell(struct journal *self, struct run_outcome *outcome)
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
    outcome->restored = take_ptr(&self->restored);
    self->frontend_cells = 0;
    self->state_lost = false;
    clip_free(&self->stray_output);
}

static void retell(struct journal *self, struct notice notice)
{
    json_t *sentence = json_textf("%s%s", notice.retold ? "" : UNREAD, json_string_value(notice.sentence));
    keep_notice(self, (struct notice){ notice.code, sentence, true });
}

void journal_retell(struct journal *self, const struct run_outcome *unread)
{
    for (size_t i = 0; i < unread->notices.count; i++)
        retell(self, unread->notices.items[i]);
    self->state_lost |= unread->state_lost;
    if (!self->restored)
        self->restored = json_incref(unread->restored);
    if (unread->state_lost && unread->error_is_ours)
        retell(self, (struct notice){ NOTICE_VARIABLES_LOST, json_object_get(unread->error, "value"), false });
}
