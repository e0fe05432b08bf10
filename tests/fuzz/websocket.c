/* A client's bytes give the same messages however they are split, and none past the limit. */
#include "broker/http/websocket_codec.h"

#include <assert.h>
#include <string.h>

#define LIMIT 300

static void read_in_chunks(const uint8_t *data, size_t size, size_t chunk, struct buffer *transcript)
{
    struct websocket_codec *codec = websocket_codec_new(WEBSOCKET_SERVER, LIMIT);
    enum websocket_read outcome = WEBSOCKET_READ_WAITS;
    for (size_t at = 0; at < size && outcome != WEBSOCKET_READ_FAILED; at += chunk) {
        websocket_codec_feed(codec, data + at, size - at < chunk ? size - at : chunk);
        struct websocket_message message;
        while ((outcome = websocket_codec_read(codec, &message)) == WEBSOCKET_READ_MESSAGE) {
            assert(message.size <= LIMIT && message.opcode != WEBSOCKET_CONTINUATION);
            buffer_printf(transcript, "%d %zu ", message.opcode, message.size);
            buffer_append(transcript, message.data, message.size);
        }
        if (outcome == WEBSOCKET_READ_FAILED)
            buffer_printf(transcript, "%d %s", message.fault, message.data);
    }
    websocket_codec_destroy(&codec);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_buffer struct buffer whole = { 0 };
    auto_buffer struct buffer split = { 0 };
    read_in_chunks(data, size, size, &whole);
    read_in_chunks(data, size, 1 + size % 7, &split);
    assert(whole.size == split.size && memcmp(buffer_text(&whole), buffer_text(&split), whole.size) == 0);
    return 0;
}
