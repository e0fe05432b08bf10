#include "broker/store/migrations.h"

#include <stddef.h>

static const char format_1[] =
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;"
    "CREATE TABLE keys (key_id TEXT NOT NULL UNIQUE, sha256 TEXT NOT NULL, description TEXT NOT NULL);"
    /* ended_us is NULL while the sandbox lives. */
    "CREATE TABLE sandboxes (id TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, description TEXT NOT NULL,"
    "                        ended_us INTEGER);"
    "CREATE INDEX sandboxes_by_end ON sandboxes (ended_us);"
    /* What each key's last `default` sandbox ended with, or will if the broker is killed. */
    "CREATE TABLE default_endings (owner TEXT PRIMARY KEY, message TEXT NOT NULL) WITHOUT ROWID;"
    /* The first half of the record of each run that has begun and not finished. */
    "CREATE TABLE running (run_id TEXT PRIMARY KEY, key_id TEXT, record TEXT NOT NULL) WITHOUT ROWID;"
    "CREATE TABLE records (seq INTEGER PRIMARY KEY, at_us INTEGER NOT NULL, key_id TEXT, run_id TEXT,"
    "                      record TEXT NOT NULL, signature TEXT NOT NULL);"
    "CREATE INDEX records_by_run ON records (run_id) WHERE run_id IS NOT NULL;"
    "CREATE INDEX records_by_key ON records (key_id);"
    "CREATE TABLE usage (key_id TEXT PRIMARY KEY, key_name TEXT, runs INTEGER NOT NULL, refusals INTEGER NOT NULL,"
    "                    duration_ms INTEGER NOT NULL, cpu_ms INTEGER NOT NULL, peak_memory_bytes INTEGER NOT NULL)"
    "                    WITHOUT ROWID;";

/* What a broker needs to take up a durable sandbox. It is NULL for others, and once it has ended. */
static const char format_2[] = "ALTER TABLE sandboxes ADD COLUMN stored TEXT;";

/* Idempotency-Keys, as hashes. ended_us is NULL while the call runs. */
static const char format_3[] =
    "CREATE TABLE retries (name TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, ended_us INTEGER,"
    "                      finished INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID;"
    "CREATE INDEX retries_by_end ON retries (ended_us);";

/* The indexes serve the audit log's filters. A transcript's `output` is NULL until its run has ended. */
static const char format_4[] =
    "CREATE INDEX records_by_time ON records (at_us);"
    "CREATE INDEX records_by_sandbox ON records (iif(json_valid(record), json_extract(record, '$.sandbox_id'), NULL));"
    "CREATE INDEX records_by_agent ON records (iif(json_valid(record), json_extract(record, '$.agent_id'), NULL));"
    "CREATE INDEX records_by_outcome ON records (iif(json_valid(record), json_extract(record, '$.outcome'), NULL));"
    "CREATE TABLE transcripts (run_id TEXT NOT NULL UNIQUE, key_id TEXT NOT NULL, at_us INTEGER NOT NULL,"
    "                          operation TEXT NOT NULL, size INTEGER NOT NULL, input TEXT NOT NULL, output TEXT);"
    "CREATE INDEX transcripts_by_time ON transcripts (at_us);"
    "CREATE INDEX transcripts_by_key ON transcripts (key_id, at_us, size);";

/* The day and the month are those of charged_at_us. */
static const char format_5[] =
    "CREATE TABLE cpu_use (key_id TEXT PRIMARY KEY, charged_at_us INTEGER NOT NULL, ever_us INTEGER NOT NULL,"
    "                      day_us INTEGER NOT NULL, month_us INTEGER NOT NULL) WITHOUT ROWID;";

/* `id` is the hash of a session's token. */
static const char format_6[] =
    "CREATE TABLE sessions (id TEXT PRIMARY KEY, key_sha256 TEXT NOT NULL, expires_us INTEGER NOT NULL) WITHOUT ROWID;";

const char *const migrations[] = { format_1, format_2, format_3, format_4, format_5, format_6, NULL };
