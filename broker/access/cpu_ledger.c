#include "broker/access/cpu_ledger.h"

#include "base/clock.h"
#include "base/events.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "broker/store/store.h"

#include <string.h>

#define WRITE_AFTER_MS 1000

struct cpu_ledger {
    struct store *store;
    struct store_job load;
    struct map stored; /* Of struct cpu_use, by key id. */
    struct list unwritten;
    struct timer *timer;
};

/* One key's use, on its way to the store. */
struct entry {
    struct store_job job;
    struct list link;
    struct principal *principal;
    struct cpu_use use;
};

static int write_entry(struct store_job *job, struct database *database, struct error *err)
{
    const struct entry *entry = container_of(job, struct entry, job);
    const int64_t *used_us = entry->use.used_us;
    return database_run(database, err, "INSERT OR REPLACE INTO cpu_use VALUES (?, ?, ?, ?, ?)", "tiiii",
                        entry->principal->key_id, entry->use.charged_at_us, used_us[CPU_PERIOD_EVER],
                        used_us[CPU_PERIOD_DAY], used_us[CPU_PERIOD_MONTH]);
}

static void on_entry_written(struct store_job *job, const struct error *err)
{
    auto_free struct entry *entry = container_of(job, struct entry, job);
    if (err)
        log_error("cpu_use_not_stored", "key_id", entry->principal->key_id, "error", err->message);
    principal_unref(&entry->principal);
}

static void write_entries(void *arg)
{
    struct cpu_ledger *self = arg;
    list_each (entry, &self->unwritten, struct entry, link) {
        list_remove(&entry->link);
        entry->principal->has_unwritten_cpu_use = false;
        entry->use = entry->principal->cpu_use;
        store_submit(self->store, &entry->job);
    }
}

void cpu_ledger_charge(struct cpu_ledger *self, struct principal *principal, int64_t cpu_us)
{
    cpu_use_charge(&principal->cpu_use, cpu_us, clock_unix_us());
    if (principal->has_unwritten_cpu_use || store_is_temporary(self->store))
        return;
    principal->has_unwritten_cpu_use = true;
    if (list_empty(&self->unwritten))
        timer_start(self->timer, WRITE_AFTER_MS);
    struct entry *entry = xnew(struct entry);
    *entry = (struct entry){ .job = { .work = write_entry, .done = on_entry_written },
                             .principal = principal_ref(principal) };
    list_append(&self->unwritten, &entry->link);
}

/* The loop waits meanwhile, so the store's thread may fill the table. */
static int read_entries(struct store_job *job, struct database *database, struct error *err)
{
    struct cpu_ledger *self = container_of(job, struct cpu_ledger, load);
    auto_statement sqlite3_stmt *row =
        database_query(database, err, "SELECT key_id, charged_at_us, ever_us, day_us, month_us FROM cpu_use", "");
    int more;
    while ((more = database_step(database, row, err)) > 0) {
        struct cpu_use *use = map_get(&self->stored, column_text(row, 0));
        if (!use)
            map_put(&self->stored, column_text(row, 0), use = xnew(struct cpu_use));
        use->charged_at_us = sqlite3_column_int64(row, 1);
        for (int period = 0; period < CPU_PERIOD_COUNT; period++)
            use->used_us[period] = sqlite3_column_int64(row, 2 + period);
    }
    return more;
}

void cpu_ledger_recall(struct cpu_ledger *self, struct principal *principal)
{
    const struct cpu_use *use = map_get(&self->stored, principal->key_id);
    if (use)
        principal->cpu_use = *use;
}

struct cpu_ledger *cpu_ledger_new(uv_loop_t *loop, struct store *store, struct error *err)
{
    struct cpu_ledger *self = xnew(struct cpu_ledger);
    *self = (struct cpu_ledger){ .store = store, .load.work = read_entries };
    self->timer = timer_new(loop, write_entries, self);
    list_init(&self->unwritten);
    if (!store_is_temporary(store) && store_run(store, &self->load, err) < 0)
        cpu_ledger_destroy(&self);
    return self;
}

void cpu_ledger_destroy(struct cpu_ledger **pointer)
{
    auto_free struct cpu_ledger *self = take_ptr(pointer);
    if (!self)
        return;
    write_entries(self);
    store_flush(self->store);
    timer_destroy(&self->timer);
    map_free(&self->stored, free);
}
