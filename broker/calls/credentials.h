/* credentials.h: from what a client shows to the principal that its calls are made for. It is all that a door may ask
 * without a call. A refusal of the kind ERR_UNAUTHENTICATED is audited under `door`. Loop thread only. */
#pragma once

#include "base/crypto.h"
#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define PASS_ID_SIZE 64
#define LINKS_PREFIX "/links"

struct broker;
struct principal;

/* What a sandbox's own token gives: its owner's rights, on that sandbox alone. The door must keep to it. */
struct sandbox_pass {
    char sandbox_id[PASS_ID_SIZE];
    const char *home; /* A literal. */
    /* Of credentials_check_port, which gives no more than that port. */
    bool port_is_exposed, is_anonymous;
    const char *shown_token; /* Valid in this turn of the loop. Empty if the client showed none. */
};

struct sandbox_claim {
    const char *sandbox_id; /* NULL tries every sandbox. */
    /* Whether the client has shown that it holds `token`. It must compare in constant time. */
    bool (*proves)(const void *arg, const char *token);
    const void *arg;
    const char *otherwise; /* The message if it has not. */
};

/* These return a new reference, or NULL. `key` may be NULL. */
struct principal *credentials_check_key(struct broker *broker, const char *door, const char *key, struct error *err);
/* Fails with ERR_GONE if the named sandbox takes no calls, with the code `sandbox_paused` if that is why. */
struct principal *credentials_check_claim(struct broker *broker, const char *door, const struct sandbox_claim *claim,
                                          struct sandbox_pass *pass, struct error *err);
/* For a request to a port of the claim's sandbox, which must be public unless the claim proves the port's token or the
 * sandbox's own. */
struct principal *credentials_check_port(struct broker *broker, const char *door, const struct sandbox_claim *claim,
                                         uint16_t port, struct sandbox_pass *pass, struct error *err);
/* For credentials that the door has found wanting by itself. Fills `err`, and returns NULL. */
struct principal *credentials_reject(struct broker *broker, const char *door, const char *message, struct error *err);

/* Whether its sandbox has ended since. */
bool credentials_have_lapsed(const struct broker *broker, const struct sandbox_pass *pass);

/* What a download link allows. */
struct link_terms {
    const char *path;
    const char *name;    /* The URL's last part, under which some programs save it. */
    const char *format;  /* Of a folder's archive; empty for a file. */
    const char *expires; /* In seconds since 1970. */
};

/* `token` is the sandbox's own. */
void credentials_sign_link(char out[SHA256_HEX_SIZE], const char *token, const struct link_terms *terms);
