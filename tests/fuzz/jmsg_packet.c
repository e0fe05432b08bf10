/* A frontend's WebSocket message, in each form, through decoding and screening and back. */
#include "broker/doors/jupyter/screening.h"
#include "jmsg/packet.h"

#include <assert.h>
#include <stdint.h>

static void check_form(const char *data, size_t size, enum jmsg_packet_form form)
{
    struct error err;
    enum jmsg_channel channel, channel_again;
    auto_jmsg struct jmsg *message = jmsg_packet_decode(data, size, form, &channel, &err);
    auto_jmsg struct jmsg *clean = message ? screening_clean(message, &err) : NULL;
    if (!clean)
        return;
    json_auto_t *code = screening_code(clean);
    assert(json_is_string(code));
    assert(!json_object_get(clean->header, "subshell_id") && !json_object_get(clean->metadata, "cellblock"));

    auto_buffer struct buffer packet = { 0 };
    jmsg_packet_encode(&packet, form, channel, clean);
    auto_jmsg struct jmsg *again = jmsg_packet_decode(packet.data, packet.size, form, &channel_again, &err);
    assert(again && channel_again == channel && again->buffer_count == message->buffer_count);
    assert(json_equal(again->content, clean->content));
    assert(screening_handling(channel, again) == screening_handling(channel, clean));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (enum jmsg_packet_form form = JMSG_PACKET_TEXT; form <= JMSG_PACKET_V1; form++)
        check_form((const char *)data, size, form);
    return 0;
}
