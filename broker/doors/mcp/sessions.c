#include "broker/doors/mcp/sessions.h"

#include "base/crypto.h"
#include "base/memory.h"

#include <string.h>

#define RANDOM_DIGITS 24

static void add_check_digits(char id[SESSION_ID_SIZE], const char *key_id)
{
    auto_free char *seed = xasprintf("%.*s %s", RANDOM_DIGITS, id, key_id);
    char digest[SHA256_HEX_SIZE];
    sha256_hex(digest, seed, strlen(seed));
    memcpy(id + RANDOM_DIGITS, digest, SESSION_ID_SIZE - 1 - RANDOM_DIGITS);
}

void session_make_id(char out[SESSION_ID_SIZE], const char *key_id)
{
    random_hex(out, SESSION_ID_SIZE);
    add_check_digits(out, key_id);
}

bool session_is_open(const struct sessions *self, const char *id, const char *key_id)
{
    if (strlen(id) != SESSION_ID_SIZE - 1)
        return false;
    for (size_t i = 0; i < ENDED_SESSIONS_KEPT; i++)
        if (strcmp(self->ended[i], id) == 0)
            return false;
    char expected[SESSION_ID_SIZE];
    memcpy(expected, id, sizeof expected);
    add_check_digits(expected, key_id);
    return strcmp(expected, id) == 0;
}

void session_end(struct sessions *self, const char *id)
{
    memcpy(self->ended[self->ended_count++ % ENDED_SESSIONS_KEPT], id, SESSION_ID_SIZE);
}
