#include "sandbox/client/lease.h"

#include "base/list.h"
#include "base/memory.h"
#include "base/string_list.h"
#include "sandbox/client/mount_rules.h"
#include "sandbox/wire/parcel.h"

#include <string.h>

struct leases {
    uv_loop_t *loop;
    const struct host *host;
    struct channel *channel; /* To the spawner; NULL after the hang-up. */
    uint64_t last_serial;
    uint32_t last_slot;
    bool slot_taken[SLOT_COUNT];
    struct list list;
};

struct lease {
    struct list link;
    struct leases *all;
    uint32_t slot;
    char *folder;              /* A given workspace, or NULL. */
    struct message_fds unsent; /* The order, while it waits for an earlier lease on the same folder. */
    struct channel *warden;
    struct timer *news; /* Runs `advance` for what was read outside it. */
    struct lease_report report;
    bool warden_gone;
    bool released;
    event_fn *notify; /* `ended`, and after the release `gone`. */
    void *arg;
};

static int take_slot(struct leases *all, uint32_t *slot, struct error *err)
{
    /* In rotation, so that a uid rests for as long as possible. */
    for (int i = 1; i < SLOT_COUNT; i++) {
        all->last_slot = all->last_slot % (SLOT_COUNT - 1) + 1;
        if (!all->slot_taken[all->last_slot]) {
            *slot = all->last_slot;
            return 0;
        }
    }
    return error_set(err, ERR_UNAVAILABLE, "all %d uids for sandboxes are in use", SLOT_COUNT - 1);
}

static struct lease *first_on_folder(struct leases *all, const char *folder)
{
    list_each (lease, &all->list, struct lease, link)
        if (lease->folder && strcmp(lease->folder, folder) == 0)
            return lease;
    return NULL;
}

/* Closing the descriptors unsent makes the warden seem to have died. */
static void send_order(struct lease *self)
{
    if (self && self->unsent.count > 0) {
        if (self->all->channel)
            channel_send(self->all->channel, &(struct message){ .type = MESSAGE_BUILD }, &self->unsent);
        message_fds_close(&self->unsent);
    }
}

static void finish(struct lease *self)
{
    event_fn *gone = self->notify;
    void *arg = self->arg;
    list_remove(&self->link);
    self->all->slot_taken[self->slot] = false;
    if (self->folder)
        send_order(first_on_folder(self->all, self->folder));
    message_fds_close(&self->unsent);
    channel_destroy(&self->warden);
    timer_destroy(&self->news);
    free(self->folder);
    free(self);
    if (gone)
        gone(arg);
}

static void note(struct lease_report *report, const struct message *message)
{
    if (message->type == MESSAGE_DISK_USE)
        report->disk_bytes = (uint64_t)message->values[0];
    if (message->type == MESSAGE_MEMORY_PEAK)
        report->memory_peak_bytes = (uint64_t)message->values[0];
    report->disk_kills += message->type == MESSAGE_DISK_KILL;
    report->memory_kills += message->type == MESSAGE_MEMORY_KILL;
    if (message->type == MESSAGE_ENDED) {
        report->ended = true;
        report->status = (int)message->values[0];
        report->over_disk_limit = message->values[1] != 0;
    }
}

static void read_warden(struct lease *self)
{
    struct message message;
    struct message_fds fds;
    enum channel_result result;
    while ((result = channel_receive(self->warden, &message, &fds)) == CHANNEL_MESSAGE) {
        message_fds_close(&fds);
        note(&self->report, &message);
    }
    if (result == CHANNEL_CLOSED)
        self->warden_gone = self->report.ended = true;
}

static void advance(void *arg)
{
    struct lease *self = arg;
    read_warden(self);
    if (self->released && self->warden_gone) {
        finish(self);
    } else if (!self->released && self->report.ended && self->notify) {
        event_fn *ended = take_ptr(&self->notify);
        ended(self->arg);
    }
}

static int pack(const struct lease_order *order, struct message_fds *fds, struct error *err)
{
    auto_strings struct strings mounts = { 0 };
    if (mount_rules_list(order->mounts, order->mount_count, &mounts, err) < 0)
        return -1;
    char *const *lists[] = { [BUILD_MOUNTS] = mounts.items, [BUILD_ARGV] = order->argv, [BUILD_ENVP] = order->envp };
    *fds = (struct message_fds){ { parcel_write(&order->plan, sizeof order->plan, lists, err) }, 1 };
    if (fds->items[BUILD_PLAN] < 0 || channel_fds_add_copy(fds, order->control, err) < 0)
        return -1;
    fds->items[fds->count++] = -1; /* BUILD_WARDEN */
    return order->plan.is_template ? channel_fds_add_copy(fds, order->output, err) : 0;
}

struct lease *lease_new(struct leases *all, struct lease_order *order, event_fn *ended, void *arg, struct error *err)
{
    struct build_plan *plan = &order->plan;
    if (!all->channel) {
        error_set(err, ERR_UNAVAILABLE, "the spawner has died");
        return NULL;
    }
    plan->serial = ++all->last_serial;
    auto_free struct lease *self = xnew(struct lease);
    auto_message_fds struct message_fds fds = { 0 };
    if ((all->host->separate_users && !plan->is_template && take_slot(all, &plan->slot, err) < 0) ||
        pack(order, &fds, err) < 0 ||
        !(self->warden = channel_new(all->loop, advance, self, &fds.items[BUILD_WARDEN], err)))
        return NULL;

    self->all = all;
    self->slot = plan->slot;
    self->folder = plan->workspace == WORKSPACE_GIVEN ? xstrdup(plan->workspace_folder) : NULL;
    self->unsent = fds;
    fds.count = 0;
    self->news = timer_new(all->loop, advance, self);
    self->report.status = -1;
    self->notify = ended;
    self->arg = arg;
    all->slot_taken[self->slot] = true;
    list_append(&all->list, &self->link);
    send_order(self->folder ? first_on_folder(all, self->folder) : self);
    return take_ptr(&self);
}

void lease_hang_up(struct lease *self)
{
    message_fds_close(&self->unsent);
    channel_hang_up(self->warden);
}

void lease_release(struct lease **self, event_fn *gone, void *arg)
{
    struct lease *lease = take_ptr(self);
    if (!lease)
        return;
    lease_hang_up(lease);
    lease->released = true;
    lease->notify = gone;
    lease->arg = arg;
    if (lease->warden_gone)
        timer_start(lease->news, 0);
}

struct leases *leases_new(uv_loop_t *loop, const struct host *host, struct channel *channel)
{
    struct leases *self = xnew(struct leases);
    *self = (struct leases){ .loop = loop, .host = host, .channel = channel };
    list_init(&self->list);
    return self;
}

void leases_hang_up(struct leases *self)
{
    channel_destroy(&self->channel);
}

void leases_destroy(struct leases *self)
{
    for (struct lease *lease; (lease = list_first(&self->list, struct lease, link));)
        finish(lease);
    free(self);
}

const struct lease_report *lease_report(struct lease *self)
{
    bool had_ended = self->report.ended;
    if (!had_ended)
        read_warden(self);
    if (self->report.ended && !had_ended)
        timer_start(self->news, 0);
    return &self->report;
}

void lease_tell(struct lease *self, enum message_type type, int64_t value)
{
    channel_send(self->warden, &(struct message){ .type = type, .values = { value } }, NULL);
}
