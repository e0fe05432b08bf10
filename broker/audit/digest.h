/* digest.h: the hashes in a receipt. docs/guides/audit.md defines them, so that clients can compute them too.
 * Safe on any thread, as long as nothing changes the JSON meanwhile. */
#pragma once

#include "base/crypto.h"

#include <jansson.h>

/* The member of a call's arguments that is its code, or NULL. */
json_t *digest_code_of(const json_t *args);
/* Of a string's own bytes; of anything else, its canonical form. */
void digest_code(char out[SHA256_HEX_SIZE], const json_t *code);
/* The members of a reply that the code produced, sorted. Ends with NULL. */
extern const char *const digest_output_names[];
/* Of the canonical form of those members of `reply`. */
void digest_output(char out[SHA256_HEX_SIZE], const json_t *reply);

/* One step of the running hash that seals an export: `state` becomes the hash of itself and `record_sha256`. */
void digest_extend(char state[SHA256_HEX_SIZE], const char *record_sha256);
/* Sixty-four zeros: what comes before the first record. */
void digest_of_nothing(char out[SHA256_HEX_SIZE]);
