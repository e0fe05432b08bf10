#include "broker/access/cpu_use.h"

#include <stddef.h>
#include <time.h>

const char *const cpu_period_names[] = { "ever", "day", "month", NULL };

int64_t cpu_period_end_us(enum cpu_period period, int64_t now_us)
{
    if (period == CPU_PERIOD_EVER)
        return INT64_MAX;
    time_t seconds = now_us / 1000000;
    struct tm now = { 0 };
    gmtime_r(&seconds, &now);
    struct tm next = { .tm_year = now.tm_year,
                       .tm_mon = now.tm_mon + (period == CPU_PERIOD_MONTH),
                       .tm_mday = period == CPU_PERIOD_DAY ? now.tm_mday + 1 : 1 };
    return (int64_t)timegm(&next) * 1000000;
}

int64_t cpu_use_in(const struct cpu_use *self, enum cpu_period period, int64_t now_us)
{
    return now_us < cpu_period_end_us(period, self->charged_at_us) ? self->used_us[period] : 0;
}

void cpu_use_charge(struct cpu_use *self, int64_t cpu_us, int64_t now_us)
{
    for (enum cpu_period period = 0; period < CPU_PERIOD_COUNT; period++)
        self->used_us[period] = cpu_use_in(self, period, now_us) + cpu_us;
    self->charged_at_us = now_us;
}
