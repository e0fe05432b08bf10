/* Frames written back must give the bytes they were read from. The list filters' parsers get the same input. */
#include "broker/doors/e2b/details.h"
#include "broker/doors/e2b/frames.h"

#include <assert.h>
#include <string.h>

#define LIMIT 1024

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    const char *data = (const char *)input;
    auto_buffer struct buffer again = { 0 };
    struct frame frame;
    while (frame_parse(data + again.size, size - again.size, LIMIT, &frame) == FRAME_WHOLE) {
        assert(frame.size <= LIMIT && frame.total_size <= size - again.size);
        frame_append(&again, frame.flags, frame.data, frame.size);
    }
    assert(again.size == 0 || memcmp(again.data, data, again.size) == 0);

    auto_buffer struct buffer text = { 0 };
    struct error err;
    buffer_append(&text, data, size);
    json_decref(details_parse_metadata_filter(buffer_text(&text), &err));
    details_parse_time(buffer_text(&text));
    return 0;
}
