#include "broker/jobs/stage.h"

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

struct stage {
    struct broker *broker;
    struct stage_plan plan;
    const struct stage_listener *listener; /* NULL until it is run, and once it is done. */
    void *arg;
    struct file_set *files;
    struct error failure; /* Why it cannot start. */

    struct jail *jail;
    struct timer *wake, *cpu_check;
    struct file_work *write;
    struct command *command;
    size_t step; /* Into plan.commands. */
    bool is_fork;

    struct clip output[2];
    uint64_t cpu_us_before, oom_kills_before, duration_ms;
    int64_t cpu_ms, memory_bytes;
    const char *limit_hit;
};

static void start_step(struct stage *self, struct template *template);

/* The stage may be gone afterwards. */
static void finish(struct stage *self, json_t *reply, const struct error *err)
{
    timer_stop(self->wake);
    timer_stop(self->cpu_check);
    file_work_cancel(&self->write);
    command_destroy(&self->command);
    struct error copy = err ? *err : self->failure;
    take_ptr(&self->listener)->done(self->arg, reply, err ? &copy : NULL);
}

/* The jail's counter also sees processes that nobody waited for. */
static int64_t cpu_ms_so_far(struct stage *self)
{
    int64_t counted_ms = ((int64_t)jail_cpu_us(self->jail) - (int64_t)self->cpu_us_before) / 1000;
    return counted_ms > self->cpu_ms ? counted_ms : self->cpu_ms;
}

/* Looks again at the earliest moment that the rest could be used up. RLIMIT_CPU alone counts whole seconds, and each
 * process apart. */
static void schedule_cpu_check(struct stage *self, int64_t used_ms)
{
    double left_ms = (double)self->plan.limits.cpu_ms - (double)used_ms;
    timer_start(self->cpu_check, (uint64_t)fmax(left_ms / ceil(self->plan.limits.jail.cpus), MIN_CPU_CHECK_MS));
}

static void check_cpu(void *arg)
{
    struct stage *self = arg;
    int64_t used_ms = cpu_ms_so_far(self);
    if ((uint64_t)used_ms < self->plan.limits.cpu_ms) {
        schedule_cpu_check(self, used_ms);
        return;
    }
    self->cpu_ms = used_ms;
    self->limit_hit = "cpu_time";
    command_signal(self->command, SIGKILL);
}

static bool has_overflowed(const struct stage *self, enum output_stream stream)
{
    return self->plan.overflow_kills[stream] && clip_truncated(&self->output[stream]);
}

static const char *find_limit_hit(struct stage *self, const struct command_result *result)
{
    for (enum output_stream stream = OUTPUT_STDOUT; stream <= OUTPUT_STDERR; stream++)
        if (has_overflowed(self, stream))
            return output_stream_name(stream);
    if (result->exit_code == 0)
        return NULL;
    if (self->limit_hit)
        return self->limit_hit;
    if (result->timed_out)
        return "wall_time";
    if (result->out_of_memory || jail_oom_kills(self->jail) > self->oom_kills_before)
        return "memory";
    if (jail_disk_kills(self->jail) > 0)
        return "disk";
    bool by_rlimit = result->signal == SIGXCPU || (uint64_t)self->cpu_ms >= self->plan.limits.cpu_ms;
    return self->plan.limits.cpu_ms > 0 && by_rlimit ? "cpu_time" : NULL;
}

static void account(struct stage *self, const struct command_result *result)
{
    struct jail_usage usage = jail_usage(self->jail);
    self->duration_ms += result->duration_ms;
    self->cpu_ms += self->limit_hit ? 0 : result->cpu_ms;
    self->cpu_ms = cpu_ms_so_far(self);
    if (result->peak_memory_bytes > self->memory_bytes)
        self->memory_bytes = result->peak_memory_bytes;
    /* The jail's peak adds up processes that ran side by side. */
    int64_t together = (int64_t)usage.memory_peak_bytes - (int64_t)usage.cache_bytes;
    if (together > self->memory_bytes)
        self->memory_bytes = together;
    self->limit_hit = find_limit_hit(self, result);
}

static json_t *make_reply(const struct stage *self)
{
    const struct clip *out = &self->output[OUTPUT_STDOUT], *errors = &self->output[OUTPUT_STDERR];
    bool timed_out = self->limit_hit && strstr(self->limit_hit, "_time");
    json_t *reply = command_reply(self->command);
    json_object_update_new(
        reply, json_pack("{s:o,s:o,s:b,s:b,s:s?,s:I,s:I,s:f}", "stdout", clip_json(out), "stderr", clip_json(errors),
                         "truncated", clip_truncated(out) || clip_truncated(errors), "timed_out", timed_out, "limit",
                         self->limit_hit, "duration_ms", (json_int_t)self->duration_ms, "cpu_ms",
                         (json_int_t)self->cpu_ms, "memory_mb", ceil((double)self->memory_bytes / MIB * 4) / 4));
    return reply;
}

static void fail_to_start(struct stage *self, const struct error *cause)
{
    /* A fork that did not start was never told its program, so nothing runs twice. Joining a jail takes more processes
     * than the lowest limits allow. */
    if (self->is_fork) {
        command_destroy(&self->command);
        self->oom_kills_before = jail_oom_kills(self->jail);
        start_step(self, NULL);
        return;
    }
    struct error err = *cause;
    if (strcmp(err.code, "program_not_found") == 0)
        error_set_code(&err, ERR_INVALID, "language_not_installed", "%s does not run in a sandbox here: %.600s",
                       json_get_text(self->plan.row, "name"), cause->message);
    finish(self, NULL, &err);
}

static void step_done(void *arg, const struct command_result *result, const struct error *err)
{
    struct stage *self = arg;
    timer_stop(self->cpu_check);
    if (err) {
        fail_to_start(self, err);
        return;
    }
    account(self, result);
    if (result->exit_code != 0 || ++self->step == self->plan.command_count) {
        finish(self, make_reply(self), NULL);
        return;
    }
    command_destroy(&self->command);
    start_step(self, NULL);
}

static void step_text(void *arg, enum output_stream stream, const char *text, size_t size)
{
    struct stage *self = arg;
    clip_append(&self->output[stream], text, size);
    if (has_overflowed(self, stream))
        command_signal(self->command, SIGKILL);
    if (self->listener->text)
        self->listener->text(self->arg, output_stream_name(stream), text, size);
}

static void start_step(struct stage *self, struct template *template)
{
    static const struct command_listener listener = { .text = step_text, .done = step_done };
    const struct stage_limits *limits = &self->plan.limits;
    struct command_spec spec = {
        .argv = self->plan.commands[self->step].items,
        .envp = self->plan.env.items,
        .input = json_string_value(self->plan.input),
        .input_size = json_string_length(self->plan.input),
        .input_is_file = self->plan.input_is_file,
        .timeout_ms = limits->wall_ms > self->duration_ms ? limits->wall_ms - self->duration_ms : 1,
        .cpu_limit_s = limits->cpu_ms ? (unsigned)(limits->cpu_ms / 1000) + 1 : 0,
        .stack_bytes = (uint64_t)limits->stack_mb << 20,
        .template = template,
    };
    self->is_fork = template != NULL;
    if (self->failure.kind == ERR_NONE)
        self->command = command_start(self->broker->loop, self->jail, &spec, &listener, self, &self->failure);
    if (!self->command)
        finish(self, NULL, &self->failure);
    else if (limits->cpu_ms)
        schedule_cpu_check(self, self->cpu_ms);
}

static void files_written(void *arg, struct file_set *files, const struct error *err)
{
    (void)files;
    struct stage *self = arg;
    self->write = NULL;
    if (err) {
        finish(self, NULL, err);
        return;
    }
    self->cpu_us_before = jail_cpu_us(self->jail);
    start_step(self, self->listener->template ? self->listener->template(self->arg) : NULL);
}

/* Begins once it is both asked to and able to. */
static void advance(void *arg)
{
    struct stage *self = arg;
    if (!self->listener || self->command)
        return;
    if (self->failure.kind != ERR_NONE) {
        finish(self, NULL, &self->failure);
    } else if (jail_root_fd(self->jail) >= 0 && !self->write) {
        struct file_root root = stage_files(self);
        self->write = file_set_write(&root, self->files, files_written, self);
    }
}

static void jail_ended(void *arg, enum jail_end cause, const struct error *err)
{
    struct stage *self = arg;
    if (cause == JAIL_END_MEMORY || cause == JAIL_END_DISK)
        self->limit_hit = cause == JAIL_END_MEMORY ? "memory" : "disk";
    self->failure = *err;
    advance(self);
}

/* Every mount costs time, so a job goes without those of other languages. */
static struct jail *make_jail(struct stage *self, const struct jail_mount *extra)
{
    static const struct jail_events events = { .ready = advance, .ended = jail_ended };
    const struct stage_plan *plan = &self->plan;
    struct jail_spec spec;
    profile_jail_spec(plan->profile, &plan->limits.jail, &spec);
    auto_free struct jail_mount *mounts = xcalloc(spec.mount_count + 1, sizeof *mounts);
    size_t count = 0;
    for (size_t i = 0; i < spec.mount_count; i++)
        if (!inventory_mount_is_foreign(inventory_of(plan->profile->runtime), plan->row, &spec.mounts[i]))
            mounts[count++] = spec.mounts[i];
    if (extra)
        mounts[count++] = *extra;
    spec.mounts = mounts;
    spec.mount_count = count;
    return jail_new(self->broker->spawner, &spec, &events, self, &self->failure);
}

struct stage *stage_new(struct broker *broker, struct stage_plan plan, const struct jail_mount *mount)
{
    struct stage *self = xnew(struct stage);
    *self = (struct stage){ .broker = broker,
                            .plan = plan,
                            .wake = timer_new(broker->loop, advance, self),
                            .cpu_check = timer_new(broker->loop, check_cpu, self),
                            .output = { { .limit = plan.output_limit }, { .limit = plan.output_limit } } };
    self->jail = make_jail(self, mount);
    return self;
}

void stage_run(struct stage *self, struct file_set *files, const struct stage_listener *listener, void *arg)
{
    self->files = files ? file_set_ref(files) : file_set_new();
    self->listener = listener;
    self->arg = arg;
    timer_start(self->wake, 0);
}

void stage_kill(struct stage *self)
{
    error_set_code(&self->failure, ERR_CONFLICT, "cancelled", "the job was cancelled");
    if (self->command)
        command_signal(self->command, SIGKILL);
    else
        timer_start(self->wake, 0);
}

void stage_destroy(struct stage **self)
{
    auto_free struct stage *stage = take_ptr(self);
    if (!stage)
        return;
    file_work_cancel(&stage->write);
    timer_destroy(&stage->wake);
    timer_destroy(&stage->cpu_check);
    command_destroy(&stage->command);
    jail_destroy(&stage->jail);
    clip_free(&stage->output[OUTPUT_STDOUT]);
    clip_free(&stage->output[OUTPUT_STDERR]);
    file_set_unref(&stage->files);
    stage_plan_free(&stage->plan);
}

const struct stage_limits *stage_limits(const struct stage *self)
{
    return &self->plan.limits;
}

struct file_root stage_files(const struct stage *self)
{
    return (struct file_root){ .loop = self->broker->loop,
                               .fd = jail_root_fd(self->jail),
                               .uid = jail_host_uid(self->jail),
                               .gid = jail_host_gid(self->jail) };
}
