#include "broker/doors/e2b/credentials.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/encoding.h"
#include "base/memory.h"
#include "broker/sandboxes/registry.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

#define ONLY_USER "user"
#define MAX_EXPIRY_DIGITS 20

static struct sandbox *if_running(struct sandbox *sandbox, struct error *err)
{
    if (sandbox && sandbox->state == SANDBOX_RUNNING)
        return sandbox;
    /* The SDKs look for "was not found". */
    error_set(err, ERR_GONE, "The sandbox was not found%s",
              sandbox && sandbox->state == SANDBOX_PAUSED ? " running: it is paused, and connect() resumes it" : "");
    return NULL;
}

static bool header_holds(const struct http_request *request, const char *name, const char *token)
{
    const char *value = http_header(request, name);
    return value && secret_equal(value, token);
}

struct sandbox *credentials_check_token(struct broker *broker, const struct http_request *request, struct error *err)
{
    const char *sandbox_id = http_header(request, "E2b-Sandbox-Id");
    if (!sandbox_id) {
        error_set(err, ERR_UNAUTHENTICATED, "the request has no E2b-Sandbox-Id header");
        return NULL;
    }
    struct sandbox *sandbox = registry_find(broker->registry, sandbox_id);
    if (sandbox && !header_holds(request, "X-Access-Token", sandbox->record.access_token) &&
        !header_holds(request, "E2B-Traffic-Access-Token", sandbox->record.access_token)) {
        error_set(err, ERR_UNAUTHENTICATED, "the sandbox's access token is missing or wrong");
        return NULL;
    }
    return if_running(sandbox, err);
}

static void hash_free(EVP_MD_CTX **hash)
{
    EVP_MD_CTX_free(*hash);
}

#define auto_hash __attribute__((cleanup(hash_free)))

/* `lead` holds what comes before the token. */
static bool signed_by(const struct sandbox *sandbox, const EVP_MD_CTX *lead, const char *expiry, const char *signature)
{
    auto_free char *rest = xasprintf("%s%s%s", sandbox->record.access_token, expiry ? ":" : "", expiry ? expiry : "");
    auto_hash EVP_MD_CTX *hash = EVP_MD_CTX_new();
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!hash || !EVP_MD_CTX_copy_ex(hash, lead) || !EVP_DigestUpdate(hash, rest, strlen(rest)) ||
        !EVP_DigestFinal_ex(hash, digest, NULL))
        return false;
    auto_buffer struct buffer expected = { 0 };
    buffer_append_text(&expected, "v1_");
    base64_encode(&expected, digest, sizeof digest);
    buffer_resize(&expected, strcspn(expected.data, "="));
    return secret_equal(signature, expected.data);
}

/* A signed URL does not name its sandbox, so each one's token is tried. Anyone may send one, so the parts whose length
 * the sender chooses are hashed only once. */
static struct sandbox *find_signer(struct broker *broker, const struct http_request *request, const char *expiry)
{
    const char *path = http_query(request, "path"), *user = http_query(request, "username");
    auto_free char *text =
        xasprintf("%s:%s:%s:", path ? path : "", http_method_is(request, "GET") ? "read" : "write", user ? user : "");
    auto_hash EVP_MD_CTX *lead = EVP_MD_CTX_new();
    if ((expiry && strlen(expiry) > MAX_EXPIRY_DIGITS) || !lead || !EVP_DigestInit_ex(lead, EVP_sha256(), NULL) ||
        !EVP_DigestUpdate(lead, text, strlen(text)))
        return NULL;
    const char *signature = http_query(request, "signature");
    for (struct sandbox *sandbox = NULL; (sandbox = registry_next(broker->registry, sandbox));)
        if (signed_by(sandbox, lead, expiry, signature))
            return sandbox;
    return NULL;
}

struct sandbox *credentials_check_signature(struct broker *broker, const struct http_request *request,
                                            struct error *err)
{
    const char *expiry = http_query(request, "signature_expiration");
    struct sandbox *sandbox = find_signer(broker, request, expiry);
    if (sandbox && (!expiry || strtoll(expiry, NULL, 10) >= clock_unix_us() / 1000000))
        return if_running(sandbox, err);
    error_set(err, ERR_UNAUTHENTICATED, "%s",
              sandbox ? "signature is already expired" : "invalid signature, or its sandbox has ended");
    return NULL;
}

int credentials_check_user(const struct http_request *request, struct error *err)
{
    static const char scheme[] = "Basic ";
    const char *user = http_query(request, "username"), *header = http_header(request, "Authorization");
    auto_buffer struct buffer pair = { 0 };
    if (header && strncmp(header, scheme, strlen(scheme)) == 0 &&
        base64_decode(&pair, header + strlen(scheme), strlen(header + strlen(scheme))) == 0 && pair.size > 0) {
        buffer_resize(&pair, strcspn(pair.data, ":"));
        user = pair.data;
    }
    if (user && *user && strcmp(user, ONLY_USER) != 0)
        return error_set(err, ERR_INVALID,
                         "cellblock has no user \"%.64s\": all runs as \"" ONLY_USER "\", never as root", user);
    return 0;
}
