#include "sandbox/egress/gateway.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "sandbox/egress/request.h"
#include "sandbox/egress/rules.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>

#define SCHEME "http://"

struct gateway {
    struct upstream upstream; /* Its port is 0 if there is none. */
    struct rules *direct;
    SSL_CTX *clients;
    struct buffer roots;
    bool has_system_roots;
};

/* No message repeats the URL, which may hold a password. */
static int parse_upstream(struct upstream *out, const char *url, struct error *err)
{
    if (strncmp(url, SCHEME, strlen(SCHEME)) != 0)
        return error_set(err, ERR_INVALID, "must be http://HOST:PORT or http://USER:PASSWORD@HOST:PORT");
    const char *start = url + strlen(SCHEME), *at = strrchr(start, '@'), *authority = at ? at + 1 : start;
    size_t size = strlen(authority);
    size -= size > 0 && authority[size - 1] == '/';
    if (proxy_authority_parse(authority, size, 0, &out->destination, err) < 0)
        return error_set(err, ERR_INVALID, "must end with HOST:PORT");
    auto_buffer struct buffer credentials = { 0 }, headers = { 0 };
    if (at) {
        if (percent_decode(&credentials, start, (size_t)(at - start)) < 0 || !strchr(buffer_text(&credentials), ':'))
            return error_set(err, ERR_INVALID, "takes credentials as USER:PASSWORD, with %%25 for a percent sign");
        buffer_append_text(&headers, "Proxy-Authorization: Basic ");
        base64_encode(&headers, credentials.data, credentials.size);
        buffer_append_text(&headers, "\r\n");
    }
    out->headers = buffer_take(&headers);
    return 0;
}

static int check_upstream(const json_t *value, struct error *err)
{
    struct upstream upstream = { 0 };
    int result = parse_upstream(&upstream, json_string_value(value), err);
    free(upstream.headers);
    return result;
}

static const struct field host_field = {
    .type = FIELD_STRING, .min = 1, .max = 300, .check = rules_check_private_entry
};

const struct field gateway_fields[] = {
    { "proxy", FIELD_STRING, .max = 2000, .check = check_upstream,
      .help = "An upstream proxy for sandboxes and builds, as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT." },
    { "no_proxy", FIELD_ARRAY, .max = 256, .item = &host_field,
      .fallback = "[\"localhost\", \"127.0.0.0/8\", \"[::1]\"]",
      .help = "Names, *.names and ranges that are dialled directly, on any port." },
    { "ca_file", FIELD_STRING, .min = 1,
      .help = "More root certificates, as PEM, which sandboxes and the proxy trust beside the system's." },
    { 0 },
};

/* Only certificates are copied, since sandboxes get the text and such a file may hold a key too. */
static int add_roots(struct gateway *self, const char *path)
{
    BIO *file = BIO_new_file(path, "re"), *text = BIO_new(BIO_s_mem());
    int count = 0;
    for (X509 *root = NULL; file && (root = PEM_read_bio_X509_AUX(file, NULL, NULL, "")); count++) {
        X509_STORE_add_cert(SSL_CTX_get_cert_store(self->clients), root);
        PEM_write_bio_X509(text, root);
        X509_free(root);
    }
    bool is_whole = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error();
    char *data = NULL;
    long size = BIO_get_mem_data(text, &data);
    if (size > 0)
        buffer_append(&self->roots, data, (size_t)size);
    BIO_free(text);
    BIO_free(file);
    return is_whole && count > 0 ? 0 : -1;
}

/* A broker whose sandboxes have no network never pays for starting OpenSSL's TLS. */
static void start_tls(struct gateway *self)
{
    if (self->clients)
        return;
    self->clients = SSL_CTX_new(TLS_client_method());
    if (!self->clients || !SSL_CTX_set_min_proto_version(self->clients, TLS1_2_VERSION))
        abort();
    SSL_CTX_set_verify(self->clients, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_options(self->clients, SSL_OP_NO_RENEGOTIATION);
}

static int configure(struct gateway *self, const json_t *settings, struct error *err)
{
    const char *proxy = json_get_text(settings, "proxy"), *ca_file = json_get_text(settings, "ca_file");
    if (proxy && parse_upstream(&self->upstream, proxy, err) < 0)
        return error_wrap(err, "egress.proxy");
    if (!ca_file)
        return 0;
    if (access(ca_file, R_OK) < 0)
        return error_set(err, ERR_INVALID, "egress.ca_file: %s: %s", ca_file, strerror(errno));
    start_tls(self);
    if (add_roots(self, ca_file) < 0)
        return error_set(err, ERR_INVALID, "egress.ca_file: %s is not a file of PEM certificates", ca_file);
    return 0;
}

struct gateway *gateway_new(const json_t *settings, struct error *err)
{
    struct gateway *self = xnew(struct gateway);
    json_auto_t *direct = json_pack("{sO*}", "allow", json_object_get(settings, "no_proxy"));
    self->direct = rules_new(direct);
    if (configure(self, settings, err) < 0)
        gateway_destroy(&self);
    return self;
}

void gateway_destroy(struct gateway **pointer)
{
    auto_free struct gateway *self = take_ptr(pointer);
    if (!self)
        return;
    free(self->upstream.headers);
    rules_destroy(&self->direct);
    SSL_CTX_free(self->clients);
    buffer_free(&self->roots);
}

const struct upstream *gateway_upstream_for(const struct gateway *self, const char *host)
{
    return self->upstream.destination.port && !rules_name_host(self->direct, host) ? &self->upstream : NULL;
}

/* A machine without roots trusts no server, and each refusal says so. */
void gateway_load_roots(struct gateway *self)
{
    if (self->has_system_roots)
        return;
    self->has_system_roots = true;
    start_tls(self);
    const char *chosen = getenv(X509_get_default_cert_file_env());
    add_roots(self, chosen ? chosen : X509_get_default_cert_file());
}

const char *gateway_roots(struct gateway *self)
{
    gateway_load_roots(self);
    return buffer_text(&self->roots);
}

SSL *gateway_new_client(struct gateway *self, const char *host)
{
    gateway_load_roots(self);
    SSL *client = SSL_new(self->clients);
    struct address address;
    if (!client || !(address_parse(&address, host) ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(client), host)
                                                   : X509_VERIFY_PARAM_set1_host(SSL_get0_param(client), host, 0) &&
                                                         SSL_set_tlsext_host_name(client, host)))
        abort();
    SSL_set_hostflags(client, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    SSL_set_connect_state(client);
    return client;
}
