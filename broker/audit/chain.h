/* chain.h: the audit log's tables. For the store's thread, inside a transaction. */
#pragma once

#include "broker/store/database.h"

#include <openssl/types.h>

/* Of records and seals. */
#define AUDIT_FORMAT 1

struct retention {
    int64_t keep_us;     /* 0 keeps records of any age. */
    int64_t max_records; /* 0 keeps any number. */
};

/* Numbers, dates, links, signs and stores a record with the members of `facts`, and adds it to its key's totals. */
MUST_USE int chain_append(struct database *database, EVP_PKEY *key, json_t *facts, struct error *err);
/* Appends a record for every run that began and never finished. */
MUST_USE int chain_append_cut_short(struct database *database, EVP_PKEY *key, struct error *err);
/* Removes a bounded number of the oldest records, and appends one that says which. Returns 1 if more are due. */
MUST_USE int chain_prune(struct database *database, EVP_PKEY *key, const struct retention *retention,
                         struct error *err);
