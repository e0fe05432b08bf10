#include "broker/config.h"

#include "base/json.h"
#include "base/utf8.h"
#include "base/whole_file.h"
#include "broker/access/access.h"
#include "broker/audit/audit.h"
#include "broker/calls/calls.h"
#include "broker/calls/operation.h"
#include "broker/calls/port_address.h"
#include "broker/doors/mcp/settings.h"
#include "broker/environments/order.h"
#include "broker/http/server.h"
#include "broker/jobs/jobs.h"
#include "broker/languages/languages.h"
#include "broker/languages/shown_paths.h"
#include "broker/sandboxes/registry.h"
#include "broker/snapshots/snapshots.h"
#include "broker/store/tenure.h"
#include "broker/workspaces/workspaces.h"
#include "kernel_mgr/kernel/kernel_host.h"
#include "sandbox/client/spawner.h"
#include "sandbox/egress/gateway.h"

#include <ctype.h>
#include <string.h>

#define MAX_FILE_BYTES (4 << 20)

/* With a hyphen and 32 digits after it, it must still be a DNS label. Kernel ids begin with it too, and Jupyter
 * Server takes only those with five groups. */
static int check_node(const json_t *value, struct error *err)
{
    const char *name = json_string_value(value);
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");
    size_t hyphens = 0;
    for (size_t i = 0; i < length; i++)
        hyphens += name[i] == '-';
    if (length == 0 || length > 30 || name[length] || name[0] == '-' || hyphens > 3)
        return error_set(err, ERR_INVALID,
                         "must be 1 to 30 lowercase letters, digits and up to 3 inner hyphens, not \"%.40s\"", name);
    return 0;
}

static const struct field profile_field = { .type = FIELD_OBJECT, .fields = profile_fields };

#define SECTION(name, section_fields)                                                                                  \
    {                                                                                                                  \
        name, FIELD_OBJECT, .fallback = "{}", .fields = section_fields                                                 \
    }

const struct field config_fields[] = {
    { "listen", FIELD_STRING, .fallback = "\"127.0.0.1:8787\"",
      .help = "The address to serve plain HTTP on. Port 0 picks a free one." },
    { "state_dir", FIELD_STRING, .min = 1,
      .help = "The folder for keys, the audit log and workspaces. Without it, the folder is $CELLBLOCK_STATE_DIR, else "
              "$XDG_STATE_HOME/cellblock, else ~/.local/state/cellblock." },
    { "python", FIELD_STRING, .min = 1,
      .help = "A venv, pyenv or conda interpreter that has ipykernel. The default is the distribution's." },
    { "node", FIELD_STRING, .fallback = "\"sb\"", .check = check_node,
      .help = "The beginning of this broker's sandbox ids, by which a proxy can route. $CELLBLOCK_NODE wins over it." },
    { "log_level", FIELD_STRING, .choices = (const char *const[]){ "debug", "info", "warning", "error", NULL },
      .help = "The default is info for `serve`, and warning for other commands." },
    { "drain_s", FIELD_NUMBER, .max = 604800, .fallback = "30",
      .help = "How long a broker that was told to stop waits for calls and saves. Saves get at least 10 s after the "
              "last call." },
    { "drain_waits_for", FIELD_STRING, .fallback = "\"calls\"",
      .choices = (const char *const[]){ "calls", "sandboxes", NULL },
      .help = "Whether a stopping broker waits for running calls, or for the last sandbox to end." },
    SECTION("handover", handover_settings),
    SECTION("limits", limit_fields),
    { "profiles", FIELD_MAP, .fallback = "{}", .max = 64, .item = &profile_field,
      .help = "What sandboxes are given, by the profile's name. `standard` and `restricted` are built in, and entries "
              "of those names are laid over them." },
    SECTION("sandboxes", registry_settings),
    SECTION("requests", request_settings),
    SECTION("http", http_settings),
    SECTION("ports", port_settings),
    SECTION("mcp", mcp_settings),
    SECTION("kernel", kernel_settings),
    SECTION("confinement", confinement_settings),
    SECTION("egress", gateway_fields),
    SECTION("languages", languages_settings),
    SECTION("environments", environments_settings),
    SECTION("jobs", jobs_settings),
    SECTION("access", access_settings),
    SECTION("audit", audit_settings),
    SECTION("workspaces", workspaces_settings),
    SECTION("snapshots", snapshots_settings),
    { 0 },
};

/* jansson keeps no positions, so a fault's line is found by walking the text, which is known to be valid JSON. */
struct cursor {
    const char *text;
    size_t size, at;
};

/* Parses the value at the cursor, and moves on to whatever follows its separator. */
static json_t *take_value(struct cursor *cursor)
{
    json_error_t outcome;
    json_t *value = json_loadb(cursor->text + cursor->at, cursor->size - cursor->at,
                               JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &outcome);
    if (value)
        cursor->at += (size_t)outcome.position;
    cursor->at += strspn(cursor->text + cursor->at, " \t\r\n:,");
    return value;
}

/* Moves from a container to its member `step`, and returns where that member's key or value begins; 0 if absent. */
static size_t enter(struct cursor *cursor, const json_t *step)
{
    cursor->at += strspn(cursor->text + cursor->at, " \t\r\n") + 1;
    for (json_int_t index = 0; cursor->at < cursor->size; index++) {
        cursor->at += strspn(cursor->text + cursor->at, " \t\r\n");
        size_t begins = cursor->at;
        json_auto_t *name = json_is_string(step) ? take_value(cursor) : json_integer(index);
        if (json_equal(name, step))
            return begins;
        json_auto_t *skipped = take_value(cursor);
        if (!skipped)
            break;
    }
    return 0;
}

static size_t line_of(const struct buffer *text, const json_t *path)
{
    struct cursor cursor = { .text = text->data, .size = text->size };
    size_t offset = 0, line = 1;
    for (size_t i = 0, found = 1; found && i < json_array_size(path); i++) {
        found = enter(&cursor, json_array_get(path, i));
        offset = found ? found : offset;
    }
    for (size_t at = 0; at < offset; at++)
        line += text->data[at] == '\n';
    return line;
}

static bool policy_may_name(void *arg, const char *name)
{
    (void)arg;
    const struct operation *operation = operation_named(name);
    return operation && !(operation->flags & OP_INTERNAL);
}

static bool is_profile(void *configured, const char *name)
{
    return json_object_get(configured, name) || profile_is_shipped(name);
}

static int check_file(json_t *config, json_t *fault_path, struct error *err)
{
    if (schema_check(config_fields, config, fault_path, err) < 0)
        return -1;
    struct known_names known = { policy_may_name, is_profile, json_object_get(config, "profiles") };
    json_array_append_new(fault_path, json_string("access"));
    return grants_check_declared(&known, json_object_get(config, "access"), fault_path, err);
}

static json_t *load_file(const char *path, struct error *err)
{
    auto_buffer struct buffer saved = { 0 }, text = { 0 };
    if (file_read(path, MAX_FILE_BYTES, &saved, err) < 0) {
        error_wrap(err, "read the config file");
        return NULL;
    }
    utf8_from_saved_file(&text, saved.data, saved.size);
    json_auto_t *config = json_parse_request(text.data, text.size, err), *fault_path = json_array();
    if (!config)
        error_wrap(err, "%s", path);
    else if (check_file(config, fault_path, err) < 0)
        error_wrap(err, "%s, line %zu", path, line_of(&text, fault_path));
    else
        return take_ptr(&config);
    return NULL;
}

json_t *config_load(const char *path, struct error *err)
{
    json_t *config = path ? load_file(path, err) : json_object();
    if (config && config_recheck(config, err) == 0)
        return config;
    json_decref(config);
    err->kind = ERR_INVALID;
    return NULL;
}

int config_recheck(json_t *config, struct error *err)
{
    return schema_check(config_fields, config, NULL, err);
}

void config_set_log_level(const json_t *config, enum log_level fallback)
{
    static const char *const names[] = { "debug", "info", "warning", "error" };
    const char *name = json_get_text(config, "log_level");
    enum log_level level = fallback;
    for (size_t i = 0; name && i < COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0)
            level = (enum log_level)i;
    }
    log_set_level(level);
}

int config_check_state_is_hidden(const json_t *config, const char *state_folder, struct error *err)
{
    auto_free char *state = realpath(state_folder, NULL);
    if (!state)
        return error_errno(err, "find the state folder %s", state_folder);
    const char *name;
    json_t *profile, *mount;
    size_t i;
    json_object_foreach (json_object_get(config, "profiles"), name, profile) {
        json_array_foreach (json_object_get(profile, "mounts"), i, mount) {
            auto_free char *host = realpath(json_get_text(mount, "host"), NULL);
            if (host && (strcmp(host, "/") == 0 || path_is_within(state, host)))
                return error_set(err, ERR_INVALID,
                                 "profiles.%s.mounts[%zu]: %s holds the state folder %s, so code could read the "
                                 "server's keys and every workspace; mount less, or choose another --state-dir",
                                 name, i, host, state);
        }
    }
    return 0;
}
