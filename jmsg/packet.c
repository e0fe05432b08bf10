#include "jmsg/packet.h"

#include "base/json.h"
#include "base/memory.h"
#include "jmsg/repair.h"
#include "jmsg/wire.h"

#include <string.h>

/* The channel and the parts. */
#define V1_FIXED_PIECES (1 + JMSG_PART_COUNT)
#define MAX_PIECES (V1_FIXED_PIECES + JMSG_MAX_BUFFERS)

static const char *const part_keys[JMSG_PART_COUNT] = { "header", "parent_header", "metadata", "content" };

/* Both binary forms are a count, that many offsets, and the pieces that the offsets point at. */
struct layout {
    size_t width;
    bool big_endian;
    size_t closing_offsets; /* 1 if a last offset marks the end. */
    size_t fixed_pieces;
};

static const struct layout layouts[] = {
    [JMSG_PACKET_BINARY] = { .width = 4, .big_endian = true, .fixed_pieces = 1 },
    [JMSG_PACKET_V1] = { .width = 8, .closing_offsets = 1, .fixed_pieces = V1_FIXED_PIECES },
};

static size_t shift_of(const struct layout *layout, size_t byte)
{
    return 8 * (layout->big_endian ? layout->width - 1 - byte : byte);
}

static void append_number(struct buffer *out, const struct layout *layout, uint64_t number)
{
    for (size_t byte = 0; byte < layout->width; byte++)
        buffer_append(out, &(uint8_t){ (uint8_t)(number >> shift_of(layout, byte)) }, 1);
}

static uint64_t number_at(const char *data, const struct layout *layout, size_t index)
{
    uint64_t number = 0;
    for (size_t byte = 0; byte < layout->width; byte++)
        number |= (uint64_t)(uint8_t)data[index * layout->width + byte] << shift_of(layout, byte);
    return number;
}

static void append_pieces(struct buffer *out, const struct layout *layout, const struct jmsg_frame *fixed,
                          const struct jmsg *message)
{
    size_t count = layout->fixed_pieces + message->buffer_count;
    auto_free struct jmsg_frame *pieces = xcalloc(count + 1, sizeof(*pieces));
    memcpy(pieces, fixed, layout->fixed_pieces * sizeof(*pieces));
    for (size_t i = 0; i < message->buffer_count; i++)
        pieces[layout->fixed_pieces + i] = (struct jmsg_frame){ message->buffers[i].data, message->buffers[i].size };

    size_t offset_count = count + layout->closing_offsets;
    size_t offset = layout->width * (1 + offset_count);
    append_number(out, layout, offset_count);
    for (size_t i = 0; i < offset_count; i++) {
        append_number(out, layout, offset);
        offset += pieces[i].size;
    }
    for (size_t i = 0; i < count; i++)
        buffer_append(out, pieces[i].data, pieces[i].size);
}

static void append_object(struct buffer *out, enum jmsg_channel channel, struct jmsg *message)
{
    /* Some clients look for the id and the type outside the header. */
    json_auto_t *top = json_pack("{ss ss ss s[]}", "channel", jmsg_channel_name(channel), "msg_id", message->id,
                                 "msg_type", message->type, "buffers");
    json_append(out, top, 0);
    buffer_resize(out, out->size - strlen("}"));
    for (enum jmsg_part part = 0; part < JMSG_PART_COUNT; part++) {
        const struct buffer *text = jmsg_text(message, part);
        buffer_printf(out, ",\"%s\":", part_keys[part]);
        buffer_append(out, text->data, text->size);
    }
    buffer_append_text(out, "}");
}

void jmsg_packet_encode(struct buffer *out, enum jmsg_packet_form form, enum jmsg_channel channel, struct jmsg *message)
{
    if (form == JMSG_PACKET_TEXT) {
        append_object(out, channel, message);
    } else if (form == JMSG_PACKET_BINARY) {
        auto_buffer struct buffer object = { 0 };
        append_object(&object, channel, message);
        append_pieces(out, &layouts[form], &(struct jmsg_frame){ object.data, object.size }, message);
    } else {
        const char *name = jmsg_channel_name(channel);
        struct jmsg_frame fixed[V1_FIXED_PIECES] = { { name, strlen(name) } };
        for (enum jmsg_part part = 0; part < JMSG_PART_COUNT; part++)
            fixed[1 + part] = (struct jmsg_frame){ jmsg_text(message, part)->data, jmsg_text(message, part)->size };
        append_pieces(out, &layouts[form], fixed, message);
    }
}

/* Returns how many pieces there are, or 0 if the table is wrong. */
static size_t split_pieces(const char *data, size_t size, const struct layout *layout, struct jmsg_frame *pieces)
{
    uint64_t offset_count = size >= layout->width ? number_at(data, layout, 0) : 0;
    if (offset_count < layout->fixed_pieces + layout->closing_offsets ||
        offset_count > layout->fixed_pieces + JMSG_MAX_BUFFERS + layout->closing_offsets ||
        layout->width * (1 + offset_count) > size)
        return 0;
    size_t count = offset_count - layout->closing_offsets;
    for (size_t i = 0; i < count; i++) {
        uint64_t start = number_at(data, layout, 1 + i);
        uint64_t end = i + 1 < offset_count ? number_at(data, layout, 2 + i) : size;
        if (start > end || end > size)
            return 0;
        pieces[i] = (struct jmsg_frame){ data + start, end - start };
    }
    return count;
}

static struct jmsg *parse_object(const struct jmsg_frame *piece, enum jmsg_channel *channel, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    json_auto_t *object = jmsg_parse_object(&text, piece->data, piece->size, JMSG_MAX_VALUES, err);
    if (!object)
        return NULL;
    const json_t *name = json_object_get(object, "channel");
    *channel = name ? jmsg_channel_named(json_string_value(name)) : JMSG_SHELL;
    json_t *parts[JMSG_PART_COUNT];
    for (enum jmsg_part part = 0; part < JMSG_PART_COUNT; part++)
        parts[part] = json_object_get(object, part_keys[part]);
    return jmsg_from_parts(parts[JMSG_HEADER], parts[JMSG_PARENT], parts[JMSG_METADATA], parts[JMSG_CONTENT]);
}

static struct jmsg *parse_v1(const struct jmsg_frame *pieces, enum jmsg_channel *channel, struct error *err)
{
    auto_free char *name = xmemdup(pieces[0].data, pieces[0].size);
    *channel = jmsg_channel_named(name);
    return jmsg_parse_parts(pieces + 1, err);
}

struct jmsg *jmsg_packet_decode(const char *data, size_t size, enum jmsg_packet_form form, enum jmsg_channel *channel,
                                struct error *err)
{
    struct jmsg_frame pieces[MAX_PIECES];
    pieces[0] = (struct jmsg_frame){ data, size };
    size_t count = form == JMSG_PACKET_TEXT ? 1 : split_pieces(data, size, &layouts[form], pieces);
    if (count == 0) {
        error_set(err, ERR_INVALID, "a binary message has a wrong table of offsets");
        return NULL;
    }
    auto_jmsg struct jmsg *message =
        form == JMSG_PACKET_V1 ? parse_v1(pieces, channel, err) : parse_object(pieces, channel, err);
    if (!message)
        return NULL;
    if (*channel == JMSG_CHANNEL_COUNT || !*message->type) {
        error_set(err, ERR_INVALID, *message->type ? "the channel is unknown" : "the header has no msg_type");
        return NULL;
    }
    for (size_t i = form == JMSG_PACKET_V1 ? V1_FIXED_PIECES : 1; i < count; i++)
        jmsg_add_buffer(message, pieces[i].data, pieces[i].size);
    return take_ptr(&message);
}
