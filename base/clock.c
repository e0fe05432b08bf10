#include "base/clock.h"

#include <ctype.h>
#include <stdio.h>
#include <time.h>

static int64_t read_us(clockid_t clock)
{
    struct timespec now = { 0 };
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

uint64_t clock_monotonic_ms(void)
{
    return clock_monotonic_us() / 1000;
}

uint64_t clock_monotonic_us(void)
{
    return (uint64_t)read_us(CLOCK_MONOTONIC);
}

int64_t clock_unix_us(void)
{
    return read_us(CLOCK_REALTIME);
}

void clock_format(char out[TIMESTAMP_SIZE], int64_t unix_us)
{
    time_t seconds = unix_us / 1000000;
    struct tm parts = { 0 };
    gmtime_r(&seconds, &parts);
    size_t used = strftime(out, TIMESTAMP_SIZE, "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(out + used, TIMESTAMP_SIZE - used, ".%06dZ", (int)(unix_us % 1000000));
}

bool clock_parse(const char *text, int64_t *unix_us)
{
    struct tm parts = { 0 }, zone = { 0 };
    int64_t fraction_us = 0;
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    if (rest && *rest) {
        rest = strptime(rest, "T%H:%M:%S", &parts);
        if (rest && *rest == '.') {
            for (int64_t worth = 100000; isdigit((unsigned char)*++rest); worth /= 10)
                fraction_us += (*rest - '0') * worth;
        }
        rest = rest ? strptime(rest, "%z", &zone) : NULL;
    }
    if (!rest || *rest)
        return false;
    int day = parts.tm_mday;
    *unix_us = ((int64_t)timegm(&parts) - zone.tm_gmtoff) * 1000000 + fraction_us;
    /* timegm has made 31 February a day in March. */
    return parts.tm_mday == day;
}
