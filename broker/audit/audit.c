#include "base/events.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/audit/audit_state.h"
#include "broker/audit/signature.h"

#include <openssl/evp.h>
#include <string.h>

#define DEFAULT_RETENTION_DAYS 90
#define RETENTION_INTERVAL_MS 60000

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
    { 0 },
};

struct audit_job {
    struct store_job job;
    struct audit *audit;
    json_t *facts;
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

json_t *audit_facts(const char *type, const struct audit_subject *subject)
{
    const struct principal *who = subject->principal;
    json_t *facts =
        json_pack("{ss ss? ss?}", "type", type, "key_id", who ? who->key_id : NULL, "key_name", who ? who->name : NULL);
    set_if_present(facts, "agent_id", subject->agent_id);
    set_if_present(facts, "door", subject->door);
    set_if_present(facts, "operation", subject->operation);
    set_if_present(facts, "sandbox_id", subject->sandbox_id);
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

void audit_append(struct audit *self, json_t *facts, bool needs_room)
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

static int prune(struct store_job *job, struct database *database, struct error *err)
{
    struct audit_job *self = audit_job_of(job);
    int result = chain_prune(database, self->audit->key, &self->audit->retention, err);
    self->more_to_prune = result > 0;
    return result < 0 ? -1 : 0;
}

static void on_pruned(struct store_job *job, const struct error *err)
{
    struct audit_job *self = audit_job_of(job);
    if (err)
        log_error("audit_retention_failed", "error", err->message);
    if (self->audit->retention_timer)
        timer_start(self->audit->retention_timer, !err && self->more_to_prune ? 0 : RETENTION_INTERVAL_MS);
    free(self);
}

static void apply_retention(void *arg)
{
    struct audit *self = arg;
    struct audit_job *pruning = xnew(struct audit_job);
    *pruning = (struct audit_job){ .job = { .work = prune, .done = on_pruned }, .audit = self };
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

struct audit *audit_new(uv_loop_t *loop, struct store *store, const json_t *settings, struct error *err)
{
    struct audit *self = xnew(struct audit);
    self->loop = loop;
    self->store = store;
    list_init(&self->refusal_tally_list);
    if (store_is_temporary(store))
        return self;
    self->retention = (struct retention){
        .keep_us = (int64_t)(json_get_number(settings, "retention_days", DEFAULT_RETENTION_DAYS) * 86400e6),
        .max_records = json_get_integer(settings, "max_records", 0),
    };
    struct audit_job recovery = { .job.work = recover, .audit = self };
    if (store_run(store, &recovery.job, err) < 0) {
        audit_destroy(&self);
        return NULL;
    }
    self->refusal_timer = timer_new(loop, audit_close_refusal_window, self);
    self->retention_timer = timer_new(loop, apply_retention, self);
    apply_retention(self);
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
    audit_close_refusal_window(audit);
    store_flush(audit->store);
    timer_destroy(&audit->refusal_timer);
    EVP_PKEY_free(audit->key);
    free(audit->public_key_pem);
    free(audit);
}
