#include "broker/doors/mcp/settings.h"

#include "base/json.h"

// clang-format off
const struct field mcp_settings[] = {
    { .name = "text_bytes", .type = FIELD_INTEGER, .min = 4096, .max = 4 << 20, .fallback = "16000",
      .help = "The text of one tool result. A page of read_file has 2,000 bytes less." },
    { .name = "error_text_bytes", .type = FIELD_INTEGER, .min = 4096, .max = 4 << 20, .fallback = "10500",
      .help = "The same for a failure, which some clients cut sooner, losing the traceback at its end." },
    { .name = "image_side", .type = FIELD_INTEGER, .min = 16, .max = 8000, .fallback = "1568",
      .help = "An image's longer side, in pixels." },
    { .name = "image_bytes", .type = FIELD_INTEGER, .min = 1024, .max = 16 << 20, .fallback = "690000",
      .help = "All images of a result, before base64. The default keeps a result under 1,000,000 bytes." },
    { .name = "image_count", .type = FIELD_INTEGER, .min = 0, .max = 256, .fallback = "20",
      .help = "Images in one result; 0 suits a model that takes only text." },
    { 0 },
};
// clang-format on

struct answer_limits answer_limits_from(const json_t *settings)
{
    return (struct answer_limits){
        .text_bytes = (size_t)json_get_integer(settings, "text_bytes", 0),
        .error_text_bytes = (size_t)json_get_integer(settings, "error_text_bytes", 0),
        .image_side = (size_t)json_get_integer(settings, "image_side", 0),
        .image_bytes = (size_t)json_get_integer(settings, "image_bytes", 0),
        .image_count = (size_t)json_get_integer(settings, "image_count", 0),
    };
}
