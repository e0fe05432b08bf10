#include "broker/cli/run/saved_files.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/cli/print.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_NAMESAKES 100000
#define LISTING_DEPTH 64
#define LISTING_PAGE 10000

struct new_file {
    int fd, folder_fd;
    char *name; /* Within folder_fd. */
    struct buffer path;
};

static void new_file_free(struct new_file *self)
{
    fd_close(&self->fd);
    fd_close(&self->folder_fd);
    free(self->name);
    buffer_free(&self->path);
}

#define auto_new_file __attribute__((cleanup(new_file_free)))

static int enter_folder(struct new_file *self, const char *name, struct error *err)
{
    buffer_printf(&self->path, "%s/", name);
    if (mkdirat(self->folder_fd, name, 0777) < 0 && errno != EEXIST)
        return error_errno(err, "make %s", self->path.data);
    auto_fd int parent = take_fd(&self->folder_fd);
    self->folder_fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return self->folder_fd < 0 ? error_errno(err, "open %s", self->path.data) : 0;
}

/* Tries report.csv, then report-2.csv, and so on. */
static int create_unused(struct new_file *self, const char *name, struct error *err)
{
    const char *dot = strrchr(name, '.');
    int stem = (int)(dot && dot != name ? (size_t)(dot - name) : strlen(name));
    for (int number = 1; number <= MAX_NAMESAKES; number++) {
        free(self->name);
        self->name = number == 1 ? xstrdup(name) : xasprintf("%.*s-%d%s", stem, name, number, name + stem);
        self->fd = openat(self->folder_fd, self->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (self->fd >= 0 || errno != EEXIST)
            break;
    }
    buffer_append_text(&self->path, self->name);
    return self->fd < 0 ? error_errno(err, "create %s", self->path.data) : 0;
}

static int new_file_open(struct new_file *self, const char *folder, const char *relative_path, struct error *err)
{
    if (make_folders(folder, 0777, err) < 0)
        return -1;
    buffer_printf(&self->path, "%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/");
    self->folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (self->folder_fd < 0)
        return error_errno(err, "open %s", folder);

    auto_free char *copy = xstrdup(relative_path);
    char *rest = NULL;
    for (char *part = strtok_r(copy, "/", &rest), *next; part && strcmp(part, "..") != 0; part = next) {
        if (!(next = strtok_r(NULL, "/", &rest)))
            return create_unused(self, part, err);
        /* Such as .git or .ssh, whose content other programs obey. */
        if (*part == '.')
            break;
        if (enter_folder(self, part, err) < 0)
            return -1;
    }
    return error_set(err, ERR_INVALID, "the name is not safe to use");
}

static int write_bytes(void *arg, const char *data, size_t size, struct error *err)
{
    struct new_file *file = arg;
    return fd_write_all(file->fd, data, size) < 0 ? error_errno(err, "write %s", file->path.data) : 0;
}

static void conclude(struct saved_files *self, const struct new_file *file, const char *what, const struct error *err)
{
    if (err->kind == ERR_NONE) {
        json_array_append_new(self->paths, json_text(file->path.data));
        return;
    }
    if (file->fd >= 0)
        unlinkat(file->folder_fd, file->name, 0);
    print_note("could not save %s: %s", what, err->message);
    self->failed = true;
}

static void save_image(struct saved_files *self, const char *name, const json_t *content, bool is_base64)
{
    struct error err = { 0 };
    auto_new_file struct new_file file = { .fd = -1, .folder_fd = -1 };
    auto_buffer struct buffer bytes = { 0 };
    if (!is_base64)
        buffer_append(&bytes, json_string_value(content), json_string_length(content));
    else if (base64_decode(&bytes, json_string_value(content), json_string_length(content)) < 0)
        error_set(&err, ERR_INVALID, "it is not valid base64");
    if (err.kind == ERR_NONE && new_file_open(&file, self->folder, name, &err) == 0)
        write_bytes(&file, bytes.data, bytes.size, &err);
    conclude(self, &file, name, &err);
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

static void save_file(struct saved_files *self, struct client *client, const char *sandbox_id, const char *name)
{
    struct error err = { 0 };
    auto_new_file struct new_file file = { .fd = -1, .folder_fd = -1 };
    if (new_file_open(&file, self->folder, name, &err) == 0) {
        json_auto_t *args = json_pack("{ss ss}", "sandbox_id", sandbox_id, "path", name);
        struct client_call call = { "read_file", args, .bytes = write_bytes, .arg = &file };
        json_auto_t *reply = client_perform(client, &call, &err);
        if (json_get_text(reply, "kind"))
            error_set(&err, ERR_INVALID, "it is not a file");
    }
    /* One that a later cell has removed again is no loss. */
    if (err.kind == ERR_NOT_FOUND && file.fd >= 0)
        unlinkat(file.folder_fd, file.name, 0);
    else
        conclude(self, &file, name, &err);
}

void save_files(struct saved_files *self, struct client *client, const char *sandbox_id, json_t *names)
{
    const char *name;
    json_t *unused;
    json_object_foreach (names, name, unused)
        if (!client_has_given_up(client))
            save_file(self, client, sandbox_id, name);
}

static bool is_in_noise_folder(const char *path)
{
    static const char *const package_folders[] = { "node_modules/", "__pycache__/", "site-packages/" };
    for (const char *part = path, *slash; (slash = strchr(part, '/')); part = slash + 1)
        for (size_t i = 0; i < COUNT_OF(package_folders); i++)
            if (*part == '.' || strncmp(part, package_folders[i], strlen(package_folders[i])) == 0)
                return true;
    return false;
}

int list_workspace(struct client *client, const char *sandbox_id, json_t *names, struct error *err)
{
    json_t *args = json_pack("{ss si si}", "sandbox_id", sandbox_id, "depth", LISTING_DEPTH, "limit", LISTING_PAGE);
    json_auto_t *entries = client_list(client, "list_files", args, "entries", err);
    size_t index;
    json_t *entry;
    json_array_foreach (entries, index, entry) {
        const char *path = json_get_text(entry, "path"), *type = json_get_text(entry, "type");
        if (path && type && strcmp(type, "file") == 0 && !is_in_noise_folder(path))
            json_object_set_new(names, path, json_true());
    }
    return entries ? 0 : -1;
}
