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
    char digest[SHA256_HEX_SIZE];
    struct build build;
    size_t bytes;
    uint64_t made_ms;
};

struct shelf {
    struct list link;
    char *key_id;
    struct list entries; /* The least recently used first. */
    struct map by_digest;
    size_t bytes;
};

struct build_cache {
    struct list shelves;
    size_t max_bytes;
};

static void describe_list(struct buffer *out, const struct strings *list)
{
    buffer_printf(out, "%zu ", list->count);
    for (size_t i = 0; i < list->count; i++)
        buffer_append(out, list->items[i], strlen(list->items[i]) + 1);
}

void build_digest(char out[SHA256_HEX_SIZE], const struct stage_plan *plan, const struct file_set *files)
{
    const struct stage_limits *limits = &plan->limits;
    auto_buffer struct buffer text = { 0 };
    /* A profile is told by its address, so that one which is configured anew starts afresh. */
    buffer_printf(&text, "%p %s %" PRIu64 " %" PRIu64 " %" PRId64 " %" PRId64 " %" PRId64 " %d %zu ",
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

static void drop(struct shelf *self, struct entry *entry)
{
    list_remove(&entry->link);
    map_remove(&self->by_digest, entry->digest);
    self->bytes -= entry->bytes;
    file_set_unref(&entry->build.files);
    json_decref(entry->build.reply);
    free(entry);
}

static bool is_stale(const struct entry *self)
{
    return clock_monotonic_ms() - self->made_ms > MAX_AGE_MS;
}

static struct shelf *shelf_of(struct build_cache *self, const char *key_id)
{
    list_each (shelf, &self->shelves, struct shelf, link)
        if (strcmp(shelf->key_id, key_id) == 0)
            return shelf;
    struct shelf *shelf = xnew(struct shelf);
    shelf->key_id = xstrdup(key_id);
    list_init(&shelf->entries);
    list_append(&self->shelves, &shelf->link);
    return shelf;
}

static void shelf_free(struct shelf *self)
{
    list_each (entry, &self->entries, struct entry, link)
        drop(self, entry);
    list_remove(&self->link);
    map_free(&self->by_digest, NULL);
    free(self->key_id);
    free(self);
}

/* A key that has gone quiet would otherwise keep its memory for good. */
static void drop_unused(struct build_cache *self)
{
    list_each (shelf, &self->shelves, struct shelf, link) {
        list_each (oldest, &shelf->entries, struct entry, link) {
            if (!is_stale(oldest))
                break;
            drop(shelf, oldest);
        }
        if (shelf->bytes == 0)
            shelf_free(shelf);
    }
}

struct build_cache *build_cache_new(size_t max_bytes)
{
    struct build_cache *self = xnew(struct build_cache);
    list_init(&self->shelves);
    self->max_bytes = max_bytes;
    return self;
}

void build_cache_destroy(struct build_cache **self)
{
    auto_free struct build_cache *cache = take_ptr(self);
    if (!cache)
        return;
    list_each (shelf, &cache->shelves, struct shelf, link)
        shelf_free(shelf);
}

const struct build *build_cache_find(struct build_cache *self, const char *key_id, const char *digest)
{
    drop_unused(self);
    struct shelf *shelf = shelf_of(self, key_id);
    struct entry *entry = map_get(&shelf->by_digest, digest);
    if (entry && is_stale(entry))
        drop(shelf, take_ptr(&entry));
    if (!entry)
        return NULL;
    list_remove(&entry->link);
    list_append(&shelf->entries, &entry->link);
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

void build_cache_add(struct build_cache *self, const char *key_id, const char *digest, struct build build)
{
    struct shelf *shelf = shelf_of(self, key_id);
    size_t bytes = weigh(build);
    struct entry *earlier = map_get(&shelf->by_digest, digest);
    if (earlier)
        drop(shelf, earlier);
    if (bytes > self->max_bytes / 2)
        return;
    list_each (oldest, &shelf->entries, struct entry, link) {
        if (shelf->bytes + bytes <= self->max_bytes)
            break;
        drop(shelf, oldest);
    }
    struct entry *entry = xnew(struct entry);
    *entry = (struct entry){ .build = { file_set_ref(build.files), json_incref(build.reply) },
                             .bytes = bytes,
                             .made_ms = clock_monotonic_ms() };
    memcpy(entry->digest, digest, SHA256_HEX_SIZE);
    list_append(&shelf->entries, &entry->link);
    map_put(&shelf->by_digest, digest, entry);
    shelf->bytes += bytes;
}
