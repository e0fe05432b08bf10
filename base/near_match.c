#include "base/near_match.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define MAX_LENGTH 64

static bool within_edits(const char *a, const char *b, int edits)
{
    while (*a && tolower((unsigned char)*a) == tolower((unsigned char)*b))
        a++, b++;
    if (!*a && !*b)
        return true;
    if (edits-- == 0)
        return false;
    bool swapped = *a && *b && a[0] == b[1] && a[1] == b[0];
    return (*a && within_edits(a + 1, b, edits)) || (*b && within_edits(a, b + 1, edits)) ||
           (*a && *b && within_edits(a + 1, b + 1, edits)) || (swapped && within_edits(a + 2, b + 2, edits));
}

bool near_match(const char *typed, const char *name)
{
    size_t length = strnlen(typed, MAX_LENGTH);
    if (length == 0 || length == MAX_LENGTH)
        return false;
    return (length >= 3 && strncasecmp(typed, name, length) == 0) || within_edits(typed, name, length > 4 ? 2 : 1);
}
