#include "broker/audit/digest.h"

#include "base/encoding.h"
#include "base/memory.h"

#include <endian.h>
#include <openssl/evp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* JSON text has many spellings of one value, and every library picks its own. The canonical form has one. */
static void feed_value(EVP_MD_CTX *hash, const json_t *value);

static void feed_mark(EVP_MD_CTX *hash, char mark)
{
    EVP_DigestUpdate(hash, &mark, 1);
}

static void feed_string(EVP_MD_CTX *hash, const char *text, size_t size)
{
    char prefix[24];
    int length = snprintf(prefix, sizeof(prefix), "s%zu:", size);
    EVP_DigestUpdate(hash, prefix, (size_t)length);
    EVP_DigestUpdate(hash, text, size);
}

static void feed_number(EVP_MD_CTX *hash, double number)
{
    /* Some parsers read -0 as the integer 0. */
    uint64_t bits = 0;
    if (number != 0)
        memcpy(&bits, &number, sizeof(bits));
    bits = htobe64(bits);
    feed_mark(hash, 'd');
    EVP_DigestUpdate(hash, &bits, sizeof(bits));
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* `names` is sorted. Those that `object` lacks are left out. */
static void feed_members(EVP_MD_CTX *hash, const json_t *object, const char *const *names, size_t count)
{
    feed_mark(hash, '{');
    for (size_t i = 0; i < count; i++) {
        const json_t *value = json_object_get(object, names[i]);
        if (!value)
            continue;
        feed_string(hash, names[i], strlen(names[i]));
        feed_value(hash, value);
    }
    feed_mark(hash, '}');
}

static void feed_object(EVP_MD_CTX *hash, const json_t *object)
{
    auto_free const char **names = xcalloc(json_object_size(object) + 1, sizeof(*names));
    size_t count = 0;
    for (void *at = json_object_iter((json_t *)object); at; at = json_object_iter_next((json_t *)object, at))
        names[count++] = json_object_iter_key(at);
    qsort(names, count, sizeof(*names), compare_names);
    feed_members(hash, object, names, count);
}

static void feed_value(EVP_MD_CTX *hash, const json_t *value)
{
    if (json_is_string(value)) {
        feed_string(hash, json_string_value(value), json_string_length(value));
    } else if (json_is_number(value)) {
        feed_number(hash, json_number_value(value));
    } else if (json_is_object(value)) {
        feed_object(hash, value);
    } else if (json_is_array(value)) {
        feed_mark(hash, '[');
        for (size_t i = 0; i < json_array_size(value); i++)
            feed_value(hash, json_array_get(value, i));
        feed_mark(hash, ']');
    } else if (json_is_boolean(value)) {
        feed_mark(hash, json_is_true(value) ? 't' : 'f');
    } else {
        feed_mark(hash, 'n');
    }
}

static EVP_MD_CTX *hash_start(void)
{
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    if (!hash || !EVP_DigestInit_ex(hash, EVP_sha256(), NULL))
        abort();
    return hash;
}

static void hash_finish(EVP_MD_CTX *hash, char out[SHA256_HEX_SIZE])
{
    unsigned char bytes[SHA256_HEX_SIZE / 2];
    EVP_DigestFinal_ex(hash, bytes, NULL);
    EVP_MD_CTX_free(hash);
    auto_buffer struct buffer hex = { 0 };
    hex_encode(&hex, bytes, sizeof(bytes));
    memcpy(out, hex.data, SHA256_HEX_SIZE);
}

json_t *digest_code_of(const json_t *args)
{
    static const char *const names[] = { "code", "command", "files", "argv", "data" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (json_object_get(args, names[i]))
            return json_object_get(args, names[i]);
    }
    return NULL;
}

void digest_code(char out[SHA256_HEX_SIZE], const json_t *code)
{
    if (json_is_string(code)) {
        sha256_hex(out, json_string_value(code), json_string_length(code));
        return;
    }
    EVP_MD_CTX *hash = hash_start();
    feed_value(hash, code);
    hash_finish(hash, out);
}

const char *const digest_output_names[] = { "cases",  "compile", "error",  "exit_code", "results",
                                            "signal", "stderr",  "stdout", NULL };

void digest_output(char out[SHA256_HEX_SIZE], const json_t *reply)
{
    EVP_MD_CTX *hash = hash_start();
    feed_members(hash, reply, digest_output_names, COUNT_OF(digest_output_names) - 1);
    hash_finish(hash, out);
}

void digest_extend(char state[SHA256_HEX_SIZE], const char *record_sha256)
{
    char both[2 * SHA256_HEX_SIZE];
    int length = snprintf(both, sizeof(both), "%.64s%.64s", state, record_sha256);
    sha256_hex(state, both, (size_t)length);
}

void digest_of_nothing(char out[SHA256_HEX_SIZE])
{
    memset(out, '0', SHA256_HEX_SIZE - 1);
    out[SHA256_HEX_SIZE - 1] = '\0';
}
