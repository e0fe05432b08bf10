#include "broker/doors/mcp/answers/images.h"

#include "base/encoding.h"
#include "base/json.h"

#include <string.h>

static unsigned big_endian(const unsigned char *data, size_t size)
{
    unsigned value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | data[i];
    return value;
}

static bool measure_png(const unsigned char *data, size_t size, struct image_shape *shape)
{
    static const char start[] = "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", end[] = "IEND\xae\x42\x60\x82";
    const size_t start_size = sizeof start - 1, end_size = sizeof end - 1;
    if (size < start_size + 8 + end_size || memcmp(data, start, start_size) != 0 ||
        memcmp(data + size - end_size, end, end_size) != 0)
        return false;
    *shape =
        (struct image_shape){ "image/png", big_endian(data + start_size, 4), big_endian(data + start_size + 4, 4) };
    return true;
}

static bool measure_jpeg(const unsigned char *data, size_t size, struct image_shape *shape)
{
    enum { START = 0xFFD8, END = 0xFFD9, BASELINE_FRAME = 0xFFC0, PROGRESSIVE_FRAME = 0xFFC2, FRAME_HEADER_SIZE = 9 };
    if (size < 4 || big_endian(data, 2) != START || big_endian(data + size - 2, 2) != END)
        return false;
    for (size_t at = 2; at + FRAME_HEADER_SIZE <= size && data[at] == 0xFF; at += 2 + big_endian(data + at + 2, 2)) {
        unsigned marker = big_endian(data + at, 2);
        if (marker >= BASELINE_FRAME && marker <= PROGRESSIVE_FRAME) {
            *shape = (struct image_shape){ "image/jpeg", big_endian(data + at + 7, 2), big_endian(data + at + 5, 2) };
            return true;
        }
    }
    return false;
}

bool image_measure(const unsigned char *data, size_t size, struct image_shape *shape)
{
    return (measure_png(data, size, shape) || measure_jpeg(data, size, shape)) && shape->width && shape->height;
}

/* Returns a new block and lowers `*room`, or returns NULL. The type comes from the bytes, and not from their label. */
static json_t *block_for(const json_t *image, size_t max_side, size_t *room)
{
    const json_t *text = json_object_get(image, "data");
    auto_buffer struct buffer bytes = { 0 };
    struct image_shape shape;
    if (!json_is_string(text) || json_string_length(text) / 2 > *room ||
        base64_decode(&bytes, json_string_value(text), json_string_length(text)) < 0 || bytes.size > *room ||
        !image_measure((const unsigned char *)buffer_text(&bytes), bytes.size, &shape) || shape.width > max_side ||
        shape.height > max_side)
        return NULL;
    *room -= bytes.size;
    /* Kernels may wrap their base64 in lines, which clients refuse. */
    auto_buffer struct buffer plain = { 0 };
    base64_encode(&plain, bytes.data, bytes.size);
    return json_pack("{ss so ss}", "type", "image", "data", json_stringn_nocheck(plain.data, plain.size), "mimeType",
                     shape.media_type);
}

/* `number` counts the images that are shown. */
static void list_if_scaled(struct buffer *list, json_t *image, size_t number)
{
    int width, height, full_width, full_height;
    if (json_unpack(image, "{si si s[ii]}", "width", &width, "height", &height, "scaled_from", &full_width,
                    &full_height) == 0)
        buffer_printf(list, "%simage %zu from %dx%d to %dx%d", list->size ? ", " : "", number, full_width, full_height,
                      width, height);
}

static json_t *blocks_for(const struct answer *answer, struct buffer *scaled)
{
    const json_t *images = answer->images;
    json_t *blocks = json_array();
    size_t room = answer->limits.image_bytes;
    for (size_t i = 0; i < json_array_size(images) && i < answer->limits.image_count; i++) {
        json_t *block = block_for(json_array_get(images, i), answer->limits.image_side, &room);
        if (!block)
            continue;
        json_array_append_new(blocks, block);
        if (scaled)
            list_if_scaled(scaled, json_array_get(images, i), json_array_size(blocks));
    }
    return blocks;
}

bool images_fit(const struct answer *answer)
{
    json_auto_t *blocks = blocks_for(answer, NULL);
    return json_array_size(blocks) == json_array_size(answer->images);
}

json_t *images_admit(struct answer *answer)
{
    auto_buffer struct buffer scaled = { 0 };
    json_t *blocks = blocks_for(answer, &scaled);
    if (scaled.size > 0)
        answer_note(answer, "Scaled down to fit: %s. To see detail, show a crop.", scaled.data);
    size_t shown = json_array_size(blocks);
    size_t total = answer->image_count, most = answer->limits.image_count;
    size_t tried = total < most ? total : most;
    if (shown < tried)
        answer_note(answer, "%zu of %zu images are not shown: they are damaged or too large.", tried - shown, total);
    if (tried < total && most == 0)
        answer_note(answer, "Images are not shown here: print what you need to know of them.");
    else if (tried < total)
        answer_note(answer, "The last %zu of %zu images are not shown: a call shows at most %zu.", total - tried, total,
                    most);
    return blocks;
}
