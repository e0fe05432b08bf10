/* What the meter passes on must not depend on how the bytes were split, and must itself be within the limits. */
#include "kernel_mgr/transport/zmtp_meter.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct zmtp_limits limits = { .message_bytes = 64, .skipped_bytes = 1024, .frames = 8 };

static int feed_in_steps(struct zmtp_meter *meter, const char *data, size_t size, size_t step, struct buffer *out)
{
    struct error err;
    for (size_t offset = 0; offset < size; offset += step) {
        if (zmtp_meter_feed(meter, data + offset, size - offset < step ? size - offset : step, out, &err) < 0)
            return -1;
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    const char *stream = (const char *)data + 1;
    struct zmtp_meter whole = { .limits = limits }, split = whole, again = whole;
    auto_buffer struct buffer passed = { 0 }, passed_split = { 0 }, passed_again = { 0 };
    int result = feed_in_steps(&whole, stream, size - 1, size, &passed);
    assert(result == feed_in_steps(&split, stream, size - 1, data[0] + 1U, &passed_split));
    assert(passed.size == passed_split.size &&
           memcmp(buffer_text(&passed), buffer_text(&passed_split), passed.size) == 0);
    assert(passed.size < size);

    assert(feed_in_steps(&again, buffer_text(&passed), passed.size, size, &passed_again) == 0);
    assert(again.cut_messages == 0 && again.messages == whole.messages && again.commands == whole.commands);
    return 0;
}
