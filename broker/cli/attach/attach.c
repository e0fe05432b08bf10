#include "base/json.h"
#include "base/memory.h"
#include "broker/cli/attach/bridge.h"
#include "broker/cli/attach/frontend_launch.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/flags.h"
#include "broker/ops/fields.h"

#include <string.h>

#define DEFAULT_CONTEXT "python"

struct attach_options {
    struct broker_flags broker;
    bool lab;
    const char *connection_file;
    struct strings operands, passed_on;
};

static void attach_options_free(struct attach_options *self)
{
    broker_flags_free(&self->broker);
    strings_free(&self->operands);
    strings_free(&self->passed_on);
}

/* With no name: the only context, or else the default one. */
static json_t *choose_context(const json_t *contexts, const char *name, struct error *err)
{
    auto_buffer struct buffer names = { 0 };
    for (size_t i = 0; i < json_array_size(contexts); i++) {
        json_t *context = json_array_get(contexts, i);
        const char *id = json_get_text(context, "context_id");
        if (id && ((!name && json_array_size(contexts) == 1) || strcmp(id, name ? name : DEFAULT_CONTEXT) == 0))
            return json_incref(context);
        buffer_printf(&names, "%s%s", i > 0 ? ", " : "", id ? id : "?");
    }
    if (name)
        error_set(err, ERR_NOT_FOUND, "the sandbox has no context named %s; it has: %s", name,
                  names.size > 0 ? names.data : "none");
    else
        error_set(err, ERR_INVALID, "name one of the sandbox's contexts: %s", buffer_text(&names));
    return NULL;
}

/* A sandbox with no context at all gets the default one. */
static json_t *find_context(struct client *client, const char *sandbox_id, const char *name, struct error *err)
{
    json_auto_t *args = json_pack("{so}", "sandbox_id", json_text(sandbox_id));
    json_auto_t *contexts = client_list(client, "list_contexts", json_copy(args), "contexts", err);
    if (!contexts)
        return NULL;
    if (json_array_size(contexts) > 0 || (name && strcmp(name, DEFAULT_CONTEXT) != 0))
        return choose_context(contexts, name, err);
    json_object_set_new(args, "context_id", json_string(DEFAULT_CONTEXT));
    return client_call(client, "create_context", take_ptr(&args), err);
}

static int run_bridge(const struct launch *target, const char *connection_file, struct error *err)
{
    struct gateway_link *link = gateway_link_new(client_url(target->client), client_key(target->client),
                                                 target->sandbox_id, target->context_id, err);
    int status = link ? bridge_run(link, connection_file, err) : -1;
    gateway_link_destroy(&link);
    return status;
}

static int attach(const struct attach_options *options, struct error *err)
{
    const struct strings *operands = &options->operands;
    /* SANDBOX.CONTEXT, a kernelspec's name, serves as well. */
    const char *dot = strchr(operands->items[0], '.');
    auto_free char *sandbox_id = xmemdup(operands->items[0], strcspn(operands->items[0], "."));
    const char *name = dot ? dot + 1 : operands->items[1];
    auto_client struct client *client = client_new(CLIENT_SERVER, &options->broker, err);
    json_auto_t *context = client ? find_context(client, sandbox_id, name, err) : NULL;
    /* The context's id becomes a file's name. */
    if (!context || check_name(json_object_get(context, "context_id"), err) < 0)
        return -1;
    const char *language = json_get_text(context, "language");
    struct launch launch = {
        .client = client,
        .sandbox_id = sandbox_id,
        .context_id = json_get_text(context, "context_id"),
        .language = language ? language : "python",
        .arguments = &options->passed_on,
    };
    if (options->connection_file)
        return run_bridge(&launch, options->connection_file, err);
    return options->lab ? launch_lab(&launch, err) : launch_console(&launch, err);
}

int cli_attach(int argc, char **argv)
{
    __attribute__((cleanup(attach_options_free))) struct attach_options options = { 0 };
    const struct flag flags[] = {
        { "lab", 0, NULL, "open JupyterLab on a new notebook that holds the history", .on = &options.lab },
        { "connection-file", 0, "FILE", "start no frontend: act as the kernel that FILE describes",
          .text = &options.connection_file },
        STATE_DIR_FLAG(options.broker),
        { 0 },
    };
    const struct usage usage = {
        .command = "attach",
        .operands = "SANDBOX [CONTEXT] [-- JUPYTER_OPTION...]",
        .description = "Opens `jupyter console` on a live context of a running server. Your cells\n"
                       "take turns with the agent's. Leaving only detaches.",
        .flags = flags,
        .min_operands = 1,
        .max_operands = 2,
    };
    int own = 1;
    while (own < argc && strcmp(argv[own], "--") != 0)
        own++;
    for (int i = own + 1; i < argc; i++)
        strings_add(&options.passed_on, argv[i]);
    int code = flags_parse(&usage, own, argv, &options.operands);
    if (code != FLAGS_PARSED)
        return code;
    if (options.connection_file && (options.lab || options.passed_on.count > 0))
        return usage_error(&usage, "--connection-file starts no frontend, so it takes neither --lab nor its options");
    struct error err;
    code = attach(&options, &err);
    return code < 0 ? report_error(&err) : code;
}
