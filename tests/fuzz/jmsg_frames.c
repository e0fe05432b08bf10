/* Each line is a frame. The frame after the delimiter is replaced by the right signature if it reads "sign", since
 * code in a kernel knows the key. What decodes must survive encoding and decoding again. */
#include "jmsg/wire.h"

#include <assert.h>
#include <stdint.h>
#include <string.h>

#define KEY "key"
#define MAX_FRAMES 32

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct jmsg_frame frames[MAX_FRAMES];
    size_t count = 0;
    for (size_t start = 0; start < size && count < MAX_FRAMES; start += frames[count++].size + 1) {
        const uint8_t *end = memchr(data + start, '\n', size - start);
        frames[count] = (struct jmsg_frame){ data + start, (end ? (size_t)(end - data) : size) - start };
    }
    char signature[JMSG_SIGNATURE_SIZE];
    size_t at = jmsg_find_delimiter(frames, count) + 1;
    bool signs = at + JMSG_PART_COUNT < count && frames[at].size == 4 && memcmp(frames[at].data, "sign", 4) == 0;
    if (signs) {
        jmsg_sign(signature, KEY, frames + at + 1);
        frames[at] = (struct jmsg_frame){ signature, strlen(signature) };
    }

    struct error err;
    auto_jmsg struct jmsg *message = jmsg_decode(frames, count, KEY, &err);
    if (!message)
        return 0;
    auto_jmsg_wire struct jmsg_wire wire = { 0 };
    jmsg_encode(message, KEY, &wire);
    auto_jmsg struct jmsg *again = jmsg_decode(wire.frames, wire.count, KEY, &err);
    assert(again || err.kind == ERR_TOO_LARGE);
    assert(!again || (json_equal(again->content, message->content) && again->buffer_count == message->buffer_count));
    return 0;
}
