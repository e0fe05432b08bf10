#include "base/map.h"

#include "base/memory.h"

#include <stdint.h>
#include <string.h>

struct map_entry {
    struct map_entry *next;
    void *value;
    char key[];
};

/* FNV-1a, started from the table's address so that clients cannot prepare keys that collide. */
static struct map_entry **bucket_of(const struct map *self, const char *key)
{
    uint64_t hash = 0xcbf29ce484222325 ^ (uintptr_t)self->buckets;
    for (; *key; key++)
        hash = (hash ^ (unsigned char)*key) * 0x100000001b3;
    return &self->buckets[(hash ^ hash >> 32) % self->bucket_count];
}

static struct map_entry **link_to(const struct map *self, const char *key)
{
    struct map_entry **link = bucket_of(self, key);
    while (*link && strcmp((*link)->key, key) != 0)
        link = &(*link)->next;
    return link;
}

static void grow(struct map *self)
{
    struct map old = *self;
    self->bucket_count = old.bucket_count ? old.bucket_count * 2 : 8;
    self->buckets = xcalloc(self->bucket_count, sizeof(*self->buckets));
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (struct map_entry *entry = old.buckets[i], *next = NULL; entry; entry = next) {
            next = entry->next;
            struct map_entry **bucket = bucket_of(self, entry->key);
            entry->next = *bucket;
            *bucket = entry;
        }
    }
    free(old.buckets);
}

void *map_get(const struct map *self, const char *key)
{
    const struct map_entry *entry = self->count ? *link_to(self, key) : NULL;
    return entry ? entry->value : NULL;
}

void map_put(struct map *self, const char *key, void *value)
{
    if (self->count >= self->bucket_count)
        grow(self);
    struct map_entry **link = link_to(self, key);
    if (!*link) {
        size_t size = strlen(key) + 1;
        *link = xcalloc(1, sizeof(**link) + size);
        memcpy((*link)->key, key, size);
        self->count++;
    }
    (*link)->value = value;
}

void *map_remove(struct map *self, const char *key)
{
    if (self->count == 0)
        return NULL;
    struct map_entry **link = link_to(self, key);
    auto_free struct map_entry *entry = *link;
    if (!entry)
        return NULL;
    *link = entry->next;
    self->count--;
    return entry->value;
}

void map_free(struct map *self, void (*free_value)(void *))
{
    struct map old = *self;
    *self = (struct map){ 0 };
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (struct map_entry *entry = old.buckets[i], *next = NULL; entry; entry = next) {
            next = entry->next;
            if (free_value)
                free_value(entry->value);
            free(entry);
        }
    }
    free(old.buckets);
}
