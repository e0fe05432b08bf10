#include "base/file_name.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/flags.h"
#include "broker/cli/copy/download.h"
#include "broker/cli/copy/host_file.h"
#include "broker/cli/copy/upload.h"
#include "sandbox/files/walk.h"

#include <string.h>

#define EXIT_BY_SIGNAL 128

struct copy {
    struct broker_flags flags;
    struct strings operands;
    bool goes_in;
    struct client *client;
    char *sandbox_id;
    bool owns_sandbox;
    int left_out;
};

/* What follows the colon of SANDBOX:PATH. NULL for a path of the host, as with scp. */
static const char *path_inside(const char *operand)
{
    const char *mark = operand + strcspn(operand, ":/");
    return *mark == ':' ? mark + 1 : NULL;
}

static const char *destination_of(const struct copy *self)
{
    return self->operands.items[self->operands.count - 1];
}

/* Returns FLAGS_PARSED, or the code to exit with. */
static int check_operands(struct copy *self, const struct usage *usage)
{
    self->goes_in = path_inside(destination_of(self));
    const char *inside = self->goes_in ? destination_of(self) : self->operands.items[0];
    size_t id_size = strcspn(inside, ":");
    for (size_t i = 0; i + 1 < self->operands.count; i++) {
        const char *source = self->operands.items[i];
        if (self->goes_in == (path_inside(source) != NULL))
            return usage_error(usage, "one side must be SANDBOX:PATH or :PATH, and the other a path of this machine");
        if (!self->goes_in && strncmp(source, inside, id_size + 1) != 0)
            return usage_error(usage, "the sources must be in one sandbox");
    }
    if (self->flags.workspace && id_size > 0)
        return usage_error(usage, "with --workspace, write :PATH and name no sandbox");
    self->sandbox_id = id_size > 0 ? xmemdup(inside, id_size) : xstrdup("default");
    return *destination_of(self) ? FLAGS_PARSED : usage_error(usage, "DESTINATION is empty");
}

static bool says(const json_t *object, const char *key, const char *text)
{
    return json_get_text(object, key) && strcmp(json_get_text(object, key), text) == 0;
}

/* A new array. An admin is shown every key's. */
static json_t *workspaces_of_that_name(const struct copy *self, struct error *err)
{
    json_auto_t *all = client_list(self->client, "list_workspaces", NULL, "workspaces", err);
    json_t *named = all ? json_array() : NULL, *each;
    size_t index;
    json_array_foreach (all, index, each)
        if (says(each, "name", self->flags.workspace))
            json_array_append(named, each);
    return named;
}

/* The caller's workspace is in use. If no namesake is too, that tells whose sandbox to look for. */
static char *find_holder(const struct copy *self)
{
    struct error ignored;
    json_auto_t *workspaces = workspaces_of_that_name(self, &ignored);
    const char *key_id = NULL;
    size_t index, used_count = 0;
    json_t *each;
    json_array_foreach (workspaces, index, each) {
        used_count += json_get_bool(each, "in_use");
        key_id = json_get_bool(each, "in_use") ? json_get_text(each, "key_id") : key_id;
    }
    json_auto_t *sandboxes =
        key_id && used_count == 1 ? client_list(self->client, "list_sandboxes", NULL, "sandboxes", &ignored) : NULL;
    json_array_foreach (sandboxes, index, each)
        if (says(each, "key_id", key_id) && says(each, "workspace", self->flags.workspace) &&
            !says(each, "state", "sleeping"))
            return xstrdup(json_get_text(each, "sandbox_id"));
    return NULL;
}

/* Only a sandbox can reach a workspace safely, and within its quota. */
static int enter_workspace(struct copy *self, struct error *err)
{
    if (!self->goes_in) {
        json_auto_t *named = workspaces_of_that_name(self, err);
        if (json_array_size(named) == 0)
            return named ? error_set(err, ERR_NOT_FOUND, "there is no workspace named \"%s\"", self->flags.workspace)
                         : -1;
    }
    if (!client_url(self->client))
        return 0;
    json_t *args = json_pack("{so sb}", "workspace", json_text(self->flags.workspace), "durable", false);
    json_auto_t *created = client_call(self->client, "create_sandbox", args, err);
    free(self->sandbox_id);
    self->owns_sandbox = created != NULL;
    self->sandbox_id = created                     ? xstrdup(json_get_text(created, "sandbox_id"))
                       : err->kind == ERR_CONFLICT ? find_holder(self)
                                                   : NULL;
    return self->sandbox_id ? 0 : -1;
}

static json_t *stat_inside(const struct copy *self, const char *path, struct error *err)
{
    json_t *args = json_pack("{ss so}", "sandbox_id", self->sandbox_id, "path", file_name_spell(path));
    return client_call(self->client, "stat_file", args, err);
}

/* Whether the sources go into the destination, rather than take its name. */
static bool destination_is_folder(const struct copy *self, const char *path)
{
    if (self->operands.count > 2 || !*path || path[strlen(path) - 1] == '/')
        return true;
    struct stat status;
    if (!self->goes_in)
        return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    struct error ignored;
    json_auto_t *entry = stat_inside(self, path, &ignored);
    return says(entry, "type", "folder") || json_get_bool(entry, "leads_to_folder");
}

/* A source that ends in "." has no name of its own, so what it holds goes straight in. */
static char *place_in_folder(const char *folder, const char *source)
{
    size_t size = strlen(source);
    while (size > 0 && source[size - 1] == '/')
        size--;
    auto_free char *trimmed = xmemdup(source, size);
    return path_below(folder, host_name_is_plain(basename(trimmed)) ? basename(trimmed) : "");
}

static int copy_one(struct copy *self, const char *source, const char *destination, struct error *err)
{
    if (self->goes_in)
        return upload_path(self->client, self->sandbox_id, source, destination, err);
    json_auto_t *entry = stat_inside(self, source, err);
    int left_out = entry ? download_entry(self->client, self->sandbox_id, entry, destination, err) : -1;
    self->left_out += left_out > 0 ? left_out : 0;
    return left_out;
}

static int copy_all(struct copy *self, struct error *err)
{
    for (size_t i = 0; self->goes_in && i + 1 < self->operands.count; i++)
        if (access(self->operands.items[i], R_OK) < 0)
            return error_set(err, ERR_INVALID, "%s: %s", self->operands.items[i], strerror(errno));
    self->client = client_new(self->flags.workspace ? CLIENT_ANY : CLIENT_SERVER, &self->flags, err);
    if (!self->client)
        return -1;
    client_catch_signals(self->client);
    if (self->flags.workspace && enter_workspace(self, err) < 0)
        return -1;
    const char *destination = self->goes_in ? path_inside(destination_of(self)) : destination_of(self);
    bool is_folder = destination_is_folder(self, destination);
    for (size_t i = 0; i + 1 < self->operands.count && !client_caught_signal(self->client); i++) {
        const char *source = self->goes_in ? self->operands.items[i] : path_inside(self->operands.items[i]);
        auto_free char *place = is_folder ? place_in_folder(destination, source) : xstrdup(destination);
        if (copy_one(self, source, place, err) < 0)
            return -1;
    }
    return 0;
}

static int execute(struct copy *self)
{
    struct error err, ignored;
    int result = copy_all(self, &err);
    if (self->owns_sandbox)
        json_decref(
            client_call(self->client, "delete_sandbox", json_pack("{ss}", "sandbox_id", self->sandbox_id), &ignored));
    if (self->client && client_caught_signal(self->client))
        return EXIT_BY_SIGNAL + client_caught_signal(self->client);
    return result < 0 ? report_error(&err) : self->left_out > 0 ? EXIT_CODE_FAILED : EXIT_SUCCESS;
}

int cli_cp(int argc, char **argv)
{
    struct copy self = { 0 };
    const struct usage usage = {
        .command = "cp",
        .operands = "SOURCE... DESTINATION",
        .description = "Copies files and folders into a sandbox or out of it, as cp -r does. Write that\n"
                       "side as SANDBOX_ID:PATH. :PATH is in the default sandbox, or in the named\n"
                       "workspace, which needs no server. Exit status 1: something was left out.",
        .min_operands = 2,
        .max_operands = SIZE_MAX,
        .flags =
            (const struct flag[]){
                { "workspace", 0, "NAME", "copy to or from this named workspace", .text = &self.flags.workspace },
                BROKER_FLAGS(self.flags),
                { 0 },
            },
    };
    int code = flags_parse(&usage, argc, argv, &self.operands);
    if (code == FLAGS_PARSED && (code = check_operands(&self, &usage)) == FLAGS_PARSED)
        code = execute(&self);
    client_destroy(&self.client);
    broker_flags_free(&self.flags);
    strings_free(&self.operands);
    free(self.sandbox_id);
    return code;
}
