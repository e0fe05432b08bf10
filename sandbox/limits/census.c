#include "sandbox/limits/census.h"

#include "sandbox/limits/kernel_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>

/* Field numbers in /proc/PID/stat. */
enum {
    STAT_NAME = 2,
    STAT_PARENT = 4,
    STAT_UTIME = 14,
    STAT_STIME,
    STAT_CUTIME,
    STAT_CSTIME,
    STAT_START = 22,
    STAT_RSS = 24
};

#define MOST_PASSES 100
#define FIRST_PROCESS_OFFSET 256 /* In a listing of /proc, the entries before it are not processes. */

struct tally {
    struct census census;
    uint64_t largest_bytes;
    bool exact;
};

struct delivery {
    int pid, signal;
};

int64_t census_tick(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    long per_second = sysconf(_SC_CLK_TCK);
    return now.tv_sec * per_second + now.tv_nsec / (1000000000 / per_second);
}

bool census_read(int folder, const char *stat_path, struct process_facts *out)
{
    char text[1024];
    /* The name before the last parenthesis is the process's own choice. */
    char *rest = kernel_file_read(folder, stat_path, text, sizeof text) < 0 ? NULL : strrchr(text, ')');
    uint64_t fields[STAT_RSS + 1] = { 0 };
    int number = STAT_NAME;
    for (; rest && number <= STAT_RSS; number++)
        fields[number] = strtoull(strsep(&rest, " "), NULL, 10);
    uint64_t ticks = fields[STAT_UTIME] + fields[STAT_STIME] + fields[STAT_CUTIME] + fields[STAT_CSTIME];
    *out = (struct process_facts){
        .parent = (int)fields[STAT_PARENT],
        .start_tick = (int64_t)fields[STAT_START],
        .cpu_us = ticks * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK),
        .resident_bytes = fields[STAT_RSS] * (uint64_t)sysconf(_SC_PAGESIZE),
    };
    return number > STAT_RSS;
}

static DIR *list_processes(int proc)
{
    auto_fd int fd = openat(proc, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = lseek(fd, FIRST_PROCESS_OFFSET, SEEK_SET) < 0 ? NULL : fdopendir(fd);
    if (listing)
        take_fd(&fd);
    return listing;
}

/* 0 at the end. They come in rising order. */
static int next_pid(DIR *listing, const char **name)
{
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        int pid = (int)strtol(entry->d_name, NULL, 10);
        *name = entry->d_name;
        if (pid > 0)
            return pid;
    }
    return 0;
}

int census_highest_pid(int proc)
{
    DIR *listing = list_processes(proc);
    const char *name;
    int highest = 0;
    for (int pid; (pid = next_pid(listing, &name));)
        highest = pid;
    if (listing)
        closedir(listing);
    return highest;
}

void census_each(int proc, bool (*visit)(void *arg, int pid, int folder), void *arg)
{
    DIR *listing = list_processes(proc);
    const char *name;
    for (int pid; (pid = next_pid(listing, &name));) {
        auto_fd int folder = openat(proc, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (folder >= 0 && !visit(arg, pid, folder))
            break;
    }
    if (listing)
        closedir(listing);
}

static bool count_process(void *arg, int pid, int folder)
{
    struct tally *tally = arg;
    struct process_facts facts;
    if (!census_read(folder, "stat", &facts))
        return true;
    uint64_t share_kb = tally->exact ? kernel_file_number(folder, "smaps_rollup", "Pss_Anon:") +
                                           kernel_file_number(folder, "smaps_rollup", "Pss_Shmem:")
                                     : 0;
    uint64_t bytes = share_kb > 0 ? share_kb * 1024 : facts.resident_bytes;
    tally->census.cpu_us += facts.cpu_us;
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
    /* A process may fork between being listed and being signalled. */
    for (int pass = 0; pass < MOST_PASSES; pass++) {
        int highest = census_highest_pid(proc);
        census_each(proc, deliver, &(struct delivery){ pid, signal });
        if (pid != 0 || census_highest_pid(proc) <= highest)
            break;
    }
}
