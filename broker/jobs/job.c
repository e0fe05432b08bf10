#include "broker/jobs/job.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/broker.h"
#include "broker/languages/inventory.h"
#include "broker/sandboxes/command.h"
#include "sandbox/client/jail.h"

#include <math.h>
#include <signal.h>
#include <string.h>

#define MIB (1024.0 * 1024.0)

enum { MIN_CPU_CHECK_MS = 10 };

/* The compile stage, which may take several commands, or the program. */
struct stage {
    const struct stage_limits *limits;
    struct clip output[2];
    struct jail_usage usage_before;
    uint64_t oom_kills_before;
    uint64_t duration_ms;
    int64_t cpu_ms, memory_bytes;
    const char *limit_hit;
};

/* A write cannot be called off, so it holds this in place of the job. */
struct pending_write {
    struct job *job;
};

struct job {
    struct broker *broker;
    const struct job_plan *plan;
    const struct job_listener *listener;
    void *arg;

    struct jail *jail;
    struct pending_write *write;
    struct command *command;
    struct timer *cpu_check;
    size_t step; /* Into plan->commands. */
    struct stage stage;
    json_t *compile_reply;
    bool killed;
};

static void start_step(struct job *self);

static bool is_compiling(const struct job *self)
{
    return self->step + 1 < self->plan->command_count;
}

/* The job may be gone afterwards. */
static void finish(struct job *self, json_t *reply, const struct error *err)
{
    timer_stop(self->cpu_check);
    command_destroy(&self->command);
    jail_destroy(&self->jail);
    if (self->write)
        take_ptr(&self->write)->job = NULL;
    self->listener->done(self->arg, reply, err);
}

static void begin_stage(struct job *self)
{
    clip_free(&self->stage.output[OUTPUT_STDOUT]);
    clip_free(&self->stage.output[OUTPUT_STDERR]);
    self->stage = (struct stage){
        .limits = is_compiling(self) ? &self->plan->compile : &self->plan->run,
        .output = { { .limit = self->plan->output_limit }, { .limit = self->plan->output_limit } },
    };
    if (self->step > 0) {
        self->stage.usage_before = jail_usage(self->jail);
        self->stage.oom_kills_before = jail_oom_kills(self->jail);
    }
}

/* The jail's counter also sees processes that nobody waited for. */
static int64_t stage_cpu_ms(const struct stage *stage, const struct jail_usage *usage)
{
    int64_t counted_ms = ((int64_t)usage->cpu_us - (int64_t)stage->usage_before.cpu_us) / 1000;
    return counted_ms > stage->cpu_ms ? counted_ms : stage->cpu_ms;
}

/* Looks again at the earliest moment that the rest could be used up. RLIMIT_CPU alone counts whole seconds, and each
 * process apart. */
static void schedule_cpu_check(struct job *self, int64_t used_ms)
{
    double left_ms = (double)self->stage.limits->cpu_ms - (double)used_ms;
    timer_start(self->cpu_check, (uint64_t)fmax(left_ms / ceil(self->plan->jail_limits.cpus), MIN_CPU_CHECK_MS));
}

static void check_cpu(void *arg)
{
    struct job *self = arg;
    struct jail_usage usage = jail_usage(self->jail);
    int64_t used_ms = stage_cpu_ms(&self->stage, &usage);
    if ((uint64_t)used_ms < self->stage.limits->cpu_ms) {
        schedule_cpu_check(self, used_ms);
        return;
    }
    self->stage.cpu_ms = used_ms;
    self->stage.limit_hit = "cpu_time";
    command_signal(self->command, SIGKILL);
}

static const char *find_limit_hit(struct job *self, const struct command_result *result)
{
    const struct stage *stage = &self->stage;
    for (enum output_stream stream = OUTPUT_STDOUT; self->plan->overflow_kills && stream <= OUTPUT_STDERR; stream++)
        if (clip_truncated(&stage->output[stream]))
            return output_stream_name(stream);
    if (result->exit_code == 0)
        return NULL;
    if (stage->limit_hit)
        return stage->limit_hit;
    if (result->timed_out)
        return "wall_time";
    if (result->out_of_memory || jail_oom_kills(self->jail) > stage->oom_kills_before)
        return "memory";
    if (jail_disk_kills(self->jail) > 0)
        return "disk";
    bool by_rlimit = result->signal == SIGXCPU || (uint64_t)stage->cpu_ms >= stage->limits->cpu_ms;
    return stage->limits->cpu_ms > 0 && by_rlimit ? "cpu_time" : NULL;
}

static void account(struct job *self, const struct command_result *result)
{
    struct stage *stage = &self->stage;
    struct jail_usage usage = jail_usage(self->jail);
    stage->duration_ms += result->duration_ms;
    stage->cpu_ms += stage->limit_hit ? 0 : result->cpu_ms;
    stage->cpu_ms = stage_cpu_ms(stage, &usage);
    if (result->peak_memory_bytes > stage->memory_bytes)
        stage->memory_bytes = result->peak_memory_bytes;
    /* The jail's peak adds up processes that ran side by side, but tells of this stage only if it rose in it. */
    int64_t together = (int64_t)usage.memory_peak_bytes - (int64_t)usage.cache_bytes;
    if (usage.memory_peak_bytes > stage->usage_before.memory_peak_bytes && together > stage->memory_bytes)
        stage->memory_bytes = together;
    stage->limit_hit = find_limit_hit(self, result);
}

static json_t *stage_reply(const struct job *self)
{
    const struct stage *stage = &self->stage;
    const struct clip *out = &stage->output[OUTPUT_STDOUT], *errors = &stage->output[OUTPUT_STDERR];
    bool timed_out = stage->limit_hit && strstr(stage->limit_hit, "_time");
    json_t *reply = command_reply(self->command);
    json_object_update_new(
        reply, json_pack("{s:o,s:o,s:b,s:b,s:s?,s:I,s:I,s:f}", "stdout", clip_json(out), "stderr", clip_json(errors),
                         "truncated", clip_truncated(out) || clip_truncated(errors), "timed_out", timed_out, "limit",
                         stage->limit_hit, "duration_ms", (json_int_t)stage->duration_ms, "cpu_ms",
                         (json_int_t)stage->cpu_ms, "memory_mb", ceil((double)stage->memory_bytes / MIB * 4) / 4));
    return reply;
}

/* The program never ran, so it has neither an exit code nor a signal. */
static json_t *failed_compile_reply(const json_t *compile)
{
    return json_pack("{s:n,s:n,s:s,s:s,s:O,s:b,s:i,s:O,s:i,s:i}", "exit_code", "signal", "stdout", "", "stderr", "",
                     "timed_out", json_object_get(compile, "timed_out"), "truncated", false, "duration_ms", 0, "limit",
                     json_object_get(compile, "limit"), "cpu_ms", 0, "memory_mb", 0);
}

static void reply_with(struct job *self, json_t *reply)
{
    json_object_set(reply, "compile", self->compile_reply ? self->compile_reply : json_null());
    json_object_set(reply, "language", json_object_get(self->plan->row, "name"));
    finish(self, reply, NULL);
}

static void start_program_after_compiling(struct job *self)
{
    struct error err;
    int64_t memory_mb = self->plan->run.memory_mb;
    if (memory_mb != self->plan->jail_limits.memory_mb && jail_set_memory_limit(self->jail, memory_mb, &err) < 0) {
        error_set(&err, ERR_INVALID, "limits.memory_mb: %lld MiB do not hold the compiled program and its files",
                  (long long)memory_mb);
        finish(self, NULL, &err);
        return;
    }
    begin_stage(self);
    start_step(self);
}

static void fail_to_start(struct job *self, const struct error *cause)
{
    struct error err = *cause;
    if (strcmp(err.code, "program_not_found") == 0)
        error_set_code(&err, ERR_INVALID, "language_not_installed", "%s does not run in a sandbox here: %.600s",
                       json_get_text(self->plan->row, "name"), cause->message);
    finish(self, NULL, &err);
}

static void step_done(void *arg, const struct command_result *result, const struct error *err)
{
    struct job *self = arg;
    timer_stop(self->cpu_check);
    if (err) {
        fail_to_start(self, err);
        return;
    }
    account(self, result);
    if (!is_compiling(self)) {
        reply_with(self, stage_reply(self));
        return;
    }
    json_decref(self->compile_reply);
    self->compile_reply = stage_reply(self);
    if (result->exit_code != 0) {
        reply_with(self, failed_compile_reply(self->compile_reply));
        return;
    }
    command_destroy(&self->command);
    self->step++;
    if (is_compiling(self))
        start_step(self);
    else
        start_program_after_compiling(self);
}

static void step_text(void *arg, enum output_stream stream, const char *text, size_t size)
{
    struct job *self = arg;
    clip_append(&self->stage.output[stream], text, size);
    if (self->plan->overflow_kills && clip_truncated(&self->stage.output[stream]))
        command_signal(self->command, SIGKILL);
    if (self->listener->text && !is_compiling(self))
        self->listener->text(self->arg, output_stream_name(stream), text, size);
}

static void start_step(struct job *self)
{
    static const struct command_listener listener = { .text = step_text, .done = step_done };
    const struct stage *stage = &self->stage;
    const json_t *input = is_compiling(self) ? NULL : self->plan->input;
    uint64_t wall_ms = stage->limits->wall_ms, cpu_ms = stage->limits->cpu_ms;
    struct command_spec spec = {
        .argv = self->plan->commands[self->step].items,
        .envp = self->plan->env.items,
        .input = json_string_value(input),
        .input_size = json_string_length(input),
        .timeout_ms = wall_ms > stage->duration_ms ? wall_ms - stage->duration_ms : 1,
        .cpu_limit_s = cpu_ms ? (unsigned)(cpu_ms / 1000) + 1 : 0,
    };
    struct error err;
    if (self->killed)
        error_set_code(&err, ERR_CONFLICT, "cancelled", "the job was cancelled");
    else
        self->command = command_start(self->broker->loop, self->jail, &spec, &listener, self, &err);
    if (!self->command)
        finish(self, NULL, &err);
    else if (cpu_ms)
        schedule_cpu_check(self, stage->cpu_ms);
}

static void files_written(void *arg, const struct error *err)
{
    auto_free struct pending_write *write = arg;
    struct job *self = write->job;
    if (!self)
        return;
    self->write = NULL;
    if (err)
        finish(self, NULL, err);
    else
        start_step(self);
}

static void jail_ready(void *arg)
{
    struct job *self = arg;
    struct file_root root = { .loop = self->broker->loop,
                              .fd = jail_root_fd(self->jail),
                              .uid = jail_host_uid(self->jail),
                              .gid = jail_host_gid(self->jail) };
    self->write = xnew(struct pending_write);
    self->write->job = self;
    files_write(&root, self->plan->files, self->plan->file_count, files_written, self->write);
}

static void jail_ended(void *arg, enum jail_end cause, const struct error *err)
{
    struct job *self = arg;
    if (!self->command)
        finish(self, NULL, err);
    else if (cause == JAIL_END_MEMORY || cause == JAIL_END_DISK)
        self->stage.limit_hit = cause == JAIL_END_MEMORY ? "memory" : "disk";
}

/* Every mount costs time, so a job goes without those of other languages. */
static struct jail *make_jail(struct job *self, struct error *err)
{
    static const struct jail_events events = { .ready = jail_ready, .ended = jail_ended };
    const struct job_plan *plan = self->plan;
    struct jail_spec spec;
    profile_jail_spec(plan->profile, &plan->jail_limits, &spec);
    auto_free struct jail_mount *mounts = xcalloc(spec.mount_count + 1, sizeof *mounts);
    size_t count = 0;
    for (size_t i = 0; i < spec.mount_count; i++)
        if (!inventory_mount_is_foreign(inventory_of(plan->profile->runtime), plan->row, &spec.mounts[i]))
            mounts[count++] = spec.mounts[i];
    spec.mounts = mounts;
    spec.mount_count = count;
    return jail_new(self->broker->spawner, &spec, &events, self, err);
}

struct job *job_start(struct broker *broker, const struct job_plan *plan, const struct job_listener *listener,
                      void *arg, struct error *err)
{
    struct job *self = xnew(struct job);
    *self = (struct job){ .broker = broker, .plan = plan, .listener = listener, .arg = arg };
    self->cpu_check = timer_new(broker->loop, check_cpu, self);
    begin_stage(self);
    self->jail = make_jail(self, err);
    if (!self->jail)
        job_destroy(&self);
    return self;
}

void job_kill(struct job *self)
{
    self->killed = true;
    if (self->command)
        command_signal(self->command, SIGKILL);
}

void job_destroy(struct job **self)
{
    struct job *job = take_ptr(self);
    if (!job)
        return;
    if (job->write)
        job->write->job = NULL;
    timer_destroy(&job->cpu_check);
    command_destroy(&job->command);
    jail_destroy(&job->jail);
    clip_free(&job->stage.output[OUTPUT_STDOUT]);
    clip_free(&job->stage.output[OUTPUT_STDERR]);
    json_decref(job->compile_reply);
    free(job);
}
