#include "broker/doors/mcp/answers/structured.h"

#include "base/clip.h"
#include "base/json.h"

#include <string.h>

/* Arrays and nested objects are cut once this many times the limit on one string has been copied. */
#define STRINGS_PER_REPLY 4
#define BYTES_PER_VALUE 8

struct copier {
    size_t text_bytes, copied;
    bool cut;
};

static bool is_binary(const json_t *object, const char *key)
{
    const char *kind = json_get_text(object, "kind");
    return strcmp(key, "png") == 0 || strcmp(key, "jpeg") == 0 || strcmp(key, "pdf") == 0 ||
           strncmp(key, "image/", strlen("image/")) == 0 ||
           (kind && strcmp(kind, "image") == 0 && strcmp(key, "content") == 0);
}

static bool is_full(struct copier *self)
{
    bool full = self->copied > STRINGS_PER_REPLY * self->text_bytes;
    self->cut |= full;
    return full;
}

static json_t *copy_value(struct copier *self, json_t *value, int depth);

static json_t *copy_object(struct copier *self, json_t *object, int depth)
{
    json_t *copy = json_object(), *member;
    const char *key;
    json_object_foreach (object, key, member) {
        /* The reply's own fields, and those of its error and its results, are few and always kept. */
        if (depth > 2 && is_full(self))
            break;
        self->copied += strlen(key);
        if (!is_binary(object, key) && strlen(key) < self->text_bytes)
            json_object_set_new(copy, key, copy_value(self, member, depth + 1));
    }
    return copy;
}

static json_t *copy_value(struct copier *self, json_t *value, int depth)
{
    self->copied += BYTES_PER_VALUE;
    if (json_is_object(value))
        return copy_object(self, value, depth);
    if (json_is_array(value)) {
        json_t *copy = json_array();
        for (size_t i = 0; i < json_array_size(value) && !is_full(self); i++)
            json_array_append_new(copy, copy_value(self, json_array_get(value, i), depth + 1));
        return copy;
    }
    if (!json_is_string(value))
        return json_incref(value);
    auto_buffer struct buffer text = { 0 };
    self->cut |= clip_text(&text, json_string_value(value), json_string_length(value), self->text_bytes);
    self->copied += text.size;
    return json_bytes(buffer_text(&text), text.size);
}

json_t *structured_content(const json_t *reply, size_t text_bytes)
{
    struct copier copier = { .text_bytes = text_bytes };
    json_t *copy = copy_object(&copier, (json_t *)reply, 0);
    if (copier.cut)
        json_object_set_new(copy, "truncated", json_true());
    return copy;
}
