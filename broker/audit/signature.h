/* signature.h: Ed25519 keys as PEM, and signatures as base64. */
#pragma once

#include "base/error.h"

#include <openssl/types.h>
#include <stdbool.h>

#define SIGNATURE_TEXT_SIZE 89
/* In the state folder. */
#define SIGNING_KEY_FILE "audit-key.pem"

/* These three return a key for EVP_PKEY_free, or NULL. */
EVP_PKEY *signing_key_generate(const char *path, struct error *err);
EVP_PKEY *signing_key_read(const char *path, struct error *err);
EVP_PKEY *public_key_parse(const char *pem, struct error *err);
/* A new string. */
char *public_key_pem(const EVP_PKEY *key);

MUST_USE int signature_make(EVP_PKEY *key, const char *text, size_t size, char signature[SIGNATURE_TEXT_SIZE],
                            struct error *err);
bool signature_matches(EVP_PKEY *key, const char *text, size_t size, const char *signature);
