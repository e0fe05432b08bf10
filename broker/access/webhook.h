/* webhook.h: tells an operator's service that a call waits for approval. Loop thread only. */
#pragma once

#include "base/schema.h"

#include <uv.h>

struct announcement;
struct webhook;

/* The setting access.approval_webhook. */
extern const struct field webhook_fields[];

struct webhook *webhook_new(uv_loop_t *loop);
/* Cancel its announcements first. */
void webhook_destroy(struct webhook **self);
/* Copies `settings`; NULL turns it off. */
void webhook_configure(struct webhook *self, const json_t *settings);

/* Posts `event` from the next turn of the loop on, and again a few times after a failure, which is logged.
 * Returns NULL if there is no webhook. */
struct announcement *webhook_announce(struct webhook *self, const json_t *event);
/* Needed for each announcement, sent or not. Safe on NULL. */
void announcement_cancel(struct announcement **self);
