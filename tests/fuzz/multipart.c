/* A multipart body must give the same parts however it is cut into chunks. The first byte is the chunk size. */
#include "broker/doors/multipart.h"

#include <assert.h>
#include <stdint.h>
#include <string.h>

static enum multipart_event transcribe(const char *data, size_t size, size_t chunk, struct buffer *out)
{
    struct multipart parser;
    struct error err;
    int started = multipart_init(&parser, "multipart/form-data; boundary=\"XX\"", &err);
    assert(started == 0);
    enum multipart_event event = MULTIPART_NEEDS_INPUT;
    while ((event = multipart_next(&parser, &err)) != MULTIPART_END && event != MULTIPART_ERROR) {
        if (event == MULTIPART_PART)
            buffer_printf(out, "<%s|%s>", parser.name ? parser.name : "-", parser.filename ? parser.filename : "-");
        if (event == MULTIPART_DATA)
            buffer_append(out, parser.data, parser.size);
        if (event == MULTIPART_PART_END)
            buffer_append_text(out, "</>");
        if (event != MULTIPART_NEEDS_INPUT)
            continue;
        if (size == 0)
            break;
        size_t taken = chunk < size ? chunk : size;
        multipart_feed(&parser, data, taken);
        data += taken;
        size -= taken;
    }
    multipart_free(&parser);
    return event;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    if (size == 0)
        return 0;
    auto_buffer struct buffer body = { 0 };
    auto_buffer struct buffer whole = { 0 };
    auto_buffer struct buffer pieces = { 0 };
    buffer_append(&body, input + 1, size - 1);
    enum multipart_event at_once = transcribe(body.data, body.size, size, &whole);
    enum multipart_event in_chunks = transcribe(body.data, body.size, input[0] + 1U, &pieces);
    assert(at_once == in_chunks && whole.size == pieces.size);
    assert(memcmp(buffer_text(&whole), buffer_text(&pieces), whole.size) == 0);

    struct multipart parser;
    struct error err;
    if (multipart_init(&parser, buffer_text(&body), &err) == 0)
        assert(parser.delimiter.size > strlen("\r\n--"));
    multipart_free(&parser);
    return 0;
}
