#include "kernel_mgr/context/carrier.h"

#include "base/crypto.h"
#include "base/memory.h"

#include <signal.h>

/* The kernel removes the pipe once it has opened it. */
#define FROM_KERNEL "mkfifo \"$0\" && exec cat \"$0\""
#define TO_KERNEL "mkfifo \"$0\" && exec cat >\"$0\""

/* Its end shows on the descriptor, or in the kernel's answer. */
static void on_failed(void *arg, const struct error *err)
{
    (void)arg;
    (void)err;
}

static void on_exited(void *arg, const struct process_exit *exit)
{
    (void)arg;
    (void)exit;
}

struct process *carrier_start(struct jail *jail, const struct recipe *recipe, enum carrier_direction direction, int fd,
                              char **code, struct error *err)
{
    static const struct process_events events = { .failed = on_failed, .exited = on_exited };
    bool saves = direction == CARRY_FROM_KERNEL;
    char tag[17];
    random_hex(tag, sizeof tag);
    auto_free char *path = xasprintf(SANDBOX_RUN "/save-%s", tag);
    char *const argv[] = { "/bin/sh", "-c", saves ? FROM_KERNEL : TO_KERNEL, path, NULL };
    char *const envp[] = { "PATH=" SANDBOX_DEFAULT_PATH, NULL };
    struct process_spec spec = {
        .argv = argv, .envp = envp, .cwd = "/", .fds = { saves ? -1 : fd, saves ? fd : -1 }, .fd_count = 2
    };
    *code = recipe_code_with_path(saves ? recipe->spec.save_code : recipe->spec.load_code, path);
    return process_spawn(jail, &spec, &events, NULL, err);
}

void carrier_stop(struct process **self)
{
    if (*self)
        process_signal(*self, SIGKILL);
    process_destroy(self);
}
