#include "broker/doors/e2b/entries.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/http/request.h"

#include <ctype.h>
#include <string.h>

#define ATTRIBUTE_PREFIX "e2b."
#define HEADER_PREFIX "X-Metadata-"

char *entries_absolute_path(const char *home, const char *path)
{
    path = path ? path : "";
    if (path[0] == '~' && (path[1] == '/' || path[1] == '\0'))
        path += 1 + strspn(path + 1, "/");
    auto_buffer struct buffer out = { 0 };
    buffer_append_text(&out, path[0] == '/' ? "" : home);
    for (size_t size = 0; *(path += strspn(path, "/")); path += size) {
        size = strcspn(path, "/");
        if (size == 2 && strncmp(path, "..", size) == 0) {
            if (out.size > 0)
                buffer_resize(&out, (size_t)(strrchr(out.data, '/') - out.data));
        } else if (size > 1 || path[0] != '.') {
            buffer_append_text(&out, "/");
            buffer_append(&out, path, size);
        }
    }
    return out.size > 0 ? buffer_take(&out) : xstrdup("/");
}

/* E2B gives a link's target as an absolute path. NULL for any other entry. */
static json_t *link_target(const json_t *entry)
{
    const char *target = json_get_text(entry, "link_target");
    if (!target)
        return NULL;
    auto_free char *joined =
        *target == '/' ? xstrdup(target) : xasprintf("%s/../%s", json_get_text(entry, "path"), target);
    auto_free char *absolute = entries_absolute_path("", joined);
    return json_text(absolute);
}

json_t *entries_describe(const json_t *entry)
{
    const char *type = json_get_text(entry, "type");
    bool is_folder = strcmp(type, "folder") == 0, is_link = strcmp(type, "symlink") == 0;
    int mode = (int)json_get_integer(entry, "mode", 0) & 0777;
    char permissions[] = "-rwxrwxrwx";
    if (is_folder || is_link)
        permissions[0] = is_folder ? 'd' : 'L';
    for (int bit = 0; bit < 9; bit++)
        if (!(mode & (0400 >> bit)))
            permissions[1 + bit] = '-';
    /* A link has the type of what it leads to: older SDKs drop entries of any other type. */
    bool opens_as_folder = is_folder || json_get_bool(entry, "leads_to_folder");
    return json_pack("{sO sO ss so si ss ss ss sO sb so* so*}", "name", json_object_get(entry, "name"), "path",
                     json_object_get(entry, "path"), "type", opens_as_folder ? "FILE_TYPE_DIRECTORY" : "FILE_TYPE_FILE",
                     "size", json_textf("%lld", (long long)json_get_integer(entry, "size", 0)), "mode", mode,
                     "permissions", permissions, "owner", "user", "group", "user", "modifiedTime",
                     json_object_get(entry, "modified_at"), "isSymlink", is_link, "symlinkTarget", link_target(entry),
                     "metadata", entries_metadata(json_object_get(entry, "attributes")));
}

static json_t *unless_empty(json_t *object)
{
    if (json_object_size(object) > 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *entries_metadata(const json_t *attributes)
{
    json_t *metadata = json_object(), *value = NULL;
    const char *name = NULL;
    json_object_foreach ((json_t *)attributes, name, value)
        if (strncmp(name, ATTRIBUTE_PREFIX, strlen(ATTRIBUTE_PREFIX)) == 0)
            json_object_set(metadata, name + strlen(ATTRIBUTE_PREFIX), value);
    return unless_empty(metadata);
}

json_t *entries_requested_attributes(const struct http_request *request)
{
    json_auto_t *headers = http_header_pairs(request);
    json_t *attributes = json_object();
    size_t index = 0;
    const json_t *pair = NULL;
    json_array_foreach (headers, index, pair) {
        const char *header = json_string_value(json_array_get(pair, 0));
        if (strncasecmp(header, HEADER_PREFIX, strlen(HEADER_PREFIX)) != 0)
            continue;
        auto_free char *name = xasprintf(ATTRIBUTE_PREFIX "%s", header + strlen(HEADER_PREFIX));
        for (char *letter = name; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        json_object_set(attributes, name, json_array_get(pair, 1));
    }
    return unless_empty(attributes);
}
