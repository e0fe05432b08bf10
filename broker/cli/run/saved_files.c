#include "broker/cli/run/saved_files.h"

#include "base/encoding.h"
#include "base/file_name.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/cli/copy/host_file.h"
#include "broker/cli/print.h"
#include "sandbox/changes/tracker.h"

#include <string.h>

#define LISTING_PAGE 10000

/* `file` is NULL if `err` kept it from being written. */
static void conclude(struct saved_files *self, struct host_file *file, const char *what, struct error *err)
{
    if (file && host_file_add(file, false, err) == 0) {
        json_array_append_new(self->paths, file_name_spell(file->path));
        return;
    }
    print_note("could not save %s: %s", what, err->message);
    self->failed = true;
}

static void save_image(struct saved_files *self, const char *name, const json_t *content, bool is_base64)
{
    struct error err;
    auto_host_file struct host_file file = HOST_FILE_EMPTY;
    auto_buffer struct buffer bytes = { 0 };
    int result = 0;
    if (!is_base64)
        buffer_append(&bytes, json_string_value(content), json_string_length(content));
    else if (base64_decode(&bytes, json_string_value(content), json_string_length(content)) < 0)
        result = error_set(&err, ERR_INVALID, "it is not valid base64");
    bool is_whole = result == 0 && host_file_begin_beneath(&file, self->folder, name, &err) == 0 &&
                    host_file_write(&file, bytes.data, bytes.size, &err) == 0;
    conclude(self, is_whole ? &file : NULL, name, &err);
}

void save_images(struct saved_files *self, const json_t *reply)
{
    static const struct {
        const char *key, *name;
        bool is_base64;
    } formats[] = {
        { "png", "image.png", true },
        { "jpeg", "image.jpg", true },
        { "svg", "image.svg", false },
        { "pdf", "image.pdf", true },
    };
    size_t index;
    json_t *result;
    json_array_foreach (json_object_get(reply, "results"), index, result)
        for (size_t i = 0; i < COUNT_OF(formats); i++)
            if (json_get_text(result, formats[i].key))
                save_image(self, formats[i].name, json_object_get(result, formats[i].key), formats[i].is_base64);
}

static bool lies_in_folder(const char *path, bool (*is_such)(const char *name))
{
    for (const char *part = path, *slash; (slash = strchr(part, '/')); part = slash + 1) {
        auto_free char *name = xmemdup(part, (size_t)(slash - part));
        if (is_such(name))
            return true;
    }
    return false;
}

static bool starts_with_dot(const char *name)
{
    return *name == '.';
}

static void save_file(struct saved_files *self, struct client *client, const char *sandbox_id, const char *name)
{
    /* Such as .vscode, whose content other programs obey. */
    if (lies_in_folder(name, starts_with_dot)) {
        print_note("left out %s, whose folder starts with a dot", name);
        return;
    }
    struct error err;
    auto_free char *bytes = file_name_bytes(name);
    auto_host_file struct host_file file = HOST_FILE_EMPTY;
    bool is_whole = host_file_begin_beneath(&file, self->folder, bytes, &err) == 0 &&
                    host_file_fetch(&file, client, sandbox_id, name, &err) == 0;
    /* One that a later cell has removed again is no loss. */
    if (is_whole || err.kind != ERR_NOT_FOUND)
        conclude(self, is_whole ? &file : NULL, name, &err);
}

void save_files(struct saved_files *self, struct client *client, const char *sandbox_id, json_t *names)
{
    const char *name;
    json_t *unused;
    json_object_foreach (names, name, unused)
        if (!client_has_given_up(client))
            save_file(self, client, sandbox_id, name);
}

int list_workspace(struct client *client, const char *sandbox_id, json_t *versions, struct error *err)
{
    json_t *args = json_pack("{ss si si}", "sandbox_id", sandbox_id, "depth", FILES_MAX_DEPTH, "limit", LISTING_PAGE);
    json_auto_t *entries = client_list(client, "list_files", args, "entries", err);
    size_t index;
    json_t *entry;
    json_array_foreach (entries, index, entry) {
        const char *path = json_get_text(entry, "path"), *type = json_get_text(entry, "type");
        if (path && type && strcmp(type, "file") == 0 && !lies_in_folder(path, tracker_skips_folder))
            json_object_set_new(
                versions, path,
                json_pack("[O? O?]", json_object_get(entry, "size"), json_object_get(entry, "modified_at")));
    }
    return entries ? 0 : -1;
}
