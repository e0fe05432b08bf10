#include "broker/activity/feed.h"

#include "base/memory.h"

#include <string.h>

struct feed {
    struct list readers;
};

struct feed *feed_new(void)
{
    struct feed *self = xnew(struct feed);
    list_init(&self->readers);
    return self;
}

void feed_destroy(struct feed **self)
{
    free(take_ptr(self));
}

void feed_add_reader(struct feed *self, struct feed_reader *reader)
{
    list_append(&self->readers, &reader->link);
}

static bool is_for_key(const struct feed_reader *reader, const char *key_id)
{
    return reader->key_id && key_id ? strcmp(reader->key_id, key_id) == 0 : reader->key_id == key_id;
}

size_t feed_count_readers(const struct feed *self, const char *key_id)
{
    size_t count = 0;
    list_each (reader, &self->readers, struct feed_reader, link)
        count += is_for_key(reader, key_id);
    return count;
}

bool feed_is_read(const struct feed *self)
{
    return !list_empty(&self->readers);
}

void feed_publish(struct feed *self, const char *key_id, json_t *event)
{
    list_each (reader, &self->readers, struct feed_reader, link) {
        if (!reader->key_id || is_for_key(reader, key_id))
            reader->hear(reader, event);
    }
    json_decref(event);
}
