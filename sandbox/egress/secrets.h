/* secrets.h: values that code uses without seeing them. It holds a placeholder, which the proxy exchanges in request
 * headers for the secret's own hosts. Pure. A `list` is an array that SECRETS_FIELD has checked, or NULL.
 * An entry whose value was taken out is inert. */
#pragma once

#include "base/buffer.h"
#include "base/schema.h"
#include "sandbox/egress/address.h"

#define SECRETS_FIELD                                                                                                  \
    {                                                                                                                  \
        .name = "secrets", .type = FIELD_ARRAY, .max = 32, .item = &secret_field, .check = secrets_check_names,        \
        .internal = true, .help = "Values that code can send to certain hosts, and cannot read."                       \
    }

struct secrets;

/* An entry, and one without its value. */
extern const struct field secret_field, shown_secret_field;
int secrets_check_names(const json_t *list, struct error *err);

/* ERR_FORBIDDEN if a secret names a host that `network` (may be NULL) does not allow. */
MUST_USE int secrets_check_hosts(const json_t *list, const json_t *network, struct error *err);
/* A new list: all of `own`, and those of `base` that have other names. */
json_t *secrets_merge(const json_t *base, const json_t *own);
/* A new list that is fit to show: it has no values. */
json_t *secrets_without_values(const json_t *list);
/* A new object of the placeholders. Each follows from its name alone, so one that code has kept works in any sandbox
 * that has a secret of that name. */
json_t *secrets_environment(const json_t *list);

/* Those that are meant for `destination`, or NULL if none is. */
struct secrets *secrets_for(const json_t *list, const struct destination *destination);
void secrets_destroy(struct secrets **self);
/* Appends a header's value with its placeholders exchanged, those inside Basic credentials too. Returns whether there
 * was one. It stops early once `out` is larger than `most`. `self` may be NULL. */
bool secrets_fill(const struct secrets *self, const char *header, const char *value, struct buffer *out, size_t most);
/* Appends the header lines of those that are `always` sent, and says whether there was one. */
bool secrets_add_own_headers(const struct secrets *self, struct buffer *out);
/* Whether one of those lines replaces this header. */
bool secrets_own_header(const struct secrets *self, const char *header);
