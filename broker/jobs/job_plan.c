#include "broker/jobs/job_plan.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/output_stream.h"
#include "broker/jobs/job_files.h"
#include "broker/languages/inventory.h"
#include "broker/sandboxes/env.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <sys/resource.h>

enum { PROBE_TIMEOUT_MS = 60000, HEADER_TIMEOUT_MS = 120000, OWN_OUTPUT_BYTES = 8192 };

static uint64_t to_ms(double seconds)
{
    return (uint64_t)ceil(seconds * 1000);
}

static int check_stack(int64_t stack_mb, struct error *err)
{
    struct rlimit own;
    if (getrlimit(RLIMIT_STACK, &own) == 0 && (rlim_t)stack_mb > own.rlim_max >> 20)
        return error_set_code(err, ERR_FORBIDDEN, "limit_too_high",
                              "limits.stack_mb: the broker's own hard limit allows at most %llu",
                              (unsigned long long)(own.rlim_max >> 20));
    return 0;
}

/* `stage` has `timeout_s` and `limits`, and so has `own`, which goes over it. Either may be NULL. */
static int read_limits(const struct job_plan *self, const json_t *stage, const json_t *own, struct stage_limits *out,
                       struct error *err)
{
    json_auto_t *requested = json_object();
    json_object_update(requested, json_object_get(stage, "limits"));
    json_object_update(requested, json_object_get(own, "limits"));
    double max_s = json_get_number(self->settings, "max_timeout_s", 0);
    double timeout_s =
        json_get_number(own, "timeout_s", json_get_number(stage, "timeout_s", fmin(JOB_DEFAULT_TIMEOUT_S, max_s)));
    *out = (struct stage_limits){ .wall_ms = to_ms(fmin(timeout_s, max_s)),
                                  .cpu_ms = to_ms(json_get_number(requested, "cpu_s", 0)),
                                  .stack_mb = json_get_integer(requested, "stack_mb", 0) };
    if (timeout_s > max_s)
        return error_set(err, ERR_INVALID, "timeout_s: at most %g for a job", max_s);
    if (profile_limits(self->profile, requested, &out->jail, err) < 0)
        return -1;
    return out->stack_mb ? check_stack(out->stack_mb, err) : 0;
}

static int read_case_limits(const struct job_plan *self, size_t index, struct stage_limits *out, struct error *err)
{
    if (read_limits(self, self->args, job_plan_case_at(self, index), out, err) < 0)
        return -1;
    /* A compiled program may be larger than the share of a low memory limit that files usually get. */
    bool disk_is_given = json_object_get(json_object_get(self->args, "limits"), "disk_mb");
    int64_t most_mb = self->profile->limits.disk_mb;
    if (job_plan_compiles(self) && !disk_is_given && out->jail.disk_mb < out->jail.memory_mb)
        out->jail.disk_mb = most_mb < out->jail.memory_mb ? most_mb : out->jail.memory_mb;
    return 0;
}

/* The compiler has time and memory of its own, and the job's other limits. */
static int read_compile_limits(const struct job_plan *self, struct stage_limits *out, struct error *err)
{
    json_auto_t *shared = json_pack("{s{}}", "limits");
    json_t *limits = json_object_get(shared, "limits");
    json_object_update(limits, json_object_get(self->args, "limits"));
    json_object_del(limits, "cpu_s");
    json_object_del(limits, "memory_mb");
    json_object_del(limits, "stack_mb");
    return read_limits(self, shared, json_object_get(self->args, "compile"), out, err);
}

static void make_room_for(struct job_plan *self, const struct sandbox_limits *limits)
{
    struct sandbox_limits before = self->largest;
    self->largest = *limits;
    self->largest.memory_mb = before.memory_mb > limits->memory_mb ? before.memory_mb : limits->memory_mb;
    self->largest.disk_mb = before.disk_mb > limits->disk_mb ? before.disk_mb : limits->disk_mb;
}

static bool takes(const json_t *command, const char *placeholder)
{
    for (size_t i = 0; i < json_array_size(command); i++)
        if (strcmp(json_string_value(json_array_get(command, i)), placeholder) == 0)
            return true;
    return false;
}

static json_t *case_member(const struct job_plan *self, size_t index, const char *name)
{
    json_t *own = json_object_get(job_plan_case_at(self, index), name);
    return own ? own : json_object_get(self->args, name);
}

static int check_case(struct job_plan *self, size_t index, struct error *err)
{
    if (json_array_size(case_member(self, index, "args")) > 0 && !takes(json_object_get(self->row, "run"), "{args}") &&
        !json_get_bool(self->args, "args_optional"))
        return error_set(err, ERR_INVALID, "args: %s programs take no arguments; use stdin or env",
                         json_get_text(self->row, "name"));
    int64_t most_bytes = json_get_integer(self->settings, "output_bytes", 0);
    if ((int64_t)json_string_length(case_member(self, index, "expected_stdout")) > most_bytes)
        return error_set(err, ERR_TOO_LARGE,
                         "expected_stdout: a program may write at most %lld bytes (jobs.output_bytes)",
                         (long long)most_bytes);
    struct stage_limits limits;
    if (read_case_limits(self, index, &limits, err) < 0)
        return -1;
    make_room_for(self, &limits.jail);
    return 0;
}

static int check_compiling(struct job_plan *self, struct error *err)
{
    const json_t *commands = json_object_get(self->row, "compile");
    bool takes_flags = false;
    for (size_t i = 0; i < json_array_size(commands); i++)
        takes_flags |= takes(json_array_get(commands, i), "{compile_args}");
    if (!takes_flags && json_array_size(json_object_get(self->args, "compile_args")) > 0)
        return error_set(err, ERR_INVALID, "compile_args: %s %s", json_get_text(self->row, "name"),
                         commands ? "has no place for them in its compile command" : "is not compiled");
    struct stage_limits limits;
    if (read_compile_limits(self, &limits, err) < 0)
        return error_wrap(err, "compile");
    if (commands)
        make_room_for(self, &limits.jail);
    return 0;
}

static bool names_header(const struct job_plan *self)
{
    const char *header = json_get_text(self->row, "precompiled_header");
    for (size_t i = 0; header && i < self->files->count; i++)
        if (memmem(self->files->files[i].data, self->files->files[i].size, header, strlen(header)))
            return true;
    return false;
}

int job_plan_read(struct job_plan *self, const json_t *settings, const json_t *args, struct error *err)
{
    self->settings = json_copy((json_t *)settings);
    self->args = json_incref((json_t *)args);
    for (size_t i = 0; i < job_plan_case_count(self); i++)
        if (check_case(self, i, err) < 0)
            return job_plan_is_scored(self) ? error_wrap(err, "cases[%zu]", i) : -1;
    if (check_compiling(self, err) < 0)
        return -1;
    self->files = job_files_read(self->row, args, err);
    if (!self->files)
        return -1;
    self->wants_header = names_header(self);
    return 0;
}

void job_plan_free(struct job_plan *self)
{
    json_decref(self->settings);
    json_decref(self->args);
    file_set_unref(&self->files);
    *self = (struct job_plan){ 0 };
}

bool job_plan_compiles(const struct job_plan *self)
{
    return json_object_get(self->row, "compile") != NULL;
}

bool job_plan_is_scored(const struct job_plan *self)
{
    return json_object_get(self->args, "cases") != NULL;
}

size_t job_plan_case_count(const struct job_plan *self)
{
    return job_plan_is_scored(self) ? json_array_size(json_object_get(self->args, "cases")) : 1;
}

const json_t *job_plan_case_at(const struct job_plan *self, size_t index)
{
    return json_array_get(json_object_get(self->args, "cases"), index);
}

/* No name may read as an option (-x, +x) or a response file (@x). */
static json_t *as_operand(const char *name)
{
    return json_textf("%s%s", isalnum((unsigned char)name[0]) && !strchr(name, '=') ? "" : "./", name);
}

static json_t *common_values(const struct stage_plan *self)
{
    json_t *values = json_copy(inventory_of(self->profile->runtime)->values);
    json_object_set_new(values, "program", json_string(JOB_BUILT_PROGRAM));
    json_object_set_new(values, "memory_mb", json_textf("%lld", (long long)self->limits.jail.memory_mb));
    return values;
}

static void add_file_values(json_t *values, const struct job_plan *job)
{
    const struct file_set *files = job->files;
    json_t *sources = json_array();
    for (size_t i = 0; i < files->count; i++)
        if (language_owns_file(job->row, files->files[i].path))
            json_array_append_new(sources, as_operand(files->files[i].path));
    const char *entry = files->files[0].path, *slash = strrchr(entry, '/');
    const char *base = slash ? slash + 1 : entry;
    json_object_set_new(values, "stem", json_bytes(base, (size_t)(strrchr(base, '.') - base)));
    json_object_set(values, "file", json_array_get(sources, 0));
    json_object_set_new(values, "sources", sources);
    json_t *others = json_copy(sources);
    json_array_remove(others, 0);
    json_object_set_new(values, "other_sources", others);
}

static json_t *list_or_none(json_t *list)
{
    return list ? json_copy(list) : json_array();
}

/* Steals `commands` and `values`. */
static void expand(struct stage_plan *self, json_t *commands, json_t *values, const json_t *requested_env)
{
    self->command_count = json_array_size(commands);
    self->commands = xcalloc(self->command_count, sizeof *self->commands);
    for (size_t i = 0; i < self->command_count; i++)
        inventory_command(inventory_of(self->profile->runtime), json_array_get(commands, i), values,
                          &self->commands[i]);
    json_auto_t *env = json_object();
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(self->row, "env"), name, value) {
        auto_free char *expanded = language_expand(json_string_value(value), values);
        json_object_set_new(env, name, json_text(expanded));
    }
    env_for_program(self->profile, &self->limits.jail, env, requested_env, &self->env);
    json_decref(commands);
    json_decref(values);
}

static struct stage_plan stage_of(const struct job_plan *job)
{
    bool overflow_kills = json_get_bool(job->args, "overflow_kills");
    return (struct stage_plan){ .profile = job->profile,
                                .row = job->row,
                                .output_limit = (size_t)json_get_integer(job->settings, "output_bytes", 0),
                                .overflow_kills = { overflow_kills, overflow_kills } };
}

struct stage_plan stage_plan_for_case(const struct job_plan *job, size_t index)
{
    struct stage_plan self = stage_of(job);
    read_case_limits(job, index, &self.limits, &(struct error){ 0 }); /* job_plan_read has seen it succeed. */
    self.overflow_kills[OUTPUT_STDOUT] |= job_plan_is_scored(job);
    self.input = json_incref(case_member(job, index, "stdin"));
    /* Solutions are written for judges that give them a file: they ask for its size, or map it. */
    self.input_is_file = job_plan_is_scored(job);
    json_t *values = common_values(&self);
    add_file_values(values, job);
    json_object_set_new(values, "args", list_or_none(case_member(job, index, "args")));
    expand(&self, json_pack("[O]", json_object_get(job->row, "run")), values, json_object_get(job->args, "env"));
    return self;
}

struct stage_plan stage_plan_for_compiling(const struct job_plan *job)
{
    struct stage_plan self = stage_of(job);
    read_compile_limits(job, &self.limits, &(struct error){ 0 }); /* job_plan_read has seen it succeed. */
    json_t *values = common_values(&self), *flags = list_or_none(json_object_get(job->args, "compile_args"));
    add_file_values(values, job);
    if (job->wants_header) {
        json_array_append_new(flags, json_string("-isystem"));
        json_array_append_new(flags, json_string(JOB_HEADERS_INSIDE));
    }
    json_object_set_new(values, "compile_args", flags);
    expand(&self, json_incref(json_object_get(job->row, "compile")), values, json_object_get(job->args, "env"));
    return self;
}

static struct stage_plan own_stage(const struct profile *profile, const json_t *row, uint64_t wall_ms)
{
    return (struct stage_plan){ .profile = profile,
                                .row = row,
                                .limits = { .wall_ms = wall_ms, .jail = profile->limits },
                                .output_limit = OWN_OUTPUT_BYTES };
}

struct stage_plan stage_plan_for_header(const struct profile *profile, const json_t *row, const char *source,
                                        json_t *flags)
{
    struct stage_plan self = own_stage(profile, row, HEADER_TIMEOUT_MS);
    json_t *values = common_values(&self);
    json_object_update_new(values, json_pack("{ss s[s] s[] sO}", "file", source, "sources", source, "other_sources",
                                             "compile_args", flags));
    expand(&self, json_incref(json_object_get(row, "compile")), values, NULL);
    return self;
}

struct stage_plan stage_plan_for_probe(const struct profile *profile, const json_t *row)
{
    struct stage_plan self = own_stage(profile, row, PROBE_TIMEOUT_MS);
    expand(&self, json_pack("[O]", json_object_get(row, "version")), common_values(&self), NULL);
    return self;
}

void stage_plan_free(struct stage_plan *self)
{
    for (size_t i = 0; i < self->command_count; i++)
        strings_free(&self->commands[i]);
    free(self->commands);
    strings_free(&self->env);
    json_decref(self->input);
    *self = (struct stage_plan){ 0 };
}
