#include "broker/jobs/headers.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/list.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/broker.h"
#include "broker/jobs/stage.h"
#include "broker/languages/shown_paths.h"
#include "sandbox/storage/walk.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>

#define SOURCE "header.hpp"

/* Each header takes some 100 MB, so there are few. */
#define OTHER_STANDARDS "-std=@(c|gnu)++@(17|20|23)"

enum { FOLDER_NAME_SIZE = 17, MAX_HEADER_BYTES = 512 << 20, RETRY_MS = 600000 };

struct header {
    struct list link;
    const struct profile *profile;
    const json_t *row;
    json_t *flags;
    char *folder;
    enum header_state state;
    uint64_t failed_ms;
};

/* Writing cannot be called off, so it holds all that it needs. */
struct saving {
    struct headers *owner; /* NULL if that has gone. */
    char *folder, *name;
    struct file_set *files;
    struct error err;
};

struct headers {
    struct broker *broker;
    char *folder;
    struct list all;
    event_fn *settled;
    void *arg;

    /* One is made at a time. */
    struct header *coming;
    struct stage *stage;
    struct file_work *fetch;
    struct saving *saving;
};

static void settle(struct headers *self, const char *failure)
{
    struct header *header = take_ptr(&self->coming);
    const char *name = json_get_text(header->row, "precompiled_header");
    if (failure)
        log_warning("header_failed", "header", name, "cause", failure, "effect", "compiles are slower");
    else
        log_info("header_ready", "header", name, "profile", header->profile->name);
    header->state = failure ? HEADER_ABSENT : HEADER_READY;
    header->failed_ms = clock_monotonic_ms();
    stage_destroy(&self->stage);
    self->settled(self->arg);
}

/* Sandboxes run under other ids, whatever the broker's umask is. */
static int make_open_folders(const char *top, const char *file_path, struct error *err)
{
    auto_free char *parent = path_parent(file_path);
    if (make_folders(parent, 0700, err) < 0)
        return -1;
    for (; strlen(parent) >= strlen(top); *strrchr(parent, '/') = '\0')
        if (chmod(parent, 0755) < 0)
            return error_errno(err, "open up %s", parent);
    return 0;
}

static int write_open_file(const char *path, const char *data, size_t size, struct error *err)
{
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return fd < 0 || fd_write_all(fd, data, size) < 0 || fchmod(fd, 0644) < 0 ? error_errno(err, "write %s", path) : 0;
}

static void save(void *arg)
{
    struct saving *self = arg;
    const struct held_file *made = &self->files->files[0];
    auto_free char *plain = xasprintf("%s/%s", self->folder, self->name);
    auto_free char *compiled = xasprintf("%s.gch", plain);
    /* GCC looks for the plain header in the same folder when a source includes it a second time. */
    auto_free char *forward = xasprintf("#include_next <%s>\n", self->name);
    if (make_open_folders(self->folder, plain, &self->err) < 0 ||
        write_open_file(plain, forward, strlen(forward), &self->err) < 0 ||
        write_open_file(compiled, made->data, made->size, &self->err) < 0)
        walk_remove(AT_FDCWD, self->folder);
}

static void saved(void *arg)
{
    auto_free struct saving *self = arg;
    if (self->owner) {
        self->owner->saving = NULL;
        settle(self->owner, self->err.kind == ERR_NONE ? NULL : self->err.message);
    }
    file_set_unref(&self->files);
    free(self->folder);
    free(self->name);
}

static void fetched(void *arg, struct file_set *files, const struct error *err)
{
    struct headers *self = arg;
    self->fetch = NULL;
    if (err || files->count == 0) {
        settle(self, err ? err->message : json_get_text(json_array_get(files->left_out, 0), "reason"));
        return;
    }
    self->saving = xnew(struct saving);
    *self->saving = (struct saving){ .owner = self,
                                     .folder = xstrdup(self->coming->folder),
                                     .name = xstrdup(json_get_text(self->coming->row, "precompiled_header")),
                                     .files = file_set_ref(files) };
    pool_run(self->broker->loop, save, saved, self->saving);
}

static void compiled(void *arg, json_t *reply, const struct error *err)
{
    struct headers *self = arg;
    json_auto_t *owned = reply;
    if (err || json_get_integer(owned, "exit_code", -1) != 0) {
        settle(self, err ? err->message : json_get_text(owned, json_get_text(owned, "limit") ? "limit" : "stderr"));
        return;
    }
    json_auto_t *paths = json_pack("[s]", JOB_BUILT_PROGRAM);
    struct file_root root = stage_files(self->stage);
    self->fetch = file_set_fetch(&root, paths, MAX_HEADER_BYTES, fetched, self);
}

static void make(struct headers *self, struct header *header)
{
    static const struct stage_listener listener = { .done = compiled };
    char *text = xasprintf("#include <%s>\n", json_get_text(header->row, "precompiled_header"));
    struct file_set *files = file_set_new();
    file_set_add(files, (struct held_file){ xstrdup(SOURCE), S_IFREG | 0644, text, .size = strlen(text) });
    header->state = HEADER_COMING;
    self->coming = header;
    self->stage =
        stage_new(self->broker, stage_plan_for_header(header->profile, header->row, SOURCE, header->flags), NULL);
    stage_run(self->stage, files, &listener, self);
    file_set_unref(&files);
}

static bool row_has_flag(const json_t *row, const json_t *flag)
{
    const json_t *command = json_array_get(json_object_get(row, "compile"), 0);
    for (size_t i = 0; i < json_array_size(command); i++)
        if (json_equal(json_array_get(command, i), flag))
            return true;
    return false;
}

/* The request's last flag of a kind. NULL if there is none, or if the row says the same. */
static json_t *overriding_flag(const struct job_plan *plan, const char *prefix)
{
    const json_t *flags = json_object_get(plan->args, "compile_args");
    json_t *last = NULL;
    for (size_t i = 0; i < json_array_size(flags); i++)
        if (strncmp(json_string_value(json_array_get(flags, i)), prefix, strlen(prefix)) == 0)
            last = json_array_get(flags, i);
    return row_has_flag(plan->row, last) ? NULL : last;
}

/* NULL if none is made for such flags. */
static struct header *header_for(struct headers *self, const struct job_plan *plan)
{
    json_t *standard = overriding_flag(plan, "-std=");
    if (overriding_flag(plan, "-O") ||
        (standard && fnmatch(OTHER_STANDARDS, json_string_value(standard), FNM_EXTMATCH) != 0))
        return NULL;
    json_auto_t *flags = json_pack("[O*]", standard);
    list_each (header, &self->all, struct header, link)
        if (header->profile == plan->profile && header->row == plan->row && json_equal(header->flags, flags))
            return header;
    /* A sandbox can read the host paths of its mounts, so the name is no count of the headers before it. */
    char name[FOLDER_NAME_SIZE];
    random_hex(name, sizeof name);
    struct header *header = xnew(struct header);
    *header = (struct header){ .profile = plan->profile,
                               .row = plan->row,
                               .flags = take_ptr(&flags),
                               .folder = xasprintf("%s/%s", self->folder, name) };
    list_append(&self->all, &header->link);
    return header;
}

enum header_state headers_find(struct headers *self, const struct job_plan *plan, const char **folder)
{
    struct header *header = header_for(self, plan);
    if (!header)
        return HEADER_ABSENT;
    *folder = header->folder;
    bool failed_lately = header->failed_ms && clock_monotonic_ms() - header->failed_ms < RETRY_MS;
    if (header->state != HEADER_ABSENT || failed_lately)
        return header->state;
    if (!self->coming)
        make(self, header);
    return HEADER_COMING;
}

struct headers *headers_new(struct broker *broker, const char *folder, event_fn *settled, void *arg)
{
    struct headers *self = xnew(struct headers);
    *self = (struct headers){ .broker = broker, .folder = xstrdup(folder), .settled = settled, .arg = arg };
    list_init(&self->all);
    walk_remove(AT_FDCWD, folder);
    return self;
}

void headers_destroy(struct headers **self)
{
    auto_free struct headers *headers = take_ptr(self);
    if (!headers)
        return;
    if (headers->saving)
        headers->saving->owner = NULL;
    file_work_cancel(&headers->fetch);
    stage_destroy(&headers->stage);
    list_each (header, &headers->all, struct header, link) {
        json_decref(header->flags);
        free(header->folder);
        free(header);
    }
    walk_remove(AT_FDCWD, headers->folder);
    free(headers->folder);
}
