#include "sandbox/client/remedy.h"

#include "base/cleanup.h"
#include "sandbox/limits/kernel_file.h"
#include "sandbox/wire/message.h"

#include <fcntl.h>
#include <stdbool.h>
#include <string.h>

static bool failed_at(const struct error *err, const char *step)
{
    return strcmp(err->code, step) == 0;
}

static bool is_step(const struct error *err)
{
    return failed_at(err, STEP_NAMESPACE) || failed_at(err, STEP_MOUNT) || failed_at(err, STEP_MOUNT_PROC) ||
           failed_at(err, STEP_SECCOMP);
}

static bool setting_is(const char *path, const char *value)
{
    char text[32];
    return kernel_file_read(AT_FDCWD, path, text, sizeof text) == 0 && strcmp(text, value) == 0;
}

static const char *remedy_for_refusal(const struct error *err)
{
    bool root = geteuid() == 0;
    if (!root && setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0\n"))
        return "user namespaces are off for ordinary users; run `sudo sysctl kernel.unprivileged_userns_clone=1`";
    if (!root && setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"))
        return "AppArmor restricts user namespaces here; run `sudo deploy/apparmor/install PATH` (once installed, it "
               "is in share/cellblock/apparmor), where PATH is that of libexec/cellblock/cellblock-spawner";
    if (failed_at(err, STEP_MOUNT_PROC))
        return "parts of /proc are masked; in Docker add --security-opt systempaths=unconfined, and in Kubernetes set "
               "procMount: Unmasked";
    if (root)
        return "this root may not create namespaces and mounts; in a container, run as an ordinary user with the "
               "flags in deploy/container/README.md";
    return "a seccomp filter, a security module or a chroot forbids namespaces and mounts; in a container, use the "
           "flags in deploy/container/README.md";
}

static const char *remedy_for(const struct error *err)
{
    if (err->system_errno == ENOSPC && failed_at(err, STEP_NAMESPACE))
        return "the host allows no more namespaces; raise the limits that `sysctl user` lists, such as "
               "user.max_user_namespaces";
    if (err->system_errno == ENOSYS)
        return "cellblock needs Linux 5.14 or later, and no seccomp filter that hides its mount calls";
    if (failed_at(err, STEP_SECCOMP))
        return "cellblock needs a Linux kernel built with CONFIG_SECCOMP_FILTER";
    bool refused = err->system_errno == EPERM || err->system_errno == EACCES;
    return refused && is_step(err) ? remedy_for_refusal(err) : NULL;
}

void remedy_append(struct error *err)
{
    const char *remedy = remedy_for(err);
    int cause = err->system_errno;
    /* A step's code is no part of the API, so the kind's general one takes its place. */
    if (remedy || is_step(err))
        error_set(err, err->kind, "%s%s%s", err->message, remedy ? ". Remedy: " : "", remedy ? remedy : "");
    err->system_errno = cause;
}
