#include "base/crypto.h"

#include "base/encoding.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>
#include <uuid/uuid.h>
#include <uv.h>

static void random_bytes(void *out, size_t size)
{
    /* Identifiers are secrets too, so there is no weaker source to fall back on. */
    if (uv_random(NULL, NULL, out, size, 0, NULL) < 0)
        abort();
}

void random_hex(char *out, size_t size)
{
    random_bytes(out, size);
    for (size_t i = 0; i + 1 < size; i++)
        out[i] = "0123456789abcdef"[out[i] & 15];
    out[size - 1] = '\0';
}

void random_uuid(char out[UUID_TEXT_SIZE])
{
    /* uuid_generate_random reseeds libc's generator at each call, which costs more than a whole message. */
    uuid_t bytes;
    random_bytes(bytes, sizeof(bytes));
    bytes[6] = (bytes[6] & 0x0F) | 0x40;
    bytes[8] = (bytes[8] & 0x3F) | 0x80;
    uuid_unparse_lower(bytes, out);
}

void sha256_hex(char out[SHA256_HEX_SIZE], const void *data, size_t size)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!SHA256(size ? data : "", size, digest))
        abort();
    auto_buffer struct buffer hex = { 0 };
    hex_encode(&hex, digest, sizeof(digest));
    memcpy(out, hex.data, SHA256_HEX_SIZE);
}

bool secret_equal(const char *a, const char *b)
{
    size_t size = strlen(a);
    return size == strlen(b) && CRYPTO_memcmp(a, b, size) == 0;
}
