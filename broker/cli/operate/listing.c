#include "broker/cli/operate/listing.h"

#include "base/clock.h"
#include "base/json.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"

static json_t *age_of(const char *time)
{
    int64_t then_us = 0;
    if (!time || !clock_parse(time, &then_us))
        return json_null();
    long long seconds = then_us < clock_unix_us() ? (clock_unix_us() - then_us) / 1000000 : 0;
    if (seconds < 120)
        return json_textf("%llds", seconds);
    if (seconds < 2 * 3600)
        return json_textf("%lldm", seconds / 60);
    return seconds < 2 * 86400 ? json_textf("%lldh", seconds / 3600) : json_textf("%lldd", seconds / 86400);
}

/* "used/limit", in MB. */
static json_t *share_of(const json_t *sandbox, const char *used_bytes, const char *limit_mb)
{
    long long used = json_get_integer(json_object_get(sandbox, "usage"), used_bytes, -1);
    long long limit = json_get_integer(json_object_get(sandbox, "limits"), limit_mb, 0);
    return used < 0 ? json_textf("-/%lld", limit) : json_textf("%lld/%lld", (used + (1 << 19)) >> 20, limit);
}

static void add_cells(json_t *sandbox)
{
    double cpu_ms = json_get_number(json_object_get(sandbox, "usage"), "cpu_ms", -1);
    json_t *idle = json_get_bool(sandbox, "busy") ? json_string("busy") : age_of(json_get_text(sandbox, "used_at"));
    json_object_update_new(sandbox, json_pack("{so so so so so}", "idle", idle, "age",
                                              age_of(json_get_text(sandbox, "created_at")), "memory",
                                              share_of(sandbox, "memory_bytes", "memory_mb"), "disk",
                                              share_of(sandbox, "disk_bytes", "disk_mb"), "cpu",
                                              cpu_ms < 0 ? json_null() : json_textf("%.1f", cpu_ms / 1000)));
    if (json_object_size(json_object_get(sandbox, "metadata")) == 0)
        json_object_del(sandbox, "metadata");
}

int listing_run(const char *command, int argc, char **argv)
{
    static const struct column columns[] = {
        { "SANDBOX", "sandbox_id" },  { "STATE", "state" },      { "KEY", "key_name" },      { "PROFILE", "profile" },
        { "WORKSPACE", "workspace" }, { "MEMORY_MB", "memory" }, { "DISK_MB", "disk" },      { "CPU_S", "cpu" },
        { "IDLE", "idle" },           { "AGE", "age" },          { "METADATA", "metadata" }, { 0 },
    };
    struct broker_flags server = { 0 };
    const char *key_id = NULL;
    bool as_json = false;
    const struct flag flags[] = { KEY_FLAG(key_id), JSON_FLAG(as_json), STATE_DIR_FLAG(server), { 0 } };
    const struct usage usage = { command, "",
                                 "Lists the sandboxes of the server at CELLBLOCK_URL, or else of the one that uses\n"
                                 "the state folder, with what each uses of its limits.",
                                 .flags = flags };
    int code = flags_parse(&usage, argc, argv, NULL);
    if (code != FLAGS_PARSED)
        return code;
    json_auto_t *sandboxes = NULL;
    json_t *args = json_pack("{sb so}", "usage", true, "key_id", json_text(key_id));
    if ((code = list_from_server(&server, "list_sandboxes", args, "sandboxes", &sandboxes)) != EXIT_SUCCESS)
        return code;
    json_auto_t *listing = json_pack("{sO}", "sandboxes", sandboxes);
    if (as_json) {
        print_json(listing);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < json_array_size(sandboxes); i++)
        add_cells(json_array_get(sandboxes, i));
    print_table(columns, sandboxes);
    return EXIT_SUCCESS;
}

int cli_ps(int argc, char **argv)
{
    return listing_run("ps", argc, argv);
}
