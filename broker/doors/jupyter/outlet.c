#include "broker/doors/jupyter/outlet.h"

#include "base/json.h"
#include "base/memory.h"

#include <string.h>

/* Tornado, and so Jupyter Server, takes 10 MiB. */
#define MAX_MESSAGE_BYTES (((size_t)10 << 20) - 65536)
#define SKIP_ABOVE_BYTES ((size_t)8 << 20)
#define RESUME_BELOW_BYTES ((size_t)1 << 20)
#define CLOSE_ABOVE_BYTES ((size_t)24 << 20)
/* Room for one more of the largest once skipping has begun. Sending it all again must not close the socket. */
#define MAX_KEPT_BYTES ((size_t)20 << 20)
#define KEPT_OVERHEAD_BYTES 1024

#define SESSION "cellblock"
#define REQUEST_SUFFIX "_request"

struct kept_message {
    struct list link;
    enum jmsg_channel channel;
    struct jmsg *message;
    uint64_t number;
    size_t size;
};

static void count_kept(struct outlet *self, size_t bytes)
{
    self->kept_bytes = bytes;
    /* A message is held both parsed and as text. */
    holding_set(&self->holding, 2 * bytes);
}

static void forget(struct outlet *self, struct kept_message *kept)
{
    count_kept(self, self->kept_bytes - kept->size);
    list_remove(&kept->link);
    jmsg_unref(&kept->message);
    free(kept);
}

static void lose_oldest(struct outlet *self, size_t most_bytes)
{
    list_each (oldest, &self->kept, struct kept_message, link) {
        if (self->kept_bytes <= most_bytes)
            break;
        self->lost_number = oldest->number;
        forget(self, oldest);
    }
}

static void give_up_kept(struct holding *holding)
{
    lose_oldest(container_of(holding, struct outlet, holding), 0);
}

void outlet_init(struct outlet *self, struct budget *budget, bool keeps)
{
    *self = (struct outlet){ .skipping = { SKIP_ABOVE_BYTES, .resume_bytes = RESUME_BELOW_BYTES }, .keeps = keeps };
    list_init(&self->kept);
    holding_init(&self->holding, budget, give_up_kept);
}

void outlet_confirm(struct outlet *self, uint64_t number)
{
    holding_touch(&self->holding);
    if (number >= self->lost_number)
        self->lost_number = 0;
    list_each (kept, &self->kept, struct kept_message, link) {
        if (kept->number > number)
            break;
        forget(self, kept);
    }
}

void outlet_stop_keeping(struct outlet *self)
{
    outlet_confirm(self, UINT64_MAX);
    self->keeps = false;
}

static void keep(struct outlet *self, enum jmsg_channel channel, struct jmsg *message)
{
    struct kept_message *newest = xnew(struct kept_message);
    *newest = (struct kept_message){ .channel = channel,
                                     .message = jmsg_ref(message),
                                     .number = ++self->last_number,
                                     .size = jmsg_size(message) + KEPT_OVERHEAD_BYTES };
    list_append(&self->kept, &newest->link);
    count_kept(self, self->kept_bytes + newest->size);
    lose_oldest(self, MAX_KEPT_BYTES);
}

static void transmit(struct outlet *self, enum jmsg_channel channel, struct jmsg *message, uint64_t number)
{
    if (websocket_queued_bytes(self->socket) > CLOSE_ABOVE_BYTES) {
        websocket_close(self->socket, WEBSOCKET_TRY_LATER, "the frontend is too far behind in reading");
        return;
    }
    enum jmsg_packet_form form = message->buffer_count > 0 ? JMSG_PACKET_BINARY : JMSG_PACKET_TEXT;
    form = self->dialect == DIALECT_V1 ? JMSG_PACKET_V1 : form;
    auto_buffer struct buffer packet = { 0 };
    jmsg_packet_encode(&packet, form, channel, message);
    enum websocket_opcode opcode = form == JMSG_PACKET_TEXT ? WEBSOCKET_TEXT : WEBSOCKET_BINARY;
    if (self->keeps)
        websocket_send_numbered(self->socket, opcode, packet.data, packet.size, number);
    else
        websocket_send(self->socket, opcode, packet.data, packet.size);
}

static void send_packet(struct outlet *self, enum jmsg_channel channel, struct jmsg *message)
{
    if (self->keeps)
        keep(self, channel, message);
    if (self->socket)
        transmit(self, channel, message, self->last_number);
}

static struct jmsg *note_new(json_t *parent, const char *text)
{
    return jmsg_new("stream", SESSION, parent,
                    json_pack("{ss so}", "name", "stderr", "text", json_textf("[%s]\n", text)));
}

static void send_note(struct outlet *self, json_t *parent, const char *text)
{
    auto_jmsg struct jmsg *note = note_new(parent, text);
    send_packet(self, JMSG_IOPUB, note);
}

void outlet_connect(struct outlet *self, struct websocket *socket, enum dialect dialect)
{
    self->socket = socket;
    self->dialect = dialect;
    if (self->lost_number) {
        const struct kept_message *oldest = list_first(&self->kept, struct kept_message, link);
        auto_jmsg struct jmsg *note = note_new(oldest ? oldest->message->parent : NULL,
                                               "Messages were lost: too many came while this frontend was away.");
        transmit(self, JMSG_IOPUB, note, self->lost_number);
    }
    list_each (kept, &self->kept, struct kept_message, link)
        transmit(self, kept->channel, kept->message, kept->number);
}

/* A widget manager fails as a whole if a message names buffers that it lacks. */
static struct jmsg *without_buffers(const struct jmsg *message)
{
    struct jmsg *copy = jmsg_from_parts(message->header, message->parent, message->metadata, message->content);
    json_t *data = json_object_get(message->content, "data");
    if (json_object_get(data, "buffer_paths")) {
        data = json_copy(data);
        json_object_set_new(data, "buffer_paths", json_array());
        jmsg_set(copy, JMSG_CONTENT, "data", data);
    }
    return copy;
}

/* Whether the frontend stays in step with the kernel without it. */
static bool is_plain_output(const struct jmsg *message)
{
    return jmsg_is(message, "stream") || jmsg_is(message, "display_data") || jmsg_is(message, "execute_result") ||
           jmsg_is(message, "update_display_data") || jmsg_is(message, "execute_input") ||
           jmsg_is(message, "clear_output");
}

static bool skips(struct outlet *self, const struct jmsg *message)
{
    bool was_skipping = self->skipping.active;
    size_t unsent_bytes = self->socket ? websocket_queued_bytes(self->socket) : self->kept_bytes;
    if (skipping_applies(&self->skipping, unsent_bytes) && !was_skipping)
        send_note(self, message->parent, "Output was skipped: this frontend is not keeping up.");
    return self->skipping.active;
}

static void send_stand_in(struct outlet *self, enum jmsg_channel channel, const struct jmsg *message)
{
    const char *reason = "A message was left out: it is larger than the 10 MiB that frontends take.";
    if (channel == JMSG_IOPUB) {
        send_note(self, message->parent, reason);
        return;
    }
    json_auto_t *content = json_pack("{ss ss ss s[s]}", "status", "error", "ename", "OutputTooLarge", "evalue", reason,
                                     "traceback", reason);
    auto_jmsg struct jmsg *stand_in = jmsg_from_parts(message->header, message->parent, NULL, content);
    send_packet(self, channel, stand_in);
}

void outlet_send(struct outlet *self, enum jmsg_channel channel, struct jmsg *message)
{
    if ((!self->socket && !self->keeps) || (channel == JMSG_IOPUB && is_plain_output(message) && skips(self, message)))
        return;
    bool strips = self->dialect == DIALECT_TEXT_ONLY && message->buffer_count > 0;
    auto_jmsg struct jmsg *sent = strips ? without_buffers(message) : jmsg_ref(message);
    if (jmsg_size(sent) > MAX_MESSAGE_BYTES)
        send_stand_in(self, channel, sent);
    else
        send_packet(self, channel, sent);
}

void outlet_say(struct outlet *self, enum jmsg_channel channel, const char *type, const struct jmsg *request,
                json_t *content)
{
    auto_jmsg struct jmsg *message = jmsg_new(type, SESSION, request ? request->header : NULL, content);
    outlet_send(self, channel, message);
}

void outlet_status(struct outlet *self, const struct jmsg *request, const char *state)
{
    outlet_say(self, JMSG_IOPUB, "status", request, json_pack("{ss}", "execution_state", state));
}

void outlet_note(struct outlet *self, const struct jmsg *request, const char *text)
{
    send_note(self, request ? request->header : NULL, text);
}

/* Steals `content`. Only a *_request has a reply. */
static void send_reply(struct outlet *self, enum jmsg_channel channel, const struct jmsg *request, json_t *content)
{
    json_auto_t *owned = content;
    const char *suffix = strrchr(request->type, '_');
    if (!suffix || strcmp(suffix, REQUEST_SUFFIX) != 0)
        return;
    auto_free char *type = xasprintf("%.*s_reply", (int)(suffix - request->type), request->type);
    outlet_say(self, channel, type, request, take_ptr(&owned));
}

void outlet_answer(struct outlet *self, enum jmsg_channel channel, const struct jmsg *request, json_t *content)
{
    outlet_status(self, request, "busy");
    send_reply(self, channel, request, content);
    outlet_status(self, request, "idle");
}

void outlet_fail(struct outlet *self, enum jmsg_channel channel, const struct jmsg *request, const char *name,
                 const char *reason)
{
    json_t *content = json_pack("{so so s[o]}", "ename", json_text(name), "evalue", json_text(reason), "traceback",
                                json_textf("%s: %s", name, reason));
    outlet_status(self, request, "busy");
    if (jmsg_is(request, "execute_request"))
        outlet_say(self, JMSG_IOPUB, "error", request, json_copy(content));
    else if (strncmp(request->type, "comm_", strlen("comm_")) == 0)
        outlet_note(self, request, reason);

    json_object_update_new(content, json_pack("{ss sn}", "status", "error", "execution_count"));
    if (jmsg_is(request, "debug_request"))
        json_object_update_new(content, json_pack("{si ss sO? sO? sb so}", "seq", 0, "type", "response", "request_seq",
                                                  json_object_get(request->content, "seq"), "command",
                                                  json_object_get(request->content, "command"), "success", false,
                                                  "message", json_text(reason)));
    send_reply(self, channel, request, content);
    outlet_status(self, request, "idle");
}
