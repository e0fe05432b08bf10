#include "broker/languages/kernelspecs.h"

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/languages/language_table.h"
#include "broker/languages/shown_paths.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_KERNELSPEC_BYTES = 256 << 10 };

static const struct field word = { .type = FIELD_STRING };
/* The keys that matter here. A kernelspec may have any others. */
static const struct field kernelspec_fields[] = {
    { .name = "argv", .type = FIELD_ARRAY, .required = true, .min = 1, .item = &word },
    { .name = "language", .type = FIELD_STRING },
    { .name = "env", .type = FIELD_MAP, .item = &word },
    { .name = "interrupt_mode", .type = FIELD_STRING },
    { 0 },
};

void kernelspec_default_folders(const struct strings *prefixes, struct strings *folders)
{
    auto_free char *listed = xstrdup(getenv("JUPYTER_PATH"));
    for (char *rest = listed, *folder; (folder = strsep(&rest, ":"));)
        if (*folder)
            strings_add(folders, folder);
    const char *data = getenv("JUPYTER_DATA_DIR"), *xdg = getenv("XDG_DATA_HOME"), *home = getenv("HOME");
    if (data && *data)
        strings_add(folders, data);
    else if (xdg && *xdg)
        strings_addf(folders, "%s/jupyter", xdg);
    else if (home)
        strings_addf(folders, "%s/.local/share/jupyter", home);
    for (size_t i = 0; i < prefixes->count; i++)
        strings_addf(folders, "%s/share/jupyter", prefixes->items[i]);
}

static json_t *load(const char *folder, struct error *err)
{
    auto_free char *path = xasprintf("%s/kernel.json", folder);
    auto_buffer struct buffer text = { 0 };
    if (file_read_text(path, MAX_KERNELSPEC_BYTES, &text, err) < 0)
        return NULL;
    return json_parse_request(buffer_text(&text), text.size, err);
}

static json_t *read_one(const char *folder, struct error *err)
{
    json_auto_t *file = load(folder, err);
    if (!file)
        return NULL;
    json_auto_t *kernel = json_object();
    for (const struct field *field = kernelspec_fields; field->name; field++)
        json_object_set(kernel, field->name, json_object_get(file, field->name));
    json_t *options = json_object_get(json_object_get(file, "metadata"), "cellblock");
    if (schema_check(kernelspec_fields, kernel, NULL, err) < 0 ||
        (json_is_object(options) && schema_check(kernel_option_fields, options, NULL, err) < 0))
        return NULL;
    json_object_update(kernel, options);
    json_object_set_new(kernel, "folder", json_text(folder));
    return take_ptr(&kernel);
}

static void add_one(json_t *kernels, const char *parent, const char *entry)
{
    auto_free char *name = language_fold_name(entry);
    auto_free char *path = xasprintf("%s/%s", parent, entry);
    auto_free char *folder = realpath(path, NULL);
    if (name[0] == '.' || !folder || json_object_get(kernels, name))
        return;
    struct error err;
    json_t *kernel = read_one(folder, &err);
    if (kernel)
        json_object_set_new(kernels, name, kernel);
    else if (err.system_errno != ENOENT && err.system_errno != ENOTDIR)
        log_warning("kernelspec_ignored", "folder", folder, "cause", err.message);
}

json_t *kernelspecs_read(const struct strings *folders)
{
    json_t *kernels = json_object();
    for (size_t i = 0; i < folders->count; i++) {
        auto_free char *parent = xasprintf("%s/kernels", folders->items[i]);
        struct dirent **entries = NULL;
        int count = scandir(parent, &entries, NULL, alphasort);
        for (int entry = 0; entry < count; entry++) {
            add_one(kernels, parent, entries[entry]->d_name);
            free(entries[entry]);
        }
        free(entries);
    }
    return kernels;
}

void kernelspec_show(const json_t *kernel, struct strings *shown)
{
    show_path(shown, json_get_text(kernel, "folder"));
    size_t i;
    json_t *item;
    json_array_foreach (json_object_get(kernel, "argv"), i, item) {
        const char *path = json_string_value(item);
        struct stat status;
        if (path[0] != '/' || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
            continue;
        if (access(path, X_OK) == 0)
            show_program(shown, path);
        else
            show_path(shown, path);
    }
}
