#include "broker/calls/retries.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/map.h"
#include "base/memory.h"

#include <string.h>

#define MAX_KEY_BYTES 255
#define MAX_REMEMBERED 100000
#define KEEP_MS (24 * 3600 * 1000)

struct retry {
    struct retries *owner;
    char name[SHA256_HEX_SIZE], fingerprint[SHA256_HEX_SIZE];
    struct list waiters;
    struct list settled_link, kept_link;
    uint64_t settled_ms;   /* 0 while the first call runs. */
    struct answer *answer; /* NULL once dropped. */
    size_t answer_bytes;
};

struct retries {
    struct map by_name;
    struct list settled, kept; /* Oldest first. */
    size_t kept_bytes, max_kept_bytes;
};

struct retries *retries_new(size_t max_reply_bytes)
{
    struct retries *self = xnew(struct retries);
    self->max_kept_bytes = max_reply_bytes;
    list_init(&self->settled);
    list_init(&self->kept);
    return self;
}

static void drop_answer(struct retry *retry)
{
    list_remove(&retry->kept_link);
    if (retry->answer) {
        retry->owner->kept_bytes -= retry->answer_bytes;
        json_decref(retry->answer->reply);
        free(take_ptr(&retry->answer));
    }
}

static void retry_free(void *pointer)
{
    struct retry *retry = pointer;
    drop_answer(retry);
    list_remove(&retry->settled_link);
    free(retry);
}

void retries_destroy(struct retries **self)
{
    if (*self)
        map_free(&(*self)->by_name, retry_free);
    free(take_ptr(self));
}

static void forget(struct retry *retry)
{
    retry_free(map_remove(&retry->owner->by_name, retry->name));
}

static void forget_old(struct retries *self)
{
    uint64_t now_ms = clock_monotonic_ms();
    list_each (retry, &self->settled, struct retry, settled_link) {
        if (now_ms - retry->settled_ms < KEEP_MS && self->by_name.count < MAX_REMEMBERED)
            break;
        forget(retry);
    }
}

static void hash_pair(char out[SHA256_HEX_SIZE], const char *first, const json_t *second)
{
    auto_buffer struct buffer text = { 0 };
    buffer_printf(&text, "%s\n", first);
    json_append(&text, second, JSON_SORT_KEYS);
    sha256_hex(out, text.data, text.size);
}

static void answer_again(struct retry *retry, const char *fingerprint, struct retry_waiter *waiter)
{
    struct answer refusal = { 0 };
    if (strcmp(retry->fingerprint, fingerprint) != 0) {
        error_set_code(&refusal.error, ERR_CONFLICT, "idempotency_mismatch",
                       "this Idempotency-Key was already used for a different request");
    } else if (!retry->settled_ms) {
        list_append(&retry->waiters, &waiter->link);
        return;
    } else if (!retry->answer) {
        error_set_code(&refusal.error, ERR_GONE, "reply_expired",
                       "the request with this Idempotency-Key has already run, and its reply is no longer kept");
    }
    waiter->answered(waiter, answer_error(&refusal) ? &refusal : retry->answer);
}

struct retry *retries_enter(struct retries *self, const struct retry_request *request, struct retry_waiter *waiter)
{
    size_t length = strlen(request->idempotency_key);
    if (length == 0 || length > MAX_KEY_BYTES) {
        struct answer refusal = { 0 };
        error_set(&refusal.error, ERR_INVALID, "an Idempotency-Key must have 1 to %d bytes", MAX_KEY_BYTES);
        waiter->answered(waiter, &refusal);
        return NULL;
    }
    forget_old(self);
    struct retry fresh = { .owner = self };
    json_auto_t *key = json_text(request->idempotency_key);
    hash_pair(fresh.name, request->key_id, key);
    hash_pair(fresh.fingerprint, request->operation, request->args);
    struct retry *retry = map_get(&self->by_name, fresh.name);
    if (retry) {
        answer_again(retry, fresh.fingerprint, waiter);
        return NULL;
    }
    retry = xnew(struct retry);
    *retry = fresh;
    list_init(&retry->waiters);
    list_init(&retry->settled_link);
    list_init(&retry->kept_link);
    map_put(&self->by_name, retry->name, retry);
    return retry;
}

void retry_settle(struct retry *self, const struct answer *answer)
{
    struct retries *owner = self->owner;
    list_each (waiter, &self->waiters, struct retry_waiter, link) {
        list_remove(&waiter->link);
        waiter->answered(waiter, answer);
    }
    if (answer_error(answer) && !answer->took_effect) {
        forget(self);
        return;
    }
    self->settled_ms = clock_monotonic_ms();
    self->answer = xnew(struct answer);
    *self->answer = *answer;
    self->answer_bytes = sizeof(*answer) + json_weight(json_incref(answer->reply));
    owner->kept_bytes += self->answer_bytes;
    list_append(&owner->settled, &self->settled_link);
    list_append(&owner->kept, &self->kept_link);
    list_each (oldest, &owner->kept, struct retry, kept_link) {
        if (owner->kept_bytes <= owner->max_kept_bytes)
            break;
        drop_answer(oldest);
    }
}
