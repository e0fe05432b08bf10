#include "base/install_paths.h"

#include "base/memory.h"

#include <libgen.h>

static char *find(const char *kind, const char *name, struct error *err)
{
    auto_free char *executable = realpath("/proc/self/exe", NULL);
    if (!executable) {
        error_errno(err, "find this executable through /proc/self/exe");
        return NULL;
    }
    const char *folder = dirname(executable);
    static const char *const roots[] = { ".", ".." };
    for (size_t i = 0; i < COUNT_OF(roots); i++) {
        auto_free char *candidate = xasprintf("%s/%s/%s/cellblock/%s", folder, roots[i], kind, name);
        char *path = realpath(candidate, NULL);
        if (path)
            return path;
    }
    error_set(err, ERR_INTERNAL, "the installation is incomplete: no %s/cellblock/%s in or above %s", kind, name,
              folder);
    return NULL;
}

char *install_libexec_path(const char *name, struct error *err)
{
    return find("libexec", name, err);
}

char *install_share_path(const char *name, struct error *err)
{
    return find("share", name, err);
}
