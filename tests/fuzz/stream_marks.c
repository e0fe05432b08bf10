/* mark_find must find the first mark, and must never pass part of one off as output, wherever a read ends. */
#include "kernel_mgr/output/stream_marks.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define TAG "0123456789abcdef"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool is_mark(const char *at, size_t size)
{
    return size >= MARK_BYTES && memcmp(at, "\033_" TAG, 18) == 0 && memcmp(at + 30, "\033\\", 2) == 0 &&
           strspn(at + 18, "0123456789abcdef") == 12;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    struct mark_search found = mark_find(text, size, TAG);
    assert(found.offset <= size && (found.match == MARK_NONE) == (found.offset == size));
    for (size_t i = 0; i < found.offset; i++)
        assert(!is_mark(text + i, size - i));
    if (found.match == MARK_PARTIAL)
        assert(size - found.offset < MARK_BYTES);
    if (found.match != MARK_WHOLE)
        return 0;

    char expected[MARK_BYTES + 8];
    snprintf(expected, sizeof expected, "\033_" TAG "%012" PRIx64 "\033\\", found.number);
    assert(memcmp(text + found.offset, expected, MARK_BYTES) == 0);
    for (size_t cut = 1; cut < MARK_BYTES; cut++) {
        struct mark_search early = mark_find(text, found.offset + cut, TAG);
        assert(early.match == MARK_PARTIAL && early.offset <= found.offset);
    }
    return 0;
}
