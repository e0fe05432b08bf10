/* A run is written twice: to the `running` table before its code starts, and to the chain before its reply is sent. */
#include "base/clock.h"
#include "base/events.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/audit/audit_state.h"
#include "broker/audit/digest.h"

#include <string.h>

struct audit_run {
    struct store_job job;
    struct audit *audit;
    json_t *facts;
    json_t *to_hash; /* The code, and later the reply. Either can be large, so the store's thread hashes it. */
    json_t *files;   /* Of a job that has `code` as well. */
    uint64_t began_us;
    bool finishing;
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
    store_submit(self->store, &run->job);
    return run;
}

static const char *outcome_of(const json_t *reply)
{
    if (json_get_bool(reply, "timed_out"))
        return "timed_out";
    const json_t *error = json_object_get(reply, "error");
    const char *source = json_get_text(error, "source"), *name = json_get_text(error, "name");
    if (source && strcmp(source, "broker") == 0)
        return name && strcmp(name, "OutOfMemory") == 0 ? "out_of_memory" : "killed";
    const json_t *signal = json_object_get(reply, "signal"), *exit_code = json_object_get(reply, "exit_code");
    if (json_is_string(signal) || json_integer_value(signal) != 0)
        return "killed";
    /* A program that did not compile has a null exit code. */
    bool exited_well = !exit_code || (json_is_integer(exit_code) && json_integer_value(exit_code) == 0);
    return exited_well && !json_is_object(error) ? "ok" : "error";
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
    json_object_set_new(facts, "outcome", json_string(result->failure ? "failed" : outcome_of(result->reply)));
    if (result->failure)
        json_object_set_new(facts, "error", json_text(result->failure->code));
    if (json_get_text(result->reply, "context_id"))
        json_object_set_new(facts, "context_id", json_text(json_get_text(result->reply, "context_id")));
    json_object_set_new(facts, "duration_ms", measure((int64_t)(clock_monotonic_us() - run->began_us) / 1000));
    json_object_set_new(facts, "cpu_ms", measure(result->cpu_ms));
    json_object_set_new(facts, "memory_bytes", measure(result->memory_bytes));
    run->to_hash = json_incref(result->reply);
    run->job = (struct store_job){ .work = write_end, .done = on_written };
    store_submit(run->audit->store, &run->job);
}
