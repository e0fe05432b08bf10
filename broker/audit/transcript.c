#include "broker/audit/transcript.h"

#include "base/clip.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/audit/digest.h"

#include <string.h>

#define MAX_PRUNED_AT_ONCE 200
/* JSON may spell one byte as six, and a part has a few texts. */
#define CUT_TEXT_SHARE 32

json_t *transcript_input(const json_t *args)
{
    /* Named one by one, so that a new argument that holds a secret is never written down by accident. */
    static const char *const kept[] = { "args", "background", "compile_args", "context_id", "cwd", "language",
                                        "name", "path",       "profile",      "timeout_s",  "tool" };
    const json_t *code = digest_code_of(args);
    json_t *others = json_object();
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        if (json_object_get(args, kept[i]))
            json_object_set_new(others, kept[i], json_deep_copy(json_object_get(args, kept[i])));
    }
    json_t *files = json_is_string(code) ? json_deep_copy(json_object_get(args, "files")) : NULL;
    return json_pack("{so? so* so}", "code", json_deep_copy(code), "files", files, "args", others);
}

json_t *transcript_of_failure(const struct error *failure)
{
    /* The message about a bad argument can quote it, and that may be a secret. */
    bool may_quote = failure->kind == ERR_INVALID;
    return json_pack("{s{ss so ss ss}}", "error", "name", failure->code, "value",
                     json_text(may_quote ? "" : failure->message), "traceback", "", "source", "broker");
}

/* A new value: texts keep their head and tail, and lists are left out, as nothing bounds their length. */
static json_t *cut_down(json_t *value, size_t text_bytes)
{
    if (json_is_string(value)) {
        auto_buffer struct buffer text = { 0 };
        clip_text(&text, json_string_value(value), json_string_length(value), text_bytes);
        return json_bytes(buffer_text(&text), text.size);
    }
    if (!json_is_object(value))
        return json_is_array(value) ? json_array() : json_deep_copy(value);
    json_t *smaller = json_object(), *member;
    const char *name;
    json_object_foreach (value, name, member)
        json_object_set_new(smaller, name, cut_down(member, text_bytes));
    return smaller;
}

static void write_part(struct buffer *text, json_t *part, size_t most_bytes)
{
    json_append(text, part, 0);
    if (text->size <= most_bytes)
        return;
    json_auto_t *smaller = cut_down(part, most_bytes / CUT_TEXT_SHARE);
    json_object_set_new(smaller, "truncated", json_true());
    buffer_free(text);
    json_append(text, smaller, 0);
    if (text->size <= most_bytes)
        return;
    buffer_free(text);
    buffer_append_text(text, "{\"truncated\":true}");
}

int64_t transcript_begin(struct database *database, const json_t *facts, json_t *input,
                         const struct transcript_limits *limits, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    write_part(&text, input, limits->part_bytes);
    int result = database_run(database, err, "INSERT INTO transcripts VALUES (?, ?, ?, ?, ?, ?, NULL)", "ttitit",
                              json_get_text(facts, "run_id"), json_get_text(facts, "key_id"), clock_unix_us(),
                              json_get_text(facts, "operation"), (int64_t)text.size, text.data);
    return result < 0 ? -1 : (int64_t)text.size;
}

int64_t transcript_finish(struct database *database, const char *run_id, const json_t *reply,
                          const struct transcript_limits *limits, struct error *err)
{
    json_auto_t *output = json_object();
    for (const char *const *name = digest_output_names; *name; name++) {
        if (json_object_get(reply, *name))
            json_object_set(output, *name, json_object_get(reply, *name));
    }
    auto_buffer struct buffer text = { 0 };
    write_part(&text, output, limits->part_bytes);
    int result =
        database_run(database, err, "UPDATE transcripts SET output = ?, size = size + ?, at_us = ? WHERE run_id = ?",
                     "tiit", text.data, (int64_t)text.size, clock_unix_us(), run_id);
    return result < 0 ? -1 : (int64_t)text.size;
}

int transcript_read(struct database *database, const char *run_id, const char *key_id, int64_t keep_us, json_t **out,
                    struct error *err)
{
    auto_statement sqlite3_stmt *row =
        database_query(database, err,
                       "SELECT key_id, operation, at_us, input, coalesce(output, '{}') AS output, output IS NOT NULL "
                       "FROM transcripts WHERE run_id = ?1 AND (?2 IS NULL OR key_id = ?2) AND at_us >= ?3",
                       "tti", run_id, key_id, clock_unix_us() - keep_us);
    int found = database_step(database, row, err);
    if (found <= 0)
        return found;
    json_auto_t *input = column_object(database, row, 3, err);
    json_auto_t *output = input ? column_object(database, row, 4, err) : NULL;
    if (!output)
        return -1;
    json_t *members = json_array();
    for (const char *const *name = digest_output_names; *name; name++) {
        if (json_object_get(output, *name))
            json_array_append_new(members, json_string(*name));
    }
    char expires_at[TIMESTAMP_SIZE];
    clock_format(expires_at, sqlite3_column_int64(row, 2) + keep_us);
    *out = json_pack("{ss ss ss sn s{} ss ss sn so sb sb ss}", "run_id", run_id, "key_id", column_text(row, 0),
                     "operation", column_text(row, 1), "code", "args", "stdout", "", "stderr", "", "error",
                     "output_members", members, "finished", sqlite3_column_int(row, 5), "truncated", false,
                     "expires_at", expires_at);
    json_object_update(*out, input);
    json_object_update(*out, output);
    return 1;
}

/* The key that holds the most gives way, so that one key's flood cannot push out the others' transcripts. */
static int make_room(struct database *database, int64_t total_bytes, struct error *err)
{
    auto_statement sqlite3_stmt *largest = database_query(
        database, err, "SELECT key_id, sum(sum(size)) OVER () FROM transcripts GROUP BY key_id ORDER BY sum(size) DESC",
        "");
    int found = database_step(database, largest, err);
    int64_t surplus = found > 0 ? sqlite3_column_int64(largest, 1) - total_bytes : 0;
    if (surplus <= 0)
        return found < 0 ? -1 : 0;
    auto_free char *key_id = xstrdup(column_text(largest, 0));
    statement_reset(&largest);
    int result = database_run(database, err,
                              "DELETE FROM transcripts WHERE rowid IN (SELECT id FROM ("
                              "SELECT id, sum(size) OVER (ORDER BY at_us, id) - size AS freed FROM ("
                              "SELECT rowid AS id, at_us, size FROM transcripts WHERE key_id = ? ORDER BY at_us LIMIT ?"
                              ")) WHERE freed < ?)",
                              "tii", key_id, (int64_t)MAX_PRUNED_AT_ONCE, surplus);
    return result < 0 ? -1 : 1;
}

int transcripts_prune(struct database *database, const struct transcript_limits *limits, struct error *err)
{
    auto_statement sqlite3_stmt *row = database_query(
        database, err,
        "DELETE FROM transcripts WHERE rowid IN (SELECT rowid FROM transcripts WHERE at_us < ? LIMIT ?) RETURNING 1",
        "ii", clock_unix_us() - limits->keep_us, (int64_t)MAX_PRUNED_AT_ONCE);
    int count = 0, more;
    while ((more = database_step(database, row, err)) > 0)
        count++;
    if (more < 0)
        return -1;
    return count == MAX_PRUNED_AT_ONCE ? 1 : make_room(database, limits->total_bytes, err);
}

static int check_hash(const json_t *record, const char *member, const char *sha256, struct error *err)
{
    const char *recorded = json_get_text(record, member);
    if (recorded && sha256 ? strcmp(recorded, sha256) == 0 : recorded == sha256)
        return 0;
    return error_set(err, ERR_INVALID, "it does not match the receipt's %s", member);
}

static int check_input(const json_t *value, const json_t *record, const char *member, struct error *err)
{
    char sha256[SHA256_HEX_SIZE];
    if (!value || json_is_null(value))
        return check_hash(record, member, NULL, err);
    digest_code(sha256, value);
    return check_hash(record, member, sha256, err);
}

static bool lists(const json_t *names, const char *name)
{
    json_auto_t *wanted = json_string(name);
    for (size_t i = 0; i < json_array_size(names); i++) {
        if (json_equal(json_array_get(names, i), wanted))
            return true;
    }
    return false;
}

static int check_output(const json_t *transcript, const json_t *record, struct error *err)
{
    bool is_hashed = json_get_text(record, "output_sha256") != NULL;
    json_auto_t *reply = json_object();
    for (const char *const *name = digest_output_names; *name; name++) {
        json_t *value = json_object_get(transcript, *name);
        bool is_empty = !value || json_is_null(value) || (json_is_string(value) && json_string_length(value) == 0);
        const char *refusal = json_get_text(record, "error"), *named = json_get_text(value, "name");
        if (is_hashed && value && lists(json_object_get(transcript, "output_members"), *name))
            json_object_set(reply, *name, value);
        else if (!is_empty && !(strcmp(*name, "error") == 0 && refusal && named && strcmp(refusal, named) == 0))
            return error_set(err, ERR_INVALID, "the receipt does not cover its `%s`", *name);
    }
    char sha256[SHA256_HEX_SIZE];
    digest_output(sha256, reply);
    return is_hashed ? check_hash(record, "output_sha256", sha256, err) : 0;
}

int transcript_verify(const json_t *transcript, const json_t *record, struct error *err)
{
    if (!json_equal(json_object_get(transcript, "run_id"), json_object_get(record, "run_id")))
        return error_set(err, ERR_INVALID, "it is not the transcript of the receipt's run");
    if (json_get_bool(transcript, "truncated"))
        return error_set(err, ERR_INVALID, "it was cut at audit.transcript_bytes, so it cannot be checked");
    if (check_input(json_object_get(transcript, "code"), record, "code_sha256", err) < 0 ||
        check_input(json_object_get(transcript, "files"), record, "files_sha256", err) < 0)
        return -1;
    return check_output(transcript, record, err);
}
