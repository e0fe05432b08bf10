#include "broker/doors/piston/version_range.h"

#include "base/memory.h"

#include <ctype.h>
#include <string.h>

enum { PARTS = 3 };

struct version {
    unsigned long parts[PARTS];
    size_t count; /* Those before the first wildcard; the rest are zero. */
};

/* Moves `*text` past what it read. */
static bool read_version(const char **text, struct version *out)
{
    *out = (struct version){ 0 };
    const char *at = *text + strspn(*text, " v");
    for (size_t i = 0; i < PARTS; i++) {
        char *end = (char *)at + 1;
        if (isdigit((unsigned char)*at)) {
            unsigned long part = strtoul(at, &end, 10);
            if (out->count == i)
                out->parts[out->count++] = part;
        } else if (!*at || !strchr("xX*", *at)) {
            return false;
        }
        *text = end;
        if (*end != '.')
            break;
        at = end + 1;
    }
    return true;
}

static int compare(const struct version *a, const struct version *b, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (a->parts[i] != b->parts[i])
            return a->parts[i] < b->parts[i] ? -1 : 1;
    return 0;
}

/* How many leading parts ^ and ~ hold fixed. */
static size_t fixed_parts(char sign, const struct version *bound)
{
    size_t count = sign == '~' ? 2 : 1;
    while (sign == '^' && count < PARTS && bound->parts[count - 1] == 0)
        count++;
    return count < bound->count ? count : bound->count;
}

/* Reads one comparison, which ends at a space, a bar or the end. Returns false if it is malformed. */
static bool read_comparison(const char **text, const struct version *version, bool *holds)
{
    const char *signs = *text;
    size_t sign_count = strspn(signs, "<>=^~");
    *text += sign_count;
    struct version bound, upper;
    if (sign_count > 2 || !read_version(text, &bound))
        return false;
    int order = compare(version, &bound, bound.count);
    if (sign_count == 0 && strncmp(*text, " - ", 3) == 0) {
        *text += 3;
        if (!read_version(text, &upper))
            return false;
        *holds = order >= 0 && compare(version, &upper, upper.count) <= 0;
    } else if (signs[0] == '^' || signs[0] == '~') {
        *holds = order >= 0 && compare(version, &bound, fixed_parts(signs[0], &bound)) == 0;
    } else {
        int wanted = order < 0 ? '<' : order > 0 ? '>' : '=';
        *holds = sign_count == 0 ? order == 0 : memchr(signs, wanted, sign_count) != NULL;
    }
    return !**text || **text == ' ' || **text == '|';
}

bool version_in_range(const char *version, const char *range)
{
    struct version parsed;
    (void)read_version(&version, &parsed);
    bool any = false, all = true;
    while (*(range += strspn(range, " "))) {
        bool holds = false;
        if (strncmp(range, "||", 2) == 0) {
            any |= all;
            all = true;
            range += 2;
        } else if (read_comparison(&range, &parsed, &holds)) {
            all &= holds;
        } else {
            return false;
        }
    }
    return any || all;
}

char *version_as_semver(const char *version)
{
    struct version parsed;
    (void)read_version(&version, &parsed);
    return xasprintf("%lu.%lu.%lu", parsed.parts[0], parsed.parts[1], parsed.parts[2]);
}
