#include "base/file_name.h"

#include "base/utf8.h"

#include <string.h>

#define MARK_SIZE (sizeof UTF8_REPLACEMENT - 1)

/* ASCII is never spelled, so no spelling hides a slash, a dot or a NUL. */
static bool starts_spelled_byte(const char *text)
{
    return strncmp(text, UTF8_REPLACEMENT, MARK_SIZE) == 0 && strspn(text + MARK_SIZE, "89ABCDEF") >= 1 &&
           strspn(text + MARK_SIZE, "0123456789ABCDEF") >= 2;
}

json_t *file_name_spell(const char *bytes)
{
    auto_buffer struct buffer text = { 0 };
    for (const char *end = bytes + strlen(bytes); bytes < end;) {
        const char *valid_end = bytes + utf8_valid_prefix(bytes, (size_t)(end - bytes));
        while (bytes < valid_end && !starts_spelled_byte(bytes))
            buffer_append(&text, bytes++, 1);
        if (bytes < end)
            buffer_printf(&text, UTF8_REPLACEMENT "%02X", (unsigned char)*bytes++);
    }
    return json_string(buffer_text(&text));
}

char *file_name_bytes(const char *spelling)
{
    struct buffer bytes = { 0 };
    while (*spelling) {
        if (!starts_spelled_byte(spelling)) {
            buffer_append(&bytes, spelling++, 1);
            continue;
        }
        char digits[] = { spelling[MARK_SIZE], spelling[MARK_SIZE + 1], '\0' };
        buffer_append(&bytes, &(unsigned char){ (unsigned char)strtoul(digits, NULL, 16) }, 1);
        spelling += MARK_SIZE + 2;
    }
    return buffer_take(&bytes);
}
