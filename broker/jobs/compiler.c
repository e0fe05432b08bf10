#include "broker/jobs/compiler.h"

#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "broker/broker.h"
#include "broker/jobs/build_cache.h"
#include "broker/jobs/headers.h"
#include "broker/jobs/stage.h"
#include "sandbox/wire/spec.h"

#include <string.h>

struct compiler {
    struct broker *broker;
    struct build_cache *cache;
    struct headers *headers;
    struct list compilations;
};

enum progress { BEGINNING, AWAITING_TWIN, AWAITING_HEADER, COMPILING };

struct compilation {
    struct list link;
    struct compiler *compiler;
    const struct job_plan *job;
    struct stage_plan plan; /* Until the stage takes it. */
    const char *key_id;
    char digest[SHA256_HEX_SIZE];
    bool uses_cache, killed;
    enum progress progress;
    struct timer *wake;
    struct stage *stage;
    struct file_work *capture;
    json_t *reply;
    compiled_fn *done;
    void *arg;
};

static void captured(void *arg, struct file_set *files, const struct error *err)
{
    struct compilation *self = arg;
    self->capture = NULL;
    if (err) {
        struct error wrapped = *err;
        error_wrap(&wrapped, "the compiler's output cannot be kept%s",
                   err->kind == ERR_TOO_LARGE ? " (jobs.build_mb)" : "");
        self->done(self->arg, take_ptr(&self->reply), NULL, &wrapped);
        return;
    }
    json_auto_t *spared = json_copy(self->reply);
    json_object_update_new(spared,
                           json_pack("{sb si si sf}", "cached", true, "duration_ms", 0, "cpu_ms", 0, "memory_mb", 0.0));
    if (self->uses_cache)
        build_cache_add(self->compiler->cache, self->key_id, self->digest, (struct build){ files, spared });
    self->done(self->arg, take_ptr(&self->reply), files, NULL);
}

static void compiled(void *arg, json_t *reply, const struct error *err)
{
    struct compilation *self = arg;
    if (reply)
        json_object_set_new(reply, "cached", json_false());
    if (err || json_get_integer(reply, "exit_code", -1) != 0) {
        self->done(self->arg, reply, NULL, err);
        return;
    }
    self->reply = reply;
    struct file_root root = stage_files(self->stage);
    size_t max_bytes = (size_t)json_get_integer(self->job->settings, "build_mb", 0) << 20;
    self->capture = file_set_capture(&root, max_bytes, captured, self);
}

static bool is_twin(const struct compilation *self, const struct compilation *other)
{
    return other != self && self->uses_cache && other->uses_cache && strcmp(self->key_id, other->key_id) == 0 &&
           strcmp(self->digest, other->digest) == 0;
}

static bool has_busy_twin(const struct compilation *self)
{
    list_each (other, &self->compiler->compilations, struct compilation, link)
        if (is_twin(self, other) && other->progress > AWAITING_TWIN)
            return true;
    return false;
}

static void compile_unless_header_is_coming(struct compilation *self)
{
    static const struct stage_listener listener = { .done = compiled };
    struct headers *headers = self->job->wants_header ? self->compiler->headers : NULL;
    struct jail_mount mount = { .inside_path = JOB_HEADERS_INSIDE };
    enum header_state header = headers ? headers_find(headers, self->job, &mount.host_path) : HEADER_ABSENT;
    self->progress = header == HEADER_COMING ? AWAITING_HEADER : COMPILING;
    if (self->progress == AWAITING_HEADER)
        return;
    self->stage = stage_new(self->compiler->broker, self->plan, header == HEADER_READY ? &mount : NULL);
    self->plan = (struct stage_plan){ 0 };
    stage_run(self->stage, self->job->files, &listener, self);
}

static void advance(void *arg)
{
    struct compilation *self = arg;
    const struct build *build =
        self->uses_cache ? build_cache_find(self->compiler->cache, self->key_id, self->digest) : NULL;
    if (self->killed) {
        struct error err;
        error_set_code(&err, ERR_CONFLICT, "cancelled", "the job was cancelled");
        self->done(self->arg, NULL, NULL, &err);
    } else if (build) {
        self->done(self->arg, json_copy(build->reply), build->files, NULL);
    } else if (self->progress == BEGINNING && has_busy_twin(self)) {
        /* Only once: after a twin that failed, all who waited compile side by side. */
        self->progress = AWAITING_TWIN;
    } else {
        compile_unless_header_is_coming(self);
    }
}

struct compilation *compilation_start(struct compiler *compiler, const char *key_id, const struct job_plan *plan,
                                      compiled_fn *done, void *arg)
{
    struct compilation *self = xnew(struct compilation);
    *self = (struct compilation){
        .compiler = compiler,
        .job = plan,
        .key_id = key_id,
        .plan = stage_plan_for_compiling(plan),
        .uses_cache =
            compiler->cache && !json_is_false(json_object_get(json_object_get(plan->args, "compile"), "cache")),
        .wake = timer_new(compiler->broker->loop, advance, self),
        .done = done,
        .arg = arg,
    };
    if (self->uses_cache)
        build_digest(self->digest, &self->plan, plan->files);
    list_append(&compiler->compilations, &self->link);
    timer_start(self->wake, 0);
    return self;
}

void compilation_kill(struct compilation *self)
{
    self->killed = true;
    if (self->stage)
        stage_kill(self->stage);
    else
        timer_start(self->wake, 0);
}

void compilation_destroy(struct compilation **address)
{
    auto_free struct compilation *self = take_ptr(address);
    if (!self)
        return;
    list_remove(&self->link);
    list_each (other, &self->compiler->compilations, struct compilation, link)
        if (self->progress > AWAITING_TWIN && other->progress == AWAITING_TWIN && is_twin(self, other))
            timer_start(other->wake, 0);
    timer_destroy(&self->wake);
    file_work_cancel(&self->capture);
    stage_destroy(&self->stage);
    stage_plan_free(&self->plan);
    json_decref(self->reply);
}

static void header_settled(void *arg)
{
    struct compiler *self = arg;
    list_each (compilation, &self->compilations, struct compilation, link)
        if (compilation->progress == AWAITING_HEADER)
            timer_start(compilation->wake, 0);
}

struct compiler *compiler_new(struct broker *broker, size_t cache_bytes, const char *header_folder)
{
    struct compiler *self = xnew(struct compiler);
    self->broker = broker;
    self->cache = cache_bytes ? build_cache_new(cache_bytes) : NULL;
    self->headers = header_folder ? headers_new(broker, header_folder, header_settled, self) : NULL;
    list_init(&self->compilations);
    return self;
}

void compiler_destroy(struct compiler **self)
{
    auto_free struct compiler *compiler = take_ptr(self);
    if (!compiler)
        return;
    headers_destroy(&compiler->headers);
    build_cache_destroy(&compiler->cache);
}
