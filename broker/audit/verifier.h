/* verifier.h: checking receipts and exports with nothing but the public key. It touches no file. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <openssl/types.h>
#include <stdint.h>

struct verifier;

/* Checks a {record, signature} object and returns its record as a new object, or NULL. */
json_t *receipt_verify(EVP_PKEY *key, const json_t *receipt, struct error *err);

/* For one export, which must start just past the record numbered `after_seq` (0: a whole log). Borrows `key`. */
struct verifier *verifier_new(EVP_PKEY *key, int64_t after_seq);
void verifier_destroy(struct verifier **self);
#define auto_verifier __attribute__((cleanup(verifier_destroy)))

/* The export must hold this receipt. Call it before the first line. */
MUST_USE int verifier_expect(struct verifier *self, const json_t *receipt, struct error *err);
/* Takes the export's lines in order. */
MUST_USE int verifier_add(struct verifier *self, const json_t *receipt, struct error *err);
/* Returns a new sentence that says what was verified, or NULL. */
char *verifier_finish(struct verifier *self, struct error *err);
