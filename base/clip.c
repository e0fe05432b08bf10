#include "base/clip.h"

#include "base/utf8.h"

static size_t tail_limit(const struct clip *self)
{
    return self->limit - self->head.size;
}

void clip_append(struct clip *self, const char *text, size_t size)
{
    if (size == 0)
        return;
    bool head_is_open = self->total == self->head.size;
    size_t used = head_is_open ? utf8_floor(text, size, self->limit / 2 - self->head.size) : 0;
    buffer_append(&self->head, text, used);
    self->total += size;

    size_t keep = tail_limit(self);
    if (size - used > keep) {
        used = utf8_ceil(text, size, size - keep);
        buffer_resize(&self->tail, 0);
    } else if (self->tail.size + size - used > 2 * keep) {
        /* Trimming only at twice the size keeps the cost of many small appends linear. */
        size_t excess = self->tail.size + size - used - keep;
        buffer_consume(&self->tail, utf8_ceil(self->tail.data, self->tail.size, excess));
    }
    if (used < size)
        buffer_append(&self->tail, text + used, size - used);
}

bool clip_truncated(const struct clip *self)
{
    return self->total > self->limit;
}

void clip_render(const struct clip *self, struct buffer *out)
{
    const struct buffer *tail = &self->tail;
    size_t keep = tail_limit(self);
    size_t from = tail->size > keep ? utf8_ceil(tail->data, tail->size, tail->size - keep) : 0;
    buffer_append(out, self->head.data, self->head.size);
    if (clip_truncated(self))
        buffer_printf(out, CLIP_OMISSION, self->total - self->head.size - tail->size + from);
    buffer_append(out, buffer_text(tail) + from, tail->size - from);
}

json_t *clip_json(const struct clip *self)
{
    auto_buffer struct buffer text = { 0 };
    clip_render(self, &text);
    return json_stringn_nocheck(buffer_text(&text), text.size);
}

/* Reads from `part`, which holds the whole text's bytes from `start` on. */
static uint64_t read_part(const struct buffer *part, uint64_t start, uint64_t offset, size_t max, struct buffer *out)
{
    size_t from = utf8_ceil(part->data, part->size, (size_t)(offset - start));
    size_t to = max < part->size - from ? utf8_floor(part->data, part->size, from + max) : part->size;
    buffer_append(out, buffer_text(part) + from, to - from);
    return start + to;
}

uint64_t clip_read(const struct clip *self, uint64_t offset, size_t max, struct buffer *out, bool *skipped)
{
    uint64_t tail_start = self->total - self->tail.size;
    size_t before = out->size;
    if (offset >= self->total)
        return self->total;
    if (offset < self->head.size)
        offset = read_part(&self->head, 0, offset, max, out);
    if (offset < self->head.size)
        return offset;
    if (offset < tail_start) {
        /* One read never joins two texts that were apart. */
        if (out->size > before)
            return offset;
        *skipped = true;
        offset = tail_start;
    }
    return read_part(&self->tail, tail_start, offset, max - (out->size - before), out);
}

void clip_free(struct clip *self)
{
    buffer_free(&self->head);
    buffer_free(&self->tail);
    self->total = 0;
}

bool clip_text(struct buffer *out, const char *text, size_t size, size_t limit)
{
    __attribute__((cleanup(clip_free))) struct clip clip = { .limit = limit };
    clip_append(&clip, text, size);
    clip_render(&clip, out);
    return clip_truncated(&clip);
}
