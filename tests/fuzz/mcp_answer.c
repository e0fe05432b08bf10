/* What a sandbox sends, on its way to a model: image headers, and replies of any shape. */
#include "base/json.h"
#include "broker/doors/mcp/answers/images.h"
#include "broker/doors/mcp/answers/render.h"
#include "broker/doors/mcp/answers/structured.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const operations[] = { "run_code", "get_task", "read_file", "search_files", "list_variables" };
    const struct answer_limits limits = { 4096, 4096, .image_side = 16, .image_bytes = 1024, .image_count = 2 };
    struct image_shape shape;
    if (image_measure(data, size, &shape))
        assert(shape.width > 0 && shape.height > 0);

    json_auto_t *reply = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    if (!json_is_object(reply))
        return 0;
    json_decref(structured_content(reply, limits.text_bytes));
    for (size_t i = 0; i < COUNT_OF(operations); i++) {
        struct answer answer;
        answer_init(&answer, limits);
        render_reply(&answer, operations[i], reply);
        json_decref(images_admit(&answer));
        json_auto_t *text = answer_text(&answer);
        assert(json_string_length(text) > 0 && json_string_length(text) <= limits.text_bytes);
        answer_free(&answer);
    }
    return 0;
}
