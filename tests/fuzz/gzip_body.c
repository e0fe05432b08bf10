/* A gzip body must decode alike however it is cut into chunks. The first byte is the chunk size. */
#include "broker/doors/body_decoder.h"

#include <assert.h>
#include <stdint.h>
#include <string.h>

static bool decodes(const char *data, size_t size, size_t chunk, struct buffer *out)
{
    struct error err;
    __attribute__((cleanup(body_decoder_destroy))) struct body_decoder *decoder = body_decoder_new("gzip", &err);
    auto_buffer struct buffer piece = { 0 };
    for (size_t at = 0; at < size; at += chunk) {
        body_decoder_feed(decoder, data + at, chunk < size - at ? chunk : size - at);
        do {
            if (body_decoder_next(decoder, &piece, &err) < 0)
                return false;
            buffer_append(out, buffer_text(&piece), piece.size);
        } while (piece.size > 0);
    }
    return body_decoder_is_whole(decoder);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    if (size == 0)
        return 0;
    auto_buffer struct buffer whole = { 0 };
    auto_buffer struct buffer pieces = { 0 };
    bool at_once = decodes((const char *)input + 1, size - 1, size, &whole);
    bool in_chunks = decodes((const char *)input + 1, size - 1, input[0] + 1U, &pieces);
    assert(at_once == in_chunks);
    assert(!at_once ||
           (whole.size == pieces.size && memcmp(buffer_text(&whole), buffer_text(&pieces), whole.size) == 0));
    return 0;
}
