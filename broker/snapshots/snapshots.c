#include "broker/snapshots/snapshots.h"

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/snapshots/snapshot_folders.h"
#include "broker/snapshots/sweep.h"
#include "broker/workspaces/workspaces.h"

#include <fcntl.h>

#define SWEEP_EVERY_MS 600000
#define MAX_TRANSFERS_PER_KEY 4

const struct field snapshots_settings[] = {
    { .name = "key_disk_mb",
      .type = FIELD_INTEGER,
      .max = 1 << 30,
      .fallback = "51200",
      .help = "The most saved data that one key may keep, for its sandboxes and snapshots together; 0 sets no limit" },
    { .name = "disk_mb",
      .type = FIELD_INTEGER,
      .max = 1 << 30,
      .fallback = "0",
      .help = "The most saved data of all keys together; 0 leaves it to the disk" },
    { .name = "per_key",
      .type = FIELD_INTEGER,
      .max = 100000,
      .fallback = "1000",
      .help = "How many snapshots a key may have" },
    { 0 },
};

struct snapshots {
    unsigned references;
    uv_loop_t *loop;
    json_t *transfers; /* How many, by key. */
    int transfer_count;
    struct storage *storage;
    struct lanes *lanes;
    struct timer *sweep_timer;
    bool keeps_swept;
    atomic_bool stopping;
};

struct request {
    struct storage *storage;
    char *key_id, *which;
    /* Sets `result`, if it has one. */
    int (*work)(struct request *self);
    bool failed;
    json_t *result;
    struct error err;
    snapshots_fn *done;
    void *arg;
};

int check_snapshot_name(const json_t *value, struct error *err)
{
    return check_workspace_name(value, err);
}

static void sweep(void *arg)
{
    struct snapshots *self = arg;
    sweep_storage(self->storage, &self->stopping);
}

static void on_swept(void *arg)
{
    struct snapshots *self = arg;
    if (self->sweep_timer)
        timer_start(self->sweep_timer, SWEEP_EVERY_MS);
}

static void begin_sweep(void *arg)
{
    struct snapshots *self = arg;
    lanes_run(self->lanes, LANE_TIDYING, sweep, on_swept, self);
}

void snapshots_keep_swept(struct snapshots *self)
{
    if (!self->keeps_swept)
        begin_sweep(self);
    self->keeps_swept = true;
}

void snapshots_configure(struct snapshots *self, const json_t *settings)
{
    struct storage_limits *limits = storage_limits(self->storage);
    limits->key_bytes = json_get_integer(settings, "key_disk_mb", 0) << 20;
    limits->total_bytes = json_get_integer(settings, "disk_mb", 0) << 20;
    limits->snapshots_per_key = json_get_integer(settings, "per_key", 0);
}

struct snapshots *snapshots_new(uv_loop_t *loop, const char *state_folder, const json_t *settings)
{
    struct snapshots *self = xnew(struct snapshots);
    self->loop = loop;
    self->transfers = json_object();
    self->storage = storage_new(state_folder);
    snapshots_configure(self, settings);
    self->lanes = lanes_new(loop);
    self->sweep_timer = timer_new(loop, begin_sweep, self);
    return snapshots_ref(self);
}

void snapshots_destroy(struct snapshots **self)
{
    if (!*self)
        return;
    (*self)->stopping = true;
    timer_destroy(&(*self)->sweep_timer);
    lanes_stop((*self)->lanes);
    snapshots_unref(self);
}

struct snapshots *snapshots_ref(struct snapshots *self)
{
    self->references++;
    return self;
}

void snapshots_unref(struct snapshots **pointer)
{
    struct snapshots *self = take_ptr(pointer);
    if (--self->references > 0)
        return;
    json_decref(self->transfers);
    lanes_free(self->lanes);
    storage_free(self->storage);
    free(self);
}

struct storage *snapshots_storage(const struct snapshots *self)
{
    return self->storage;
}

struct lanes *snapshots_lanes(const struct snapshots *self)
{
    return self->lanes;
}

uv_loop_t *snapshots_loop(const struct snapshots *self)
{
    return self->loop;
}

static void count_transfers(struct snapshots *self, const char *key_id, int change)
{
    self->transfer_count += change;
    json_object_set_new(self->transfers, key_id, json_integer(json_get_integer(self->transfers, key_id, 0) + change));
}

int snapshots_begin_transfer(struct snapshots *self, const char *key_id, struct error *err)
{
    if (self->transfer_count < MAX_TRANSFERS && json_get_integer(self->transfers, key_id, 0) < MAX_TRANSFERS_PER_KEY) {
        count_transfers(self, key_id, 1);
        return 0;
    }
    error_set(err, ERR_RATE_LIMITED, "a key can have %d exports and imports under way, and the broker %d",
              MAX_TRANSFERS_PER_KEY, MAX_TRANSFERS);
    err->retry_after_s = 1;
    return -1;
}

void snapshots_end_transfer(struct snapshots *self, const char *key_id)
{
    count_transfers(self, key_id, -1);
}

void snapshots_answer(snapshots_fn *done, void *arg, json_t *result, const struct error *err)
{
    if (done)
        done(arg, err ? NULL : result, err);
    else if (err)
        log_warning("saving_failed", "code", err->code, "error", err->message);
}

static void work(void *arg)
{
    struct request *self = arg;
    self->failed = self->work(self) < 0;
}

static void on_worked(void *arg)
{
    auto_free struct request *self = arg;
    snapshots_answer(self->done, self->arg, self->result, self->failed ? &self->err : NULL);
    json_decref(self->result);
    free(self->key_id);
    free(self->which);
}

static void submit(struct snapshots *self, enum lane lane, const char *key_id, const char *which, struct request given)
{
    struct request *request = xnew(struct request);
    *request = given;
    request->storage = self->storage;
    request->key_id = xstrdup(key_id);
    request->which = xstrdup(which);
    lanes_run(self->lanes, lane, work, on_worked, request);
}

static int list(struct request *self)
{
    return (self->result = snapshot_list(self->storage, self->key_id, &self->err)) ? 0 : -1;
}

void snapshots_list(struct snapshots *self, const char *key_id, snapshots_fn *done, void *arg)
{
    submit(self, LANE_LOADING, key_id, NULL, (struct request){ .work = list, .done = done, .arg = arg });
}

static int get(struct request *self)
{
    auto_save_folder struct save_folder folder = SAVE_FOLDER_CLOSED;
    json_auto_t *manifest = snapshot_open(&folder, self->storage, self->key_id, self->which, &self->err);
    if (!manifest)
        return -1;
    self->result = snapshot_describe(&folder, manifest);
    return json_object_set(self->result, "settings", json_object_get(manifest, "sandbox"));
}

void snapshots_get(struct snapshots *self, const char *key_id, const char *which, snapshots_fn *done, void *arg)
{
    submit(self, LANE_LOADING, key_id, which, (struct request){ .work = get, .done = done, .arg = arg });
}

static int delete_snapshot(struct request *self)
{
    return (self->result = snapshot_delete(self->storage, self->key_id, self->which, &self->err)) ? 0 : -1;
}

void snapshots_delete(struct snapshots *self, const char *key_id, const char *which, snapshots_fn *done, void *arg)
{
    submit(self, LANE_RECORDS, key_id, which, (struct request){ .work = delete_snapshot, .done = done, .arg = arg });
}

void snapshots_find_sandboxes(struct snapshots *self, saved_sandbox_fn *found, void *arg)
{
    auto_strings struct strings keys = { 0 };
    struct error err;
    int result = list_names(AT_FDCWD, storage_root(self->storage), &keys, &err);
    for (size_t i = 0; i < keys.count; i++) {
        auto_strings struct strings ids = { 0 };
        auto_free char *path = xasprintf("%s/%s/sandboxes", storage_root(self->storage), keys.items[i]);
        if (keys.items[i][0] != '.' && list_names(AT_FDCWD, path, &ids, &err) < 0)
            result = -1;
        for (size_t j = 0; j < ids.count; j++)
            found(arg, keys.items[i], ids.items[j]);
    }
    if (result < 0)
        log_error("saved_sandboxes_unreadable", "error", err.message);
}

static int delete_sandbox(struct request *self)
{
    auto_save_folder struct save_folder folder = SAVE_FOLDER_CLOSED;
    auto_free char *path = xasprintf("sandboxes/%s", self->which);
    if (save_folder_open(&folder, self->storage, self->key_id, path, SAVE_HOLD, &self->err) < 0)
        return self->err.kind == ERR_NOT_FOUND || self->err.kind == ERR_UNAUTHENTICATED ? 0 : -1;
    return save_folder_retire(&folder, &self->err);
}

void snapshots_delete_sandbox(struct snapshots *self, const char *key_id, const char *sandbox_id, snapshots_fn *done,
                              void *arg)
{
    submit(self, LANE_RECORDS, key_id, sandbox_id,
           (struct request){ .work = delete_sandbox, .done = done, .arg = arg });
}

static int delete_key(struct request *self)
{
    return sweep_away_key(self->storage, self->key_id, &self->err);
}

void snapshots_delete_key(struct snapshots *self, const char *key_id)
{
    storage_close_key(self->storage, key_id);
    submit(self, LANE_TIDYING, key_id, NULL, (struct request){ .work = delete_key });
}
