/* Paging through any file must move on, give valid UTF-8 within the limit, and lose nothing of a valid text. */
#include "base/utf8.h"
#include "broker/ops/files/page.h"

#include <assert.h>
#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t input_size)
{
    if (input_size == 0)
        return 0;
    const char *data = (const char *)input + 1, *mime_type = NULL;
    size_t size = input_size - 1, max = 16U + input[0] % 32U;
    enum file_form form = file_form_of(data, size, &mime_type);
    if (form == FORM_IMAGE || form == FORM_BINARY)
        form = FORM_UTF8;
    auto_buffer struct buffer all = { 0 };
    for (size_t at = 0; at < size;) {
        size_t before = all.size, given = size - at < max + 4 ? size - at : max + 4;
        struct text_page page = text_page_decode(&all, form, data + at, given, at, max);
        assert(page.consumed > 0 && page.consumed <= given && all.size - before <= max);
        at += page.consumed;
    }
    assert(utf8_valid_prefix(buffer_text(&all), all.size) == all.size);
    size_t mark = utf8_bom_size(data, size);
    if (utf8_valid_prefix(data, size) == size)
        assert(all.size == size - mark && memcmp(buffer_text(&all), data + mark, all.size) == 0);
    return 0;
}
