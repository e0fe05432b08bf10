#include "broker/audit/audit_query.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/audit/chain.h"
#include "broker/audit/digest.h"
#include "broker/audit/transcript.h"
#include "broker/store/store.h"

#include <string.h>

struct query;
/* Returns a new result, or NULL. */
typedef json_t *answer_fn(const struct query *query, struct database *database, struct error *err);

struct query {
    struct store_job job;
    struct audit *audit;
    answer_fn *answer;
    char *run_id, *key_id, *sandbox_id, *agent_id, *outcome;
    bool keeps_transcripts;
    int64_t transcript_keep_us;
    struct audit_range range;
    json_t *result;
    audit_query_fn *done;
    void *arg;
};

static int run_query(struct store_job *job, struct database *database, struct error *err)
{
    struct query *self = container_of(job, struct query, job);
    if (!audit_public_key(self->audit))
        return error_set(err, ERR_UNSUPPORTED, "only `cellblock serve` keeps an audit log");
    json_decref(self->result);
    self->result = self->answer(self, database, err);
    return self->result ? 0 : -1;
}

static void on_answered(struct store_job *job, const struct error *err)
{
    struct query *self = container_of(job, struct query, job);
    self->done(self->arg, err ? NULL : self->result, err);
    json_decref(self->result);
    free(self->run_id);
    free(self->key_id);
    free(self->sandbox_id);
    free(self->agent_id);
    free(self->outcome);
    free(self);
}

static void ask(struct audit *audit, answer_fn *answer, const char *run_id, const struct audit_range *range,
                audit_query_fn *done, void *arg)
{
    struct query *self = xnew(struct query);
    *self = (struct query){
        .job = { .work = run_query, .done = on_answered },
        .audit = audit,
        .answer = answer,
        .run_id = xstrdup(run_id),
        .key_id = xstrdup(range->key_id),
        .sandbox_id = xstrdup(range->sandbox_id),
        .agent_id = xstrdup(range->agent_id),
        .outcome = xstrdup(range->outcome),
        .keeps_transcripts = audit_keeps_transcripts(audit),
        .transcript_keep_us = audit_transcript_keep_us(audit),
        .range = *range,
        .done = done,
        .arg = arg,
    };
    store_submit(audit_store(audit), &self->job);
}

static json_t *receipt_new(const char *record, const char *signature)
{
    return json_pack("{so so}", "record", json_text(record), "signature", json_text(signature));
}

static json_t *find_receipt(const struct query *query, struct database *database, struct error *err)
{
    auto_statement sqlite3_stmt *row =
        database_query(database, err,
                       "SELECT record, signature FROM records WHERE run_id = ?1 AND (?2 IS NULL OR key_id = ?2) "
                       "UNION ALL SELECT NULL, NULL FROM running WHERE run_id = ?1 AND (?2 IS NULL OR key_id = ?2)",
                       "tt", query->run_id, query->key_id);
    int found = database_step(database, row, err);
    if (found > 0 && sqlite3_column_type(row, 0) != SQLITE_NULL)
        return receipt_new(column_text(row, 0), column_text(row, 1));
    if (found > 0)
        error_set_code(err, ERR_CONFLICT, "run_in_progress", "the run %s has not ended, so it has no receipt yet",
                       query->run_id);
    else if (found == 0)
        error_set(err, ERR_NOT_FOUND, "there is no receipt for the run \"%s\"", query->run_id);
    return NULL;
}

static json_t *find_transcript(const struct query *query, struct database *database, struct error *err)
{
    json_t *transcript = NULL;
    if (transcript_read(database, query->run_id, query->key_id, query->transcript_keep_us, &transcript, err) != 0)
        return transcript;
    if (query->keeps_transcripts)
        error_set_code(err, ERR_NOT_FOUND, "transcript_not_found",
                       "there is no transcript of the run \"%s\"; transcripts are kept for at most %g days",
                       query->run_id, (double)query->transcript_keep_us / 86400e6);
    else
        error_set_code(err, ERR_NOT_FOUND, "transcripts_off",
                       "this server keeps no transcripts; the setting audit.transcripts turns them on");
    return NULL;
}

/* Spelled as in the indexes of migrations.c, or SQLite would not use them. */
#define RECORD_MEMBER(name) "iif(json_valid(record), json_extract(record, '$." name "'), NULL)"

/* Rows of (seq, record, signature), with no limit: the caller stops. */
static sqlite3_stmt *select_records(struct database *database, const struct query *query, struct error *err)
{
    const struct audit_range *range = &query->range;
    /* The clock may have been set back, so times only narrow the numbers down. */
    const struct {
        bool applies;
        const char *condition;
    } filters[] = {
        { query->key_id != NULL, "key_id = ?2" },
        { query->sandbox_id != NULL, RECORD_MEMBER("sandbox_id") " = ?3" },
        { query->agent_id != NULL, RECORD_MEMBER("agent_id") " = ?4" },
        { query->outcome != NULL, RECORD_MEMBER("outcome") " = ?5" },
        { range->since_us != 0, "+at_us >= ?6 AND seq >= (SELECT min(+seq) FROM records WHERE at_us >= ?6)" },
        { range->until_us != 0, "+at_us < ?7 AND seq <= (SELECT max(+seq) FROM records WHERE at_us < ?7)" },
    };
    auto_buffer struct buffer sql = { 0 };
    buffer_append_text(&sql, "SELECT seq, record, signature FROM records WHERE ");
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        if (filters[i].applies)
            buffer_printf(&sql, "%s AND ", filters[i].condition);
    }
    buffer_append_text(&sql, range->newest_first ? "seq < ?1 ORDER BY seq DESC" : "seq > ?1 ORDER BY seq");
    int64_t from = range->newest_first && range->cursor == 0 ? INT64_MAX : range->cursor;
    return database_query(database, err, sql.data, "ittttii", from, query->key_id, query->sandbox_id, query->agent_id,
                          query->outcome, range->since_us, range->until_us);
}

static json_t *list_records(const struct query *query, struct database *database, struct error *err)
{
    auto_statement sqlite3_stmt *row = select_records(database, query, err);
    json_auto_t *records = json_array();
    long long last_seq = 0;
    int more;
    while ((more = database_step(database, row, err)) > 0 && (int64_t)json_array_size(records) < query->range.limit) {
        last_seq = sqlite3_column_int64(row, 0);
        json_array_append_new(records, receipt_new(column_text(row, 1), column_text(row, 2)));
    }
    if (more < 0)
        return NULL;
    return json_pack("{sO so}", "records", records, "next_cursor", more ? json_textf("%lld", last_seq) : json_null());
}

static void append_line(struct buffer *lines, const char *record, const char *signature)
{
    json_auto_t *receipt = receipt_new(record, signature);
    json_append(lines, receipt, 0);
    buffer_append_text(lines, "\n");
}

static json_t *export_records(const struct query *query, struct database *database, struct error *err)
{
    auto_statement sqlite3_stmt *row = select_records(database, query, err);
    auto_buffer struct buffer lines = { 0 }, seal_text = { 0 };
    char records_sha256[SHA256_HEX_SIZE], sha256[SHA256_HEX_SIZE];
    digest_of_nothing(records_sha256);
    json_int_t count = 0, through = query->range.cursor;
    int more;
    for (; (more = database_step(database, row, err)) > 0 && count < query->range.limit; count++) {
        const char *record = column_text(row, 1);
        through = sqlite3_column_int64(row, 0);
        sha256_hex(sha256, record, strlen(record));
        digest_extend(records_sha256, sha256);
        append_line(&lines, record, column_text(row, 2));
    }
    if (more < 0)
        return NULL;
    char now[TIMESTAMP_SIZE], signature[SIGNATURE_TEXT_SIZE];
    clock_format(now, clock_unix_us());
    json_auto_t *seal = json_pack("{si ss ss ss? sI sI sI ss sb}", "format", AUDIT_FORMAT, "at", now, "type", "seal",
                                  "key_id", query->key_id, "after_seq", (json_int_t)query->range.cursor, "through_seq",
                                  through, "count", count, "records_sha256", records_sha256, "complete", !more);
    json_append(&seal_text, seal, JSON_ENSURE_ASCII);
    if (audit_sign(query->audit, seal_text.data, seal_text.size, signature, err) < 0)
        return NULL;
    append_line(&lines, seal_text.data, signature);
    return json_stringn_nocheck(lines.data, lines.size);
}

static json_t *total_usage(const struct query *query, struct database *database, struct error *err)
{
    auto_statement sqlite3_stmt *row =
        database_query(database, err,
                       "SELECT key_id, key_name, runs, refusals, duration_ms, cpu_ms, peak_memory_bytes FROM usage "
                       "WHERE ?1 IS NULL OR key_id = ?1 ORDER BY key_id",
                       "t", query->key_id);
    json_auto_t *usage = json_array();
    int more;
    while ((more = database_step(database, row, err)) > 0) {
        json_t *totals = json_object();
        for (int i = 0; i < sqlite3_column_count(row); i++) {
            bool is_count = sqlite3_column_type(row, i) == SQLITE_INTEGER;
            json_object_set_new(totals, sqlite3_column_name(row, i),
                                is_count ? json_integer(sqlite3_column_int64(row, i)) : json_text(column_text(row, i)));
        }
        json_array_append_new(usage, totals);
    }
    return more < 0 ? NULL : json_pack("{sO}", "usage", usage);
}

void audit_get_receipt(struct audit *self, const char *run_id, const char *key_id, audit_query_fn *done, void *arg)
{
    ask(self, find_receipt, run_id, &(struct audit_range){ .key_id = key_id }, done, arg);
}

void audit_get_transcript(struct audit *self, const char *run_id, const char *key_id, audit_query_fn *done, void *arg)
{
    ask(self, find_transcript, run_id, &(struct audit_range){ .key_id = key_id }, done, arg);
}

void audit_list(struct audit *self, const struct audit_range *range, audit_query_fn *done, void *arg)
{
    ask(self, list_records, NULL, range, done, arg);
}

void audit_export(struct audit *self, const struct audit_range *range, audit_query_fn *done, void *arg)
{
    ask(self, export_records, NULL, range, done, arg);
}

void audit_usage(struct audit *self, const char *key_id, audit_query_fn *done, void *arg)
{
    ask(self, total_usage, NULL, &(struct audit_range){ .key_id = key_id }, done, arg);
}
