#include "broker/calls/retries.h"

#include "base/budget.h"
#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"
#include "base/map.h"
#include "base/memory.h"

#include <stdio.h>
#include <string.h>

#define MAX_KEY_BYTES 255
#define MAX_REMEMBERED 100000
#define KEEP_US (INT64_C(24) * 3600 * 1000000)

enum fate {
    FATE_RUNNING,
    FATE_FINISHED,
    FATE_CUT_SHORT,   /* An earlier broker stopped during it. */
    FATE_FORESTALLED, /* It was cancelled before it came. */
};

struct retry {
    struct retries *owner;
    char name[SHA256_HEX_SIZE], fingerprint[SHA256_HEX_SIZE];
    struct list waiters;
    struct list settled_link, kept_link;
    enum fate fate;
    bool recorded;
    int64_t settled_us;
    struct answer *answer; /* NULL once dropped. */
    struct holding holding;
};

struct retries {
    struct store *store;
    struct budget *budget;
    int64_t last_settled_us;
    struct map by_name;
    struct list settled, kept; /* Oldest first. */
    size_t kept_bytes, max_kept_bytes;
};

struct retries *retries_new(struct store *store, struct budget *budget, size_t max_reply_bytes)
{
    struct retries *self = xnew(struct retries);
    self->store = store;
    self->budget = budget;
    self->max_kept_bytes = max_reply_bytes;
    list_init(&self->settled);
    list_init(&self->kept);
    return self;
}

static void drop_answer(struct retry *retry)
{
    list_remove(&retry->kept_link);
    if (retry->answer) {
        retry->owner->kept_bytes -= retry->holding.bytes;
        holding_set(&retry->holding, 0);
        json_decref(retry->answer->reply);
        free(take_ptr(&retry->answer));
    }
}

static void give_up_answer(struct holding *holding)
{
    drop_answer(container_of(holding, struct retry, holding));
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
    int64_t now_us = clock_unix_us(), forgotten_us = 0;
    list_each (retry, &self->settled, struct retry, settled_link) {
        if (now_us - retry->settled_us < KEEP_US && self->by_name.count < MAX_REMEMBERED)
            break;
        forgotten_us = retry->settled_us;
        forget(retry);
    }
    if (forgotten_us)
        retry_log_remove_until(self->store, forgotten_us);
}

static struct retry *remember(struct retries *self, const char *name, const char *fingerprint)
{
    struct retry *retry = xnew(struct retry);
    retry->owner = self;
    snprintf(retry->name, sizeof(retry->name), "%s", name);
    snprintf(retry->fingerprint, sizeof(retry->fingerprint), "%s", fingerprint);
    holding_init(&retry->holding, self->budget, give_up_answer);
    list_init(&retry->waiters);
    list_init(&retry->settled_link);
    list_init(&retry->kept_link);
    map_put(&self->by_name, retry->name, retry);
    return retry;
}

/* The times rise even if the clock is set back, since the log is trimmed by them. */
static void seal(struct retry *retry, enum fate fate, int64_t at_us)
{
    struct retries *owner = retry->owner;
    owner->last_settled_us = at_us > owner->last_settled_us ? at_us : owner->last_settled_us + 1;
    retry->settled_us = owner->last_settled_us;
    retry->fate = fate;
    list_append(&owner->settled, &retry->settled_link);
}

int retries_recall(struct retries *self, struct error *err)
{
    json_auto_t *entries = retry_log_read(self->store, err);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        seal(remember(self, json_get_text(entry, "name"), json_get_text(entry, "fingerprint")),
             json_get_bool(entry, "finished") ? FATE_FINISHED : FATE_CUT_SHORT, json_get_integer(entry, "ended_us", 0));
    }
    return entries ? 0 : -1;
}

static void hash_pair(char out[SHA256_HEX_SIZE], const char *first, const json_t *second)
{
    auto_buffer struct buffer text = { 0 };
    buffer_printf(&text, "%s\n", first);
    json_append(&text, second, JSON_SORT_KEYS);
    sha256_hex(out, text.data, text.size);
}

static void name_key(char out[SHA256_HEX_SIZE], const char *key_id, const char *idempotency_key)
{
    json_auto_t *key = json_text(idempotency_key);
    hash_pair(out, key_id, key);
}

static void answer_again(struct retry *retry, const char *fingerprint, struct retry_waiter *waiter)
{
    struct answer refusal = { 0 };
    if (retry->fate == FATE_FORESTALLED) {
        error_set_code(&refusal.error, ERR_CONFLICT, "cancelled", "the call was cancelled before it began");
    } else if (strcmp(retry->fingerprint, fingerprint) != 0) {
        error_set_code(&refusal.error, ERR_CONFLICT, "idempotency_mismatch",
                       "this Idempotency-Key was already used for a different request");
    } else if (retry->fate == FATE_RUNNING) {
        list_append(&retry->waiters, &waiter->link);
        return;
    } else if (retry->fate == FATE_CUT_SHORT) {
        error_set_code(&refusal.error, ERR_GONE, "outcome_lost",
                       "the broker stopped during the request with this Idempotency-Key, so its outcome was lost: it "
                       "may have run in whole or in part, and has not been run again");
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
    char name[SHA256_HEX_SIZE], fingerprint[SHA256_HEX_SIZE];
    name_key(name, request->key_id, request->idempotency_key);
    /* The key is not stored, so it salts the hash of arguments that may hold a secret. */
    auto_free char *salt = xasprintf("%s %s", request->operation, request->idempotency_key);
    hash_pair(fingerprint, salt, request->args);
    struct retry *retry = map_get(&self->by_name, name);
    if (!retry)
        return remember(self, name, fingerprint);
    answer_again(retry, fingerprint, waiter);
    return NULL;
}

void retries_forestall(struct retries *self, const char *key_id, const char *idempotency_key)
{
    char name[SHA256_HEX_SIZE];
    name_key(name, key_id, idempotency_key);
    forget_old(self);
    if (!map_get(&self->by_name, name))
        seal(remember(self, name, ""), FATE_FORESTALLED, clock_unix_us());
}

void retry_record(struct retry *self, bool synced, retry_log_fn *done, void *arg)
{
    self->recorded = true;
    retry_log_begin(self->owner->store, self->name, self->fingerprint, synced, done, arg);
}

void retry_settle(struct retry *self, const struct answer *answer)
{
    struct retries *owner = self->owner;
    list_each (waiter, &self->waiters, struct retry_waiter, link) {
        list_remove(&waiter->link);
        waiter->answered(waiter, answer);
    }
    if (answer_error(answer) && !answer->took_effect) {
        if (self->recorded)
            retry_log_remove(owner->store, self->name);
        forget(self);
        return;
    }
    seal(self, FATE_FINISHED, clock_unix_us());
    retry_log_finish(owner->store, self->name, self->settled_us);
    self->answer = xnew(struct answer);
    *self->answer = *answer;
    holding_set(&self->holding, sizeof(*answer) + json_weight(json_incref(answer->reply)));
    owner->kept_bytes += self->holding.bytes;
    list_append(&owner->kept, &self->kept_link);
    list_each (oldest, &owner->kept, struct retry, kept_link) {
        if (owner->kept_bytes <= owner->max_kept_bytes)
            break;
        drop_answer(oldest);
    }
}
