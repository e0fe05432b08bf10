#include "broker/calls/credentials.h"

#include "base/encoding.h"
#include "base/json.h"
#include "broker/access/access.h"
#include "broker/access/sessions.h"
#include "broker/audit/audit.h"
#include "broker/sandboxes/ports.h"
#include "broker/sandboxes/registry.h"
#include "sandbox/wire/spec.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

_Static_assert(PASS_ID_SIZE >= SANDBOX_ID_SIZE, "a pass holds a sandbox's id");

struct principal *credentials_check_key(struct broker *broker, const char *door, const char *key, struct error *err)
{
    struct principal *principal = sessions_authenticate(broker->sessions, key, err);
    if (principal)
        return principal_ref(principal);
    audit_refusal(broker->audit, &(struct audit_subject){ .door = door }, err);
    return NULL;
}

struct principal *credentials_reject(struct broker *broker, const char *door, const char *message, struct error *err)
{
    error_set(err, ERR_UNAUTHENTICATED, "%s", message);
    audit_refusal(broker->audit, &(struct audit_subject){ .door = door }, err);
    return NULL;
}

static const struct sandbox *find_proven(const struct registry *registry, const struct sandbox_claim *claim)
{
    const struct sandbox *sandbox = NULL;
    while ((sandbox = registry_next(registry, sandbox))) {
        /* Each try costs a hash, and sleepers are many: only those that E2B's door made are tried. */
        bool is_tried = sandbox->state != SANDBOX_SLEEPING || strcmp(sandbox->record.home, SANDBOX_HOME) == 0;
        if (is_tried && claim->proves(claim->arg, sandbox->record.access_token))
            break;
    }
    return sandbox;
}

struct principal *credentials_check_claim(struct broker *broker, const char *door, const struct sandbox_claim *claim,
                                          struct sandbox_pass *pass, struct error *err)
{
    const struct sandbox *sandbox =
        claim->sandbox_id ? registry_find(broker->registry, claim->sandbox_id) : find_proven(broker->registry, claim);
    if (claim->sandbox_id ? sandbox && !claim->proves(claim->arg, sandbox->record.access_token) : !sandbox)
        return credentials_reject(broker, door, claim->otherwise, err);
    if (sandbox && (!sandbox_is_paused(sandbox) || sandbox->record.resumes_on_use)) {
        snprintf(pass->sandbox_id, sizeof pass->sandbox_id, "%s", sandbox->id);
        pass->home = sandbox->record.home;
        return principal_ref(sandbox->owner);
    }
    if (sandbox)
        error_set_code(err, ERR_GONE, "sandbox_paused", "the sandbox is paused");
    else
        error_set(err, ERR_GONE, "the sandbox is not running");
    return NULL;
}

struct principal *credentials_check_port(struct broker *broker, const char *door, const struct sandbox_claim *claim,
                                         uint16_t port, struct sandbox_pass *pass, struct error *err)
{
    const struct sandbox *sandbox = registry_find(broker->registry, claim->sandbox_id);
    if (!sandbox) {
        error_set_code(err, ERR_GONE, "sandbox_ended", "the sandbox has ended, or there never was one of this id");
        return NULL;
    }
    const char *token = json_get_text(ports_find(sandbox, port), "token"), *own = sandbox->record.access_token;
    pass->port_is_exposed = token;
    pass->is_anonymous = ports_is_public(sandbox, port);
    pass->shown_token = token && claim->proves(claim->arg, token) ? token : claim->proves(claim->arg, own) ? own : "";
    if (pass->is_anonymous || *pass->shown_token)
        return principal_ref(sandbox->owner);
    return credentials_reject(broker, door, claim->otherwise, err);
}

bool credentials_have_lapsed(const struct broker *broker, const struct sandbox_pass *pass)
{
    return !registry_find(broker->registry, pass->sandbox_id);
}

void credentials_sign_link(char out[SHA256_HEX_SIZE], const char *token, const struct link_terms *terms)
{
    auto_buffer struct buffer text = { 0 }, hex = { 0 };
    const char *const parts[] = { "link 1", terms->expires, terms->format, terms->path, terms->name };
    /* With their NULs, so that no byte can move from one to the next. */
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        buffer_append(&text, parts[i], strlen(parts[i]) + 1);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!HMAC(EVP_sha256(), token, (int)strlen(token), (unsigned char *)text.data, text.size, digest, NULL))
        abort();
    hex_encode(&hex, digest, sizeof digest);
    memcpy(out, hex.data, SHA256_HEX_SIZE);
}
