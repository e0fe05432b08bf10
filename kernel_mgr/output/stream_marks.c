#include "kernel_mgr/output/stream_marks.h"

#include <string.h>

#define ESCAPE '\033'
enum { TAG_START = 2, NUMBER_START = TAG_START + MARK_TAG_BYTES, NUMBER_END = MARK_BYTES - 2 };

static int hex_value(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    return digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

static enum mark_match match_at(const char *data, size_t size, const char *tag, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < MARK_BYTES; i++) {
        if (i == size)
            return MARK_PARTIAL;
        bool fits;
        if (i < TAG_START) {
            fits = data[i] == "\033_"[i];
        } else if (i < NUMBER_START) {
            fits = data[i] == tag[i - TAG_START];
        } else if (i < NUMBER_END) {
            int value = hex_value(data[i]);
            fits = value >= 0;
            *number = *number << 4 | ((unsigned)value & 0xF);
        } else {
            fits = data[i] == "\033\\"[i - NUMBER_END];
        }
        if (!fits)
            return MARK_NONE;
    }
    return MARK_WHOLE;
}

struct mark_search mark_find(const char *data, size_t size, const char tag[MARK_TAG_BYTES])
{
    for (size_t offset = 0; offset < size; offset++) {
        const char *escape = memchr(data + offset, ESCAPE, size - offset);
        if (!escape)
            break;
        offset = (size_t)(escape - data);
        struct mark_search search = { .offset = offset };
        search.match = match_at(escape, size - offset, tag, &search.number);
        if (search.match != MARK_NONE)
            return search;
    }
    return (struct mark_search){ .match = MARK_NONE, .offset = size };
}
