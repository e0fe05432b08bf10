#include "broker/jobs/build_cache.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/list.h"
#include "base/map.h"
#include "base/memory.h"

#include <inttypes.h>
#include <string.h>

/* A compile also depends on the host's toolchain and the profile's mounts, which may change under a running broker. */
#define MAX_AGE_MS (UINT64_C(3600) * 1000)

struct entry {
    struct list link;
    char key[SHA256_HEX_SIZE];
    struct build build;
    size_t bytes;
    uint64_t made_ms;
};

struct build_cache {
    struct list entries; /* The least recently used first. */
    struct map by_key;
    size_t bytes, max_bytes;
};

static void describe_list(struct buffer *out, const struct strings *list)
{
    buffer_printf(out, "%zu ", list->count);
    for (size_t i = 0; i < list->count; i++)
        buffer_append(out, list->items[i], strlen(list->items[i]) + 1);
}

void build_cache_key(char out[SHA256_HEX_SIZE], const char *key_id, const struct stage_plan *plan,
                     const struct file_set *files)
{
    const struct stage_limits *limits = &plan->limits;
    auto_buffer struct buffer text = { 0 };
    /* A profile is told by its address, so that one which is configured anew starts afresh. */
    buffer_printf(&text, "%s %p %s %" PRIu64 " %" PRIu64 " %" PRId64 " %" PRId64 " %" PRId64 " %d %zu ", key_id,
                  (const void *)plan->profile, json_get_text(plan->row, "name"), limits->wall_ms, limits->cpu_ms,
                  limits->jail.memory_mb, limits->jail.disk_mb, limits->jail.processes, plan->overflow_kills[0],
                  plan->command_count);
    for (size_t i = 0; i < plan->command_count; i++)
        describe_list(&text, &plan->commands[i]);
    describe_list(&text, &plan->env);
    for (size_t i = 0; i < files->count; i++) {
        sha256_hex(out, files->files[i].data, files->files[i].size);
        buffer_append_text(&text, out);
        buffer_append(&text, files->files[i].path, strlen(files->files[i].path) + 1);
    }
    sha256_hex(out, text.data, text.size);
}

static void drop(struct build_cache *self, struct entry *entry)
{
    list_remove(&entry->link);
    map_remove(&self->by_key, entry->key);
    self->bytes -= entry->bytes;
    file_set_unref(&entry->build.files);
    json_decref(entry->build.reply);
    free(entry);
}

struct build_cache *build_cache_new(size_t max_bytes)
{
    struct build_cache *self = xnew(struct build_cache);
    list_init(&self->entries);
    self->max_bytes = max_bytes;
    return self;
}

void build_cache_destroy(struct build_cache **self)
{
    auto_free struct build_cache *cache = take_ptr(self);
    if (!cache)
        return;
    list_each (entry, &cache->entries, struct entry, link)
        drop(cache, entry);
    map_free(&cache->by_key, NULL);
}

const struct build *build_cache_find(struct build_cache *self, const char *key)
{
    struct entry *entry = map_get(&self->by_key, key);
    if (entry && clock_monotonic_ms() - entry->made_ms > MAX_AGE_MS)
        drop(self, take_ptr(&entry));
    if (!entry)
        return NULL;
    list_remove(&entry->link);
    list_append(&self->entries, &entry->link);
    return &entry->build;
}

static size_t weigh(struct build build)
{
    size_t bytes = sizeof(struct entry) + json_weight(build.reply) + build.files->bytes;
    for (size_t i = 0; i < build.files->count; i++) {
        const struct held_file *file = &build.files->files[i];
        bytes += sizeof *file + strlen(file->path) + (S_ISLNK(file->mode) ? strlen(file->data) : 0);
    }
    return bytes;
}

void build_cache_add(struct build_cache *self, const char *key, struct build build)
{
    size_t bytes = weigh(build);
    struct entry *earlier = map_get(&self->by_key, key);
    if (earlier)
        drop(self, earlier);
    if (bytes > self->max_bytes / 2)
        return;
    list_each (oldest, &self->entries, struct entry, link) {
        if (self->bytes + bytes <= self->max_bytes)
            break;
        drop(self, oldest);
    }
    struct entry *entry = xnew(struct entry);
    *entry = (struct entry){ .build = { file_set_ref(build.files), json_incref(build.reply) },
                             .bytes = bytes,
                             .made_ms = clock_monotonic_ms() };
    memcpy(entry->key, key, SHA256_HEX_SIZE);
    list_append(&self->entries, &entry->link);
    map_put(&self->by_key, key, entry);
    self->bytes += bytes;
}
