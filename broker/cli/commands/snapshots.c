#include "base/json.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/cli/client/client.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static void print_made(const json_t *snapshot)
{
    size_t i;
    const json_t *loss;
    json_array_foreach (json_object_get(snapshot, "lost"), i, loss)
        print_note("not saved: %s (%s)", json_get_text(loss, "name"), json_get_text(loss, "reason"));
    print_plain_line("%s", json_get_text(snapshot, "snapshot_id"));
}

static int file_error(struct error *err, const char *verb, const char *path)
{
    return error_set(err, ERR_INVALID, "cannot %s %s: %s", verb, path, strerror(errno));
}

static int write_out(void *fd, const char *data, size_t size, struct error *err)
{
    return fd_write_all(*(int *)fd, data, size) < 0 ? error_errno(err, "write the tar") : 0;
}

static int download(const struct broker_flags *server, json_t *args, int fd, struct error *err)
{
    auto_client struct client *client = client_new(CLIENT_SERVER, server, err);
    if (!client)
        return -1;
    client_catch_signals(client);
    struct client_call call = { .operation = "export_snapshot", .args = args, .bytes = write_out, .arg = &fd };
    json_auto_t *reply = client_perform(client, &call, err);
    return reply ? 0 : -1;
}

/* An export that fails must not pass for a backup, nor take the place of one. */
static int download_to_file(const struct broker_flags *server, json_t *args, const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, ERR_INVALID, "%s is not a plain file; - stands for standard output", path);
    auto_free char *unfinished = xasprintf("%s.XXXXXX", path);
    auto_fd int fd = mkostemp(unfinished, O_CLOEXEC);
    if (fd < 0)
        return file_error(err, "write", path);
    int result = download(server, args, fd, err);
    if (result == 0 && (fsync(fd) < 0 || rename(unfinished, path) < 0))
        result = file_error(err, "write", path);
    if (result < 0)
        unlink(unfinished);
    return result;
}

static int export_tar(int argc, char **argv)
{
    auto_broker_flags struct broker_flags server = { 0 };
    const char *key_id = NULL;
    const struct flag flags[] = { KEY_FLAG(key_id), STATE_DIR_FLAG(server), { 0 } };
    const struct usage usage = {
        "snapshots export", "SNAPSHOT FILE",  "Writes a snapshot as a tar. FILE may be - for standard output.", flags,
        .min_operands = 2,  .max_operands = 2
    };
    auto_strings struct strings operands = { 0 };
    int code = flags_parse(&usage, argc, argv, &operands);
    if (code != FLAGS_PARSED)
        return code;
    json_auto_t *args = json_pack("{so so}", "snapshot_id", json_text(operands.items[0]), "key_id", json_text(key_id));
    if (!key_id)
        json_object_del(args, "key_id");
    struct error err;
    int result = strcmp(operands.items[1], "-") == 0 ? download(&server, args, STDOUT_FILENO, &err)
                                                     : download_to_file(&server, args, operands.items[1], &err);
    return result < 0 ? report_error(&err) : EXIT_SUCCESS;
}

static json_t *upload(const struct broker_flags *server, const char *path, const char *name, struct error *err)
{
    struct stat status;
    auto_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0) {
        file_error(err, "read", path);
        return NULL;
    }
    if (!S_ISREG(status.st_mode)) {
        error_set(err, ERR_INVALID, "%s is not a plain file", path);
        return NULL;
    }
    json_auto_t *args = json_pack("{so*}", "name", name ? json_text(name) : NULL);
    auto_client struct client *client = client_new(CLIENT_SERVER, server, err);
    struct client_call call = {
        .operation = "import_snapshot", .args = args, .uploads = true, .upload_fd = fd, .upload_size = status.st_size
    };
    return client ? client_perform(client, &call, err) : NULL;
}

static int import_tar(int argc, char **argv)
{
    auto_broker_flags struct broker_flags server = { 0 };
    const char *name = NULL;
    const struct flag flags[] = { { "name", 0, "NAME", "a name to give it", .text = &name },
                                  STATE_DIR_FLAG(server),
                                  { 0 } };
    const struct usage usage = {
        "snapshots import", "FILE",           "Makes a snapshot of an exported tar, and prints its id.", flags,
        .min_operands = 1,  .max_operands = 1
    };
    auto_strings struct strings operands = { 0 };
    int code = flags_parse(&usage, argc, argv, &operands);
    if (code != FLAGS_PARSED)
        return code;
    struct error err;
    json_auto_t *snapshot = upload(&server, operands.items[0], name, &err);
    if (!snapshot)
        return report_error(&err);
    print_made(snapshot);
    return EXIT_SUCCESS;
}

int cli_snapshots(int argc, char **argv)
{
    static const struct column columns[] = {
        { "ID", "snapshot_id" },
        { "NAME", "name" },
        { "BYTES", "size_bytes" },
        { "FILES", "file_count" },
        { "CREATED", "created_at" },
        { "PROBLEM", "problem" },
        { 0 },
    };
    static const struct subcommand subcommands[] = {
        { "list", .summary = "list snapshots, oldest first", .description = "Lists a server's snapshots.",
          .operation = "list_snapshots", .arguments = { KEY_ARGUMENT }, .list = "snapshots", .columns = columns },
        { "create", .summary = "make a snapshot of a sandbox",
          .description = "Saves a sandbox's files and variables, and prints the snapshot's id.",
          .operation = "create_snapshot",
          .arguments = { { "sandbox_id", .value_name = "SANDBOX" }, { "name", "name", "NAME", "a name to give it" } },
          .print = print_made },
        { "restore", .summary = "put a sandbox back as a snapshot has it",
          .description = "Replaces a sandbox's files and variables by a snapshot's.", .operation = "restore_snapshot",
          .arguments = { { "sandbox_id", .value_name = "SANDBOX" }, { "snapshot_id", .value_name = "SNAPSHOT" } } },
        { "delete", .summary = "delete a snapshot", .description = "Deletes a snapshot, by its id or its name.",
          .operation = "delete_snapshot", .arguments = { { "snapshot_id", .value_name = "SNAPSHOT" }, KEY_ARGUMENT } },
        { "export", export_tar, .summary = "write a snapshot as a tar" },
        { "import", import_tar, .summary = "make a snapshot of a tar" },
        { 0 },
    };
    return subcommand_dispatch("snapshots", subcommands, argc, argv);
}
