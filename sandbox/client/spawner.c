#include "sandbox/client/spawner.h"

#include "base/install_paths.h"
#include "base/json.h"
#include "base/memory.h"
#include "sandbox/client/lease.h"
#include "sandbox/client/remedy.h"
#include "sandbox/wire/parcel.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

struct spawner {
    uv_loop_t *loop;
    pid_t keeper;
    event_fn *died;
    void *arg;
    struct host host;
    struct leases *leases;
};

static int check_absolute(const json_t *value, struct error *err)
{
    return json_string_value(value)[0] == '/' ? 0 : error_set(err, ERR_INVALID, "must be an absolute path");
}

const struct field confinement_settings[] = {
    { .name = "cgroups",
      .type = FIELD_STRING,
      .choices = (const char *const[]){ "auto", "own", "off", NULL },
      .fallback = "\"auto\"",
      .help = "\"own\" creates groups beneath the broker's; \"auto\" also asks systemd for a scope if that fails; "
              "\"off\" uses no cgroup." },
    { .name = "temp_folder",
      .type = FIELD_STRING,
      .max = PATH_MAX / 2.0,
      .check = check_absolute,
      .help = "Where workspaces that are too large for memory go. The default is /var/tmp." },
    { .name = "first_uid",
      .type = FIELD_INTEGER,
      .min = 1000,
      .max = INT32_MAX - SLOT_COUNT,
      .help = "Under root, sandboxes get the first free 16,384 uids and gids from here. The default is 1879048192." },
    { 0 },
};

static int write_plan(const char *program, const json_t *settings, struct error *err)
{
    const char *cgroups = json_get_text(settings, "cgroups"), *temp_folder = json_get_text(settings, "temp_folder");
    auto_free char *share = install_share_path(".", err);
    if (!share)
        return -1;
    struct spawner_plan plan = {
        .first_uid = (uint32_t)json_get_integer(settings, "first_uid", 0),
        .use_cgroups = !cgroups || strcmp(cgroups, "off") != 0,
        .ask_systemd = !cgroups || strcmp(cgroups, "auto") == 0,
    };
    snprintf(plan.libexec, sizeof plan.libexec, "%.*s", (int)(strrchr(program, '/') - program), program);
    snprintf(plan.share, sizeof plan.share, "%s", share);
    snprintf(plan.temp_folder, sizeof plan.temp_folder, "%s", temp_folder ? temp_folder : "");
    return parcel_write(&plan, sizeof plan, NULL, err);
}

/* It gets a session of its own, so that it outlives a signal to the broker's group and clears up. */
static int start_keeper(struct spawner *self, char *program, int socket, struct error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, CHANNEL_FD);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

    int failure = posix_spawn(&self->keeper, program, &actions, &attributes, (char *[]){ "cellblock-spawner", NULL },
                              (char *[]){ NULL });
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = failure;
    return failure ? error_errno(err, "run %s", program) : 0;
}

static int await_host(int socket, struct host *host, struct error *err)
{
    struct message answer;
    auto_message_fds struct message_fds fds = { 0 };
    auto_parcel struct parcel parcel = { 0 };
    if (message_receive(socket, &answer, &fds) <= 0)
        return error_set(err, ERR_INTERNAL, "the spawner died as it started");
    if (answer.type != MESSAGE_FAILED)
        return parcel_read(fds.count ? fds.items[0] : -1, host, sizeof *host, &parcel, err);
    message_failure(&answer, err);
    remedy_append(err);
    return -1;
}

/* The spawner says nothing after its greeting, so this is its end. */
static void on_readable(void *arg)
{
    struct spawner *self = arg;
    leases_hang_up(self->leases);
    if (self->died)
        self->died(self->arg);
}

static int start(struct spawner *self, const json_t *settings, struct error *err)
{
    auto_free char *program = install_libexec_path("cellblock-spawner", err);
    auto_fd int plan = program ? write_plan(program, settings, err) : -1;
    auto_message_fds struct message_fds pair = { .items = { -1, -1 }, .count = 2 };
    if (plan < 0 || channel_socket_pair(pair.items, err) < 0 || start_keeper(self, program, pair.items[1], err) < 0)
        return -1;
    fd_close(&pair.items[1]);
    message_send(pair.items[0], &(struct message){ .type = MESSAGE_BUILD }, &(struct message_fds){ { plan }, 1 });
    if (await_host(pair.items[0], &self->host, err) < 0)
        return -1;
    struct channel *channel = channel_from_socket(self->loop, message_fds_take(&pair, 0), on_readable, self);
    self->leases = leases_new(self->loop, &self->host, channel);
    return 0;
}

struct spawner *spawner_new(uv_loop_t *loop, const json_t *settings, event_fn *died, void *arg, struct error *err)
{
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ descriptors.rlim_max, descriptors.rlim_max });

    struct spawner *self = xnew(struct spawner);
    self->loop = loop;
    self->died = died;
    self->arg = arg;
    if (start(self, settings, err) < 0) {
        error_wrap(err, "cannot make sandboxes on this host");
        spawner_destroy(&self);
    }
    return self;
}

void spawner_destroy(struct spawner **self)
{
    struct spawner *spawner = take_ptr(self);
    if (!spawner)
        return;
    if (spawner->leases)
        leases_hang_up(spawner->leases);
    if (spawner->keeper > 0)
        TEMP_FAILURE_RETRY(waitpid(spawner->keeper, NULL, 0));
    if (spawner->leases)
        leases_destroy(spawner->leases);
    free(spawner);
}

struct jail_enforcement spawner_enforcement(const struct spawner *self)
{
    return (struct jail_enforcement){
        .memory = cgroup_tree_has(&self->host.cgroups, CGROUP_MEMORY) ? ENFORCED_HARD : ENFORCED_WATCHED,
        .cpus = cgroup_tree_has(&self->host.cgroups, CGROUP_CPU) ? ENFORCED_HARD : ENFORCED_NONE,
        .processes = ENFORCED_HARD,
        .disk = ENFORCED_HARD,
    };
}

const char *spawner_cgroup_version(const struct spawner *self)
{
    return (const char *[]){ "none", "v1", "v2" }[self->host.cgroups.version];
}

const char *spawner_oom_advice(const struct spawner *self)
{
    return self->host.dies_as_one
               ? "memory.oom.group is set on a cgroup that the broker cannot change, so if the host or the container "
                 "runs out of memory, the broker and every sandbox are killed together. On Kubernetes, set the "
                 "kubelet's singleProcessOOMKill, or make the pod's cgroup writable"
               : NULL;
}

const char *spawner_cgroup_advice(const struct spawner *self)
{
    return self->host.cgroup_advice[0] ? self->host.cgroup_advice : NULL;
}

bool spawner_separates_users(const struct spawner *self)
{
    return self->host.separate_users;
}

uv_loop_t *spawner_loop(const struct spawner *self)
{
    return self->loop;
}

const struct host *spawner_host(const struct spawner *self)
{
    return &self->host;
}

struct leases *spawner_leases(struct spawner *self)
{
    return self->leases;
}
