/* notices.h: what a reply tells its reader besides the result. Each notice is a sentence for a person or a model, and
 * a code for programs. Sentences may change; codes are published and may not. */
#pragma once

#include "base/cleanup.h"

#include <jansson.h>
#include <stdbool.h>

enum notice_code {
#define NOTICE(constant, name, sender, meaning) NOTICE_##constant,
#include "base/notice_codes.h"
#undef NOTICE
};

struct notice {
    enum notice_code code;
    json_t *sentence;
    bool retold; /* It was first meant for a reply that nobody read. */
};

/* Zeroed, it is empty. */
struct notices {
    struct notice *items;
    size_t count;
};

#define auto_notices __attribute__((cleanup(notices_free)))

PRINTF_LIKE(3, 4) void notices_add(struct notices *self, enum notice_code code, const char *format, ...);
/* Steals the sentence. */
void notices_append(struct notices *self, struct notice notice);
/* The same, for a list that waits for a reply: a repeat is dropped. */
void notices_append_once(struct notices *self, struct notice notice);
void notices_drop_oldest(struct notices *self);
void notices_extend(struct notices *self, const struct notices *more);
/* Extends `self`, and empties `more`. */
void notices_move(struct notices *self, struct notices *more);
/* Leaves it empty. */
void notices_free(struct notices *self);

/* Takes a kernel's untrusted array of [code, sentence], up to a limit on their number and length. A code that is not
 * one of a kernel's becomes kernel_message. Returns whether a sentence was cut. */
bool notices_add_from_kernel(struct notices *self, const json_t *pairs);

/* Sets `notices` and `notice_codes`, and returns `reply`. */
json_t *notices_put(const struct notices *self, json_t *reply);
/* For those who read a reply: whether its notice at `index` has this code. */
bool notice_is(const json_t *reply, size_t index, enum notice_code code);
