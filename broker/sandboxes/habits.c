#include "broker/sandboxes/habits.h"

#include "base/events.h"
#include "base/memory.h"
#include "broker/languages/languages.h"
#include "broker/sandboxes/pool.h"

#include <string.h>

#define MAX_LANGUAGES 3
#define FORGET_AFTER_MS ((uint64_t)30 * 60 * 1000)
/* Each sandbox that is taken for other work wastes the start of those kernels. */
#define MAX_TAKEN_IN_VAIN 4

/* A pool cannot be destroyed while the loop runs, so a forgotten habit waits for the next key. */
struct habit {
    struct list link;
    char *key_id;      /* NULL once forgotten. */
    json_t *languages; /* The oldest first. */
    struct pool *pool;
    struct timer *expiry;
    unsigned taken_since_use;
};

struct habits {
    struct broker *broker;
    const struct profile *profile;
    json_t *common_languages;
    size_t max_keys;
    struct list all;
};

static void forget(void *arg)
{
    struct habit *habit = arg;
    free(take_ptr(&habit->key_id));
    json_array_clear(habit->languages);
    timer_stop(habit->expiry);
    pool_resize(habit->pool, 0);
}

static struct habit *find(const struct habits *self, const char *key_id)
{
    list_each (habit, &self->all, struct habit, link) {
        if (habit->key_id && strcmp(habit->key_id, key_id) == 0)
            return habit;
    }
    return NULL;
}

static struct habit *find_room(struct habits *self)
{
    size_t in_use = 0;
    struct habit *vacant = NULL;
    list_each (habit, &self->all, struct habit, link) {
        in_use += habit->key_id != NULL;
        vacant = habit->key_id ? vacant : habit;
    }
    if (in_use >= self->max_keys)
        return NULL;
    if (vacant)
        return vacant;
    struct habit *habit = xnew(struct habit);
    *habit = (struct habit){ .languages = json_array(),
                             .pool = pool_new(self->broker),
                             .expiry = timer_new(self->broker->loop, forget, habit) };
    list_append(&self->all, &habit->link);
    return habit;
}

static bool lists(const struct habits *self, const json_t *names, const char *language)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *listed =
            languages_canonical_name(self->broker->languages, json_string_value(json_array_get(names, i)));
        if (listed && strcmp(listed, language) == 0)
            return true;
    }
    return false;
}

static void add_language(const struct habits *self, struct habit *habit, const char *language)
{
    if (json_array_size(habit->languages) == MAX_LANGUAGES)
        json_array_remove(habit->languages, 0);
    json_array_append_new(habit->languages, json_string(language));
    json_auto_t *all = json_copy(habit->languages);
    json_array_extend(all, self->common_languages);
    pool_set_kind(habit->pool, self->profile, all);
    pool_resize(habit->pool, 1);
}

void habits_note(struct habits *self, const char *key_id, const char *language)
{
    struct habit *habit = find(self, key_id);
    if (lists(self, self->common_languages, language) || !(habit || (habit = find_room(self))))
        return;
    if (!habit->key_id)
        habit->key_id = xstrdup(key_id);
    habit->taken_since_use = 0;
    timer_start(habit->expiry, FORGET_AFTER_MS);
    if (!lists(self, habit->languages, language))
        add_language(self, habit, language);
}

struct sandbox *habits_take(struct habits *self, const char *key_id)
{
    struct habit *habit = find(self, key_id);
    struct sandbox *sandbox = habit ? pool_take_ready(habit->pool) : NULL;
    if (sandbox && ++habit->taken_since_use == MAX_TAKEN_IN_VAIN)
        forget(habit);
    return sandbox;
}

size_t habits_ready_count(const struct habits *self)
{
    size_t count = 0;
    list_each (habit, &self->all, struct habit, link)
        count += pool_count(habit->pool);
    return count;
}

struct habits *habits_new(struct broker *broker)
{
    struct habits *self = xnew(struct habits);
    self->broker = broker;
    list_init(&self->all);
    return self;
}

void habits_forget(struct habits *self, const char *key_id)
{
    list_each (habit, &self->all, struct habit, link) {
        if (habit->key_id && (!key_id || strcmp(habit->key_id, key_id) == 0))
            forget(habit);
    }
}

void habits_stop(struct habits *self)
{
    self->max_keys = 0;
    habits_forget(self, NULL);
}

void habits_configure(struct habits *self, const struct profile *profile, const json_t *languages, size_t max_keys)
{
    if (profile == self->profile && json_equal(languages, self->common_languages) && max_keys == self->max_keys)
        return;
    habits_stop(self);
    json_decref(self->common_languages);
    self->common_languages = json_deep_copy(languages);
    self->profile = profile;
    self->max_keys = max_keys;
}

void habits_destroy(struct habits **pointer)
{
    auto_free struct habits *self = take_ptr(pointer);
    if (!self)
        return;
    list_each (habit, &self->all, struct habit, link) {
        timer_destroy(&habit->expiry);
        pool_destroy(&habit->pool);
        json_decref(habit->languages);
        free(habit);
    }
    json_decref(self->common_languages);
}
