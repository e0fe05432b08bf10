#include "base/json.h"
#include "base/terminal_text.h"
#include "broker/cli/client/client.h"
#include "broker/cli/client/local_broker.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/flags.h"
#include "broker/cli/print.h"
#include "broker/config.h"
#include "sandbox/client/spawner.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

/* Runs in the trial kernel. It fails if the kernel is not confined, and describes the interpreter. */
static const char kernel_probe[] =
    "import importlib.util, json, os, platform, sys, ipykernel\n"
    "status = dict(line.split(':\\t') for line in open('/proc/self/status').read().splitlines() if ':\\t' in line)\n"
    "assert os.getuid() == 1000 and int(status['CapPrm'], 16) == 0, 'the kernel has privileges'\n"
    "assert status['Seccomp'] == '2' and status['NoNewPrivs'] == '1', 'the kernel has no seccomp filter'\n"
    "assert os.statvfs('/usr').f_flag & os.ST_RDONLY, 'the kernel can write to /usr'\n"
    "absent = [name for name in ('numpy', 'pandas', 'matplotlib', 'PIL') if not importlib.util.find_spec(name)]\n"
    "python = f'{sys.executable}: Python {platform.python_version()}, ipykernel {ipykernel.__version__}'\n"
    "print(json.dumps({'python': python, 'absent': ', '.join(absent) or None}))\n";

/* Adds a step to the report. `status` is "ok", "warning" or "failed". Returns -1 for the last. */
PRINTF_LIKE(4, 5) static int record(json_t *steps, const char *name, const char *status, const char *format, ...)
{
    char detail[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    json_array_append_new(steps, json_pack("{ss ss so}", "name", name, "status", status, "detail", json_text(detail)));
    return strcmp(status, "failed") == 0 ? -1 : 0;
}

static void record_limit(json_t *steps, const char *name, enum enforcement level, const char *otherwise)
{
    bool hard = level == ENFORCED_HARD;
    record(steps, name, hard ? "ok" : "warning", "%s%s%s", enforcement_name(level), hard ? "" : ": ",
           hard ? "" : otherwise);
}

static void record_host(json_t *steps, const struct spawner *spawner)
{
    struct utsname system;
    uname(&system);
    record(steps, "namespaces", "ok", "Linux %s, which sandboxes share with the host", system.release);
    record(steps, "identity", "ok", "%s",
           spawner_separates_users(spawner)
               ? "each sandbox has a host uid of its own"
               : "sandboxes run under your host uid; for a server, use an account of its own");
    const char *advice = spawner_cgroup_advice(spawner);
    record(steps, "cgroup", advice ? "warning" : "ok", "%s%s%s", spawner_cgroup_version(spawner), advice ? ": " : "",
           advice ? advice : "");
    if (spawner_oom_advice(spawner))
        record(steps, "oom", "warning", "%s", spawner_oom_advice(spawner));
    struct jail_enforcement enforcement = spawner_enforcement(spawner);
    record_limit(steps, "memory_mb", enforcement.memory, "code can pass its limit for a moment before it is killed");
    record_limit(steps, "cpus", enforcement.cpus, "code can use every core");
    record_limit(steps, "processes", enforcement.processes, "");
    record(steps, "disk_mb", "ok", "%s; a named workspace, or one larger than the memory limit, is watched",
           enforcement_name(enforcement.disk));
}

static int try_spawner(json_t *steps, const char *config_path)
{
    struct error err;
    json_auto_t *config = config_load(config_path, &err);
    if (!config)
        return record(steps, "config", "failed", "%s", err.message);
    uv_loop_t loop;
    uv_loop_init(&loop);
    struct spawner *spawner = spawner_new(&loop, json_object_get(config, "confinement"), NULL, NULL, &err);
    int result = spawner ? 0 : record(steps, "namespaces", "failed", "%s", err.message);
    if (spawner)
        record_host(steps, spawner);
    spawner_destroy(&spawner);
    loop_finish(&loop);
    return result;
}

static int try_kernel(json_t *steps, struct client *client, const char *sandbox_id)
{
    struct error err;
    json_auto_t *reply =
        client_call(client, "run_code", json_pack("{ss ss}", "sandbox_id", sandbox_id, "code", kernel_probe), &err);
    const char *failure = reply ? json_get_text(json_object_get(reply, "error"), "value") : err.message;
    if (failure)
        return record(steps, "kernel", "failed", "%s", failure);
    json_auto_t *found = json_loads(json_get_text(reply, "stdout"), 0, NULL);
    const char *python = json_get_text(found, "python"), *absent = json_get_text(found, "absent");
    if (!python)
        return record(steps, "kernel", "failed", "it printed something else: %s", json_get_text(reply, "stdout"));
    return absent ? record(steps, "kernel", "warning", "%s; not installed: %s", python, absent)
                  : record(steps, "kernel", "ok", "%s", python);
}

static int try_sandbox(json_t *steps, const struct broker_flags *flags)
{
    struct error err;
    auto_client struct client *client = client_new(CLIENT_ANY, flags, &err);
    if (!client)
        return record(steps, "broker", "failed", "%s", err.message);
    json_auto_t *sandbox = client_call(client, "create_sandbox", NULL, &err);
    if (!sandbox)
        return record(steps, "sandbox", "failed", "%s", err.message);
    record(steps, "sandbox", "ok", "read-only root, no capabilities, seccomp filter, %s",
           json_get_bool(sandbox, "network") ? "network through the proxy" : "no network");
    return try_kernel(steps, client, json_get_text(sandbox, "sandbox_id"));
}

static void print_steps(const json_t *steps, bool works)
{
    size_t index;
    const json_t *step;
    json_array_foreach (steps, index, step) {
        const char *detail = json_get_text(step, "detail");
        auto_buffer struct buffer shown = { 0 };
        terminal_escape_controls(&shown, detail, strlen(detail));
        printf("%-8s %-11s %s\n", json_get_text(step, "status"), json_get_text(step, "name"), buffer_text(&shown));
    }
    puts(works ? "\ncellblock works on this machine." : "\ncellblock cannot run code here until that step works.");
}

int cli_doctor(int argc, char **argv)
{
    auto_broker_flags struct broker_flags flags = { 0 };
    bool as_json = false;
    const struct usage usage = {
        .command = "doctor",
        .operands = "",
        .description = "Starts a sandbox and a kernel on this machine. Says which limits are enforced,\n"
                       "or which step failed and how to mend it. Exits with 1 if a step failed.",
        .flags =
            (const struct flag[]){
                { "json", 0, NULL, "print the steps as JSON", .on = &as_json },
                BROKER_FLAGS(flags),
                { 0 },
            },
    };
    int code = flags_parse(&usage, argc, argv, NULL);
    if (code != FLAGS_PARSED)
        return code;
    /* The patient is this machine, whichever server the other commands use. */
    unsetenv("CELLBLOCK_URL");

    json_auto_t *steps = json_array();
    bool works = try_spawner(steps, flags.config) == 0 && try_sandbox(steps, &flags) == 0;
    json_auto_t *report = json_pack("{sb sO}", "works", works, "steps", steps);
    if (as_json)
        print_json(report);
    else
        print_steps(steps, works);
    return works ? EXIT_SUCCESS : EXIT_CODE_FAILED;
}
