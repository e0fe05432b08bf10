#include "broker/ops/fields.h"

#include "base/json.h"
#include "base/memory.h"

#include <string.h>

#define CURSOR_MARK "after-"

int check_cursor(const json_t *value, struct error *err)
{
    if (strncmp(json_string_value(value), CURSOR_MARK, strlen(CURSOR_MARK)) != 0)
        return error_set(err, ERR_INVALID, "is not the next_cursor of a list");
    return 0;
}

json_t *cursor_at(const char *position)
{
    return json_textf(CURSOR_MARK "%s", position);
}

const char *cursor_position(const json_t *args)
{
    const char *cursor = json_get_text(args, "cursor");
    return cursor ? cursor + strlen(CURSOR_MARK) : NULL;
}

struct keyed {
    const char *key;
    json_t *item;
};

static int by_key(const void *a, const void *b)
{
    return strcmp(((const struct keyed *)a)->key, ((const struct keyed *)b)->key);
}

json_t *page_of(const json_t *items, const char *list_name, const char *sort_key, const json_t *args)
{
    const char *cursor = cursor_position(args);
    size_t limit = (size_t)json_get_integer(args, "limit", 100), count = 0;
    auto_free struct keyed *after = xcalloc(json_array_size(items), sizeof(*after));
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        const char *key = json_get_text(item, sort_key);
        if (key && (!cursor || strcmp(key, cursor) > 0))
            after[count++] = (struct keyed){ key, item };
    }
    qsort(after, count, sizeof(*after), by_key);
    json_t *page = json_array();
    for (size_t i = 0; i < count && i < limit; i++)
        json_array_append(page, after[i].item);
    return json_pack("{so so?}", list_name, page, "next_cursor",
                     count > limit ? cursor_at(after[limit - 1].key) : NULL);
}
