#include "sandbox/egress/authority.h"

#include "base/memory.h"
#include "sandbox/egress/address.h"

#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#define AUTHORITY_DAYS 3650
#define SERVER_DAYS 30

struct authority {
    EVP_PKEY *key, *server_key;
    X509 *certificate;
    SSL_CTX *servers;
};

struct extension {
    int nid;
    const char *value;
};

static bool add_extensions(X509 *certificate, X509 *issuer, const struct extension *extensions)
{
    X509V3_CTX context = { 0 };
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    bool added = true;
    for (; added && extensions->value; extensions++) {
        X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, extensions->nid, extensions->value);
        added = extension && X509_add_ext(certificate, extension, -1);
        X509_EXTENSION_free(extension);
    }
    return added;
}

/* The first certificate is the authority's own. */
static X509 *issue(const struct authority *self, EVP_PKEY *key, const char *name, int days,
                   const struct extension *extensions)
{
    X509 *certificate = X509_new(), *issuer = self->certificate ? self->certificate : certificate;
    uint64_t serial = 0;
    if (certificate && RAND_bytes((unsigned char *)&serial, sizeof(serial)) == 1 &&
        X509_set_version(certificate, X509_VERSION_3) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
        X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, NULL) &&
        X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) &&
        X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC, (const unsigned char *)name,
                                   -1, -1, 0) &&
        X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) && X509_set_pubkey(certificate, key) &&
        add_extensions(certificate, issuer, extensions) && X509_sign(certificate, self->key, EVP_sha256()))
        return certificate;
    X509_free(certificate);
    return NULL;
}

struct authority *authority_new(struct error *err)
{
    /* Python 3.13 verifies strictly, and wants the key usage and the key identifiers. */
    static const struct extension extensions[] = { { NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
                                                   { NID_key_usage, "critical,keyCertSign" },
                                                   { NID_subject_key_identifier, "hash" },
                                                   { 0 } };
    struct authority *self = xnew(struct authority);
    self->key = EVP_EC_gen("P-256");
    self->server_key = EVP_EC_gen("P-256");
    self->servers = SSL_CTX_new(TLS_server_method());
    if (self->key && self->server_key && self->servers)
        self->certificate = issue(self, self->key, "cellblock sandbox authority", AUTHORITY_DAYS, extensions);
    if (!self->certificate) {
        error_set(err, ERR_INTERNAL, "OpenSSL could not make a certificate authority");
        authority_destroy(&self);
        return NULL;
    }
    SSL_CTX_set_min_proto_version(self->servers, TLS1_2_VERSION);
    SSL_CTX_set_options(self->servers, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(self->servers, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(self->servers, 0);
    return self;
}

void authority_destroy(struct authority **pointer)
{
    auto_free struct authority *self = take_ptr(pointer);
    if (!self)
        return;
    SSL_CTX_free(self->servers);
    X509_free(self->certificate);
    EVP_PKEY_free(self->server_key);
    EVP_PKEY_free(self->key);
}

void authority_write(const struct authority *self, struct buffer *out)
{
    BIO *text = BIO_new(BIO_s_mem());
    if (!text || !PEM_write_bio_X509(text, self->certificate))
        abort();
    char *data = NULL;
    long size = BIO_get_mem_data(text, &data);
    buffer_append(out, data, (size_t)size);
    BIO_free(text);
}

SSL *authority_new_server(const struct authority *self, const char *host)
{
    struct address address;
    auto_free char *name = xasprintf("%s:%s", address_parse(&address, host) ? "IP" : "DNS", host);
    const struct extension extensions[] = { { NID_subject_alt_name, name },
                                            { NID_key_usage, "critical,digitalSignature" },
                                            { NID_ext_key_usage, "serverAuth" },
                                            { NID_authority_key_identifier, "keyid" },
                                            { 0 } };
    X509 *certificate = issue(self, self->server_key, "cellblock proxy", SERVER_DAYS, extensions);
    SSL *server = certificate ? SSL_new(self->servers) : NULL;
    if (server && SSL_use_cert_and_key(server, certificate, self->server_key, NULL, 1))
        SSL_set_accept_state(server);
    else
        SSL_free(take_ptr(&server));
    X509_free(certificate);
    return server;
}
