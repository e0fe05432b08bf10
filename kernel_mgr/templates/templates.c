#include "kernel_mgr/templates/templates.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "base/memory.h"

#include <string.h>

#define MAX_TEMPLATES 8
/* Kernels start cold for a while after a template has failed to start: longer each time, between these. */
#define FIRST_RETRY_MS 1000
#define LAST_RETRY_MS 60000
#define COLD_STARTS_BESIDE_TEMPLATE 2

enum entry_state { ENTRY_STARTING, ENTRY_READY, ENTRY_FAILED };

struct entry {
    struct list link;
    struct templates *owner;
    char *key;
    struct recipe recipe;
    enum entry_state state;
    struct template *template;
    struct timer *deadline;
    uint64_t failed_at_ms, retry_after_ms;
    unsigned cold_starts; /* Since it began to start. */
    struct list waiters;
};

struct template_waiter {
    struct list link;
    struct timer *timer;
    event_fn *done;
    void *arg;
};

struct templates {
    uv_loop_t *loop;
    struct spawner *spawner;
    enum templates_purpose purpose;
    const struct strings *preload;
    uint64_t start_timeout_ms;
    struct list entries; /* The least recently used first. */
    size_t count;
    struct list released_waiters;
};

static void waiter_free(struct template_waiter *self)
{
    list_remove(&self->link);
    timer_destroy(&self->timer);
    free(self);
}

static void on_waiter_due(void *arg)
{
    struct template_waiter waiter = *(struct template_waiter *)arg;
    waiter_free(arg);
    waiter.done(waiter.arg);
}

static void release_waiter(struct templates *self, struct template_waiter *waiter)
{
    list_remove(&waiter->link);
    list_append(&self->released_waiters, &waiter->link);
    timer_start(waiter->timer, 0);
}

static void settle(struct entry *self, enum entry_state state)
{
    self->state = state;
    timer_stop(self->deadline);
    list_each (waiter, &self->waiters, struct template_waiter, link)
        release_waiter(self->owner, waiter);
}

static void give_up(struct entry *self, const char *cause, const char *output)
{
    log_warning("template_failed", "python", self->recipe.spec.python, "cause", cause, "output", output, "effect",
                self->owner->purpose == TEMPLATES_FOR_JOBS ? "Python jobs start cold, which is slower"
                                                           : "kernels start cold, which is slower");
    template_destroy(&self->template);
    self->failed_at_ms = clock_monotonic_ms();
    self->retry_after_ms = self->retry_after_ms ? 4 * self->retry_after_ms : FIRST_RETRY_MS;
    if (self->retry_after_ms > LAST_RETRY_MS)
        self->retry_after_ms = LAST_RETRY_MS;
    settle(self, ENTRY_FAILED);
}

static void add_command(const struct templates *self, const struct recipe *recipe, struct strings *argv)
{
    const struct strings *preload = recipe->spec.preload.count ? &recipe->spec.preload : self->preload;
    strings_add(argv, recipe->spec.python);
    strings_add(argv, self->purpose == TEMPLATES_FOR_JOBS ? JOBS_LAUNCH_SCRIPT : LAUNCH_SCRIPT);
    if (self->purpose == TEMPLATES_FOR_KERNELS)
        strings_add(argv, "template");
    for (size_t i = 0; i < preload->count; i++)
        strings_add(argv, preload->items[i]);
}

static void on_ready(void *arg)
{
    struct entry *self = arg;
    log_info(self->owner->purpose == TEMPLATES_FOR_JOBS ? "job_template_ready" : "template_ready", "python",
             self->recipe.spec.python);
    self->retry_after_ms = 0;
    settle(self, ENTRY_READY);
}

static void start(struct entry *self);

static void on_died(void *arg, const struct error *err, const char *output)
{
    struct entry *self = arg;
    if (self->state != ENTRY_READY) {
        give_up(self, err->message, output);
        return;
    }
    log_warning("template_died", "python", self->recipe.spec.python, "cause", err->message, "output", output);
    template_destroy(&self->template);
    start(self);
}

static void on_deadline(void *arg)
{
    give_up(arg, "it was not ready in time", NULL);
}

static void start(struct entry *self)
{
    static const struct template_events events = { .ready = on_ready, .died = on_died };
    auto_strings struct strings argv = { 0 }, envp = { 0 };
    add_command(self->owner, &self->recipe, &argv);
    json_auto_t *env = recipe_shared_env(&self->recipe);
    env_to_strings(env, &envp);
    struct template_spec spec = { .argv = argv.items,
                                  .envp = envp.items,
                                  .mounts = self->recipe.jail.mounts,
                                  .mount_count = self->recipe.jail.mount_count };
    struct error err;
    self->state = ENTRY_STARTING;
    self->cold_starts = 0;
    self->template = template_new(self->owner->spawner, &spec, &events, self, &err);
    if (self->template)
        timer_start(self->deadline, self->owner->start_timeout_ms);
    else
        give_up(self, err.message, NULL);
}

static void entry_free(struct entry *self)
{
    settle(self, ENTRY_FAILED);
    list_remove(&self->link);
    self->owner->count--;
    template_destroy(&self->template);
    timer_destroy(&self->deadline);
    recipe_free(&self->recipe);
    free(self->key);
    free(self);
}

static void add_to_key(struct buffer *key, const char *text)
{
    buffer_printf(key, "%zu:%s", strlen(text), text);
}

/* The sandbox's limits are left out: each fork sets its own thread counts. */
static char *key_of(const struct templates *self, const struct recipe *recipe)
{
    auto_strings struct strings argv = { 0 }, envp = { 0 };
    add_command(self, recipe, &argv);
    env_to_strings(recipe->spec.env, &envp);
    struct buffer key = { 0 };
    buffer_printf(&key, "%zu %zu ", argv.count, envp.count);
    for (size_t i = 0; i < argv.count; i++)
        add_to_key(&key, argv.items[i]);
    for (size_t i = 0; i < envp.count; i++)
        add_to_key(&key, envp.items[i]);
    for (size_t i = 0; i < recipe->jail.mount_count; i++) {
        const struct jail_mount *mount = &recipe->jail.mounts[i];
        add_to_key(&key, mount->host_path);
        add_to_key(&key, mount->inside_path ? mount->inside_path : mount->host_path);
    }
    return buffer_take(&key);
}

static struct entry *entry_for(struct templates *self, const struct recipe *recipe)
{
    auto_free char *key = key_of(self, recipe);
    list_each (entry, &self->entries, struct entry, link) {
        if (strcmp(entry->key, key) != 0)
            continue;
        list_remove(&entry->link);
        list_append(&self->entries, &entry->link);
        if (entry->state == ENTRY_FAILED && clock_monotonic_ms() - entry->failed_at_ms >= entry->retry_after_ms)
            start(entry);
        return entry;
    }
    if (self->count == MAX_TEMPLATES)
        entry_free(container_of(self->entries.next, struct entry, link));
    struct entry *entry = xnew(struct entry);
    *entry =
        (struct entry){ .owner = self, .key = take_ptr(&key), .deadline = timer_new(self->loop, on_deadline, entry) };
    recipe_init(&entry->recipe, &recipe->spec, &recipe->jail, NULL, NULL);
    list_init(&entry->waiters);
    list_append(&self->entries, &entry->link);
    self->count++;
    start(entry);
    return entry;
}

struct templates *templates_new(uv_loop_t *loop, struct spawner *spawner, enum templates_purpose purpose,
                                const struct strings *preload, uint64_t start_timeout_ms)
{
    struct templates *self = xnew(struct templates);
    *self = (struct templates){
        .loop = loop, .spawner = spawner, .purpose = purpose, .preload = preload, .start_timeout_ms = start_timeout_ms
    };
    list_init(&self->entries);
    list_init(&self->released_waiters);
    return self;
}

void templates_destroy(struct templates **self)
{
    struct templates *templates = take_ptr(self);
    if (!templates)
        return;
    list_each (entry, &templates->entries, struct entry, link)
        entry_free(entry);
    list_each (waiter, &templates->released_waiters, struct template_waiter, link)
        waiter_free(waiter);
    free(templates);
}

struct template *templates_find(struct templates *self, const struct recipe *recipe)
{
    struct entry *entry = entry_for(self, recipe);
    return entry->state == ENTRY_READY ? entry->template : NULL;
}

static bool has_mount(const struct entry *entry, const char *host_path)
{
    for (size_t i = 0; i < entry->recipe.jail.mount_count; i++)
        if (strcmp(entry->recipe.jail.mounts[i].host_path, host_path) == 0)
            return true;
    return false;
}

void templates_forget(struct templates *self, const char *host_path)
{
    list_each (entry, &self->entries, struct entry, link)
        if (has_mount(entry, host_path))
            entry_free(entry);
}

bool templates_allow_cold_start(struct templates *self, const struct recipe *recipe)
{
    struct entry *entry = entry_for(self, recipe);
    return entry->state != ENTRY_STARTING || entry->cold_starts++ < COLD_STARTS_BESIDE_TEMPLATE;
}

struct template_waiter *templates_await(struct templates *self, const struct recipe *recipe, event_fn *done, void *arg)
{
    struct entry *entry = recipe ? entry_for(self, recipe) : NULL;
    if (!done)
        return NULL;
    struct template_waiter *waiter = xnew(struct template_waiter);
    *waiter =
        (struct template_waiter){ .timer = timer_new(self->loop, on_waiter_due, waiter), .done = done, .arg = arg };
    list_init(&waiter->link);
    if (entry && entry->state == ENTRY_STARTING)
        list_append(&entry->waiters, &waiter->link);
    else
        release_waiter(self, waiter);
    return waiter;
}

void template_waiter_cancel(struct template_waiter **self)
{
    if (*self)
        waiter_free(take_ptr(self));
}
