#include "broker/gauges.h"

#include "base/budget.h"
#include "broker/access/access.h"
#include "broker/calls/calls.h"
#include "broker/jobs/jobs.h"
#include "broker/sandboxes/meter.h"
#include "broker/sandboxes/registry.h"
#include "broker/snapshots/snapshots.h"

static size_t count_sandboxes(const struct broker *self)
{
    return registry_count(self->registry);
}

static size_t count_sleeping(const struct broker *self)
{
    return registry_sleeping_count(self->registry);
}

static size_t count_pool(const struct broker *self)
{
    return registry_pool_count(self->registry);
}

static size_t count_habits(const struct broker *self)
{
    return registry_habit_count(self->registry);
}

static size_t saved_figure(const struct broker *self, enum storage_figure figure)
{
    return (size_t)storage_figure(snapshots_storage(self->snapshots), figure);
}

static size_t count_saved_bytes(const struct broker *self)
{
    return saved_figure(self, STORAGE_BYTES);
}

static size_t count_written_bytes(const struct broker *self)
{
    return saved_figure(self, STORAGE_WRITTEN_BYTES);
}

static size_t count_refused_writes(const struct broker *self)
{
    return saved_figure(self, STORAGE_REFUSALS);
}

static size_t count_damage(const struct broker *self)
{
    return saved_figure(self, STORAGE_DAMAGE);
}

static size_t count_approvals(const struct broker *self)
{
    return approvals_count(access_approvals(self->access));
}

static size_t count_waiting_cells(const struct broker *self)
{
    return calls_count_waiting(self->calls, "context");
}

static size_t count_running_jobs(const struct broker *self)
{
    return jobs_running(self->jobs);
}

static size_t count_waiting_jobs(const struct broker *self)
{
    return jobs_waiting(self->jobs);
}

static size_t count_sandbox_memory(const struct broker *self)
{
    return meter_memory_bytes(self->meter);
}

static size_t count_own_memory(const struct broker *self)
{
    (void)self;
    size_t bytes = 0;
    return uv_resident_set_memory(&bytes) == 0 ? bytes : 0;
}

static size_t count_buffered_bytes(const struct broker *self)
{
    return budget_used(self->budget);
}

static size_t count_available_memory(const struct broker *self)
{
    (void)self;
    return (size_t)uv_get_free_memory();
}

const struct gauge broker_gauges[] = {
    { "sandboxes", "Live sandboxes.", count_sandboxes },
    { "sleeping_sandboxes", "Sandboxes that are asleep.", count_sleeping },
    { "pool_sandboxes", "Sandboxes ready in the pool.", count_pool },
    { "pool_keys", "Keys that have a further sandbox ready, with their other languages.", count_habits },
    { "saved_bytes", "Saves and snapshots on disk, with shared data counted once.", count_saved_bytes },
    { "saved_written_bytes_total", "Bytes written for saves and snapshots.", count_written_bytes },
    { "saved_refusals_total", "Writes of saved data that a quota or the disk refused.", count_refused_writes },
    { "saved_damage_total", "Times that saved data was found damaged or too new.", count_damage },
    { "waiting_approvals", "Calls that wait for an admin.", count_approvals },
    { "waiting_cells", "Runs that wait behind other work in their context.", count_waiting_cells },
    { "running_jobs", "Jobs that are being compiled or run.", count_running_jobs },
    { "waiting_jobs", "Jobs in the queue.", count_waiting_jobs },
    { "sandbox_memory_bytes", "Used by all live sandboxes, as last measured.", count_sandbox_memory },
    { "broker_memory_bytes", "The broker's own resident memory.", count_own_memory },
    { "buffered_bytes", "Memory held for clients, which http.max_buffered_bytes bounds.", count_buffered_bytes },
    { "host_available_memory_bytes", "What the host has left.", count_available_memory },
    { 0 },
};
