#include "sandbox/limits/census.h"

#include "sandbox/limits/kernel_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>

/* Field numbers in /proc/PID/stat. */
enum { STAT_STATE = 3, STAT_UTIME = 14, STAT_CSTIME = 17, STAT_RSS = 24 };

struct tally {
    struct census census;
    uint64_t largest_bytes;
    bool exact;
};

struct delivery {
    int pid, signal;
};

void census_each(int proc, bool (*visit)(void *arg, int pid, int folder), void *arg)
{
    int fd = openat(proc, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing) {
        fd_close(&fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        int pid = (int)strtol(entry->d_name, NULL, 10);
        auto_fd int folder = pid > 0 ? openat(fd, entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
        if (folder >= 0 && !visit(arg, pid, folder))
            break;
    }
    closedir(listing);
}

static bool count_process(void *arg, int pid, int folder)
{
    struct tally *tally = arg;
    char text[1024];
    /* The name before the last parenthesis is the process's own choice. */
    char *rest = kernel_file_read(folder, "stat", text, sizeof text) < 0 ? NULL : strrchr(text, ')');
    if (!rest || !rest[1])
        return true;
    rest += 2;

    uint64_t ticks = 0, bytes = 0;
    for (int number = STAT_STATE; rest && number <= STAT_RSS; number++) {
        uint64_t value = strtoull(strsep(&rest, " "), NULL, 10);
        if (number >= STAT_UTIME && number <= STAT_CSTIME)
            ticks += value;
        if (number == STAT_RSS)
            bytes = value * (uint64_t)sysconf(_SC_PAGESIZE);
    }
    uint64_t share_kb = tally->exact ? kernel_file_number(folder, "smaps_rollup", "Pss_Anon:") +
                                           kernel_file_number(folder, "smaps_rollup", "Pss_Shmem:")
                                     : 0;
    if (share_kb > 0)
        bytes = share_kb * 1024;

    tally->census.cpu_us += ticks * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK);
    tally->census.memory_bytes += bytes;
    if (pid != 1 && bytes > tally->largest_bytes) {
        tally->largest_bytes = bytes;
        tally->census.largest_pid = pid;
    }
    return true;
}

struct census census_take(int proc, bool exact)
{
    struct tally tally = { .exact = exact };
    census_each(proc, count_process, &tally);
    return tally.census;
}

static bool deliver(void *arg, int pid, int folder)
{
    const struct delivery *delivery = arg;
    if (delivery->pid == 0 ? pid != 1 : pid == delivery->pid)
        syscall(SYS_pidfd_send_signal, folder, delivery->signal, NULL, 0);
    return pid != delivery->pid;
}

void census_signal(int proc, int pid, int signal)
{
    census_each(proc, deliver, &(struct delivery){ pid, signal });
}
