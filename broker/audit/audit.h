/* audit.h: the signed hash chain of runs and refusals. Loop thread only. Each function copies what it needs, and no
 * callback runs inside the call that it answers. With a temporary store, callbacks run and nothing is recorded. */
#pragma once

#include "base/schema.h"
#include "broker/audit/signature.h"

#include <stdint.h>
#include <uv.h>

struct audit;
struct audit_run;
struct principal;
struct store;

/* The config file's `audit` section. */
extern const struct field audit_settings[];

/* Blocks. Loads or makes the signing key, and records the runs that the last broker left unfinished as cut short.
 * `settings` was checked against audit_settings. */
struct audit *audit_new(uv_loop_t *loop, struct store *store, const json_t *settings, struct error *err);
/* Takes other settings, for the calls that begin from now on. */
void audit_configure(struct audit *self, const json_t *settings);
/* Flushes the store, so waiting callbacks run. Finish every run first. */
void audit_destroy(struct audit **self);

/* PEM; NULL with a temporary store. */
const char *audit_public_key(const struct audit *self);
struct store *audit_store(const struct audit *self);
bool audit_keeps_transcripts(const struct audit *self);
int64_t audit_transcript_keep_us(const struct audit *self);
/* Signs with the log's key, on any thread. Not with a temporary store. */
MUST_USE int audit_sign(const struct audit *self, const char *text, size_t size, char signature[SIGNATURE_TEXT_SIZE],
                        struct error *err);

/* Who asked for what. Any member may be NULL. */
struct audit_subject {
    const struct principal *principal;
    const char *agent_id;
    const char *door;
    const char *operation;
    const char *sandbox_id;
    const char *run_id; /* Of a refused call whose client was already given one, as its task's id. */
    /* The call's arguments. A record has only a hash of the code, with `context_id` and `language`. */
    const json_t *args;
};

/* `err` is NULL once the record would outlive a killed broker. */
typedef void audit_fn(void *arg, const struct error *err);

/* `begun` runs exactly once. If it gets an error (507 on a full disk), the code must not run and the handle is gone.
 * Otherwise pass the handle to audit_finish, exactly once, in or after `begun`. */
struct audit_run *audit_begin(struct audit *self, const char *run_id, const struct audit_subject *subject,
                              audit_fn *begun, void *arg);

struct audit_result {
    /* One of these two. The outcome and output_sha256 are derived from the reply, which is referenced and must not
     * change until `finished`. */
    json_t *reply;
    const struct error *failure;
    int64_t cpu_ms, memory_bytes; /* -1 if unknown. */
};

/* `finished` (may be NULL) runs exactly once; send the reply then. Its error says that the code did run. */
void audit_finish(struct audit_run *run, const struct audit_result *result, audit_fn *finished, void *arg);

/* Records a refused call. Past 100 in ten seconds for one key (10 without a key), refusals are counted and recorded
 * as one. Messages can quote arguments, so the record has only the error's code and status. */
void audit_refusal(struct audit *self, const struct audit_subject *subject, const struct error *refusal);

/* Records a change that runs no code, such as a new key or an approval. Steals `details`. */
void audit_action(struct audit *self, const struct audit_subject *subject, json_t *details);
