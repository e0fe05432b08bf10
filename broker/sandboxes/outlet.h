/* outlet.h: a running sandbox's way out: its proxy, and the certificates that its programs trust. Loop thread only. */
#pragma once

#include "broker/sandboxes/record.h"

struct outlet;
struct sandbox;

/* A new list of the secrets that a sandbox's proxy uses: its own, and its profile's of other names. */
json_t *outlet_secrets(const struct sandbox_record *record, const struct profile *profile);
/* Whether its programs must trust more than the system's root certificates. */
bool outlet_needs_bundle(const struct sandbox_record *record, const struct profile *profile);

struct outlet_events {
    /* At most once, and never inside outlet_new. Until then, no program may start. */
    void (*opened)(void *arg, const struct error *err);
    void (*refused)(void *arg, const char *notice);
};

/* For a sandbox that has a network, and a jail that need not be ready. */
struct outlet *outlet_new(struct sandbox *sandbox, const struct outlet_events *events, void *arg, struct error *err);
/* Before the jail. Safe on NULL. */
void outlet_destroy(struct outlet **self);
