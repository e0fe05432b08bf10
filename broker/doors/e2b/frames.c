#include "broker/doors/e2b/frames.h"

#include <arpa/inet.h>
#include <string.h>

#define HEADER_SIZE 5

enum frame_status frame_parse(const char *data, size_t size, size_t limit, struct frame *out)
{
    if (size < HEADER_SIZE)
        return FRAME_PARTIAL;
    uint32_t announced = 0;
    memcpy(&announced, data + 1, sizeof announced);
    size_t message_size = ntohl(announced);
    if (message_size > limit)
        return FRAME_TOO_LARGE;
    if (message_size > size - HEADER_SIZE)
        return FRAME_PARTIAL;
    *out = (struct frame){
        .flags = (uint8_t)data[0],
        .data = data + HEADER_SIZE,
        .size = message_size,
        .total_size = HEADER_SIZE + message_size,
    };
    return FRAME_WHOLE;
}

void frame_append_header(struct buffer *out, uint8_t flags, size_t size)
{
    uint32_t announced = htonl((uint32_t)size);
    buffer_append(out, &flags, 1);
    buffer_append(out, &announced, sizeof announced);
}

void frame_append(struct buffer *out, uint8_t flags, const char *message, size_t size)
{
    frame_append_header(out, flags, size);
    buffer_append(out, message, size);
}
