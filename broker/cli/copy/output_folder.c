#include "broker/cli/copy/output_folder.h"

#include "base/file_name.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/cli/copy/host_file.h"
#include "broker/cli/print.h"
#include "broker/doors/mcp/tools.h"
#include "sandbox/files/files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* Of the sandbox's folder. A sparse file costs the sandbox nothing, and its copy the whole size. */
#define MAX_MB 2048
#define MAX_ENTRIES 10000
#define NOTE_BYTES 600

struct output_folder {
    struct mcp_screen screen;
    char *path, *sandbox_id;
    struct client *client;
    bool has_begun;
    json_t *versions; /* By the path in the sandbox: what was last dealt with. */
    json_t *copies;   /* By the same: {path, version} of the host's file, if we made it. */
};

/* A list for a note, which names its first few items. */
struct tally {
    struct buffer text;
    size_t unnamed_count;
};

struct round {
    struct tally copied, failed;
    int64_t bytes;
};

PRINTF_LIKE(2, 3) static void tally_add(struct tally *self, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    auto_free char *item = xvasprintf(format, arguments);
    va_end(arguments);
    for (char *at = item; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = '?';
    if (self->text.size < NOTE_BYTES)
        buffer_printf(&self->text, "%s%.*s", self->text.size ? ", " : "", NOTE_BYTES, item);
    else
        self->unnamed_count++;
}

static void tally_tell(struct tally *self, const char *title, struct buffer *notes)
{
    if (self->text.size > 0)
        buffer_printf(notes, "\n[note] %s: %s", title, self->text.data);
    if (self->unnamed_count > 0)
        buffer_printf(notes, " and %zu more", self->unnamed_count);
    buffer_free(&self->text);
}

static json_t *version_on_host(int folder_fd, const char *name)
{
    struct stat status;
    if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return json_null();
    return json_pack("[IIII]", (json_int_t)status.st_ino, (json_int_t)status.st_size, (json_int_t)status.st_mtim.tv_sec,
                     (json_int_t)status.st_mtim.tv_nsec);
}

/* An earlier copy is replaced, unless the user has changed it since. */
static int give_name(struct output_folder *self, struct host_file *file, const char *source, struct error *err)
{
    const json_t *earlier = json_object_get(self->copies, source);
    auto_free char *earlier_path = earlier ? file_name_bytes(json_get_text(earlier, "path")) : NULL;
    json_auto_t *version = earlier ? version_on_host(file->folder_fd, basename(earlier_path)) : NULL;
    bool replaces = json_equal(version, json_object_get(earlier, "version"));
    if (replaces) {
        free(file->path);
        file->path = take_ptr(&earlier_path);
    }
    if ((replaces ? host_file_replace(file, err) : host_file_add(file, true, err)) < 0)
        return -1;
    if (!file->draft_name)
        json_object_set_new(self->copies, source,
                            json_pack("{so so}", "path", file_name_spell(file->path), "version",
                                      version_on_host(file->folder_fd, basename(file->path))));
    return 0;
}

static const char *reason_to_leave_out(const json_t *entry, const char *name)
{
    if (strcmp(json_get_text(entry, "type"), "file") != 0)
        return "it is not a plain file";
    /* Such as .bashrc or .git, whose content other programs obey. */
    return *name == '.' || strstr(name, "/.") ? "a name starts with a dot" : NULL;
}

static void copy_entry(struct output_folder *self, const json_t *entry, struct round *round)
{
    static const char top[] = MCP_OUTPUT_FOLDER "/";
    const char *source = json_get_text(entry, "path"), *type = json_get_text(entry, "type");
    if (!source || !type || strcmp(type, "folder") == 0 || strncmp(source, top, strlen(top)) != 0)
        return;
    const char *name = source + strlen(top), *reason = reason_to_leave_out(entry, name);
    int64_t size = reason ? 0 : json_get_integer(entry, "size", 0);
    bool fits = size <= ((int64_t)MAX_MB << 20) - round->bytes;
    round->bytes += fits ? size : 0;
    json_auto_t *version =
        json_pack("[O? O? b]", json_object_get(entry, "size"), json_object_get(entry, "modified_at"), fits);
    if (json_equal(version, json_object_get(self->versions, source)))
        return;

    struct error err;
    auto_free char *bytes = file_name_bytes(name);
    auto_host_file struct host_file file = HOST_FILE_EMPTY;
    file.room = size;
    if (reason) {
        tally_add(&round->failed, "%s (%s)", name, reason);
    } else if (!fits) {
        tally_add(&round->failed, "%s (the folder's limit is %d MiB)", name, MAX_MB);
    } else if (host_file_begin_beneath(&file, self->path, bytes, &err) < 0 ||
               host_file_fetch(&file, self->client, self->sandbox_id, source, &err) < 0 ||
               give_name(self, &file, source, &err) < 0) {
        tally_add(&round->failed, "%s (%s)", name, err.message);
        return;
    } else {
        tally_add(&round->copied, "%s", file.path);
    }
    json_object_set(self->versions, source, version);
}

static json_t *arguments_for(const struct output_folder *self)
{
    return json_pack("{ss ss}", "sandbox_id", self->sandbox_id, "path", MCP_OUTPUT_FOLDER);
}

/* If it fails, the next listing says why. */
static void make_source_folder(const struct output_folder *self)
{
    struct error ignored;
    json_decref(client_call(self->client, "make_folder", arguments_for(self), &ignored));
}

static void copy_new_files(struct output_folder *self, struct buffer *notes)
{
    struct error err;
    struct round round = { 0 };
    json_t *args = arguments_for(self), *entry;
    json_object_update_new(args, json_pack("{si si}", "depth", FILES_MAX_DEPTH, "limit", MAX_ENTRIES));
    json_auto_t *listing = client_call(self->client, "list_files", args, &err);
    size_t index;
    json_array_foreach (json_object_get(listing, "entries"), index, entry)
        copy_entry(self, entry, &round);
    if (json_get_text(listing, "next_cursor"))
        tally_add(&round.failed, "all after the first %d entries", MAX_ENTRIES);
    if (!listing && err.kind == ERR_NOT_FOUND)
        make_source_folder(self);
    else if (!listing)
        tally_add(&round.failed, MCP_OUTPUT_FOLDER " (%s)", err.message);
    tally_tell(&round.copied, "The user now has", notes);
    tally_tell(&round.failed, "Not given to the user", notes);
}

static json_t *message_at(json_t *payload, size_t index)
{
    return json_is_array(payload) ? json_array_get(payload, index) : index == 0 ? payload : NULL;
}

/* Not at the start, when a client may only be probing, and no sandbox is needed yet. */
static void before_request(struct mcp_screen *screen, json_t *payload)
{
    struct output_folder *self = container_of(screen, struct output_folder, screen);
    const json_t *message;
    for (size_t i = 0; !self->has_begun && (message = message_at(payload, i)); i++) {
        const char *method = json_get_text(message, "method");
        if ((self->has_begun = method && strcmp(method, "tools/call") == 0))
            make_source_folder(self);
    }
}

static void before_response(struct mcp_screen *screen, json_t *payload)
{
    struct output_folder *self = container_of(screen, struct output_folder, screen);
    json_t *message, *block = NULL;
    for (size_t i = 0; !block && (message = message_at(payload, i)); i++)
        block = json_array_get(json_object_get(json_object_get(message, "result"), "content"), 0);
    const json_t *said = json_object_get(block, "text");
    if (!json_is_string(said))
        return;
    auto_buffer struct buffer text = { 0 };
    buffer_append(&text, json_string_value(said), json_string_length(said));
    copy_new_files(self, &text);
    json_object_set_new(block, "text", json_bytes(text.data, text.size));
}

struct output_folder *output_folder_new(const char *path, const char *sandbox_id, struct error *err)
{
    auto_free char *whole = make_folders(path, 0777, err) < 0 ? NULL : realpath(path, NULL);
    auto_free char *inside = whole ? xasprintf("%s/.", whole) : NULL;
    if (!whole || access(inside, W_OK) < 0) {
        error_set(err, ERR_INVALID, "--output %s: %s", path, strerror(errno));
        return NULL;
    }
    struct output_folder *self = xnew(struct output_folder);
    *self = (struct output_folder){ .screen = { before_request, before_response },
                                    .path = take_ptr(&whole),
                                    .sandbox_id = xstrdup(*sandbox_id ? sandbox_id : "default"),
                                    .versions = json_object(),
                                    .copies = json_object() };
    return self;
}

struct mcp_screen *output_folder_screen(struct output_folder *self, struct client *client)
{
    if (!self)
        return NULL;
    self->client = client;
    return &self->screen;
}

void output_folder_finish(struct output_folder *self)
{
    auto_buffer struct buffer notes = { 0 };
    if (self && self->has_begun)
        copy_new_files(self, &notes);
    char *rest = NULL;
    for (char *note = notes.data ? strtok_r(notes.data, "\n", &rest) : NULL; note; note = strtok_r(NULL, "\n", &rest))
        print_note("%s", note);
}

void output_folder_destroy(struct output_folder **address)
{
    auto_free struct output_folder *self = take_ptr(address);
    if (!self)
        return;
    json_decref(self->versions);
    json_decref(self->copies);
    free(self->path);
    free(self->sandbox_id);
}
