#include "broker/http/json_writer.h"

#include "base/json.h"
#include "base/memory.h"

/* An array or an object that is open. */
struct level {
    struct level *outer;
    json_t *container;
    size_t written_count;
    void *member; /* An object's next. */
};

struct json_writer {
    json_t *value;
    struct level *level; /* NULL before the first part, and after the last. */
};

static json_t *copy_containers(json_t *value)
{
    if (!json_is_array(value) && !json_is_object(value))
        return json_incref(value);
    json_t *copy = json_copy(value);
    for (size_t i = 0; i < json_array_size(copy); i++)
        json_array_set_new(copy, i, copy_containers(json_array_get(copy, i)));
    for (void *at = json_object_iter(copy); at; at = json_object_iter_next(copy, at))
        json_object_iter_set_new(copy, at, copy_containers(json_object_iter_value(at)));
    return copy;
}

struct json_writer *json_writer_new(const json_t *value)
{
    struct json_writer *self = xnew(struct json_writer);
    self->value = copy_containers((json_t *)value);
    return self;
}

static void leave_level(struct json_writer *self)
{
    auto_free struct level *left = self->level;
    self->level = left->outer;
}

void json_writer_destroy(struct json_writer **self)
{
    auto_free struct json_writer *writer = take_ptr(self);
    if (!writer)
        return;
    while (writer->level)
        leave_level(writer);
    json_decref(writer->value);
}

static void begin_value(struct json_writer *self, struct buffer *out, json_t *value)
{
    if (!json_is_array(value) && !json_is_object(value)) {
        json_append(out, value, 0);
        return;
    }
    buffer_append_text(out, json_is_array(value) ? "[" : "{");
    struct level *level = xnew(struct level);
    *level = (struct level){ .outer = self->level, .container = value, .member = json_object_iter(value) };
    self->level = level;
}

static void write_next(struct json_writer *self, struct buffer *out)
{
    struct level *level = self->level;
    json_t *next =
        level->member ? json_object_iter_value(level->member) : json_array_get(level->container, level->written_count);
    if (!next) {
        buffer_append_text(out, json_is_array(level->container) ? "]" : "}");
        leave_level(self);
        return;
    }
    if (level->written_count++ > 0)
        buffer_append_text(out, ",");
    if (level->member) {
        json_auto_t *name = json_text(json_object_iter_key(level->member));
        json_append(out, name, 0);
        buffer_append_text(out, ":");
        level->member = json_object_iter_next(level->container, level->member);
    }
    begin_value(self, out, next);
}

bool json_writer_write(struct json_writer *self, struct buffer *out, size_t size)
{
    if (!self->level)
        begin_value(self, out, self->value);
    while (self->level && out->size < size)
        write_next(self, out);
    return !self->level;
}
