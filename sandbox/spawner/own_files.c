#include "sandbox/spawner/own_files.h"

#include "base/memory.h"
#include "sandbox/spawner/mounts.h"

#include <fcntl.h>
#include <fts.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

char *own_files_path(const struct site *site, const char *host_path)
{
    const char *folders[] = { site->plan.libexec, site->plan.share };
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        size_t size = strlen(folders[i]);
        if (strncmp(host_path, folders[i], size) == 0 && (host_path[size] == '/' || host_path[size] == '\0'))
            return xasprintf("%s/own/%zu%s", site->run_folder, i, host_path + size);
    }
    return xstrdup(host_path);
}

static int copy_entry(const struct site *site, const FTSENT *entry)
{
    auto_free char *path = own_files_path(site, entry->fts_path);
    if (entry->fts_errno) {
        errno = entry->fts_errno;
        return -1;
    }
    if (entry->fts_info != FTS_F)
        return entry->fts_info == FTS_D ? mkdir(path, 0755) : 0;
    auto_fd int from = open(entry->fts_path, O_RDONLY | O_CLOEXEC);
    auto_fd int to = from < 0 ? -1 : creat(path, entry->fts_statp->st_mode & S_IXUSR ? 0755 : 0644);
    ssize_t sent = -1;
    while (to >= 0 && (sent = sendfile(to, from, NULL, 1 << 30)) > 0)
        continue;
    return (int)sent;
}

int own_files_copy(const struct site *site, struct error *err)
{
    auto_free char *path = xasprintf("%s/own", site->run_folder);
    auto_fd int memory = mount_new("tmpfs", (const char *[]){ "mode", "755", NULL }, MOUNT_WRITABLE);
    if (memory < 0 || mkdir(path, 0700) < 0 || mount_attach(memory, AT_FDCWD, path) < 0)
        return step_failed(err, STEP_MOUNT, "mount a tmpfs");
    FTS *tree = fts_open((char *[]){ (char *)site->plan.libexec, (char *)site->plan.share, NULL }, FTS_LOGICAL, NULL);
    if (!tree)
        return error_errno(err, "list cellblock's files");
    int result = 0;
    for (const FTSENT *entry; result == 0 && (entry = fts_read(tree));)
        if (copy_entry(site, entry) < 0)
            result = error_errno(err, "copy %s", entry->fts_path);
    fts_close(tree);
    return result;
}
