#include "sandbox/files/attributes.h"

#include "base/json.h"
#include "base/memory.h"
#include "sandbox/files/resolve.h"

#include <string.h>
#include <sys/xattr.h>

#define NAMESPACE "user."

json_t *attributes_read(int folder_fd, const char *name, size_t *cost)
{
    /* Only the link in /proc is followed. */
    auto_free char *path = xasprintf("/proc/self/fd/%d%s%s", folder_fd, *name ? "/" : "", name);
    char names[ATTRIBUTES_MAX_BYTES], value[ATTRIBUTES_MAX_BYTES];
    ssize_t names_size = (*name ? llistxattr : listxattr)(path, names, sizeof names);
    if (names_size <= 0)
        return NULL;
    json_auto_t *attributes = json_object();
    size_t used = (size_t)names_size;
    for (const char *key = names; key < names + names_size; key += strlen(key) + 1) {
        if (strncmp(key, NAMESPACE, strlen(NAMESPACE)) != 0)
            continue;
        ssize_t size = (*name ? lgetxattr : getxattr)(path, key, value, sizeof value);
        if (size < 0 || (used += (size_t)size) > ATTRIBUTES_MAX_BYTES) {
            json_object_clear(attributes);
            break;
        }
        json_auto_t *short_key = json_text(key + strlen(NAMESPACE));
        json_object_set_new(attributes, json_string_value(short_key), json_bytes(value, (size_t)size));
    }
    *cost += used;
    return json_object_size(attributes) > 0 ? take_ptr(&attributes) : NULL;
}

int attributes_write(int fd, const json_t *attributes, const char *path, struct error *err)
{
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach ((json_t *)attributes, key, value) {
        auto_free char *name = xasprintf(NAMESPACE "%s", key);
        if (fsetxattr(fd, name, json_string_value(value), json_string_length(value), 0) == 0)
            continue;
        if (errno != EOPNOTSUPP)
            return path_error(err, path);
        return error_set(err, ERR_UNSUPPORTED,
                         "%.400s cannot have metadata: its file system has no extended attributes (in memory, they "
                         "need Linux 6.6)",
                         path);
    }
    return 0;
}

int attributes_check(const json_t *attributes, struct error *err)
{
    const size_t longest_key = XATTR_NAME_MAX - strlen(NAMESPACE);
    const char *key = NULL;
    const json_t *value = NULL;
    size_t used = 0;
    json_object_foreach ((json_t *)attributes, key, value) {
        if (!*key || strlen(key) > longest_key)
            return error_set(err, ERR_INVALID, "a name must have 1 to %zu bytes", longest_key);
        used += sizeof NAMESPACE + strlen(key) + json_string_length(value);
    }
    if (used > ATTRIBUTES_MAX_BYTES)
        return error_set(err, ERR_INVALID, "a file's metadata can have at most %d bytes", ATTRIBUTES_MAX_BYTES);
    return 0;
}
