#include "broker/sandboxes/registry.h"

#include "base/events.h"
#include "base/json.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/access/access.h"
#include "broker/environments/environments.h"
#include "broker/metrics/metrics.h"
#include "broker/sandboxes/habits.h"
#include "broker/sandboxes/keeper.h"
#include "broker/sandboxes/pool.h"
#include "broker/store/store.h"
#include "sandbox/egress/egress.h"

#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <string.h>
#include <sys/param.h>

#define YEAR_S (365 * 86400)
#define RETRY_AFTER_S 1
#define TRIM_DELAY_MS 2000
#define SPARE_DESCRIPTORS 512

static const struct field language_field = { .type = FIELD_STRING, .min = 1, .max = 64 };

const struct field registry_settings[] = {
    { "max", FIELD_INTEGER, .min = 1, .max = 60000, .fallback = "1000",
      .help = "How many live sandboxes and running jobs there may be." },
    { "pool", FIELD_INTEGER, .max = 256, .fallback = "4", .help = "Sandboxes kept ready, with a started kernel." },
    { "pool_languages", FIELD_ARRAY, .item = &language_field, .max = 8, .fallback = "[]",
      .help = "Languages besides Python whose kernels each pooled sandbox starts in advance." },
    { "pool_keys", FIELD_INTEGER, .max = 256, .fallback = "4",
      .help = "How many keys at a time get one more ready sandbox, with the languages that they have lately used." },
    { "idle_s", FIELD_NUMBER, .max = YEAR_S,
      .help = "If set, idle sandboxes end after this long instead of sleeping; 0 means never. Without it, one that is "
              "not durable ends after an idle hour. The default sandbox of `cellblock mcp` has none." },
    { "durable", FIELD_BOOLEAN, .fallback = "true",
      .help = "Whether sandboxes are saved, for profiles that do not say." },
    { "sleep_s", FIELD_NUMBER, .max = YEAR_S, .fallback = "3600",
      .help = "A sandbox with no idle_s falls asleep after being idle this long; 0 means never." },
    { "keep_s", FIELD_NUMBER, .max = 10.0 * YEAR_S, .fallback = "604800",
      .help = "A sandbox with no idle_s or ttl_s ends after sleeping this long; 0 means never." },
    { "max_sleeping", FIELD_INTEGER, .min = 1, .max = 10000000, .fallback = "100000",
      .help = "No new durable sandbox for a key that has this many asleep." },
    { "max_ttl_s", FIELD_NUMBER, .max = YEAR_S, .fallback = "0",
      .help = "The default and the largest ttl_s; 0 means none." },
    { "paused_s", FIELD_NUMBER, .min = 0.1, .max = YEAR_S, .fallback = "86400",
      .help = "How long a sandbox may stay paused." },
    { "min_free_memory_mb", FIELD_INTEGER, .max = 1 << 30, .fallback = "256",
      .help = "No new sandbox while the host has less memory available." },
    { 0 },
};

/* What one key has. */
struct account {
    struct quotas used;
    int64_t sleeping;
    struct sandbox *default_sandbox;
    char *default_ending; /* Why the last `default` sandbox ended, until another is made. */
};

struct registry {
    struct broker *broker;
    const json_t *settings;
    json_t *default_args;
    struct list entries;
    struct map by_id, accounts;
    int64_t reserved;
    size_t sleeping;
    struct pool *pool;
    struct habits *habits;
    struct timer *trim;
    bool is_trim_due;
    event_fn *awake;
    void *awake_arg;
};

/* It has the registry's reference to its sandbox. */
struct entry {
    struct list link;
    struct sandbox_observer observer;
    struct sandbox *sandbox;
    bool is_awake;
    struct sandbox_limits reserved; /* Its own disk limit may be lowered later, to fit a workspace. */
};

/* glibc keeps freed memory that lies between live blocks, so the broker would stay at its largest size. */
static void return_free_memory(void *arg)
{
    (void)arg;
    malloc_trim(0);
}

static void on_trim(void *arg)
{
    struct registry *self = arg;
    self->is_trim_due = false;
    pool_run(self->broker->loop, return_free_memory, NULL, NULL);
}

/* Never put off, since on a busy server sandboxes do not stop ending. */
static void trim_soon(struct registry *self)
{
    if (!self->is_trim_due)
        timer_start(self->trim, TRIM_DELAY_MS);
    self->is_trim_due = true;
}

struct registry *registry_new(struct broker *broker, json_t *default_args)
{
    struct registry *self = xnew(struct registry);
    self->broker = broker;
    self->settings = json_object_get(broker->config, "sandboxes");
    self->default_args = json_incref(default_args);
    self->habits = habits_new(broker);
    self->trim = timer_new(broker->loop, on_trim, self);
    list_init(&self->entries);
    return self;
}

void registry_warm(struct registry *self, size_t pool_size)
{
    struct error err;
    const struct profile *standard = profiles_choose(self->broker->profiles, NULL, NULL, &err);
    if (!self->pool)
        self->pool = pool_new(self->broker);
    const json_t *languages = json_object_get(self->settings, "pool_languages");
    pool_set_kind(self->pool, standard, languages);
    pool_resize(self->pool, pool_size);
    int64_t keys = pool_size > 0 ? json_get_integer(self->settings, "pool_keys", 0) : 0;
    habits_configure(self->habits, standard, languages, (size_t)keys);
}

/* A key makes its `default` sandbox too seldom to be worth it. */
static bool suits_habit(const struct sandbox_record *record)
{
    return record_suits_ready_kernels(record) && !record->is_default;
}

void registry_note_first_language(struct registry *self, const struct sandbox *sandbox, const char *language)
{
    const struct sandbox_record *record = &sandbox->record;
    if (self->pool && pool_fits(self->pool, sandbox->profile, record) && suits_habit(record))
        habits_note(self->habits, record->key_id, language);
}

void registry_on_awake(struct registry *self, event_fn *awake, void *arg)
{
    self->awake = awake;
    self->awake_arg = arg;
}

static void tell_awake(const struct registry *self)
{
    if (self->awake)
        self->awake(self->awake_arg);
}

void registry_empty_pool(struct registry *self)
{
    if (self->pool)
        pool_resize(self->pool, 0);
    habits_stop(self->habits);
}

size_t registry_habit_count(const struct registry *self)
{
    return habits_ready_count(self->habits);
}

size_t registry_pool_count(const struct registry *self)
{
    return self->pool ? pool_count(self->pool) : 0;
}

void registry_end_all(struct registry *self, const struct principal *owner, const char *reason, const char *detail)
{
    habits_forget(self->habits, owner->key_id);
    list_each (entry, &self->entries, struct entry, link) {
        if (strcmp(entry->sandbox->record.key_id, owner->key_id) == 0)
            sandbox_end(entry->sandbox, reason, detail);
    }
}

bool registry_flush(struct registry *self)
{
    bool done = true;
    list_each (entry, &self->entries, struct entry, link) {
        if (entry->sandbox->keeper)
            done &= keeper_flush(entry->sandbox->keeper);
    }
    return done;
}

void registry_set_all_aside(struct registry *self, const char *detail)
{
    list_each (entry, &self->entries, struct entry, link)
        sandbox_set_aside(entry->sandbox, "restart", "shutdown", detail);
}

static void account_free(void *pointer)
{
    struct account *account = pointer;
    free(account->default_ending);
    free(account);
}

void registry_destroy(struct registry **pointer)
{
    auto_free struct registry *self = take_ptr(pointer);
    if (!self)
        return;
    timer_destroy(&self->trim);
    habits_destroy(&self->habits);
    pool_destroy(&self->pool);
    map_free(&self->by_id, NULL);
    map_free(&self->accounts, account_free);
    json_decref(self->default_args);
}

static struct account *account_of(struct registry *self, const char *key_id)
{
    struct account *account = map_get(&self->accounts, key_id);
    if (!account)
        map_put(&self->accounts, key_id, account = xnew(struct account));
    return account;
}

static int recall_defaults(struct registry *self, struct error *err)
{
    json_auto_t *endings = store_default_endings(self->broker->store, err);
    const char *key_id = NULL;
    json_t *message = NULL;
    json_object_foreach (endings, key_id, message)
        account_of(self, key_id)->default_ending = xstrdup(json_string_value(message));
    return endings ? 0 : -1;
}

/* /proc/meminfo is made in memory, so reading it does not block. */
static int64_t available_memory_mb(void)
{
    static const char label[] = "MemAvailable:";
    struct error ignored;
    auto_buffer struct buffer text = { 0 };
    const char *line = file_read("/proc/meminfo", 65536, &text, &ignored) < 0 ? NULL : strstr(text.data, label);
    return line ? strtoll(line + strlen(label), NULL, 10) / 1024 : INT64_MAX;
}

/* The last of them are kept for saving and serving the sandboxes that there are. Linux hands out the lowest first. */
static bool is_short_of_descriptors(void)
{
    long limit = sysconf(_SC_OPEN_MAX);
    auto_fd int lowest_free = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    return lowest_free < 0 ? errno == EMFILE : lowest_free >= limit - MIN(limit / 4, SPARE_DESCRIPTORS);
}

static int check_capacity(const struct registry *self, struct error *err)
{
    int64_t most = json_get_integer(self->settings, "max", 0);
    int64_t least_mb = json_get_integer(self->settings, "min_free_memory_mb", 0);
    if (self->broker->draining)
        error_set_code(err, ERR_UNAVAILABLE, "draining", "the broker is shutting down");
    else if (self->reserved >= most)
        error_set_code(err, ERR_UNAVAILABLE, "broker_full", "the broker is at its limit of %" PRId64 " sandboxes",
                       most);
    else if (available_memory_mb() < least_mb)
        error_set_code(err, ERR_UNAVAILABLE, "broker_full", "the host has under %" PRId64 " MB of memory left",
                       least_mb);
    else if (is_short_of_descriptors())
        error_set_code(err, ERR_UNAVAILABLE, "broker_full", "the broker is near its limit of %ld open files",
                       sysconf(_SC_OPEN_MAX));
    else
        return 0;
    /* Their sandboxes are only a guess at what will be asked for. */
    habits_forget(self->habits, NULL);
    err->retry_after_s = RETRY_AFTER_S;
    return -1;
}

/* 429 if ending another sandbox would help, 403 if nothing would. */
static int check_quota(const char *name, int64_t quota, int64_t used, int64_t wanted, struct error *err)
{
    if (quota == 0 || used + wanted <= quota)
        return 0;
    error_set_code(err, wanted > quota ? ERR_FORBIDDEN : ERR_RATE_LIMITED, "quota_exceeded",
                   "this key's quota of %s is %" PRId64 ": it uses %" PRId64 ", and this needs %" PRId64 " more", name,
                   quota, used, wanted);
    err->retry_after_s = wanted > quota ? 0 : RETRY_AFTER_S;
    return -1;
}

static void count_use(struct registry *self, const struct principal *owner, const struct sandbox_limits *limits,
                      int sign)
{
    struct quotas *used = &account_of(self, owner->key_id)->used;
    used->sandboxes += sign;
    used->memory_mb += sign * limits->memory_mb;
    used->disk_mb += sign * limits->disk_mb;
    self->reserved += sign;
}

int registry_reserve(struct registry *self, const struct principal *owner, const struct sandbox_limits *limits,
                     struct error *err)
{
    const struct quotas *quotas = &owner->quotas, *used = &account_of(self, owner->key_id)->used;
    if (owner->revoked)
        return error_set(err, ERR_UNAUTHENTICATED, "the key was revoked");
    if (check_quota("sandboxes", quotas->sandboxes, used->sandboxes, 1, err) < 0 ||
        check_quota("memory_mb", quotas->memory_mb, used->memory_mb, limits->memory_mb, err) < 0 ||
        check_quota("disk_mb", quotas->disk_mb, used->disk_mb, limits->disk_mb, err) < 0 ||
        check_capacity(self, err) < 0)
        return -1;
    count_use(self, owner, limits, 1);
    return 0;
}

void registry_unreserve(struct registry *self, const struct principal *owner, const struct sandbox_limits *limits)
{
    count_use(self, owner, limits, -1);
}

static void count_sleeper(struct registry *self, const struct sandbox *sandbox, int sign)
{
    self->sleeping += (size_t)sign;
    account_of(self, sandbox->record.key_id)->sleeping += sign;
}

static void strike_off(struct registry *self, struct entry *entry)
{
    struct sandbox *sandbox = entry->sandbox;
    struct account *account = account_of(self, sandbox->record.key_id);
    struct error ending;
    if (account->default_sandbox == sandbox)
        account->default_sandbox = NULL;
    if (sandbox_holds_default_state(sandbox) && !sandbox_is_set_aside(sandbox) &&
        sandbox_check_alive(sandbox, &ending) < 0) {
        free(account->default_ending);
        account->default_ending = xstrdup(ending.message);
    }
    count_sleeper(self, sandbox, -1);
    map_remove(&self->by_id, sandbox->id);
    list_remove(&entry->link);
    free(entry);
}

static void take_up(struct registry *self, const json_t *stored);

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct entry *entry = container_of(observer, struct entry, observer);
    struct registry *self = sandbox->broker->registry;
    sandbox_publish(sandbox);
    if (entry->is_awake && (sandbox->state == SANDBOX_SLEEPING || sandbox->state == SANDBOX_ENDED)) {
        entry->is_awake = false;
        count_sleeper(self, sandbox, 1);
        registry_unreserve(self, sandbox->owner, &entry->reserved);
        trim_soon(self);
    }
    if (sandbox->state != SANDBOX_ENDED)
        return;
    strike_off(self, entry);
    /* Its jail died. Calls that were running have failed, and the next wakes it from its last save. */
    if (sandbox_is_set_aside(sandbox) && !self->broker->draining) {
        json_auto_t *stored = sandbox_stored(sandbox);
        take_up(self, stored);
    }
    sandbox_unref(&sandbox);
}

static void on_drowsy(void *sandbox)
{
    sleep_when_idle(sandbox);
}

/* The registry is the first observer, so that the others find an ended sandbox already struck off. `reserved` is NULL
 * for one that sleeps. */
static void enrol(struct registry *self, struct sandbox *sandbox, const struct sandbox_limits *reserved)
{
    struct entry *entry = xnew(struct entry);
    *entry = (struct entry){ .observer.changed = on_sandbox_changed, .sandbox = sandbox, .is_awake = reserved != NULL };
    if (reserved)
        entry->reserved = *reserved;
    else
        count_sleeper(self, sandbox, 1);
    sandbox->drowsy = on_drowsy;
    sandbox_observe(sandbox, &entry->observer);
    list_append(&self->entries, &entry->link);
    map_put(&self->by_id, sandbox->id, entry);
    sandbox_publish(sandbox);
    if (reserved)
        tell_awake(self);
}

/* What cannot be used is left in the store, since a mended config file may make it usable again. */
static void take_up(struct registry *self, const json_t *stored)
{
    struct broker *broker = self->broker;
    struct error err;
    __attribute__((cleanup(record_free))) struct sandbox_record record = { 0 };
    const json_t *own = json_object_get(stored, "record");
    struct principal *owner = NULL;
    if (record_from_json(&record, own, &err) < 0 || !(owner = access_with_id(broker->access, record.key_id, &err))) {
        log_warning("sandbox_not_recalled", "sandbox_id", json_get_text(own, "id"), "cause", err.message);
        return;
    }
    /* One whose profile or environment is gone can still be read and deleted. Waking it is refused. */
    const struct profile *profile = profiles_resolve(broker->profiles, NULL, record.profile, record.environment, &err);
    if (!profile)
        profile = profiles_choose(broker->profiles, NULL, NULL, &err);
    struct sandbox *sandbox = sandbox_recall(broker, profile, owner, &record, stored);
    enrol(self, sandbox, NULL);
    if (sandbox->record.is_default)
        account_of(self, owner->key_id)->default_sandbox = sandbox;
    if (owner->revoked)
        sandbox_end(sandbox, "key_revoked", "its key was revoked");
}

struct stray {
    struct broker *broker;
    char *key_id, *sandbox_id;
};

static void on_stray_looked_up(void *arg, const char *owner, json_t *description, const struct error *err)
{
    (void)owner;
    auto_free struct stray *stray = arg;
    if (!err && json_get_text(description, "ended_at") && stray->broker->snapshots)
        snapshots_delete_sandbox(stray->broker->snapshots, stray->key_id, stray->sandbox_id, NULL, NULL);
    free(stray->key_id);
    free(stray->sandbox_id);
}

/* A broker that was killed between ending a sandbox and removing its save leaves the save behind. */
static void on_save_found(void *arg, const char *key_id, const char *sandbox_id)
{
    struct registry *self = arg;
    if (map_get(&self->by_id, sandbox_id))
        return;
    struct stray *stray = xnew(struct stray);
    *stray = (struct stray){ self->broker, xstrdup(key_id), xstrdup(sandbox_id) };
    store_get_sandbox(self->broker->store, sandbox_id, on_stray_looked_up, stray);
}

int registry_recall(struct registry *self, struct error *err)
{
    auto_strings struct strings rows = { 0 };
    if (recall_defaults(self, err) < 0 || store_lasting_sandboxes(self->broker->store, &rows, err) < 0)
        return -1;
    for (size_t i = 0; i < rows.count; i++) {
        json_auto_t *stored = json_loads(rows.items[i], JSON_ALLOW_NUL, NULL);
        take_up(self, stored);
    }
    snapshots_find_sandboxes(self->broker->snapshots, on_save_found, self);
    timer_start(self->trim, 0);
    return 0;
}

/* A sandbox that is not new, but wakes, takes only the jail. */
static struct sandbox *take_from_pool(struct registry *self, const struct profile *profile,
                                      const struct sandbox_record *record, bool is_new)
{
    if (!self->pool || !pool_fits(self->pool, profile, record))
        return NULL;
    struct sandbox *sandbox = is_new && suits_habit(record) ? habits_take(self->habits, record->key_id) : NULL;
    if (!sandbox)
        sandbox = is_new ? pool_take(self->pool) : pool_take_ready(self->pool);
    metrics_count(self->broker->metrics, COUNTER_POOL_REQUESTS, sandbox ? "hit" : "miss");
    return sandbox;
}

static int fill(struct registry *self, struct sandbox *sandbox, const struct origin *origin, struct error *err)
{
    /* A proxy logs under the id that it was made with. */
    struct sandbox *donor =
        sandbox->record.network ? NULL : take_from_pool(self, sandbox->profile, &sandbox->record, false);
    int result = sleep_wake(sandbox, donor, origin, err);
    sandbox_unref(&donor);
    return result;
}

/* From the pool, or else built now. */
static struct sandbox *bring_up(struct registry *self, const struct profile *profile, struct principal *owner,
                                struct sandbox_record *record, const struct origin *origin, struct error *err)
{
    struct sandbox *sandbox = origin ? NULL : take_from_pool(self, profile, record, true);
    if (sandbox) {
        sandbox_claim(sandbox, owner, record);
        return sandbox;
    }
    sandbox = sandbox_new(self->broker, profile, owner, record);
    if ((origin ? fill(self, sandbox, origin, err) : sandbox_start(sandbox, NULL, NULL, NULL, err)) < 0)
        sandbox_unref(&sandbox);
    return sandbox;
}

static int check_sleepers(struct registry *self, const struct sandbox_record *record, struct error *err)
{
    int64_t most = json_get_integer(self->settings, "max_sleeping", 0);
    return record->durable ? check_quota("sleeping sandboxes", most, account_of(self, record->key_id)->sleeping, 1, err)
                           : 0;
}

static struct sandbox *create(struct registry *self, struct principal *owner, const json_t *args, bool is_default,
                              const struct origin *origin, struct error *err)
{
    static const struct origin own_save = { 0 };
    const struct profile *profile = profiles_resolve(self->broker->profiles, owner, json_get_text(args, "profile"),
                                                     json_get_text(args, "environment"), err);
    if (!profile)
        return NULL;
    __attribute__((cleanup(record_free))) struct sandbox_record record = { 0 };
    record_init(&record, self->broker->config, profile);
    record.is_default = is_default;
    /* Without a database, only a `default` sandbox can be found again, by its workspace. */
    bool is_temporary = store_is_temporary(self->broker->store);
    json_auto_t *own_args = json_copy((json_t *)args);
    if (is_temporary && !is_default)
        json_object_set_new(own_args, "durable", json_false());
    if (record_parse(&record, self->broker->config, profile, owner, own_args, err) < 0 ||
        check_sleepers(self, &record, err) < 0 || registry_reserve(self, owner, &record.limits, err) < 0)
        return NULL;
    struct sandbox_limits reserved = record.limits;
    struct sandbox *sandbox =
        bring_up(self, profile, owner, &record, is_temporary && record.durable ? &own_save : origin, err);
    if (sandbox)
        enrol(self, sandbox, &reserved);
    else
        registry_unreserve(self, owner, &reserved);
    return sandbox;
}

struct sandbox *registry_create(struct registry *self, struct principal *owner, const json_t *args, struct error *err)
{
    return create(self, owner, args, false, NULL, err);
}

struct sandbox *registry_create_from(struct registry *self, struct principal *owner, const json_t *args,
                                     const struct origin *origin, struct error *err)
{
    return create(self, owner, args, false, origin, err);
}

/* The operator may have changed the profile while it slept. */
static int fit_to_profile(struct sandbox *sandbox, struct error *err)
{
    struct sandbox_record *record = &sandbox->record;
    const struct profile *profile =
        profiles_resolve(sandbox->broker->profiles, sandbox->owner, record->profile, record->environment, err);
    if (!profile && strcmp(err->code, "environment_not_found") == 0)
        return error_set(err, ERR_CONFLICT, "sandbox %s cannot wake: its environment %s is missing", sandbox->id,
                         record->environment);
    if (!profile)
        return error_wrap(err, "sandbox %s cannot wake", sandbox->id);
    sandbox_set_profile(sandbox, profile);
    json_auto_t *settings = record_settings(record, sandbox->profile);
    json_t *lowered = json_object_get(settings, "limits");
    if (!json_object_get(lowered, "disk_mb"))
        json_object_set_new(lowered, "disk_mb", json_integer(sandbox->profile->limits.disk_mb));
    record->network &= egress_wanted(sandbox->profile->network);
    return profile_limits(sandbox->profile, lowered, &record->limits, err);
}

int registry_wake(struct registry *self, struct sandbox *sandbox, struct error *err)
{
    struct entry *entry = map_get(&self->by_id, sandbox->id);
    if (fit_to_profile(sandbox, err) < 0 || registry_reserve(self, sandbox->owner, &sandbox->record.limits, err) < 0)
        return -1;
    entry->reserved = sandbox->record.limits;
    if (fill(self, sandbox, &(struct origin){ 0 }, err) < 0) {
        registry_unreserve(self, sandbox->owner, &entry->reserved);
        return -1;
    }
    entry->is_awake = true;
    sandbox_publish(sandbox);
    tell_awake(self);
    count_sleeper(self, sandbox, -1);
    return 0;
}

struct sandbox *registry_default(struct registry *self, struct principal *owner, struct error *err)
{
    struct account *account = account_of(self, owner->key_id);
    if (account->default_sandbox || !err)
        return account->default_sandbox;
    struct sandbox *sandbox = account->default_sandbox = create(self, owner, self->default_args, true, NULL, err);
    if (sandbox && account->default_ending) {
        auto_free char *notice = xasprintf("This is a new default sandbox, without the earlier variables%s: %s.",
                                           sandbox->record.workspace ? "" : " and files", account->default_ending);
        sandbox_add_notice(sandbox, NOTICE_SANDBOX_REPLACED, notice);
        sandbox_mark_state_lost(sandbox);
    }
    return sandbox;
}

const json_t *registry_default_args(const struct registry *self)
{
    return self->default_args;
}

struct sandbox *registry_find(const struct registry *self, const char *sandbox_id)
{
    const struct entry *entry = map_get(&self->by_id, sandbox_id);
    return entry ? entry->sandbox : NULL;
}

struct sandbox *registry_next(const struct registry *self, const struct sandbox *after)
{
    const struct entry *entry = after ? map_get(&self->by_id, after->id) : NULL;
    struct list *next = entry ? entry->link.next : self->entries.next;
    return next == &self->entries ? NULL : container_of(next, struct entry, link)->sandbox;
}

size_t registry_count(const struct registry *self)
{
    return self->by_id.count - self->sleeping;
}

size_t registry_sleeping_count(const struct registry *self)
{
    return self->sleeping;
}

json_t *registry_use(const struct registry *self, const struct principal *owner)
{
    const struct account *found = map_get(&self->accounts, owner->key_id);
    struct account account = found ? *found : (struct account){ 0 };
    return json_pack("{sI sI sI sI}", "sandboxes", (json_int_t)account.used.sandboxes, "sleeping_sandboxes",
                     (json_int_t)account.sleeping, "memory_mb", (json_int_t)account.used.memory_mb, "disk_mb",
                     (json_int_t)account.used.disk_mb);
}

bool sandbox_visible_to(const struct sandbox *sandbox, const struct principal *principal)
{
    return principal->admin || strcmp(sandbox->owner->key_id, principal->key_id) == 0;
}
