#include "sandbox/spawner/stage.h"

#include "base/memory.h"
#include "sandbox/spawner/mounts.h"
#include "sandbox/wire/message.h"
#include "sandbox/wire/spec.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define LARGEST_COPY (16 << 20)
#define QUOTED(text) #text
#define DIGITS(number) QUOTED(number)

static const struct {
    const char *path, *text;
} generated[] = {
    { "etc/passwd",
      "root:x:0:0:root:/root:/usr/sbin/nologin\n" SANDBOX_USER ":x:1000:1000::" SANDBOX_HOME ":/bin/bash\n"
      "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n" },
    { "etc/group", "root:x:0:\n" SANDBOX_USER ":x:1000:\nnogroup:x:65534:\n" },
    { "etc/hostname", SANDBOX_HOSTNAME "\n" },
    { "etc/hosts", "127.0.0.1 localhost\n127.0.1.1 " SANDBOX_HOSTNAME "\n::1 localhost ip6-localhost\n" },
    { "etc/host.conf", "multi on\n" },
    { "etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\nservices: files\nprotocols: files\n" },
    { "etc/resolv.conf", "" },
    { "etc/profile", "" },
    /* Mounts belong to other users, and git's distrust of those protects nothing here. */
    { "etc/gitconfig", "[user]\n\tname = " SANDBOX_USER "\n\temail = " SANDBOX_USER "@" SANDBOX_HOSTNAME
                       "\n[safe]\n\tdirectory = *\n[init]\n\tdefaultBranch = master\n" },
    { "etc/cellblock-wire-version", DIGITS(WIRE_VERSION) },
};

static const struct {
    const char *path, *target;
} links[] = {
    { "etc/mtab", "/proc/self/mounts" }, { "dev/fd", "/proc/self/fd" },       { "dev/stdin", "/proc/self/fd/0" },
    { "dev/stdout", "/proc/self/fd/1" }, { "dev/stderr", "/proc/self/fd/2" }, { "dev/ptmx", "pts/ptmx" },
};

static const char *const folders[] = { "etc", "etc/cellblock", "dev", "dev/pts", "dev/shm" };
static const char *const devices[] = {
    "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"
};

/* What runtimes need of the host's /etc. Files that often hold credentials stay out: pip.conf, npmrc, gitconfig,
 * Maven's settings.xml, ssl/private. */
static const char *const from_host[] = {
    "/etc/{alternatives,ld.so.cache,ld.so.conf,ld.so.conf.d,os-release,debian_version,lsb-release}",
    "/etc/{localtime,timezone,locale.alias,mime.types,magic,protocols,services,inputrc,terminfo,shells}",
    "/etc/{ssl/certs,ssl/cert.pem,ssl/openssl.cnf,ca-certificates,crypto-policies}",
    "/etc/pki/{ca-trust,java,tls/certs,tls/cert.pem,tls/openssl.cnf}",
    "/etc/{fonts,matplotlibrc,papersize,texmf,ghostscript,groff,ImageMagick-*}",
    "/etc/{python3*,perl,R,php,java,java-*,.java,maven/m2.conf,maven/logging,groovy,mono,dotnet,julia,octave.conf}",
    "/etc/{fpc*.cfg,gnucobol,tcltk,sbclrc,racket}",
};

static int make_parents(int stage, const char *path)
{
    auto_free char *copy = xstrdup(path);
    for (char *slash = strchr(copy, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdirat(stage, copy, 0755) < 0 && errno != EEXIST)
            return -1;
        *slash = '/';
    }
    return 0;
}

static int create(int stage, const char *path)
{
    return openat(stage, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
}

/* Folders are bound and files copied. A link into /usr stays one, since its name can matter, as for time zones. */
static int bring(int stage, const char *host_path)
{
    const char *path = host_path + 1;
    char target[PATH_MAX];
    struct stat status, own_status;
    if (!realpath(host_path, target) || stat(target, &status) < 0 || !(status.st_mode & S_IROTH))
        return 0;
    if (make_parents(stage, path) < 0 || lstat(host_path, &own_status) < 0)
        return -1;
    if (S_ISLNK(own_status.st_mode) && strncmp(target, "/usr/", strlen("/usr/")) == 0)
        return symlinkat(target, stage, path);
    if (S_ISDIR(status.st_mode))
        return mkdirat(stage, path, 0755) < 0 ? -1 : mount_bind(AT_FDCWD, target, stage, path, MOUNT_READ_ONLY);
    if (!S_ISREG(status.st_mode))
        return 0;
    auto_fd int from = open(target, O_RDONLY | O_CLOEXEC);
    auto_fd int to = from < 0 ? -1 : create(stage, path);
    return to < 0 || sendfile(to, from, NULL, LARGEST_COPY) < 0 ? -1 : 0;
}

static int bring_matches(int stage, const char *pattern, struct error *err)
{
    glob_t matches = { 0 };
    int result = 0;
    glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &matches);
    for (size_t i = 0; result == 0 && i < matches.gl_pathc; i++)
        if (bring(stage, matches.gl_pathv[i]) < 0)
            result = error_errno(err, "show %s to sandboxes", matches.gl_pathv[i]);
    globfree(&matches);
    return result;
}

static int fill(int stage, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (mkdirat(stage, folders[i], 0755) < 0)
            return error_errno(err, "create /%s", folders[i]);
    for (size_t i = 0; i < COUNT_OF(generated); i++) {
        auto_fd int file = create(stage, generated[i].path);
        if (file < 0 || write(file, generated[i].text, strlen(generated[i].text)) < 0)
            return error_errno(err, "create /%s", generated[i].path);
    }
    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (symlinkat(links[i].target, stage, links[i].path) < 0)
            return error_errno(err, "create /%s", links[i].path);
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        if (mknodat(stage, devices[i] + 1, S_IFREG | 0644, 0) < 0 ||
            mount_bind(AT_FDCWD, devices[i], stage, devices[i] + 1, MOUNT_ATTR_NOSUID) < 0)
            return error_errno(err, "show %s to sandboxes", devices[i]);
    for (size_t i = 0; i < COUNT_OF(from_host); i++)
        if (bring_matches(stage, from_host[i], err) < 0)
            return -1;
    return 0;
}

int stage_refresh(struct stage *self, const char *run_folder, struct error *err)
{
    struct stat etc = { 0 };
    stat("/etc", &etc);
    if (self->fd >= 0 && etc.st_mtim.tv_sec == self->host_etc_changed.tv_sec &&
        etc.st_mtim.tv_nsec == self->host_etc_changed.tv_nsec)
        return 0;

    auto_free char *path = xasprintf("%s/stage", run_folder);
    fd_close(&self->fd);
    if (mkdir(path, 0700) < 0 && errno == EEXIST)
        umount2(path, MNT_DETACH);
    auto_fd int stage = mount_new("tmpfs", (const char *[]){ "mode", "755", NULL }, MOUNT_WRITABLE);
    if (stage < 0 || mount_attach(stage, AT_FDCWD, path) < 0)
        return step_failed(err, STEP_MOUNT, "mount a tmpfs");
    if (fill(stage, err) < 0)
        return -1;
    *self = (struct stage){ .fd = take_fd(&stage), .host_etc_changed = etc.st_mtim };
    return 0;
}
