/* clock.h: the time, for deadlines and for people. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TIMESTAMP_SIZE 32

uint64_t clock_monotonic_ms(void);
uint64_t clock_monotonic_us(void);
/* Microseconds since 1970. */
int64_t clock_unix_us(void);
/* RFC 3339 in UTC with six decimals: 2026-01-31T12:00:00.000000Z. */
void clock_format(char out[TIMESTAMP_SIZE], int64_t unix_us);
/* Reads an RFC 3339 time, or a date alone, which is its midnight in UTC. Returns false if `text` is neither. */
bool clock_parse(const char *text, int64_t *unix_us);
