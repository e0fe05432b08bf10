#include "broker/workspaces/workspaces.h"

#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/workspaces/disk_quota.h"
#include "broker/workspaces/workspace_folders.h"

#include <string.h>
#include <sys/stat.h>

#define DEFAULT_DISK_MB 10240
#define DEFAULT_PER_KEY 100
#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

const struct field workspaces_settings[] = {
    { .name = "disk_mb",
      .type = FIELD_INTEGER,
      .min = 1,
      .max = 1 << 26,
      .fallback = "10240",
      .help = "The most that a workspace may hold, whatever its sandbox's disk limit" },
    { .name = "per_key",
      .type = FIELD_INTEGER,
      .max = 100000,
      .fallback = "100",
      .help = "How many workspaces a key may have" },
    { 0 },
};

struct workspaces {
    uv_loop_t *loop;
    char *root;
    struct workspace_limits limits;
};

/* Holds copies, so that it can outlive `struct workspaces`. */
struct request {
    char *root, *key_id, *name;
    struct workspace_limits limits;
    bool failed;
    struct error err;
    struct workspace *workspace;
    json_t *result;
    workspace_acquired_fn *acquired;
    workspaces_fn *done;
    void *arg;
};

int check_workspace_name(const json_t *value, struct error *err)
{
    const char *name = json_string_value(value);
    size_t length = json_string_length(value);
    if (length <= 64 && strspn(name, ALPHANUMERIC) > 0 && strspn(name, ALPHANUMERIC "._-") == length)
        return 0;
    return error_set(err, ERR_INVALID, "must be 1 to 64 of A-Z a-z 0-9 . _ - and start with a letter or a digit");
}

char *workspace_save_id(const char *name)
{
    return xasprintf("workspace.%s", name);
}

struct workspaces *workspaces_new(uv_loop_t *loop, const char *state_folder, const json_t *settings)
{
    struct workspaces *self = xnew(struct workspaces);
    self->loop = loop;
    self->root = workspace_folders_root(state_folder);
    workspaces_configure(self, settings);
    return self;
}

void workspaces_configure(struct workspaces *self, const json_t *settings)
{
    self->limits.bytes = json_get_integer(settings, "disk_mb", DEFAULT_DISK_MB) << 20;
    self->limits.count_per_key = json_get_integer(settings, "per_key", DEFAULT_PER_KEY);
}

void workspaces_destroy(struct workspaces **self)
{
    auto_free struct workspaces *workspaces = take_ptr(self);
    if (workspaces)
        free(workspaces->root);
}

static struct request *request_new(const struct workspaces *self, const char *key_id, const char *name, void *arg)
{
    struct request *request = xnew(struct request);
    *request = (struct request){
        .root = xstrdup(self->root),
        .key_id = xstrdup(key_id),
        .name = xstrdup(name),
        .limits = self->limits,
        .arg = arg,
    };
    return request;
}

static void answer(void *arg)
{
    struct request *request = arg;
    const struct error *err = request->failed ? &request->err : NULL;
    if (request->acquired)
        request->acquired(request->arg, request->workspace, err);
    else
        request->done(request->arg, request->result, err);
    json_decref(request->result);
    free(request->root);
    free(request->key_id);
    free(request->name);
    free(request);
}

static void acquire_folder(void *arg)
{
    struct request *request = arg;
    request->workspace =
        workspace_folder_acquire(request->root, request->key_id, request->name, &request->limits, &request->err);
    request->failed = !request->workspace;
}

void workspaces_acquire(struct workspaces *self, const struct principal *owner, const char *name, int64_t disk_mb,
                        workspace_acquired_fn *done, void *arg)
{
    struct request *request = request_new(self, owner->key_id, name, arg);
    if (disk_mb << 20 < request->limits.bytes)
        request->limits.bytes = disk_mb << 20;
    request->limits.key_bytes = owner->quotas.disk_mb << 20;
    request->acquired = done;
    pool_run(self->loop, acquire_folder, answer, request);
}

static void set_quota(void *arg)
{
    struct workspace *workspace = ((struct request *)arg)->workspace;
    workspace->is_limit_hard = disk_quota_set(workspace->quota_fd, (uint64_t)workspace->disk_mb << 20);
}

void workspaces_enforce_limit(struct workspaces *self, struct workspace *workspace, workspace_acquired_fn *done,
                              void *arg)
{
    struct request *request = request_new(self, NULL, NULL, arg);
    request->workspace = workspace;
    request->acquired = done;
    pool_run(self->loop, set_quota, answer, request);
}

void workspace_release(struct workspace **self)
{
    auto_free struct workspace *workspace = take_ptr(self);
    if (!workspace)
        return;
    futimens(workspace->lock_fd, NULL);
    fd_close(&workspace->quota_fd);
    fd_close(&workspace->lock_fd);
    free(workspace->name);
    free(workspace->folder);
}

static void list_folders(void *arg)
{
    struct request *request = arg;
    request->result = workspace_folders_list(request->root, request->key_id, &request->err);
    request->failed = !request->result;
}

void workspaces_list(struct workspaces *self, const char *key_id, workspaces_fn *done, void *arg)
{
    struct request *request = request_new(self, key_id, NULL, arg);
    request->done = done;
    pool_run(self->loop, list_folders, answer, request);
}

static void delete_folder(void *arg)
{
    struct request *request = arg;
    request->failed = workspace_folder_delete(request->root, request->key_id, request->name, &request->err) < 0;
}

void workspaces_delete(struct workspaces *self, const char *key_id, const char *name, workspaces_fn *done, void *arg)
{
    struct request *request = request_new(self, key_id, name, arg);
    request->done = done;
    pool_run(self->loop, delete_folder, answer, request);
}
