#include "broker/audit/signature.h"

#include "base/encoding.h"
#include "base/memory.h"
#include "base/whole_file.h"

#include <openssl/evp.h>
#include <openssl/pem.h>
#include <string.h>

#define SIGNATURE_BYTES 64

static void bio_free(BIO **bio)
{
    BIO_free(*bio);
}

static void context_free(EVP_MD_CTX **context)
{
    EVP_MD_CTX_free(*context);
}

#define auto_bio __attribute__((cleanup(bio_free)))
#define auto_context __attribute__((cleanup(context_free)))

static int save_private_key(const EVP_PKEY *key, const char *path, struct error *err)
{
    auto_bio BIO *bio = BIO_new(BIO_s_secmem());
    if (!key || !bio || !PEM_write_bio_PrivateKey(bio, key, NULL, NULL, 0, NULL, NULL))
        return error_set(err, ERR_INTERNAL, "OpenSSL could not make an Ed25519 key");
    char *pem = NULL;
    long size = BIO_get_mem_data(bio, &pem);
    return file_replace(path, pem, (size_t)size, 0600, err);
}

EVP_PKEY *signing_key_generate(const char *path, struct error *err)
{
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    if (save_private_key(key, path, err) == 0)
        return key;
    EVP_PKEY_free(key);
    return NULL;
}

static EVP_PKEY *only_ed25519(EVP_PKEY *key, const char *what, struct error *err)
{
    if (key && EVP_PKEY_get_id(key) == EVP_PKEY_ED25519)
        return key;
    EVP_PKEY_free(key);
    error_set(err, ERR_INVALID, "%s is not an Ed25519 key in PEM form", what);
    return NULL;
}

EVP_PKEY *signing_key_read(const char *path, struct error *err)
{
    auto_buffer struct buffer pem = { 0 };
    if (file_read(path, 4096, &pem, err) < 0)
        return NULL;
    auto_bio BIO *bio = BIO_new_mem_buf(buffer_text(&pem), -1);
    /* An empty passphrase keeps OpenSSL from asking for one on the terminal. */
    return only_ed25519(PEM_read_bio_PrivateKey(bio, NULL, NULL, (char[]){ "" }), path, err);
}

EVP_PKEY *public_key_parse(const char *pem, struct error *err)
{
    auto_bio BIO *bio = BIO_new_mem_buf(pem, -1);
    return only_ed25519(PEM_read_bio_PUBKEY(bio, NULL, NULL, (char[]){ "" }), "the public key", err);
}

char *public_key_pem(const EVP_PKEY *key)
{
    auto_bio BIO *bio = BIO_new(BIO_s_mem());
    if (!bio || !PEM_write_bio_PUBKEY(bio, key))
        abort();
    char *pem = NULL;
    long size = BIO_get_mem_data(bio, &pem);
    return xmemdup(pem, (size_t)size);
}

int signature_make(EVP_PKEY *key, const char *text, size_t size, char signature[SIGNATURE_TEXT_SIZE], struct error *err)
{
    auto_context EVP_MD_CTX *context = EVP_MD_CTX_new();
    unsigned char bytes[SIGNATURE_BYTES];
    size_t length = sizeof(bytes);
    if (!context || EVP_DigestSignInit(context, NULL, NULL, NULL, key) != 1 ||
        EVP_DigestSign(context, bytes, &length, (const unsigned char *)text, size) != 1)
        return error_set(err, ERR_INTERNAL, "OpenSSL could not sign a record");
    EVP_EncodeBlock((unsigned char *)signature, bytes, SIGNATURE_BYTES);
    return 0;
}

bool signature_matches(EVP_PKEY *key, const char *text, size_t size, const char *signature)
{
    auto_buffer struct buffer bytes = { 0 };
    auto_context EVP_MD_CTX *context = EVP_MD_CTX_new();
    return context && base64_decode(&bytes, signature, strlen(signature)) == 0 && bytes.size == SIGNATURE_BYTES &&
           EVP_DigestVerifyInit(context, NULL, NULL, NULL, key) == 1 &&
           EVP_DigestVerify(context, (unsigned char *)bytes.data, bytes.size, (const unsigned char *)text, size) == 1;
}
