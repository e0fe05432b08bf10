/* The system call policy, and the build tool that compiles it. Compiling takes longer than making a jail does. */
#include "base/cleanup.h"

#include <fcntl.h>
#include <linux/btrfs.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define SOCKET_TYPE_BITS 0xF
#define RESERVE_SPACE(number) _IOW('X', number, char[48]) /* FS_IOC_RESVSP and kin, which no header exports. */
#define LOW_32_BITS 0xFFFFFFFFU
#define NAMESPACE_FLAGS                                                                                                \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET)

/* Calls in no list, clone3 among them, answer ENOSYS, so that libc falls back to an older one. A name that the
 * architecture lacks is skipped. */
static const char *const allowed[] = {
    /* Files */
    "access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2 fadvise64 "
    "fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync flock fstat fstatfs fsync ftruncate "
    "futimesat getcwd getdents getdents64 lchown link linkat lseek lstat mkdir mkdirat mknod mknodat newfstatat open "
    "openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat "
    "readv rename renameat renameat2 rmdir sendfile splice stat statfs statx symlink symlinkat sync sync_file_range "
    "syncfs tee truncate umask unlink unlinkat utime utimensat utimes write writev",
    /* Extended attributes */
    "fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr lremovexattr lsetxattr "
    "removexattr setxattr",
    /* Waiting */
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex futex_waitv "
    "inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel io_destroy io_getevents io_pgetevents "
    "io_setup io_submit pause poll ppoll pselect6 select",
    /* Memory */
    "brk get_mempolicy madvise mbind membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect mremap "
    "msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect set_mempolicy",
    /* Processes */
    "arch_prctl execve execveat exit exit_group fork get_robust_list getcpu getpgid getpgrp getpid getppid "
    "getpriority getrlimit getrusage getsid gettid ioprio_get ioprio_set pidfd_open prctl prlimit64 restart_syscall "
    "rseq sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam "
    "sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam sched_setscheduler "
    "sched_yield set_robust_list set_tid_address setpgid setpriority setrlimit setsid times vfork wait4 waitid",
    /* Identity, which cannot change with one id and no capability; and further self-confinement */
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid setgid setgroups "
    "setregid setresgid setresuid setreuid setuid landlock_add_rule landlock_create_ruleset landlock_restrict_self "
    "seccomp",
    /* Signals */
    "kill pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend "
    "rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd signalfd4 tgkill tkill",
    /* Time and the machine */
    "alarm clock_getres clock_gettime clock_nanosleep getitimer getrandom gettimeofday nanosleep setitimer sysinfo "
    "time timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime "
    "timerfd_settime uname riscv_flush_icache",
    /* Sockets */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg "
    "sendmsg sendto setsockopt shutdown",
    /* System V and POSIX IPC */
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl "
    "semget semop semtimedop shmat shmctl shmdt shmget",
};

/* These answer EPERM, which tells a person more than ENOSYS would. */
static const char refused[] =
    "unshare setns chroot pivot_root mount umount2 fsopen fsconfig fsmount fspick move_mount open_tree mount_setattr "
    "add_key keyctl request_key bpf perf_event_open userfaultfd io_uring_setup io_uring_enter io_uring_register "
    "open_by_handle_at ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp syslog acct quotactl init_module "
    "finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff sethostname setdomainname "
    "settimeofday clock_settime";

static void check(int result, const char *step)
{
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", step, strerror(-result));
        exit(EXIT_FAILURE);
    }
}

static void add_names(scmp_filter_ctx filter, uint32_t action, const char *names)
{
    auto_free char *copy = strdup(names);
    char *rest = copy;
    for (const char *name; (name = strsep(&rest, " "));) {
        int number = seccomp_syscall_resolve_name(name);
        if (number >= 0)
            check(seccomp_rule_add(filter, action, number, 0), name);
    }
}

static void add_when(scmp_filter_ctx filter, uint32_t action, int number, struct scmp_arg_cmp condition)
{
    check(seccomp_rule_add(filter, action, number, 1, condition), "add a conditional rule");
}

static void add_socket(scmp_filter_ctx filter, uint32_t action, scmp_datum_t family, struct scmp_arg_cmp type,
                       struct scmp_arg_cmp protocol)
{
    check(seccomp_rule_add(filter, action, SCMP_SYS(socket), 3, SCMP_A0(SCMP_CMP_EQ, family, 0), type, protocol),
          "add a rule for sockets");
}

/* Other families and protocols are little-used kernel code, and vsock crosses network namespaces. The refusals are
 * those of a kernel built without them, which programs know how to take. */
static void add_socket_rules(scmp_filter_ctx filter)
{
    static const scmp_datum_t families[] = { AF_INET, AF_INET6 }, types[] = { SOCK_STREAM, SOCK_DGRAM };
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        for (size_t j = 0; j < COUNT_OF(types); j++) {
            struct scmp_arg_cmp type = SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_BITS, types[j]);
            add_socket(filter, SCMP_ACT_ALLOW, families[i], type, SCMP_A2(SCMP_CMP_LE, IPPROTO_UDP, 0));
            add_socket(filter, SCMP_ACT_ERRNO(EPROTONOSUPPORT), families[i], type,
                       SCMP_A2(SCMP_CMP_GT, IPPROTO_UDP, 0));
        }
    }
    struct scmp_arg_cmp any_type = SCMP_A1(SCMP_CMP_MASKED_EQ, 0, 0);
    add_socket(filter, SCMP_ACT_ALLOW, AF_NETLINK, any_type, SCMP_A2(SCMP_CMP_EQ, NETLINK_ROUTE, 0));
    add_socket(filter, SCMP_ACT_ERRNO(EPROTONOSUPPORT), AF_NETLINK, any_type, SCMP_A2(SCMP_CMP_NE, NETLINK_ROUTE, 0));
    add_when(filter, SCMP_ACT_ERRNO(EAFNOSUPPORT), SCMP_SYS(socket), SCMP_A0(SCMP_CMP_GT, AF_NETLINK, 0));
    add_when(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, AF_UNIX, 0));
    add_when(filter, SCMP_ACT_ALLOW, SCMP_SYS(socketpair), SCMP_A0(SCMP_CMP_EQ, AF_UNIX, 0));
}

/* Space reserved past a file's end escapes RLIMIT_FSIZE, so one call could take a whole disk. */
static void add_fallocate_rules(scmp_filter_ctx filter)
{
    const scmp_datum_t keep = FALLOC_FL_KEEP_SIZE, punch = keep | FALLOC_FL_PUNCH_HOLE;
    add_when(filter, SCMP_ACT_ALLOW, SCMP_SYS(fallocate), SCMP_A1(SCMP_CMP_MASKED_EQ, keep, 0));
    add_when(filter, SCMP_ACT_ALLOW, SCMP_SYS(fallocate), SCMP_A1(SCMP_CMP_MASKED_EQ, punch, punch));
    add_when(filter, SCMP_ACT_ERRNO(EOPNOTSUPP), SCMP_SYS(fallocate), SCMP_A1(SCMP_CMP_MASKED_EQ, punch, keep));
}

static const uint32_t banned_ioctls[] = {
    /* Injecting input into a terminal */
    TIOCSTI, TIOCLINUX,
    /* Reserving space past a file's end */
    RESERVE_SPACE(40), RESERVE_SPACE(42), RESERVE_SPACE(57),
    /* A new subvolume is outside the workspace's quota, and a read-only one cannot be emptied. */
    BTRFS_IOC_SUBVOL_CREATE, BTRFS_IOC_SUBVOL_CREATE_V2, BTRFS_IOC_SNAP_CREATE, BTRFS_IOC_SNAP_CREATE_V2,
    BTRFS_IOC_SUBVOL_SETFLAGS
};

static bool leads_to_banned_ioctl(uint32_t prefix, uint32_t mask)
{
    for (size_t i = 0; i < COUNT_OF(banned_ioctls); i++)
        if ((banned_ioctls[i] & mask) == prefix)
            return true;
    return false;
}

/* An allow-list cannot name exceptions, so this has one rule for each branch that leaves the banned requests' paths
 * through the bits. The kernel reads only the low 32. */
static void add_ioctl_rules(scmp_filter_ctx filter)
{
    for (size_t i = 0; i < COUNT_OF(banned_ioctls); i++) {
        uint32_t banned = banned_ioctls[i];
        for (uint32_t bit = 1U << 31; bit; bit >>= 1) {
            uint32_t mask = ~(bit - 1), branch = (banned ^ bit) & mask;
            if (!leads_to_banned_ioctl(branch, mask))
                add_when(filter, SCMP_ACT_ALLOW, SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_MASKED_EQ, mask, branch));
        }
        add_when(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_MASKED_EQ, LOW_32_BITS, banned));
    }
}

static void add_process_rules(scmp_filter_ctx filter)
{
    add_when(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), SCMP_A0(SCMP_CMP_MASKED_EQ, NAMESPACE_FLAGS, 0));
    for (scmp_datum_t flag = 1; flag <= NAMESPACE_FLAGS; flag <<= 1)
        if (flag & NAMESPACE_FLAGS)
            add_when(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(clone), SCMP_A0(SCMP_CMP_MASKED_EQ, flag, flag));
    /* The default personality, and the query. */
    add_when(filter, SCMP_ACT_ALLOW, SCMP_SYS(personality), SCMP_A0(SCMP_CMP_EQ, 0, 0));
    add_when(filter, SCMP_ACT_ALLOW, SCMP_SYS(personality), SCMP_A0(SCMP_CMP_MASKED_EQ, LOW_32_BITS, LOW_32_BITS));
}

static scmp_filter_ctx filter_new(uint32_t default_action)
{
    scmp_filter_ctx filter = seccomp_init(default_action);
    check(filter ? 0 : -ENOMEM, "start a filter");
    check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS)), "refuse other architectures");
    return filter;
}

static void print_and_release(FILE *out, const char *name, scmp_filter_ctx filter)
{
    auto_fd int fd = memfd_create(name, 0);
    check(seccomp_export_bpf(filter, fd), "export a filter");
    seccomp_release(filter);

    fprintf(out, "\nstatic struct sock_filter %s_code[] = {\n", name);
    struct sock_filter step;
    size_t count = 0;
    for (; pread(fd, &step, sizeof step, (off_t)(count * sizeof step)) == sizeof step; count++)
        fprintf(out, "    { %u, %u, %u, %uU },\n", step.code, step.jt, step.jf, step.k);
    fprintf(out, "};\nconst struct sock_fprog %s = { %zu, %s_code };\n", name, count, name);
}

int main(int argc, char **argv)
{
    FILE *out = argc == 2 ? fopen(argv[1], "we") : NULL;
    check(out ? 0 : -EINVAL, "open the output file");
    fputs("#include \"sandbox/limits/filters.h\"\n", out);

    scmp_filter_ctx allow_list = filter_new(SCMP_ACT_ERRNO(ENOSYS));
    check(seccomp_attr_set(allow_list, SCMP_FLTATR_CTL_OPTIMIZE, 2), "ask for a binary search");
    for (size_t i = 0; i < COUNT_OF(allowed); i++)
        add_names(allow_list, SCMP_ACT_ALLOW, allowed[i]);
    add_names(allow_list, SCMP_ACT_ERRNO(EPERM), refused);
    add_socket_rules(allow_list);
    add_fallocate_rules(allow_list);
    add_ioctl_rules(allow_list);
    add_process_rules(allow_list);
    print_and_release(out, "filter_allow_list", allow_list);

    scmp_filter_ctx no_exec = filter_new(SCMP_ACT_ALLOW);
    add_names(no_exec, SCMP_ACT_ERRNO(EPERM), "execve execveat");
    print_and_release(out, "filter_no_exec", no_exec);
    return fclose(out) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
