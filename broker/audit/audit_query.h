/* audit_query.h: reading the audit log. Loop thread only. Each callback runs exactly once, never inside the call.
 * A receipt is {record, signature}. A NULL `key_id` means every key's records. */
#pragma once

#include "broker/audit/audit.h"

/* Gets either `result` (borrowed) or `err`. */
typedef void audit_query_fn(void *arg, json_t *result, const struct error *err);

struct audit_range {
    const char *key_id;
    int64_t cursor; /* The number of the last record already seen, or 0. */
    int64_t limit;

    /* The rest is not for an export, whose seal vouches that nothing is left out. NULL and 0 let everything pass. */
    bool newest_first;
    const char *sandbox_id, *agent_id, *outcome;
    int64_t since_us, until_us; /* The first is included, and the second is not. */
};

/* 404 if there is none, and 409 while the run goes on. */
void audit_get_receipt(struct audit *self, const char *run_id, const char *key_id, audit_query_fn *done, void *arg);
/* See transcript.h. 404 if none is kept. */
void audit_get_transcript(struct audit *self, const char *run_id, const char *key_id, audit_query_fn *done, void *arg);
/* {records: [receipt], next_cursor} */
void audit_list(struct audit *self, const struct audit_range *range, audit_query_fn *done, void *arg);
/* A string of lines: the receipts, then a signed seal that says which they are and whether more follow. */
void audit_export(struct audit *self, const struct audit_range *range, audit_query_fn *done, void *arg);
/* {usage: [{key_id, key_name, runs, refusals, duration_ms, cpu_ms, peak_memory_bytes}]} */
void audit_usage(struct audit *self, const char *key_id, audit_query_fn *done, void *arg);
