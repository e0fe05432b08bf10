/* audit_state.h: the inside of `struct audit`. For this folder only. */
#pragma once

#include "base/map.h"
#include "broker/audit/audit.h"
#include "broker/audit/chain.h"
#include "broker/store/store_job.h"

struct audit {
    uv_loop_t *loop;
    struct store *store;
    EVP_PKEY *key; /* NULL with a temporary store. */
    char *public_key_pem;

    struct retention retention;
    struct timer *retention_timer;

    struct map refusal_tallies; /* By key id, for the current window. */
    struct list refusal_tally_list;
    struct timer *refusal_timer;
};

/* A new object: the members that every record about a call has. */
json_t *audit_facts(const char *type, const struct audit_subject *subject);
/* Steals `facts`. A failure is logged. */
void audit_append(struct audit *self, json_t *facts, bool needs_room);
/* Records the refusals that were only counted, and starts a new window. */
void audit_close_refusal_window(void *audit);
