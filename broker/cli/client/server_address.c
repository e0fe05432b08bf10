#include "broker/cli/client/server_address.h"

#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/store/store.h"

#include <fcntl.h>
#include <string.h>

#define FILE_NAME "server-url"
#define MAX_URL_BYTES 2048

int server_address_publish(const char *state_folder, const char *url, struct error *err)
{
    auto_free char *path = xasprintf("%s/" FILE_NAME, state_folder);
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || fd_write_all(fd, url, strlen(url)) < 0 ||
        fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK }) < 0)
        return error_errno(err, "write %s", path);
    return take_fd(&fd);
}

const char *server_address_from_environment(void)
{
    const char *url = getenv("CELLBLOCK_URL");
    return url && *url ? url : NULL;
}

static char *tidy_url(const char *given, struct error *err)
{
    bool has_scheme = strstr(given, "://") != NULL;
    if (has_scheme && strncasecmp(given, "http://", 7) != 0 && strncasecmp(given, "https://", 8) != 0) {
        error_set(err, ERR_INVALID, "CELLBLOCK_URL must look like http://HOST:PORT");
        return NULL;
    }
    char *url = xasprintf("%s%s", has_scheme ? "" : "http://", given);
    for (char *last = url + strlen(url) - 1; last > url && strchr("/ \r\n", *last); last--)
        *last = '\0';
    return url;
}

static char *read_published(const char *state_folder, struct error *err)
{
    auto_free char *folder = state_folder ? xstrdup(state_folder) : store_default_folder();
    auto_free char *path = xasprintf("%s/" FILE_NAME, folder);
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT) {
        error_errno(err, "read %s", path);
        return NULL;
    }
    struct flock lock = { .l_type = F_RDLCK };
    if (fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type == F_UNLCK) {
        error_set_code(err, ERR_UNAVAILABLE, "no_server",
                       "no server is running on the state folder %s; start one with 'cellblock serve', or set "
                       "CELLBLOCK_URL and CELLBLOCK_API_KEY",
                       folder);
        return NULL;
    }
    auto_buffer struct buffer url = { 0 };
    return fd_read_all(fd, MAX_URL_BYTES, &url, err) < 0 ? NULL : buffer_take(&url);
}

char *server_address_find(const char *state_folder, struct error *err)
{
    const char *given = server_address_from_environment();
    return given ? tidy_url(given, err) : read_published(state_folder, err);
}

/* What follows the host, if `url` names this machine in one of the usual ways; otherwise all of it. */
static const char *without_own_host(const char *url)
{
    static const char *const starts[] = { "http://localhost:", "http://127.0.0.1:", "http://0.0.0.0:" };
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (strncasecmp(url, starts[i], strlen(starts[i])) == 0)
            return url + strlen(starts[i]);
    return url;
}

bool server_address_is_published(const char *state_folder, const char *url)
{
    struct error ignored;
    auto_free char *published = read_published(state_folder, &ignored);
    return published && strcmp(without_own_host(published), without_own_host(url)) == 0;
}
