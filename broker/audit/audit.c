#include "broker/audit/audit.h"

#include "base/clock.h"
#include "base/events.h"
#include "base/json.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "broker/access/policy.h"
#include "broker/audit/chain.h"
#include "broker/audit/digest.h"
#include "broker/audit/ending.h"
#include "broker/audit/transcript.h"
#include "broker/store/store.h"

#include <openssl/evp.h>
#include <string.h>

#define DAY_US 86400e6
#define RETENTION_INTERVAL_MS 60000
#define REFUSAL_WINDOW_MS 10000
#define RECORDED_PER_KEY 100
#define RECORDED_WITHOUT_KEY 10

struct audit {
    uv_loop_t *loop;
    struct store *store;
    EVP_PKEY *key; /* NULL with a temporary store. */
    char *public_key_pem;

    struct retention retention;
    struct timer *retention_timer;

    bool keeps_transcripts;
    struct transcript_limits transcript_limits;
    int64_t unpruned_bytes; /* Of transcripts written since retention last ran. */

    struct map refusal_tallies; /* By key id, for the current window. */
    struct list refusal_tally_list;
    struct timer *refusal_timer;
};

const struct field audit_settings[] = {
    { .name = "retention_days",
      .type = FIELD_NUMBER,
      .max = 36500,
      .fallback = "90",
      .help = "Older records are removed; 0 keeps them for ever" },
    { .name = "max_records",
      .type = FIELD_INTEGER,
      .max = 1e12,
      .fallback = "0",
      .help = "The oldest records past this number are removed; 0 sets no such limit" },
    { .name = "transcripts",
      .type = FIELD_BOOLEAN,
      .fallback = "false",
      .help = "Keep the code and the output of every run, and what refused calls asked for" },
    { .name = "transcript_days",
      .type = FIELD_NUMBER,
      .min = 1e-6,
      .max = 36500,
      .fallback = "7",
      .help = "How long a transcript is kept" },
    { .name = "transcript_bytes",
      .type = FIELD_INTEGER,
      .min = 4096,
      .max = 64 << 20,
      .fallback = "8388608",
      .help = "The most that is kept of one call's code, and of its output" },
    { .name = "transcripts_mb",
      .type = FIELD_INTEGER,
      .min = 1,
      .max = 1e7,
      .fallback = "1024",
      .help = "Past this total, the key that has the most loses its oldest transcripts" },
    { 0 },
};

struct audit_job {
    struct store_job job;
    struct audit *audit;
    json_t *facts;
    struct retention retention;
    struct transcript_limits transcript_limits;
    bool more_to_prune;
};

static struct audit_job *audit_job_of(struct store_job *job)
{
    return container_of(job, struct audit_job, job);
}

static void set_if_present(json_t *facts, const char *name, const char *text)
{
    if (text)
        json_object_set_new(facts, name, json_text(text));
}

/* A new object: the members that every record about a call has. */
static json_t *audit_facts(const char *type, const struct audit_subject *subject)
{
    const struct principal *who = subject->principal;
    json_t *facts =
        json_pack("{ss ss? ss?}", "type", type, "key_id", who ? who->key_id : NULL, "key_name", who ? who->name : NULL);
    set_if_present(facts, "agent_id", subject->agent_id);
    set_if_present(facts, "door", subject->door);
    set_if_present(facts, "operation", subject->operation);
    set_if_present(facts, "sandbox_id", subject->sandbox_id);
    if (subject->operation && strcmp(subject->operation, POLICY_TOOL_CALL) == 0)
        set_if_present(facts, "tool", json_get_text(subject->args, "tool"));
    return facts;
}

static int append_facts(struct store_job *job, struct database *database, struct error *err)
{
    return chain_append(database, audit_job_of(job)->audit->key, audit_job_of(job)->facts, err);
}

static void on_appended(struct store_job *job, const struct error *err)
{
    struct audit_job *self = audit_job_of(job);
    if (err)
        log_error("audit_record_lost", "type", json_get_text(self->facts, "type"), "error", err->message);
    json_decref(self->facts);
    free(self);
}

/* Steals `facts`. A failure is logged. */
static void audit_append(struct audit *self, json_t *facts, bool needs_room)
{
    struct audit_job *append = xnew(struct audit_job);
    *append = (struct audit_job){
        .job = { .work = append_facts, .done = on_appended, .needs_room = needs_room },
        .audit = self,
        .facts = facts,
    };
    store_submit(self->store, &append->job);
}

void audit_action(struct audit *self, const struct audit_subject *subject, json_t *details)
{
    json_auto_t *facts = audit_facts("action", subject);
    json_object_set_new(facts, "details", details);
    if (self->key)
        audit_append(self, take_ptr(&facts), false);
}

/* A transcript is written apart from its record, which must fit in the reserve of a full disk. */
struct transcript_job {
    struct store_job job;
    struct audit *audit;
    struct transcript_limits limits;
    json_t *facts, *input, *reply; /* One of the last two may be NULL. */
    int64_t written_bytes;
};

static int write_transcript(struct store_job *job, struct database *database, struct error *err)
{
    struct transcript_job *self = container_of(job, struct transcript_job, job);
    int64_t in = self->input ? transcript_begin(database, self->facts, self->input, &self->limits, err) : 0;
    const char *run_id = json_get_text(self->facts, "run_id");
    int64_t out = in >= 0 && self->reply ? transcript_finish(database, run_id, self->reply, &self->limits, err) : 0;
    self->written_bytes = in + out;
    return in < 0 || out < 0 ? -1 : 0;
}

static void on_transcript_written(struct store_job *job, const struct error *err)
{
    auto_free struct transcript_job *self = container_of(job, struct transcript_job, job);
    struct audit *audit = self->audit;
    if (err)
        log_error("transcript_lost", "run_id", json_get_text(self->facts, "run_id"), "error", err->message);
    else
        audit->unpruned_bytes += self->written_bytes;
    /* A minute's worth could be far more than the limit. */
    if (audit->retention_timer && audit->unpruned_bytes > audit->transcript_limits.total_bytes / 16)
        timer_start(audit->retention_timer, 0);
    json_decref(self->facts);
    json_decref(self->input);
    json_decref(self->reply);
}

/* Copies `facts`, and steals the rest. A failure is logged. */
static void keep_transcript(struct audit *self, json_t *facts, json_t *input, json_t *reply)
{
    struct transcript_job *write = xnew(struct transcript_job);
    *write = (struct transcript_job){
        .job = { .work = write_transcript, .done = on_transcript_written, .needs_room = true },
        .audit = self,
        .limits = self->transcript_limits,
        .facts = json_deep_copy(facts),
        .input = input,
        .reply = reply,
    };
    store_submit(self->store, &write->job);
}

/* A run is written twice: to the `running` table before its code starts, and to the chain before its reply is sent. */
struct audit_run {
    struct store_job job;
    struct audit *audit;
    json_t *facts;
    json_t *to_hash; /* The code, and later the reply. Either can be large, so the store's thread hashes it. */
    json_t *files;   /* Of a job that has `code` as well. */
    uint64_t began_us;
    bool finishing, has_transcript;
    struct timer *next_turn; /* Stands in for the store when nothing is recorded. */
    audit_fn *done;
    void *arg;
};

static struct audit_run *run_of(struct store_job *job)
{
    return container_of(job, struct audit_run, job);
}

static int write_beginning(struct store_job *job, struct database *database, struct error *err)
{
    struct audit_run *self = run_of(job);
    char sha256[SHA256_HEX_SIZE];
    if (self->to_hash)
        digest_code(sha256, self->to_hash);
    json_object_set_new(self->facts, "code_sha256", json_text(self->to_hash ? sha256 : NULL));
    if (self->files) {
        digest_code(sha256, self->files);
        json_object_set_new(self->facts, "files_sha256", json_string(sha256));
    }
    auto_buffer struct buffer text = { 0 };
    json_append(&text, self->facts, 0);
    return database_run(database, err, "INSERT INTO running VALUES (?, ?, ?)", "ttt",
                        json_get_text(self->facts, "run_id"), json_get_text(self->facts, "key_id"), text.data);
}

static int write_end(struct store_job *job, struct database *database, struct error *err)
{
    struct audit_run *self = run_of(job);
    char sha256[SHA256_HEX_SIZE];
    if (self->to_hash)
        digest_output(sha256, self->to_hash);
    json_object_set_new(self->facts, "output_sha256", json_text(self->to_hash ? sha256 : NULL));
    if (database_run(database, err, "DELETE FROM running WHERE run_id = ?", "t", json_get_text(self->facts, "run_id")) <
        0)
        return -1;
    return chain_append(database, self->audit->key, self->facts, err);
}

static void on_written(struct store_job *job, const struct error *err)
{
    struct audit_run *self = run_of(job);
    audit_fn *done = self->done;
    void *arg = self->arg;
    struct error failure;
    if (err) {
        failure = *err;
        error_wrap(&failure, "%s",
                   self->finishing ? "the code ran, but its audit record could not be completed"
                                   : "the code was not run, because it could not be audited");
        log_error("audit_failed", "run_id", json_get_text(self->facts, "run_id"), "error", failure.message);
    }
    json_decref(take_ptr(&self->to_hash));
    json_decref(take_ptr(&self->files));
    if (err || self->finishing) {
        timer_destroy(&self->next_turn);
        json_decref(self->facts);
        free(self);
    }
    if (done)
        done(arg, err ? &failure : NULL);
}

static void on_next_turn(void *arg)
{
    struct audit_run *self = arg;
    on_written(&self->job, NULL);
}

static json_t *beginning_facts(const char *run_id, const struct audit_subject *subject)
{
    json_t *facts = audit_facts("run", subject);
    static const char *const kept[] = { "context_id", "language" };
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        if (json_get_text(subject->args, kept[i]))
            json_object_set_new(facts, kept[i], json_text(json_get_text(subject->args, kept[i])));
    }
    char now[TIMESTAMP_SIZE];
    clock_format(now, clock_unix_us());
    json_object_set_new(facts, "run_id", json_string(run_id));
    json_object_set_new(facts, "started_at", json_string(now));
    return facts;
}

struct audit_run *audit_begin(struct audit *self, const char *run_id, const struct audit_subject *subject,
                              audit_fn *begun, void *arg)
{
    struct audit_run *run = xnew(struct audit_run);
    *run = (struct audit_run){
        .job = { .work = write_beginning, .done = on_written, .needs_room = true },
        .audit = self,
        .began_us = clock_monotonic_us(),
        .done = begun,
        .arg = arg,
    };
    if (!self->key) {
        run->next_turn = timer_new(self->loop, on_next_turn, run);
        timer_start(run->next_turn, 0);
        return run;
    }
    run->facts = beginning_facts(run_id, subject);
    json_t *code = digest_code_of(subject->args);
    run->to_hash = json_is_string(code) ? json_incref(code) : json_deep_copy(code);
    if (json_is_string(code))
        run->files = json_deep_copy(json_object_get(subject->args, "files"));
    run->has_transcript = self->keeps_transcripts;
    if (run->has_transcript)
        keep_transcript(self, run->facts, transcript_input(subject->args), NULL);
    store_submit(self->store, &run->job);
    return run;
}

static json_t *measure(int64_t value)
{
    return value < 0 ? json_null() : json_integer(value);
}

void audit_finish(struct audit_run *run, const struct audit_result *result, audit_fn *finished, void *arg)
{
    run->finishing = true;
    run->done = finished;
    run->arg = arg;
    if (run->next_turn) {
        timer_start(run->next_turn, 0);
        return;
    }
    json_t *facts = run->facts;
    if (result->failure)
        json_object_update_new(facts, json_pack("{ss ss?}", "outcome", "failed", "error", result->failure->code));
    else
        ending_describe(facts, result->reply);
    if (run->has_transcript)
        keep_transcript(run->audit, facts, NULL,
                        result->failure ? transcript_of_failure(result->failure)
                        : result->reply ? json_incref(result->reply)
                                        : json_object());
    if (json_get_text(result->reply, "context_id"))
        json_object_set_new(facts, "context_id", json_text(json_get_text(result->reply, "context_id")));
    json_object_set_new(facts, "duration_ms", measure((int64_t)(clock_monotonic_us() - run->began_us) / 1000));
    json_object_set_new(facts, "cpu_ms", measure(result->cpu_ms));
    json_object_set_new(facts, "memory_bytes", measure(result->memory_bytes));
    run->to_hash = json_incref(result->reply);
    run->job = (struct store_job){ .work = write_end, .done = on_written };
    store_submit(run->audit->store, &run->job);
}

/* Refusals cost the caller nothing, so what they may cost the disk is bounded. */
struct tally {
    json_t *summary; /* Who was refused. */
    int64_t recorded, only_counted;
    struct list link;
};

static struct tally *tally_of(struct audit *self, const struct principal *principal)
{
    const char *key_id = principal ? principal->key_id : "";
    struct tally *tally = map_get(&self->refusal_tallies, key_id);
    if (tally)
        return tally;
    if (list_empty(&self->refusal_tally_list))
        timer_start(self->refusal_timer, REFUSAL_WINDOW_MS);
    tally = xnew(struct tally);
    tally->summary = audit_facts("refusal", &(struct audit_subject){ .principal = principal });
    map_put(&self->refusal_tallies, key_id, tally);
    list_append(&self->refusal_tally_list, &tally->link);
    return tally;
}

void audit_refusal(struct audit *self, const struct audit_subject *subject, const struct error *refusal)
{
    if (!self->key)
        return;
    struct tally *tally = tally_of(self, subject->principal);
    if (tally->recorded >= (subject->principal ? RECORDED_PER_KEY : RECORDED_WITHOUT_KEY)) {
        tally->only_counted++;
        return;
    }
    tally->recorded++;
    json_t *facts = audit_facts("refusal", subject);
    const json_t *code = digest_code_of(subject->args);
    if (code) {
        char sha256[SHA256_HEX_SIZE];
        digest_code(sha256, code);
        json_object_set_new(facts, "code_sha256", json_string(sha256));
        if (json_is_string(code) && json_object_get(subject->args, "files")) {
            digest_code(sha256, json_object_get(subject->args, "files"));
            json_object_set_new(facts, "files_sha256", json_string(sha256));
        }
    }
    set_if_present(facts, "run_id", subject->run_id);
    if (self->keeps_transcripts && subject->principal && subject->operation) {
        char run_id[33];
        random_hex(run_id, sizeof(run_id));
        set_if_present(facts, "run_id", subject->run_id ? NULL : run_id);
        keep_transcript(self, facts, transcript_input(subject->args), transcript_of_failure(refusal));
    }
    json_object_update_new(facts, json_pack("{ss si ss?}", "outcome", "refused", "status", error_http_status(refusal),
                                            "error", refusal->code));
    audit_append(self, facts, true);
}

/* Records the refusals that were only counted. */
static void close_refusal_window(void *audit)
{
    struct audit *self = audit;
    list_each (tally, &self->refusal_tally_list, struct tally, link) {
        list_remove(&tally->link);
        if (tally->only_counted > 0) {
            json_object_update_new(
                tally->summary, json_pack("{ss sI}", "outcome", "refused", "count", (json_int_t)tally->only_counted));
            audit_append(self, take_ptr(&tally->summary), true);
        }
        json_decref(tally->summary);
    }
    map_free(&self->refusal_tallies, free);
}

static int prune(struct store_job *job, struct database *database, struct error *err)
{
    struct audit_job *self = audit_job_of(job);
    int records = chain_prune(database, self->audit->key, &self->retention, err);
    int transcripts = records < 0 ? -1 : transcripts_prune(database, &self->transcript_limits, err);
    self->more_to_prune = records > 0 || transcripts > 0;
    return transcripts < 0 ? -1 : 0;
}

static void on_pruned(struct store_job *job, const struct error *err)
{
    struct audit_job *self = audit_job_of(job);
    if (err)
        log_error("audit_retention_failed", "error", err->message);
    else if (self->more_to_prune && self->audit->retention_timer)
        timer_start(self->audit->retention_timer, 0);
    free(self);
}

static void apply_retention(void *arg)
{
    struct audit *self = arg;
    struct audit_job *pruning = xnew(struct audit_job);
    *pruning = (struct audit_job){ .job = { .work = prune, .done = on_pruned },
                                   .audit = self,
                                   .retention = self->retention,
                                   .transcript_limits = self->transcript_limits };
    self->unpruned_bytes = 0;
    timer_start(self->retention_timer, RETENTION_INTERVAL_MS);
    store_submit(self->store, &pruning->job);
}

/* `expected_pem` is the public key that signed the stored records, or NULL if there are none yet. */
static int load_key(struct audit *self, const char *expected_pem, struct error *err)
{
    auto_free char *path = xasprintf("%s/" SIGNING_KEY_FILE, store_folder(self->store));
    if (!self->key) {
        bool is_new = !expected_pem && access(path, F_OK) < 0;
        self->key = is_new ? signing_key_generate(path, err) : signing_key_read(path, err);
        if (!self->key)
            return error_wrap(err, "the audit log's signing key");
        self->public_key_pem = public_key_pem(self->key);
    }
    if (expected_pem && strcmp(expected_pem, self->public_key_pem) != 0)
        return error_set(err, ERR_INVALID, "%s is not the key that signed this audit log; restore the right one", path);
    return 0;
}

static int recover(struct store_job *job, struct database *database, struct error *err)
{
    struct audit *self = audit_job_of(job)->audit;
    auto_statement sqlite3_stmt *row =
        database_query(database, err, "SELECT value FROM facts WHERE name = 'audit_public_key'", "");
    int found = database_step(database, row, err);
    if (found < 0 || load_key(self, found ? column_text(row, 0) : NULL, err) < 0)
        return -1;
    if (!found &&
        database_run(database, err, "INSERT INTO facts VALUES ('audit_public_key', ?)", "t", self->public_key_pem) < 0)
        return -1;
    return chain_append_cut_short(database, self->key, err);
}

void audit_configure(struct audit *self, const json_t *settings)
{
    if (!self->key)
        return;
    self->retention = (struct retention){
        .keep_us = (int64_t)(json_get_number(settings, "retention_days", 0) * DAY_US),
        .max_records = json_get_integer(settings, "max_records", 0),
    };
    self->keeps_transcripts = json_get_bool(settings, "transcripts");
    self->transcript_limits = (struct transcript_limits){
        .keep_us = (int64_t)(json_get_number(settings, "transcript_days", 0) * DAY_US),
        .part_bytes = (size_t)json_get_integer(settings, "transcript_bytes", 0),
        .total_bytes = json_get_integer(settings, "transcripts_mb", 0) << 20,
    };
    apply_retention(self);
}

struct audit *audit_new(uv_loop_t *loop, struct store *store, const json_t *settings, struct error *err)
{
    struct audit *self = xnew(struct audit);
    self->loop = loop;
    self->store = store;
    list_init(&self->refusal_tally_list);
    if (store_is_temporary(store))
        return self;
    struct audit_job recovery = { .job.work = recover, .audit = self };
    if (store_run(store, &recovery.job, err) < 0) {
        audit_destroy(&self);
        return NULL;
    }
    self->refusal_timer = timer_new(loop, close_refusal_window, self);
    self->retention_timer = timer_new(loop, apply_retention, self);
    audit_configure(self, settings);
    return self;
}

void audit_destroy(struct audit **self)
{
    if (!*self)
        return;
    timer_destroy(&(*self)->retention_timer);
    /* The callbacks of the first flush may be refusals. */
    store_flush((*self)->store);
    struct audit *audit = take_ptr(self);
    close_refusal_window(audit);
    store_flush(audit->store);
    timer_destroy(&audit->refusal_timer);
    EVP_PKEY_free(audit->key);
    free(audit->public_key_pem);
    free(audit);
}

const char *audit_public_key(const struct audit *self)
{
    return self->public_key_pem;
}

struct store *audit_store(const struct audit *self)
{
    return self->store;
}

bool audit_keeps_transcripts(const struct audit *self)
{
    return self->keeps_transcripts;
}

int64_t audit_transcript_keep_us(const struct audit *self)
{
    return self->transcript_limits.keep_us;
}

int audit_sign(const struct audit *self, const char *text, size_t size, char signature[SIGNATURE_TEXT_SIZE],
               struct error *err)
{
    return signature_make(self->key, text, size, signature, err);
}
