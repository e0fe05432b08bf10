/* crypto.h: random identifiers, SHA-256 and comparison of secrets. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define SHA256_HEX_SIZE 65
#define UUID_TEXT_SIZE 37

/* Fills `out` with `size - 1` random lowercase hex digits and a NUL. */
void random_hex(char *out, size_t size);
void random_uuid(char out[UUID_TEXT_SIZE]);
void sha256_hex(char out[SHA256_HEX_SIZE], const void *data, size_t size);
/* Takes the same time wherever the two differ. */
bool secret_equal(const char *a, const char *b);
