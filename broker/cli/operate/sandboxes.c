#include "base/json.h"
#include "broker/cli/client/client.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"
#include "broker/cli/operate/exec.h"
#include "broker/cli/operate/listing.h"

static int list(int argc, char **argv)
{
    return listing_run("sandboxes list", argc, argv);
}

/* A part that the key's policy or the sandbox's state withholds is left out, with a note. */
static void add_list(struct client *client, json_t *sandbox, const char *operation, const char *name)
{
    struct error err;
    json_t *args = json_pack("{sO}", "sandbox_id", json_object_get(sandbox, "sandbox_id"));
    if (json_object_set_new(sandbox, name, client_list(client, operation, args, name, &err)) < 0)
        print_note("%s are left out: %s", name, err.message);
}

static int show(int argc, char **argv)
{
    struct broker_flags server = { 0 };
    const struct flag flags[] = { STATE_DIR_FLAG(server), { 0 } };
    const struct usage usage = { "sandboxes show",
                                 "ID",
                                 "Prints a sandbox as JSON, with its use, contexts and tasks, or why it ended.\n"
                                 "One that sleeps is not woken.",
                                 flags,
                                 .min_operands = 1,
                                 .max_operands = 1 };
    auto_strings struct strings operands = { 0 };
    int code = flags_parse(&usage, argc, argv, &operands);
    if (code != FLAGS_PARSED)
        return code;
    struct error err;
    json_auto_t *args = json_pack("{so sb}", "sandbox_id", json_text(operands.items[0]), "usage", true);
    auto_client struct client *client = client_new(CLIENT_SERVER, &server, &err);
    json_auto_t *sandbox = client ? client_call(client, "get_sandbox", json_incref(args), &err) : NULL;
    if (!sandbox)
        return report_error(&err);
    if (!json_object_get(sandbox, "reason")) {
        add_list(client, sandbox, "list_contexts", "contexts");
        add_list(client, sandbox, "list_tasks", "tasks");
    }
    print_json(sandbox);
    return EXIT_SUCCESS;
}

static void print_losses(const json_t *reply)
{
    size_t i;
    json_t *loss;
    json_array_foreach (json_object_get(reply, "lost"), i, loss)
        print_note("not saved: %s (%s)", json_get_text(loss, "name"), json_get_text(loss, "reason"));
    print_notices(reply);
}

static int end(int argc, char **argv)
{
    struct broker_flags server = { 0 };
    const struct flag flags[] = { STATE_DIR_FLAG(server), { 0 } };
    const struct usage usage = { "sandboxes end",
                                 "ID...",
                                 "Ends sandboxes. Their variables and files are deleted, except for those in a\n"
                                 "named workspace.",
                                 flags,
                                 .min_operands = 1,
                                 .max_operands = SIZE_MAX };
    auto_strings struct strings operands = { 0 };
    int code = flags_parse(&usage, argc, argv, &operands);
    if (code != FLAGS_PARSED)
        return code;
    int worst = EXIT_SUCCESS;
    for (size_t i = 0; i < operands.count; i++) {
        json_auto_t *reply = NULL;
        code = call_server(&server, "delete_sandbox", json_pack("{so}", "sandbox_id", json_text(operands.items[i])),
                           &reply);
        worst = code > worst ? code : worst;
    }
    return worst;
}

static void print_id(const json_t *sandbox)
{
    print_plain_line("%s", json_get_text(sandbox, "sandbox_id"));
}

#define SANDBOX_OPERAND                                                                                                \
    {                                                                                                                  \
        "sandbox_id", .value_name = "ID"                                                                               \
    }

int cli_sandboxes(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        { "list", list, .summary = "list sandboxes and what they use, as ps does" },
        { "create", .summary = "make a sandbox and print its id", .description = "Makes a sandbox and prints its id.",
          .operation = "create_sandbox",
          .arguments = { { "profile", "profile", "NAME", "use this profile" },
                         { "environment", "environment", "NAME", "use this environment's software" },
                         { "workspace", "workspace", "NAME", "keep its files in this named workspace" } },
          .print = print_id },
        { "show", show, .summary = "print one with its use, contexts and tasks" },
        { "exec", exec_run, .summary = "run a command in one" },
        { "notebook", .summary = "print a context's history as a notebook",
          .description = "Prints a context's cells and outputs as a Jupyter notebook.", .operation = "get_notebook",
          .arguments = { SANDBOX_OPERAND, { "context_id", "context", "ID", "default python" } }, .print = print_json },
        { "sleep", .summary = "save one and end its processes",
          .description = "Saves a sandbox and ends its processes. The next call for it wakes it.",
          .operation = "sleep_sandbox", .arguments = { SANDBOX_OPERAND }, .print = print_losses },
        { "end", end, .summary = "end sandboxes for good" },
        { 0 },
    };
    return subcommand_dispatch("sandboxes", subcommands, argc, argv);
}
