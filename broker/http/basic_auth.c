#include "broker/http/basic_auth.h"

#include "base/encoding.h"

#include <string.h>
#include <strings.h>

#define SCHEME "Basic "

const char *basic_auth_read(const char *header, struct buffer *user)
{
    if (!header || strncasecmp(header, SCHEME, strlen(SCHEME)) != 0)
        return NULL;
    const char *encoded = header + strlen(SCHEME);
    if (base64_decode(user, encoded, strlen(encoded)) < 0 || user->size == 0)
        return NULL;
    char *colon = strchr(user->data, ':');
    if (!colon)
        return "";
    *colon = '\0';
    return colon + 1;
}
