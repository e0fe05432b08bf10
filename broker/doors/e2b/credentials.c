#include "broker/doors/e2b/credentials.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/e2b/planes.h"
#include "broker/http/basic_auth.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

#define ONLY_USER "user"
#define MAX_EXPIRY_DIGITS 20

static bool header_holds(const struct http_request *request, const char *name, const char *token)
{
    const char *value = http_header(request, name);
    return value && secret_equal(value, token);
}

static bool has_token(const void *request, const char *token)
{
    return header_holds(request, "X-Access-Token", token) || header_holds(request, "E2B-Traffic-Access-Token", token);
}

static struct principal *check_token(struct visit *visit, struct error *err)
{
    struct sandbox_claim claim = { http_header(visit->request, "E2b-Sandbox-Id"), has_token, visit->request,
                                   "the sandbox's access token is missing or wrong" };
    if (!claim.sandbox_id)
        return credentials_reject(visit->chain.broker, visit->door->name, "the request has no E2b-Sandbox-Id header",
                                  err);
    return credentials_check_claim(visit->chain.broker, visit->door->name, &claim, &visit->pass, err);
}

static void hash_free(EVP_MD_CTX **hash)
{
    EVP_MD_CTX_free(*hash);
}

#define auto_hash __attribute__((cleanup(hash_free)))

struct signed_url {
    const EVP_MD_CTX *lead; /* Holds what comes before the token. */
    const char *expiry, *signature;
};

static bool is_signed_with(const void *arg, const char *token)
{
    const struct signed_url *url = arg;
    auto_free char *rest = xasprintf("%s%s%s", token, url->expiry ? ":" : "", url->expiry ? url->expiry : "");
    auto_hash EVP_MD_CTX *hash = EVP_MD_CTX_new();
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!hash || !EVP_MD_CTX_copy_ex(hash, url->lead) || !EVP_DigestUpdate(hash, rest, strlen(rest)) ||
        !EVP_DigestFinal_ex(hash, digest, NULL))
        return false;
    auto_buffer struct buffer expected = { 0 };
    buffer_append_text(&expected, "v1_");
    base64_encode(&expected, digest, sizeof digest);
    buffer_resize(&expected, strcspn(expected.data, "="));
    return secret_equal(url->signature, expected.data);
}

/* A signed URL does not name its sandbox, so each one's token is tried. Anyone may send one, so the parts whose length
 * the sender chooses are hashed only once. */
static struct principal *check_signature(struct visit *visit, struct error *err)
{
    const struct http_request *request = visit->request;
    struct broker *broker = visit->chain.broker;
    const char *path = http_query(request, "path"), *user = http_query(request, "username");
    auto_free char *text =
        xasprintf("%s:%s:%s:", path ? path : "", http_method_is(request, "GET") ? "read" : "write", user ? user : "");
    auto_hash EVP_MD_CTX *lead = EVP_MD_CTX_new();
    struct signed_url url = { lead, http_query(request, "signature_expiration"), http_query(request, "signature") };
    struct sandbox_claim claim = { NULL, is_signed_with, &url, "invalid signature, or its sandbox has ended" };
    if ((url.expiry && strlen(url.expiry) > MAX_EXPIRY_DIGITS) || !lead ||
        !EVP_DigestInit_ex(lead, EVP_sha256(), NULL) || !EVP_DigestUpdate(lead, text, strlen(text)))
        return credentials_reject(broker, visit->door->name, claim.otherwise, err);
    if (url.expiry && strtoll(url.expiry, NULL, 10) < clock_unix_us() / 1000000)
        return credentials_reject(broker, visit->door->name, "signature is already expired", err);
    return credentials_check_claim(broker, visit->door->name, &claim, &visit->pass, err);
}

static int check_user(const struct http_request *request, struct error *err)
{
    auto_buffer struct buffer name = { 0 };
    const char *user =
        basic_auth_read(http_header(request, "Authorization"), &name) ? name.data : http_query(request, "username");
    if (user && *user && strcmp(user, ONLY_USER) != 0)
        return error_set(err, ERR_INVALID,
                         "cellblock has no user \"%.64s\": all runs as \"" ONLY_USER "\", never as root", user);
    return 0;
}

bool e2b_admit(struct visit *visit)
{
    if (visit->route->kind == PLANE_CONTROL) {
        visit->chain.scope = json_incref(visit->params);
        return visit_authenticate(visit, http_api_key(visit->request));
    }
    struct error err;
    bool is_signed = visit->route->kind == PLANE_FILES && http_query(visit->request, "signature");
    visit->chain.principal = is_signed ? check_signature(visit, &err) : check_token(visit, &err);
    if (!visit->chain.principal || check_user(visit->request, &err) < 0) {
        visit_refuse(visit, &err);
        return false;
    }
    visit->chain.scope = json_pack("{ss}", "sandbox_id", visit->pass.sandbox_id);
    return true;
}
