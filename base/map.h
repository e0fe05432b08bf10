/* map.h: a hash table from strings to pointers. A zeroed struct is empty. Keys are copied; values are borrowed. */
#pragma once

#include <stddef.h>

struct map {
    struct map_entry **buckets;
    size_t bucket_count;
    size_t count;
};

/* NULL if absent. */
void *map_get(const struct map *self, const char *key);
/* Adds or replaces. */
void map_put(struct map *self, const char *key, void *value);
/* Returns the value that was there, or NULL. */
void *map_remove(struct map *self, const char *key);
/* Calls `free_value` (may be NULL) on each value and leaves the map empty. */
void map_free(struct map *self, void (*free_value)(void *));
