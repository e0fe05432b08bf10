#include "sandbox/spawner/cgroup_tree.h"

#include "base/memory.h"
#include "sandbox/limits/kernel_file.h"
#include "sandbox/spawner/claim.h"
#include "sandbox/spawner/systemd_scope.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* On v2 a group with limited children may hold no process itself, so the broker moves into this child. */
#define BROKER_LEAF "cellblock-broker"
#define OOM_GROUP "memory.oom.group"
#define SCOPE_WAIT_STEPS 2000
#define SCOPE_WAIT_STEP_US 1000
#define CLEAR_WAIT_STEPS 300
#define CLEAR_WAIT_STEP_US 10000

static const char *const controllers[CGROUP_ROLE_COUNT] = {
    [CGROUP_MEMORY] = "memory",    [CGROUP_PIDS] = "pids",       [CGROUP_CPU] = "cpu",
    [CGROUP_CPU_TIME] = "cpuacct", [CGROUP_FREEZER] = "freezer",
};

static bool has_word(const char *list, const char *word)
{
    for (size_t size; *list; list += size + (list[size] != '\0')) {
        size = strcspn(list, ", \n");
        if (size == strlen(word) && strncmp(list, word, size) == 0)
            return true;
    }
    return false;
}

/* Our group's path within a v1 controller's hierarchy, or within v2's if `controller` is NULL. */
static char *own_group(const char *controller)
{
    char text[8192];
    kernel_file_read(AT_FDCWD, "/proc/self/cgroup", text, sizeof text);
    char *lines = text;
    for (char *line; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        const char *names = strsep(&line, ":");
        if (line && (controller ? has_word(names, controller) : names[0] == '\0'))
            return xstrdup(line);
    }
    return NULL;
}

/* The same group as a folder. A container's mount may start part of the way down the hierarchy. */
static char *own_folder(const char *controller)
{
    auto_free char *group = own_group(controller);
    FILE *mounts = group ? fopen("/proc/self/mountinfo", "re") : NULL;
    if (!mounts)
        return NULL;
    auto_free char *line = NULL;
    char *folder = NULL;
    for (size_t capacity = 0; !folder && getline(&line, &capacity, mounts) > 0;) {
        char root[512], point[512], type[16], options[256];
        const char *tail = strstr(line, " - ");
        if (!tail || sscanf(line, "%*s %*s %*s %511s %511s", root, point) != 2 ||
            sscanf(tail, " - %15s %*s %255s", type, options) != 2)
            continue;
        if (controller ? strcmp(type, "cgroup") != 0 || !has_word(options, controller) : strcmp(type, "cgroup2") != 0)
            continue;
        size_t skip = strcmp(root, "/") == 0 ? 0 : strlen(root);
        if (strncmp(group, root, skip) == 0 && (group[skip] == '/' || group[skip] == '\0'))
            folder = xasprintf("%s%s", point, strcmp(group + skip, "/") == 0 ? "" : group + skip);
    }
    fclose(mounts);
    return folder;
}

static void each_child(int parent, const char *name, void (*act)(int folder, const char *child))
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing) {
        fd_close(&fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_type == DT_DIR && entry->d_name[0] != '.')
            act(fd, entry->d_name);
    closedir(listing);
}

static void thaw_child(int folder, const char *child)
{
    auto_free char *path = xasprintf("%s/freezer.state", child);
    kernel_file_write(folder, path, "THAWED");
}

static void remove_child(int folder, const char *child)
{
    unlinkat(folder, child, AT_REMOVEDIR);
}

/* Processes that were killed, or have just been thawed, take a moment to leave. */
static void clear_group(int parent, const char *name)
{
    for (int i = 0; i < CLEAR_WAIT_STEPS; i++) {
        each_child(parent, name, thaw_child);
        each_child(parent, name, remove_child);
        if (unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno != EBUSY)
            return;
        usleep(CLEAR_WAIT_STEP_US);
    }
}

static bool create_v1(struct cgroup_tree *tree)
{
    char *parents[CGROUP_ROLE_COUNT];
    /* The freezer goes first: sweeping it lets a dead broker's frozen processes leave the other hierarchies. */
    for (int role = CGROUP_ROLE_COUNT - 1; role >= 0; role--) {
        parents[role] = own_folder(controllers[role]);
        for (int other = role + 1; parents[role] && other < CGROUP_ROLE_COUNT; other++)
            if (parents[other] && strcmp(parents[other], parents[role]) == 0)
                memcpy(tree->folders[role], tree->folders[other], CGROUP_PATH_SIZE);
        if (parents[role] && !tree->folders[role][0])
            claim_folder(parents[role], clear_group, tree->folders[role], CGROUP_PATH_SIZE);
        if (tree->folders[role][0])
            tree->version = 1;
    }
    for (int role = 0; role < CGROUP_ROLE_COUNT; role++)
        free(parents[role]);
    /* Inherited: with the OOM killer off, a process at the limit would hang instead. */
    auto_fd int memory = open(tree->folders[CGROUP_MEMORY], O_PATH | O_CLOEXEC);
    kernel_file_write(memory, "memory.oom_control", "0");
    return tree->version == 1;
}

/* Moves the broker and this process into the leaf, provided that they are alone in `group`. */
static bool vacate(int group)
{
    char text[256];
    pid_t members[2];
    size_t count = 0;
    kernel_file_read(group, "cgroup.procs", text, sizeof text);
    char *rest = text;
    for (const char *line; (line = strsep(&rest, "\n")) && *line;) {
        pid_t pid = (pid_t)strtol(line, NULL, 10);
        if (count == COUNT_OF(members) || (pid != getpid() && pid != getppid()))
            return false;
        members[count++] = pid;
    }
    if (mkdirat(group, BROKER_LEAF, 0755) < 0 && errno != EEXIST)
        return false;
    for (size_t i = 0; i < count; i++)
        if (kernel_file_write(group, BROKER_LEAF "/cgroup.procs", "%d", members[i]) < 0)
            return false;
    return true;
}

static bool hand_down(int group, enum cgroup_role role)
{
    return kernel_file_write(group, "cgroup.subtree_control", "+%s", controllers[role]) == 0;
}

static bool create_v2(struct cgroup_tree *tree)
{
    auto_free char *parent = own_folder(NULL);
    if (!parent)
        return false;
    char *last = strrchr(parent, '/');
    if (strcmp(last + 1, BROKER_LEAF) == 0)
        *last = '\0';
    auto_fd int group = open(parent, O_PATH | O_CLOEXEC);
    if (!hand_down(group, CGROUP_MEMORY) && !(errno == EBUSY && vacate(group) && hand_down(group, CGROUP_MEMORY)))
        return false;

    /* The kubelet sets it, so that the host's killing of one sandbox's process would take the broker too. */
    kernel_file_write(group, OOM_GROUP, "0");

    char path[CGROUP_PATH_SIZE];
    if (claim_folder(parent, clear_group, path, sizeof path) < 0)
        return false;
    auto_fd int own = open(path, O_PATH | O_CLOEXEC);
    tree->version = 2;
    for (enum cgroup_role role = 0; role < CGROUP_ROLE_COUNT; role++) {
        bool built_in = role == CGROUP_CPU_TIME || role == CGROUP_FREEZER;
        if (built_in || (hand_down(group, role) && hand_down(own, role)))
            memcpy(tree->folders[role], path, sizeof path);
    }
    return true;
}

static bool move_to_scope(void)
{
    auto_free char *memory_on_v1 = own_group("memory");
    auto_free char *before = own_group(NULL);
    if (memory_on_v1 || !before || !systemd_scope_request())
        return false;
    /* systemd answers when the job is queued, and moves the process a moment later. */
    for (int i = 0; i < SCOPE_WAIT_STEPS; i++) {
        auto_free char *now = own_group(NULL);
        if (now && strcmp(now, before) != 0)
            return true;
        usleep(SCOPE_WAIT_STEP_US);
    }
    return false;
}

static const char *advise(const struct spawner_plan *plan, const struct cgroup_tree *tree)
{
    auto_free char *memory_on_v1 = own_group("memory");
    if (cgroup_tree_has(tree, CGROUP_MEMORY) && cgroup_tree_has(tree, CGROUP_PIDS) && cgroup_tree_has(tree, CGROUP_CPU))
        return "";
    if (!plan->use_cgroups)
        return "the setting confinement.cgroups is \"off\"";
    if (memory_on_v1)
        return "this host has cgroup v1, and the broker cannot write to all of memory, pids and cpu: run it as root, "
               "or boot with systemd.unified_cgroup_hierarchy=1";
    if (tree->version == 2)
        return "the broker's cgroup lacks a controller: set Delegate=cpu memory pids on its unit, or on user@.service";
    return "the broker has no cgroup of its own to write to: run it in a systemd unit with Delegate=yes, or under "
           "`systemd-run --user --scope -p Delegate=yes`";
}

static bool dies_as_one(void)
{
    auto_free char *folder = own_folder(NULL);
    for (char *end = folder ? strchr(folder, '\0') : NULL; end; end = strrchr(folder, '/')) {
        *end = '\0';
        char text[8];
        auto_free char *path = xasprintf("%s/" OOM_GROUP, folder);
        kernel_file_read(AT_FDCWD, path, text, sizeof text);
        if (text[0] == '1')
            return true;
    }
    return false;
}

void cgroup_tree_create(const struct spawner_plan *plan, struct host *host)
{
    struct cgroup_tree *tree = &host->cgroups;
    if (plan->use_cgroups && !create_v2(tree) && !create_v1(tree) && plan->ask_systemd && move_to_scope())
        create_v2(tree);
    snprintf(host->cgroup_advice, sizeof host->cgroup_advice, "%s", advise(plan, tree));
    host->dies_as_one = dies_as_one();
}

void cgroup_tree_thaw(const struct cgroup_tree *tree)
{
    if (tree->version == 1)
        each_child(AT_FDCWD, tree->folders[CGROUP_FREEZER], thaw_child);
}

void cgroup_tree_remove(const struct cgroup_tree *tree)
{
    cgroup_tree_thaw(tree);
    for (enum cgroup_role role = 0; role < CGROUP_ROLE_COUNT; role++)
        if (cgroup_tree_leads(tree, role))
            clear_group(AT_FDCWD, tree->folders[role]);
}
