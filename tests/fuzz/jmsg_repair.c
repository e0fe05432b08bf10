/* Repair gives valid UTF-8, changes nothing a second time, and leaves alone whatever jansson already accepts. */
#include "base/utf8.h"
#include "jmsg/repair.h"

#include <assert.h>
#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    const char *data = (const char *)bytes;
    struct error err;
    auto_buffer struct buffer once = { 0 };
    auto_buffer struct buffer twice = { 0 };
    if (jmsg_repair(&once, data, size, JMSG_MAX_VALUES, &err) < 0)
        return 0;
    assert(utf8_valid_prefix(buffer_text(&once), once.size) == once.size);

    size_t flags = JSON_ALLOW_NUL | JSON_DECODE_ANY;
    json_auto_t *repaired = json_loadb(buffer_text(&once), once.size, flags, NULL);
    json_auto_t *original = memchr(data, '\0', size) ? NULL : json_loadb(data, size, flags, NULL);
    assert(!original || json_equal(original, repaired) || strstr(once.data, JMSG_TOO_DEEP));
    if (repaired) {
        assert(jmsg_repair(&twice, once.data, once.size, JMSG_MAX_VALUES, &err) == 0);
        assert(twice.size == once.size && memcmp(twice.data, once.data, once.size) == 0);
    }
    return 0;
}
