#include "broker/cli/copy/upload.h"

#include "base/file_name.h"
#include "base/memory.h"
#include "broker/cli/copy/links.h"
#include "broker/cli/print.h"
#include "sandbox/files/files.h"
#include "sandbox/files/walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

struct upload {
    struct client *client;
    const char *sandbox_id;
    struct error *err;
};

static int refuse_path(const struct upload *self, const char *source)
{
    return error_set(self->err, ERR_INVALID, "%s: %s", source, strerror(errno));
}

static json_t *arguments_for(const struct upload *self, const char *destination)
{
    return json_pack("{ss so}", "sandbox_id", self->sandbox_id, "path", file_name_spell(destination));
}

static int upload_file(const struct upload *self, const char *source, const char *destination,
                       const struct stat *status)
{
    auto_fd int fd = open(source, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return refuse_path(self, source);
    json_auto_t *args = arguments_for(self, destination);
    /* The sandbox's user owns the copy, whoever owned this. */
    json_object_set_new(args, "mode", json_integer((status->st_mode & 0777) | S_IRUSR | S_IWUSR));
    struct client_call call = { "write_file", args, .uploads = true, .upload_fd = fd, .upload_size = status->st_size };
    json_auto_t *reply = client_perform(self->client, &call, self->err);
    return reply ? 0 : error_wrap(self->err, "copy %s", source);
}

static int upload_link(const struct upload *self, const char *source, const char *destination, int depth)
{
    char target[PATH_MAX] = "";
    if (readlink(source, target, sizeof target - 1) < 0)
        return refuse_path(self, source);
    if (!link_stays_inside(target, depth))
        print_note("%s is copied as a link, without what it points to: %s", source, target);
    json_t *args = arguments_for(self, destination);
    json_object_set_new(args, "target", file_name_spell(target));
    json_auto_t *reply = client_call(self->client, "make_symlink", args, self->err);
    return reply ? 0 : error_wrap(self->err, "copy %s", source);
}

/* Any other folder is made by the first thing that goes into it. */
static int upload_empty_folder(const struct upload *self, const char *source, const char *destination)
{
    json_auto_t *reply =
        *destination ? client_call(self->client, "make_folder", arguments_for(self, destination), self->err) : NULL;
    return reply || !*destination || self->err->kind == ERR_CONFLICT ? 0 : error_wrap(self->err, "copy %s", source);
}

static int upload_entry(const struct upload *self, const char *source, const char *destination, int depth);

static int is_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int upload_folder(const struct upload *self, const char *source, const char *destination, int depth)
{
    struct dirent **entries = NULL;
    int count = scandir(source, &entries, is_entry, alphasort);
    int result = count < 0    ? refuse_path(self, source)
                 : count == 0 ? upload_empty_folder(self, source, destination)
                              : 0;
    for (int i = 0; i < count; i++) {
        auto_free struct dirent *entry = entries[i];
        auto_free char *inner_source = path_below(source, entry->d_name);
        auto_free char *inner_destination = path_below(destination, entry->d_name);
        if (result == 0)
            result = upload_entry(self, inner_source, inner_destination, depth + 1);
    }
    free(entries);
    return result;
}

static int upload_entry(const struct upload *self, const char *source, const char *destination, int depth)
{
    struct stat status;
    if ((depth == 0 ? stat(source, &status) : lstat(source, &status)) < 0)
        return refuse_path(self, source);
    if (depth > FILES_MAX_DEPTH)
        return error_set(self->err, ERR_INVALID, "%s: is more than %d folders deep", source, FILES_MAX_DEPTH);
    if (S_ISDIR(status.st_mode))
        return upload_folder(self, source, destination, depth);
    if (S_ISREG(status.st_mode))
        return upload_file(self, source, destination, &status);
    if (S_ISLNK(status.st_mode))
        return upload_link(self, source, destination, depth);
    if (depth == 0)
        return error_set(self->err, ERR_INVALID, "%s: is neither a file nor a folder", source);
    print_note("left out %s, which is no file, folder or link", source);
    return 0;
}

int upload_path(struct client *client, const char *sandbox_id, const char *source, const char *destination,
                struct error *err)
{
    return upload_entry(&(struct upload){ client, sandbox_id, err }, source, destination, 0);
}
