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
#define KEYS_PER_TRIM 1000

/* A key is in memory while its call runs or its answer is kept. After that only the log has it. */
struct retry {
    struct retries *owner;
    char name[SHA256_HEX_SIZE], fingerprint[SHA256_HEX_SIZE];
    struct list waiters;
    struct list kept_link;
    bool recorded;
    int64_t settled_us;
    struct answer *answer; /* NULL while it runs. */
    struct holding holding;
    retry_log_fn *checked;
    void *checked_arg;
};

struct retries {
    struct store *store;
    struct budget *budget;
    struct map by_name;
    struct list kept; /* Oldest first. */
    size_t kept_bytes, max_kept_bytes, logged_count;
};

struct retries *retries_new(struct store *store, struct budget *budget, size_t max_reply_bytes)
{
    struct retries *self = xnew(struct retries);
    self->store = store;
    self->budget = budget;
    self->max_kept_bytes = max_reply_bytes;
    list_init(&self->kept);
    return self;
}

static void retry_free(void *pointer)
{
    auto_free struct retry *retry = pointer;
    list_remove(&retry->kept_link);
    retry->owner->kept_bytes -= retry->holding.bytes;
    holding_set(&retry->holding, 0);
    if (retry->answer)
        json_decref(retry->answer->reply);
    free(retry->answer);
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

static void give_up_answer(struct holding *holding)
{
    forget(container_of(holding, struct retry, holding));
}

static void forget_old(struct retries *self)
{
    int64_t now_us = clock_unix_us();
    list_each (oldest, &self->kept, struct retry, kept_link) {
        if (now_us - oldest->settled_us < RETRY_KEEP_US && self->kept_bytes <= self->max_kept_bytes)
            break;
        forget(oldest);
    }
}

static void count_logged(struct retries *self)
{
    if (++self->logged_count % KEYS_PER_TRIM == 0)
        retry_log_trim(self->store);
}

static struct retry *remember(struct retries *self, const char *name, const char *fingerprint)
{
    struct retry *retry = xnew(struct retry);
    retry->owner = self;
    snprintf(retry->name, sizeof(retry->name), "%s", name);
    snprintf(retry->fingerprint, sizeof(retry->fingerprint), "%s", fingerprint);
    holding_init(&retry->holding, self->budget, give_up_answer);
    list_init(&retry->waiters);
    list_init(&retry->kept_link);
    map_put(&self->by_name, retry->name, retry);
    return retry;
}

int retries_recall(struct retries *self, struct error *err)
{
    return retry_log_open(self->store, err);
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

static void refuse_mismatch(struct error *err)
{
    error_set_code(err, ERR_CONFLICT, "idempotency_mismatch",
                   "this Idempotency-Key was already used for a different request");
}

static void answer_again(struct retry *retry, const char *fingerprint, struct retry_waiter *waiter)
{
    if (strcmp(retry->fingerprint, fingerprint) != 0) {
        struct answer refusal = { 0 };
        refuse_mismatch(&refusal.error);
        waiter->answered(waiter, &refusal);
    } else if (retry->answer) {
        waiter->answered(waiter, retry->answer);
    } else {
        list_append(&retry->waiters, &waiter->link);
    }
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

static void on_looked_up(void *arg, const struct retry_entry *entry, const struct error *err)
{
    struct retry *self = arg;
    struct error refusal;
    if (!entry) {
        self->checked(self->checked_arg, err);
        return;
    }
    if (!*entry->fingerprint)
        error_set_code(&refusal, ERR_CONFLICT, "cancelled", "the call was cancelled before it began");
    else if (strcmp(entry->fingerprint, self->fingerprint) != 0)
        refuse_mismatch(&refusal);
    else if (entry->finished)
        error_set_code(&refusal, ERR_GONE, "reply_expired",
                       "the request with this Idempotency-Key has already run, and its reply is no longer kept");
    else
        error_set_code(&refusal, ERR_GONE, "outcome_lost",
                       "the broker stopped during the request with this Idempotency-Key, so its outcome was lost: it "
                       "may have run in whole or in part, and has not been run again");
    self->checked(self->checked_arg, &refusal);
}

void retry_check(struct retry *self, retry_log_fn *done, void *arg)
{
    self->checked = done;
    self->checked_arg = arg;
    retry_log_find(self->owner->store, self->name, on_looked_up, self);
}

void retries_forestall(struct retries *self, const char *key_id, const char *idempotency_key)
{
    char name[SHA256_HEX_SIZE];
    name_key(name, key_id, idempotency_key);
    if (map_get(&self->by_name, name))
        return;
    retry_log_forestall(self->store, name);
    count_logged(self);
}

void retry_record(struct retry *self, bool synced, retry_log_fn *done, void *arg)
{
    self->recorded = true;
    retry_log_begin(self->owner->store, self->name, self->fingerprint, synced, done, arg);
    count_logged(self->owner);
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
    self->settled_us = clock_unix_us();
    retry_log_finish(owner->store, self->name);
    self->answer = xnew(struct answer);
    *self->answer = *answer;
    holding_set(&self->holding, sizeof(*self) + sizeof(*answer) + json_weight(json_incref(answer->reply)));
    owner->kept_bytes += self->holding.bytes;
    list_append(&owner->kept, &self->kept_link);
    forget_old(owner);
}
