#include "broker/doors/ports/cookies.h"

#include "base/crypto.h"
#include "base/memory.h"
#include "broker/calls/port_address.h"

#include <string.h>

/* A browser lets no other host set a cookie with this prefix, and keeps one only from HTTPS. */
#define SECURE_NAME "__Host-" PORT_TOKEN_PARAMETER

/* Takes the next of the parts that semicolons divide `*rest` into. A new string, or NULL at the end. */
static char *next_part(const char **rest)
{
    const char *start = *rest + strspn(*rest, "; \t");
    size_t size = strcspn(start, ";");
    *rest = start + size;
    return size ? xmemdup(start, size) : NULL;
}

static bool is_named(const char *part, const char *name)
{
    size_t size = strlen(name);
    return strncasecmp(part, name, size) == 0 && part[size + strspn(part + size, " \t")] == '=';
}

static bool is_ours(const char *cookie)
{
    return is_named(cookie, PORT_TOKEN_PARAMETER) || is_named(cookie, SECURE_NAME);
}

bool cookies_hold_token(const char *header, const char *token)
{
    /* Every one is tried, so that a neighbour cannot lock a user out by planting another for the parent domain. */
    while (header) {
        auto_free char *cookie = next_part(&header);
        if (!cookie)
            break;
        if (is_ours(cookie) && secret_equal(strchr(cookie, '=') + 1, token))
            return true;
    }
    return false;
}

void cookies_without_token(struct buffer *out, const char *header)
{
    for (char *cookie = NULL; (cookie = next_part(&header)); free(cookie))
        if (!is_ours(cookie))
            buffer_printf(out, "%s%s", out->size ? "; " : "", cookie);
}

char *cookies_grant(const char *token, bool is_secure)
{
    return xasprintf("%s=%s; Path=/; HttpOnly; SameSite=Lax%s", is_secure ? SECURE_NAME : PORT_TOKEN_PARAMETER, token,
                     is_secure ? "; Secure" : "");
}

char *cookies_confine(const char *set_cookie)
{
    auto_free char *cookie = next_part(&set_cookie);
    if (!cookie || is_ours(cookie))
        return NULL;
    struct buffer out = { 0 };
    buffer_append_text(&out, cookie);
    for (char *attribute = NULL; (attribute = next_part(&set_cookie)); free(attribute))
        if (!is_named(attribute, "Domain"))
            buffer_printf(&out, "; %s", attribute);
    return buffer_take(&out);
}
