#include "base/string_list.h"

#include "base/memory.h"

#include <string.h>

static void add_owned(struct strings *self, char *text)
{
    /* The room doubles at 0, 1, 3, 7... so that a long list is not copied for each item. */
    if ((self->count & (self->count + 1)) == 0)
        self->items = xrealloc(self->items, (2 * self->count + 2) * sizeof(*self->items));
    self->items[self->count++] = text;
    self->items[self->count] = NULL;
}

void strings_add(struct strings *self, const char *text)
{
    add_owned(self, xstrdup(text));
}

void strings_addf(struct strings *self, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add_owned(self, xvasprintf(format, args));
    va_end(args);
}

bool strings_contain(const struct strings *self, const char *text)
{
    for (size_t i = 0; i < self->count; i++) {
        if (strcmp(self->items[i], text) == 0)
            return true;
    }
    return false;
}

void strings_free(struct strings *self)
{
    for (size_t i = 0; i < self->count; i++)
        free(self->items[i]);
    free(self->items);
    *self = (struct strings){ 0 };
}
