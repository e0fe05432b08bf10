#include "broker/audit/chain.h"

#include "base/clock.h"
#include "base/json.h"
#include "broker/audit/digest.h"
#include "broker/audit/signature.h"

#include <string.h>

#define MAX_PRUNED_AT_ONCE 2000

struct link {
    int64_t seq;
    char sha256[SHA256_HEX_SIZE];
};

/* The last record numbered `seq` or lower. With none, it is the chain's starting point. */
static int read_link(struct database *database, int64_t seq, struct link *link, struct error *err)
{
    auto_statement sqlite3_stmt *row = database_query(
        database, err, "SELECT seq, record FROM records WHERE seq <= ? ORDER BY seq DESC LIMIT 1", "i", seq);
    int found = database_step(database, row, err);
    link->seq = found > 0 ? sqlite3_column_int64(row, 0) : 0;
    if (found > 0)
        sha256_hex(link->sha256, column_text(row, 1), strlen(column_text(row, 1)));
    else
        digest_of_nothing(link->sha256);
    return found < 0 ? -1 : 0;
}

static int add_to_totals(struct database *database, const json_t *record, struct error *err)
{
    const char *key_id = json_get_text(record, "key_id"), *type = json_get_text(record, "type");
    if (!key_id || !type)
        return 0;
    int64_t runs = strcmp(type, "run") == 0;
    int64_t refusals = strcmp(type, "refusal") == 0 ? json_get_integer(record, "count", 1) : 0;
    return database_run(database, err,
                        "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (key_id) DO UPDATE SET "
                        "key_name = ?2, runs = runs + ?3, refusals = refusals + ?4, duration_ms = duration_ms + ?5, "
                        "cpu_ms = cpu_ms + ?6, peak_memory_bytes = max(peak_memory_bytes, ?7)",
                        "ttiiiii", key_id, json_get_text(record, "key_name"), runs, refusals,
                        json_get_integer(record, "duration_ms", 0), json_get_integer(record, "cpu_ms", 0),
                        json_get_integer(record, "memory_bytes", 0));
}

int chain_append(struct database *database, EVP_PKEY *key, json_t *facts, struct error *err)
{
    struct link last;
    if (read_link(database, INT64_MAX, &last, err) < 0)
        return -1;
    int64_t now_us = clock_unix_us();
    char now[TIMESTAMP_SIZE];
    clock_format(now, now_us);
    json_auto_t *record = json_pack("{si sI ss}", "format", AUDIT_FORMAT, "seq", (json_int_t)last.seq + 1, "at", now);
    json_object_update(record, facts);
    json_object_set_new(record, "prev_sha256", json_string(last.sha256));

    /* In ASCII, the signed bytes survive any client's decoding and any file's encoding. */
    auto_buffer struct buffer text = { 0 };
    json_append(&text, record, JSON_ENSURE_ASCII);
    char signature[SIGNATURE_TEXT_SIZE];
    if (signature_make(key, text.data, text.size, signature, err) < 0 ||
        database_run(database, err, "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", "iitttt", last.seq + 1, now_us,
                     json_get_text(record, "key_id"), json_get_text(record, "run_id"), text.data, signature) < 0)
        return -1;
    return add_to_totals(database, record, err);
}

int chain_append_cut_short(struct database *database, EVP_PKEY *key, struct error *err)
{
    auto_statement sqlite3_stmt *row = database_query(database, err, "SELECT record FROM running", "");
    int more;
    while ((more = database_step(database, row, err)) > 0) {
        json_auto_t *facts = column_object(database, row, 0, err);
        if (!facts)
            return -1;
        json_object_update_new(facts, json_pack("{ss sn sn sn sn}", "outcome", "cut_short", "output_sha256",
                                                "duration_ms", "cpu_ms", "memory_bytes"));
        if (chain_append(database, key, facts, err) < 0)
            return -1;
    }
    return more < 0 ? -1 : database_run(database, err, "DELETE FROM running", "");
}

/* Returns how many of the oldest records are due, and sets `through` to the last of them. */
static int count_due(struct database *database, const struct retention *retention, int64_t *through, struct error *err)
{
    struct link last;
    if (read_link(database, INT64_MAX, &last, err) < 0)
        return -1;
    int64_t too_old_us = retention->keep_us ? clock_unix_us() - retention->keep_us : INT64_MIN;
    int64_t surplus_seq = retention->max_records ? last.seq - retention->max_records : 0;
    auto_statement sqlite3_stmt *row = database_query(database, err, "SELECT seq, at_us FROM records ORDER BY seq", "");
    int count = 0, more = 0;
    while (count < MAX_PRUNED_AT_ONCE && (more = database_step(database, row, err)) > 0) {
        int64_t seq = sqlite3_column_int64(row, 0);
        /* Once anything goes, one more makes room for the record that says so. */
        if (seq > surplus_seq + (count > 0) && sqlite3_column_int64(row, 1) >= too_old_us)
            break;
        *through = seq;
        count++;
    }
    return more < 0 ? -1 : count;
}

int chain_prune(struct database *database, EVP_PKEY *key, const struct retention *retention, struct error *err)
{
    int64_t through = 0;
    int count = count_due(database, retention, &through, err);
    if (count <= 0)
        return count;
    struct link removed;
    if (read_link(database, through, &removed, err) < 0)
        return -1;
    json_auto_t *facts = json_pack("{ss sI ss}", "type", "retention", "through_seq", (json_int_t)through,
                                   "through_sha256", removed.sha256);
    if (chain_append(database, key, facts, err) < 0 ||
        database_run(database, err, "DELETE FROM records WHERE seq <= ?", "i", through) < 0)
        return -1;
    return count == MAX_PRUNED_AT_ONCE;
}
