#include "base/json.h"
#include "base/memory.h"
#include "base/terminal_text.h"
#include "broker/cli/client/client.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"

#include <stdio.h>
#include <string.h>

#define PAGE_RECORDS 1000

static json_t *record_in(const json_t *receipt)
{
    const char *text = json_get_text(receipt, "record");
    return text ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;
}

/* Returns a new array of the last `count` records, oldest first. */
static json_t *fetch_latest(struct client *client, json_t *args, double count, struct error *err)
{
    json_object_set_new(args, "order", json_string("newest"));
    json_auto_t *newest_first = json_array();
    for (double wanted = count; wanted >= 1; wanted -= PAGE_RECORDS) {
        json_object_set_new(args, "limit", json_integer(wanted < PAGE_RECORDS ? (json_int_t)wanted : PAGE_RECORDS));
        json_auto_t *page = client_call(client, "list_audit", json_incref(args), err);
        if (!page)
            return NULL;
        json_array_extend(newest_first, json_object_get(page, "records"));
        if (!json_get_text(page, "next_cursor"))
            break;
        json_object_set(args, "cursor", json_object_get(page, "next_cursor"));
    }
    json_t *records = json_array();
    for (size_t i = json_array_size(newest_first); i > 0; i--)
        json_array_append_new(records, record_in(json_array_get(newest_first, i - 1)));
    return records;
}

/* Adds `cause` to each record: why it ended as it did, in a few words. */
static void add_causes(json_t *records)
{
    size_t i;
    json_t *record;
    json_array_foreach (records, i, record) {
        static const char *const names[] = { "stage", "error", "error_name", "limit", "signal" };
        auto_buffer struct buffer cause = { 0 };
        for (size_t n = 0; n < COUNT_OF(names); n++) {
            if (json_get_text(record, names[n]))
                buffer_printf(&cause, "%s%s", cause.size ? " " : "", json_get_text(record, names[n]));
        }
        if (json_get_integer(record, "exit_code", 0) != 0)
            buffer_printf(&cause, "%sexit %d", cause.size ? " " : "", (int)json_get_integer(record, "exit_code", 0));
        json_object_set_new(record, "cause", json_text(buffer_text(&cause)));
    }
}

static int list(int argc, char **argv)
{
    static const struct column columns[] = {
        { "SEQ", "seq" },
        { "TIME", "at" },
        { "KEY", "key_name" },
        { "AGENT", "agent_id" },
        { "TYPE", "type" },
        { "OPERATION", "operation" },
        { "OUTCOME", "outcome" },
        { "ERROR", "cause" },
        { "CPU MS", "cpu_ms" },
        { "RUN ID", "run_id" },
        { 0 },
    };
    auto_broker_flags struct broker_flags server = { 0 };
    const char *key_id = NULL, *sandbox_id = NULL, *agent_id = NULL, *outcome = NULL, *since = NULL, *until = NULL;
    double count = 50;
    bool as_json = false;
    const struct flag flags[] = {
        { "limit", 'n', "N", "how many (default 50)", .number = &count },
        KEY_FLAG(key_id),
        { "sandbox", 0, "ID", "only this sandbox's", .text = &sandbox_id },
        { "agent", 0, "ID", "only those with this agent_id", .text = &agent_id },
        { "outcome", 0, "OUTCOME", "only those that ended so: ok, error, refused...", .text = &outcome },
        { "since", 0, "TIME", "from then on: 2h, 7d, 2026-01-31 or 2026-01-31T12:00:00Z", .text = &since },
        { "until", 0, "TIME", "only those before then", .text = &until },
        JSON_FLAG(as_json),
        STATE_DIR_FLAG(server),
        { 0 },
    };
    const struct usage usage = { "audit list", "", "Lists the latest audit records.", .flags = flags };
    int code = flags_parse(&usage, argc, argv, NULL);
    if (code != FLAGS_PARSED)
        return code;
    struct error err;
    auto_client struct client *client = client_new(CLIENT_SERVER, &server, &err);
    json_auto_t *filters =
        json_pack("{so so so so so so}", "key_id", json_text(key_id), "sandbox_id", json_text(sandbox_id), "agent_id",
                  json_text(agent_id), "outcome", json_text(outcome), "since", flags_time(since, -1), "until",
                  flags_time(until, -1));
    json_auto_t *records = client ? fetch_latest(client, filters, count, &err) : NULL;
    if (!records)
        return report_error(&err);
    if (!as_json)
        add_causes(records);
    print_rows(columns, records, as_json);
    return EXIT_SUCCESS;
}

static json_t *seal_ending(const char *lines)
{
    size_t size = strlen(lines);
    const char *previous_end = size > 1 ? memrchr(lines, '\n', size - 1) : NULL;
    json_auto_t *receipt = json_loads(previous_end ? previous_end + 1 : lines, 0, NULL);
    return record_in(receipt);
}

static int write_pages(struct client *client, json_t *args, struct error *err)
{
    for (;;) {
        json_auto_t *page = client_call(client, "export_audit", json_incref(args), err);
        if (!page)
            return -1;
        const char *lines = json_get_text(page, "$raw");
        json_auto_t *seal = lines ? seal_ending(lines) : NULL;
        if (!seal)
            return error_set(err, ERR_UNAVAILABLE, "the server's export has no seal");
        if (fputs(lines, stdout) < 0 || fflush(stdout) < 0)
            return error_errno(err, "write the export");
        if (json_get_bool(seal, "complete"))
            return 0;
        json_object_set_new(args, "cursor", json_textf("%lld", (long long)json_get_integer(seal, "through_seq", 0)));
    }
}

static int export_log(int argc, char **argv)
{
    auto_broker_flags struct broker_flags server = { 0 };
    const char *key_id = NULL, *after = NULL;
    const struct flag flags[] = {
        { "after", 0, "SEQ", "only the records past this number", .text = &after },
        KEY_FLAG(key_id),
        STATE_DIR_FLAG(server),
        { 0 },
    };
    const struct usage usage = { "audit export", "", "Prints the log as signed, sealed lines for `cellblock verify`.",
                                 .flags = flags };
    int code = flags_parse(&usage, argc, argv, NULL);
    if (code != FLAGS_PARSED)
        return code;
    struct error err;
    json_auto_t *args = json_pack("{so so}", "key_id", json_text(key_id), "cursor", json_text(after));
    auto_client struct client *client = client_new(CLIENT_SERVER, &server, &err);
    return client && write_pages(client, args, &err) == 0 ? EXIT_SUCCESS : report_error(&err);
}

/* Leaves out what is empty, and an image's bytes. */
static void print_part(const char *label, json_t *value)
{
    static const char *const images[] = { "png", "jpeg", "pdf", "svg" };
    const char *name;
    json_t *member;
    size_t size = json_string_length(value);
    for (size_t i = 0; i < COUNT_OF(images) && size > 0; i++) {
        if (strchr(label, '.') && strcmp(strrchr(label, '.') + 1, images[i]) == 0) {
            print_plain_line("  %s: an image, which --json gives", label);
            return;
        }
    }
    if (size > 0) {
        auto_buffer struct buffer plain = { 0 };
        if (strcmp(label, "error.traceback") == 0)
            terminal_strip_escapes(&plain, json_string_value(value), size);
        else
            buffer_append(&plain, json_string_value(value), size);
        print_block(label, buffer_text(&plain), plain.size);
    } else if (json_is_number(value)) {
        print_plain_line("  %s: %.15g", label, json_number_value(value));
    } else if (json_is_true(value)) {
        print_plain_line("  %s: true", label);
    }
    json_object_foreach (value, name, member) {
        auto_free char *inner = xasprintf("%s.%s", label, name);
        print_part(inner, member);
    }
    json_array_foreach (value, size, member) {
        auto_free char *inner = xasprintf("%s[%zu]", label, size);
        print_part(inner, member);
    }
}

static void print_transcript(const json_t *transcript)
{
    static const char *const parts[] = { "args",    "code",  "files",     "compile", "stdout", "stderr",
                                         "results", "cases", "exit_code", "signal",  "error" };
    print_plain_line("%s  %s by %s%s%s", json_get_text(transcript, "run_id"), json_get_text(transcript, "operation"),
                     json_get_text(transcript, "key_id"), json_get_bool(transcript, "finished") ? "" : ", not finished",
                     json_get_bool(transcript, "truncated") ? ", cut at audit.transcript_bytes" : "");
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        print_part(parts[i], json_object_get(transcript, parts[i]));
}

static int show_transcript(int argc, char **argv)
{
    auto_broker_flags struct broker_flags server = { 0 };
    bool as_json = false;
    const struct flag flags[] = { JSON_FLAG(as_json), STATE_DIR_FLAG(server), { 0 } };
    const struct usage usage = { "audit transcript",
                                 "RUN_ID",
                                 "Prints the code and output of a run or a refused call, if the server has\n"
                                 "audit.transcripts on. `cellblock verify --transcript` checks the JSON form.",
                                 flags,
                                 .min_operands = 1,
                                 .max_operands = 1 };
    auto_strings struct strings operands = { 0 };
    int code = flags_parse(&usage, argc, argv, &operands);
    if (code != FLAGS_PARSED)
        return code;
    json_auto_t *transcript = NULL;
    code =
        call_server(&server, "get_transcript", json_pack("{so}", "run_id", json_text(operands.items[0])), &transcript);
    if (transcript && as_json)
        print_json(transcript);
    else if (transcript)
        print_transcript(transcript);
    return code;
}

static void print_pem(const json_t *reply)
{
    if (json_get_text(reply, "$raw"))
        fputs(json_get_text(reply, "$raw"), stdout);
}

int cli_audit(int argc, char **argv)
{
    static const struct column usage_columns[] = {
        { "KEY ID", "key_id" },
        { "NAME", "key_name" },
        { "RUNS", "runs" },
        { "REFUSALS", "refusals" },
        { "DURATION MS", "duration_ms" },
        { "CPU MS", "cpu_ms" },
        { "PEAK MEMORY BYTES", "peak_memory_bytes" },
        { 0 },
    };
    static const struct subcommand subcommands[] = {
        { "list", list, .summary = "list the latest records" },
        { "usage", .summary = "print each key's totals",
          .description = "Prints each key's totals, which retention does not lower.", .operation = "get_usage",
          .arguments = { KEY_ARGUMENT }, .list = "usage", .columns = usage_columns },
        { "export", export_log, .summary = "print the log for `cellblock verify`" },
        { "receipt", .summary = "print one run's receipt",
          .description = "Prints the receipt of a run, a command or a job.", .operation = "get_receipt",
          .arguments = { { "run_id", .value_name = "RUN_ID" } }, .print = print_json },
        { "transcript", show_transcript, .summary = "print one run's code and output" },
        { "public-key", .summary = "print the key that checks receipts",
          .description = "Prints the key that checks receipts, as PEM.", .operation = "get_public_key",
          .print = print_pem },
        { 0 },
    };
    return subcommand_dispatch("audit", subcommands, argc, argv);
}
