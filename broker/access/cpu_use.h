/* cpu_use.h: the CPU time that one key has used, by the day, by the month and in all. Periods are in UTC. Pure. */
#pragma once

#include <stdint.h>

enum cpu_period { CPU_PERIOD_EVER, CPU_PERIOD_DAY, CPU_PERIOD_MONTH, CPU_PERIOD_COUNT };

/* By enum cpu_period. Ends with NULL. */
extern const char *const cpu_period_names[];

/* Zeroed, it is unused. */
struct cpu_use {
    int64_t charged_at_us;
    int64_t used_us[CPU_PERIOD_COUNT]; /* In the periods that hold `charged_at_us`. */
};

void cpu_use_charge(struct cpu_use *self, int64_t cpu_us, int64_t now_us);
/* In the period that holds `now_us`. */
int64_t cpu_use_in(const struct cpu_use *self, enum cpu_period period, int64_t now_us);
/* When the period that holds `now_us` ends; INT64_MAX for CPU_PERIOD_EVER. */
int64_t cpu_period_end_us(enum cpu_period period, int64_t now_us);
