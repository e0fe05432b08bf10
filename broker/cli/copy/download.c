#include "broker/cli/copy/download.h"

#include "base/file_name.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/cli/copy/host_file.h"
#include "broker/cli/copy/links.h"
#include "broker/cli/print.h"
#include "sandbox/files/files.h"
#include "sandbox/files/walk.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>

#define LISTING_PAGE 10000

struct download {
    struct client *client;
    const char *sandbox_id;
    int left_out;
    struct error *err;
};

static const char *text_of(const json_t *entry, const char *key)
{
    const char *text = json_get_text(entry, key);
    return text ? text : "";
}

static bool has_type(const json_t *entry, const char *type)
{
    return strcmp(text_of(entry, "type"), type) == 0;
}

static int download_file(struct download *self, const json_t *entry, int folder_fd, const char *destination)
{
    /* A link's own mode says nothing of the file that it leads to. */
    mode_t mode = has_type(entry, "file") ? (mode_t)json_get_integer(entry, "mode", 0) & 0777 : 0666;
    auto_host_file struct host_file file = HOST_FILE_EMPTY;
    if (host_file_begin(&file, folder_fd, destination, mode | S_IRUSR | S_IWUSR, self->err) < 0 ||
        host_file_fetch(&file, self->client, self->sandbox_id, text_of(entry, "path"), self->err) < 0 ||
        host_file_replace(&file, self->err) < 0)
        return error_wrap(self->err, "copy %s", text_of(entry, "path"));
    return 0;
}

static int download_link(struct download *self, const json_t *entry, int folder_fd, const char *name, int depth)
{
    auto_free char *target = file_name_bytes(text_of(entry, "link_target"));
    if (!link_stays_inside(target, depth)) {
        print_note("left out %s, a link that could lead outside the copy: %s", text_of(entry, "path"), target);
        self->left_out++;
        return 0;
    }
    if ((unlinkat(folder_fd, name, 0) < 0 && errno != ENOENT) || symlinkat(target, folder_fd, name) < 0)
        return error_errno(self->err, "copy the link %s", text_of(entry, "path"));
    return 0;
}

static int fill_folder(struct download *self, const char *source, int folder_fd, const char *destination, int depth);

static int download_member(struct download *self, const json_t *entry, int folder_fd, const char *folder, int depth)
{
    auto_free char *name = file_name_bytes(text_of(entry, "name"));
    auto_free char *destination = path_below(folder, name);
    if (!host_name_is_plain(name))
        return error_set(self->err, ERR_INVALID, "%s: the name is not safe to use", text_of(entry, "path"));
    if (has_type(entry, "file"))
        return download_file(self, entry, folder_fd, destination);
    if (has_type(entry, "symlink"))
        return download_link(self, entry, folder_fd, name, depth);
    if (has_type(entry, "folder")) {
        auto_fd int inner_fd = host_folder_enter(folder_fd, name, destination, self->err);
        return inner_fd < 0 ? -1 : fill_folder(self, text_of(entry, "path"), inner_fd, destination, depth + 1);
    }
    print_note("left out %s, which is no file, folder or link", text_of(entry, "path"));
    self->left_out++;
    return 0;
}

/* Each folder is listed by itself, since a deep listing passes over one that cannot be read. */
static int fill_folder(struct download *self, const char *source, int folder_fd, const char *destination, int depth)
{
    if (depth > FILES_MAX_DEPTH)
        return error_set(self->err, ERR_INVALID, "%s: is more than %d folders deep", source, FILES_MAX_DEPTH);
    json_t *args = json_pack("{ss ss si}", "sandbox_id", self->sandbox_id, "path", source, "limit", LISTING_PAGE);
    json_auto_t *entries = client_list(self->client, "list_files", args, "entries", self->err);
    size_t index;
    json_t *entry;
    json_array_foreach (entries, index, entry)
        if (download_member(self, entry, folder_fd, destination, depth) < 0)
            return -1;
    return entries ? 0 : -1;
}

int download_entry(struct client *client, const char *sandbox_id, const json_t *entry, const char *destination,
                   struct error *err)
{
    struct download self = { client, sandbox_id, .err = err };
    bool is_folder = json_get_bool(entry, "leads_to_folder") || has_type(entry, "folder");
    struct stat status;
    if (!is_folder && stat(destination, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, ERR_INVALID, "%s is there already, and is not a file", destination);
    auto_free char *copy = xstrdup(destination);
    const char *folder = is_folder ? copy : dirname(copy);
    if (make_folders(folder, 0777, err) < 0)
        return -1;
    auto_fd int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0)
        return error_set(err, ERR_INVALID, "%s: %s", folder, strerror(errno));
    int result = is_folder ? fill_folder(&self, text_of(entry, "path"), folder_fd, destination, 1)
                           : download_file(&self, entry, folder_fd, destination);
    return result < 0 ? -1 : self.left_out;
}
