#include "sandbox/limits/confine.h"

#include "sandbox/limits/filters.h"
#include "sandbox/limits/kernel_file.h"
#include "sandbox/wire/message.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define MOST_DESCRIPTORS 8
#define USUAL_OPEN_FILES 4096
#define MOST_OPEN_FILES 16384

int confine_limit(int resource, uint64_t soft, uint64_t hard)
{
    struct rlimit limit;
    if (getrlimit((__rlimit_resource_t)resource, &limit) < 0)
        return -1;
    if (hard < limit.rlim_max)
        limit.rlim_max = hard;
    limit.rlim_cur = soft < limit.rlim_max ? soft : limit.rlim_max;
    return setrlimit((__rlimit_resource_t)resource, &limit);
}

int confine_open_files(void)
{
    struct rlimit inherited;
    if (getrlimit(RLIMIT_NOFILE, &inherited) < 0)
        return -1;
    uint64_t half = inherited.rlim_max / 2;
    return confine_limit(RLIMIT_NOFILE, USUAL_OPEN_FILES, half < MOST_OPEN_FILES ? half : MOST_OPEN_FILES);
}

static int set_limits(const struct confinement *confinement)
{
    /* A core limit of 1 is too small for a file, and is the one value that also stops a piped core handler. */
    if (confine_limit(RLIMIT_CORE, 1, 1) < 0 || confine_limit(RLIMIT_MEMLOCK, 8 << 20, 8 << 20) < 0 ||
        confine_limit(RLIMIT_SIGPENDING, 4096, 4096) < 0 || confine_limit(RLIMIT_RTPRIO, 0, 0) < 0 ||
        confine_limit(RLIMIT_NICE, 0, 0) < 0)
        return -1;
    const struct {
        int resource;
        uint64_t value;
    } stand_ins[] = {
        { RLIMIT_NPROC, (uint64_t)confinement->processes },
        { RLIMIT_DATA, (uint64_t)confinement->data_bytes },
        { RLIMIT_FSIZE, (uint64_t)confinement->file_bytes },
    };
    for (size_t i = 0; i < COUNT_OF(stand_ins); i++)
        if (stand_ins[i].value && confine_limit(stand_ins[i].resource, stand_ins[i].value, stand_ins[i].value) < 0)
            return -1;
    return 0;
}

static int drop_capabilities(void)
{
    unsigned long capability = 0;
    while (prctl(PR_CAPBSET_DROP, capability, 0L, 0L, 0L) == 0)
        capability++;
    if (errno != EINVAL) /* Which marks the end of the kernel's list. */
        return -1;
    /* Emptying the permitted set empties the ambient one. */
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
    return (int)syscall(SYS_capset, &header, none);
}

static int load_filter(const struct sock_fprog *filter, unsigned flags)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
        return -1;
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, filter);
}

int confine(const struct confinement *confinement, struct error *err)
{
    if (set_limits(confinement) < 0)
        return error_errno(err, "set resource limits");
    if (drop_capabilities() < 0)
        return error_errno(err, "drop capabilities");
    if (load_filter(&filter_allow_list, 0) < 0)
        return step_failed(err, STEP_SECCOMP, "load the seccomp filter");
    return 0;
}

int confine_forbid_exec(void)
{
    return load_filter(&filter_no_exec, SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH);
}

int confine_descriptors(const int *fds, int count, int inherited)
{
    /* Out of the way first, since a source may sit where another must go. */
    int moved[MOST_DESCRIPTORS];
    for (int i = 0; i < count; i++) {
        moved[i] = fds[i] < 0 ? -1 : fcntl(fds[i], F_DUPFD_CLOEXEC, count);
        if (fds[i] >= 0 && moved[i] < 0)
            return -1;
    }
    for (int i = 0; i < count; i++) {
        if (moved[i] < 0)
            close(i);
        else if (dup3(moved[i], i, i < inherited ? 0 : O_CLOEXEC) < 0)
            return -1;
    }
    return (int)syscall(SYS_close_range, count, ~0U, 0);
}

void confine_volunteer_for_oom(void)
{
    kernel_file_write(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
}
