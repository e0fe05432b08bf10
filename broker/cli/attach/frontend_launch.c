#include "broker/cli/attach/frontend_launch.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/cli/print.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#define KERNEL_NAME "cellblock-attach"
#define OPEN_FOLDERS 8

struct frontend {
    const char *program, *pip_package, *conda_package;
};

static const struct frontend console = { "jupyter-console", "jupyter-console", "jupyter_console" };
static const struct frontend lab = { "jupyter-lab", "jupyterlab", "jupyterlab" };

static int wait_for_exit(pid_t child, const sigset_t *watched)
{
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t signal;
        /* What the terminal sends has reached the child too. */
        if (sigwaitinfo(watched, &signal) > 0 && signal.si_signo != SIGCHLD && signal.si_code != SI_KERNEL)
            kill(child, signal.si_signo);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* `argv` holds our own arguments; the user's follow them, and so win. */
static int run_frontend(const struct frontend *frontend, struct strings *argv, const struct launch *launch,
                        struct error *err)
{
    for (size_t i = 0; i < launch->arguments->count; i++)
        strings_add(argv, launch->arguments->items[i]);
    static const int signals[] = { SIGCHLD, SIGINT, SIGTERM, SIGHUP };
    sigset_t watched, before;
    sigemptyset(&watched);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaddset(&watched, signals[i]);
    sigprocmask(SIG_BLOCK, &watched, &before);

    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &before);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    pid_t child;
    errno = posix_spawnp(&child, frontend->program, NULL, &attributes, argv->items, environ);
    posix_spawnattr_destroy(&attributes);
    if (errno == ENOENT)
        return error_set(err, ERR_NOT_FOUND,
                         "%s is not on PATH. Install it with `pipx install %s` or `conda install -c conda-forge %s`.",
                         frontend->program, frontend->pip_package, frontend->conda_package);
    return errno ? error_errno(err, "start %s", frontend->program) : wait_for_exit(child, &watched);
}

static int write_private_json(const char *folder, const char *name, const json_t *value, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    json_append(&text, value, 0);
    auto_free char *path = xasprintf("%s/%s", folder, name);
    return make_folders(folder, 0700, err) < 0 ? -1 : file_replace(path, text.data, text.size, 0600, err);
}

static void search_first(const char *variable, const char *folder)
{
    const char *others = getenv(variable);
    auto_free char *search_path = others ? xasprintf("%s:%s", folder, others) : xstrdup(folder);
    setenv(variable, search_path, true);
}

static int write_kernelspec(const char *folder, const struct launch *launch, struct error *err)
{
    auto_free char *executable = realpath("/proc/self/exe", NULL);
    if (!executable)
        return error_errno(err, "find this program");
    /* A context's id may start with a dash, so it travels with the sandbox's. */
    json_auto_t *spec =
        json_pack("{s[ssoss] ss ss ss}", "argv", executable, "attach",
                  json_textf("%s.%s", launch->sandbox_id, launch->context_id), "--connection-file", "{connection_file}",
                  "display_name", launch->context_id, "language", launch->language, "interrupt_mode", "message");
    auto_free char *spec_folder = xasprintf("%s/kernels/" KERNEL_NAME, folder);
    return write_private_json(spec_folder, "kernel.json", spec, err);
}

static int run_console(const char *folder, const struct launch *launch, struct error *err)
{
    if (write_kernelspec(folder, launch, err) < 0)
        return -1;
    search_first("JUPYTER_PATH", folder);
    setenv("CELLBLOCK_URL", client_url(launch->client), true);
    setenv("CELLBLOCK_API_KEY", client_key(launch->client), true);

    auto_strings struct strings argv = { 0 };
    strings_add(&argv, console.program);
    strings_add(&argv, "--kernel=" KERNEL_NAME);
    /* Any local user could subscribe to a TCP port. */
    strings_add(&argv, "--transport=ipc");
    strings_addf(&argv, "--ip=%s/socket", folder);
    strings_add(&argv, "--no-confirm-exit");
    return run_frontend(&console, &argv, launch, err);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position)
{
    (void)status, (void)type, (void)position;
    return remove(path);
}

static int in_private_folder(int (*run)(const char *folder, const struct launch *launch, struct error *err),
                             const struct launch *launch, struct error *err)
{
    /* Not TMPDIR: a socket's path must be short. */
    char folder[] = "/tmp/cellblock-attach-XXXXXX";
    if (!mkdtemp(folder))
        return error_errno(err, "make a folder in /tmp");
    int code = run(folder, launch, err);
    nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    return code;
}

/* The console starts `cellblock attach --connection-file` as its kernel, since it interrupts only one of its own. */
int launch_console(const struct launch *launch, struct error *err)
{
    int code = in_private_folder(run_console, launch, err);
    /* The console's own last words are "Shutting down kernel". */
    if (code == 0)
        print_note("detached; that does not stop the context");
    return code;
}

/* Never overwrites: an earlier notebook may hold someone's work. Returns the new path. */
static char *write_new_notebook(const char *stem, const json_t *notebook, struct error *err)
{
    for (unsigned number = 1;; number++) {
        auto_free char *path = number == 1 ? xasprintf("%s.ipynb", stem) : xasprintf("%s-%u.ipynb", stem, number);
        auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd < 0 && errno == EEXIST)
            continue;
        if (fd >= 0 && json_dumpfd(notebook, fd, JSON_INDENT(1)) == 0)
            return take_ptr(&path);
        error_errno(err, "write %s", path);
        return NULL;
    }
}

/* The key goes in a file: Jupyter Server logs its whole environment, and any user can read its arguments. */
static int configure_gateway(const char *folder, const struct launch *launch, struct error *err)
{
    json_auto_t *config = json_pack("{s{so so}}", "GatewayClient", "url",
                                    json_textf("%s/jupyter/%s", client_url(launch->client), launch->sandbox_id),
                                    "auth_token", json_text(client_key(launch->client)));
    search_first("JUPYTER_CONFIG_PATH", folder);
    unsetenv("CELLBLOCK_API_KEY");
    return write_private_json(folder, "jupyter_server_config.json", config, err);
}

static int run_lab(const char *folder, const struct launch *launch, struct error *err)
{
    json_t *target = json_pack("{ss ss}", "sandbox_id", launch->sandbox_id, "context_id", launch->context_id);
    json_auto_t *notebook = client_call(launch->client, "get_notebook", target, err);
    if (!notebook || configure_gateway(folder, launch, err) < 0)
        return -1;
    auto_free char *spec_name = xasprintf("%s.%s", launch->sandbox_id, launch->context_id);
    json_object_set_new(
        json_object_get(notebook, "metadata"), "kernelspec",
        json_pack("{ss ss ss}", "name", spec_name, "display_name", launch->context_id, "language", launch->language));
    auto_free char *path = write_new_notebook(launch->context_id, notebook, err);
    if (!path)
        return -1;

    auto_strings struct strings argv = { 0 };
    strings_add(&argv, lab.program);
    strings_addf(&argv, "./%s", path);
    int code = run_frontend(&lab, &argv, launch, err);
    if (code < 0)
        unlink(path);
    else
        print_note("detached; the notebook is %s", path);
    return code;
}

int launch_lab(const struct launch *launch, struct error *err)
{
    return in_private_folder(run_lab, launch, err);
}
