#include "broker/ops/files/range.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* -1 if there is none. One that overflows lies past any file's end all the same. */
static int64_t take_number(char **text)
{
    return isdigit((unsigned char)**text) ? strtoll(*text, text, 10) : -1;
}

bool byte_range_parse(struct byte_range *out, const char *header, int64_t file_size)
{
    static const char unit[] = "bytes=";
    if (strncasecmp(header, unit, strlen(unit)) != 0)
        return false;
    char *rest = (char *)header + strlen(unit);
    int64_t first = take_number(&rest);
    if (*rest++ != '-')
        return false;
    int64_t last = take_number(&rest);
    if (*rest || (last < 0 ? first < 0 : last < first) || (first < 0 && file_size == 0))
        return false;
    int64_t start = first >= 0 ? first : last < file_size ? file_size - last : 0;
    int64_t end = first >= 0 && last >= 0 && last < file_size ? last + 1 : file_size;
    *out = (struct byte_range){ start, start < end ? end - start : 0 };
    return true;
}
