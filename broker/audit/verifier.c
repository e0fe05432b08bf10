/* Two things are checked. The seals show that the export is what the broker wrote; the chain shows that the broker's
 * database had lost nothing before that. */
#include "broker/audit/verifier.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/audit/chain.h"
#include "broker/audit/digest.h"
#include "broker/audit/signature.h"

#include <inttypes.h>
#include <string.h>

/* A whole log has one gap for each time that retention overtook the export. One key's records are mostly gaps. */
#define MAX_GAPS 256

struct gap {
    int64_t first_seq, last_seq;
    char last_sha256[SHA256_HEX_SIZE];
    bool explained;
};

struct verifier {
    EVP_PKEY *key;
    json_t *expected; /* Record numbers by hash. */

    int64_t records, first_seq, last_seq;
    char last_sha256[SHA256_HEX_SIZE]; /* Empty if the record is not in the export. */
    struct gap gaps[MAX_GAPS];
    size_t gap_count;

    int64_t page_after_seq, page_records;
    char page_sha256[SHA256_HEX_SIZE];
    json_t *seal; /* The latest. */
};

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);
    return text ? text : "";
}

static void hash_record(char out[SHA256_HEX_SIZE], const json_t *receipt)
{
    const json_t *text = json_object_get(receipt, "record");
    sha256_hex(out, json_string_value(text), json_string_length(text));
}

json_t *receipt_verify(EVP_PKEY *key, const json_t *receipt, struct error *err)
{
    const json_t *text = json_object_get(receipt, "record");
    const char *signature = json_get_text(receipt, "signature");
    if (!json_is_string(text) || !signature) {
        error_set(err, ERR_INVALID, "this is not a receipt: it needs the strings `record` and `signature`");
        return NULL;
    }
    if (!signature_matches(key, json_string_value(text), json_string_length(text), signature)) {
        error_set(err, ERR_INVALID, "the signature does not match: the record was altered, or another key signed it");
        return NULL;
    }
    json_auto_t *record = json_loadb(json_string_value(text), json_string_length(text), JSON_ALLOW_NUL, NULL);
    if (json_get_integer(record, "format", 0) == AUDIT_FORMAT)
        return take_ptr(&record);
    error_set(err, ERR_INVALID, "the record is signed, but is not in format %d: a newer cellblock may read it",
              AUDIT_FORMAT);
    return NULL;
}

struct verifier *verifier_new(EVP_PKEY *key, int64_t after_seq)
{
    struct verifier *self = xnew(struct verifier);
    self->key = key;
    self->expected = json_object();
    self->last_seq = self->page_after_seq = after_seq;
    digest_of_nothing(self->page_sha256);
    if (after_seq == 0)
        digest_of_nothing(self->last_sha256);
    return self;
}

void verifier_destroy(struct verifier **self)
{
    auto_free struct verifier *verifier = take_ptr(self);
    if (!verifier)
        return;
    json_decref(verifier->expected);
    json_decref(verifier->seal);
}

int verifier_expect(struct verifier *self, const json_t *receipt, struct error *err)
{
    json_auto_t *record = receipt_verify(self->key, receipt, err);
    if (!record)
        return -1;
    char sha256[SHA256_HEX_SIZE];
    hash_record(sha256, receipt);
    json_object_set_new(self->expected, sha256, json_integer(json_get_integer(record, "seq", 0)));
    return 0;
}

static void note_gap(struct verifier *self, int64_t next_seq, const char *prev_sha256)
{
    if (self->gap_count++ >= MAX_GAPS)
        return;
    struct gap *gap = &self->gaps[self->gap_count - 1];
    *gap = (struct gap){ .first_seq = self->last_seq + 1, .last_seq = next_seq - 1 };
    snprintf(gap->last_sha256, sizeof(gap->last_sha256), "%s", prev_sha256);
}

static void explain_gaps(struct verifier *self, const json_t *retention)
{
    for (size_t i = 0; i < self->gap_count && i < MAX_GAPS; i++) {
        struct gap *gap = &self->gaps[i];
        gap->explained |= gap->last_seq == json_get_integer(retention, "through_seq", 0) &&
                          strcmp(gap->last_sha256, text_of(retention, "through_sha256")) == 0;
    }
}

static int add_record(struct verifier *self, const json_t *receipt, const json_t *record, struct error *err)
{
    int64_t seq = json_get_integer(record, "seq", 0);
    const char *prev_sha256 = text_of(record, "prev_sha256");
    if (seq <= self->last_seq)
        return error_set(err, ERR_INVALID,
                         "record %" PRId64 " comes after record %" PRId64 ": records were reordered or repeated", seq,
                         self->last_seq);
    if (seq > self->last_seq + 1)
        note_gap(self, seq, prev_sha256);
    else if (*self->last_sha256 && strcmp(prev_sha256, self->last_sha256) != 0)
        return error_set(err, ERR_INVALID,
                         "record %" PRId64 " does not follow from the one before it: the chain was "
                         "rewritten",
                         seq);
    if (strcmp(text_of(record, "type"), "retention") == 0)
        explain_gaps(self, record);
    if (self->records++ == 0)
        self->first_seq = seq;
    self->last_seq = seq;
    hash_record(self->last_sha256, receipt);
    json_object_del(self->expected, self->last_sha256);
    self->page_records++;
    digest_extend(self->page_sha256, self->last_sha256);
    return 0;
}

/* Returns 0 if retention accounts for every gap that ends past `after_seq`. */
static int check_gaps(const struct verifier *self, int64_t after_seq, struct error *err)
{
    for (size_t i = 0; i < self->gap_count && i < MAX_GAPS; i++) {
        const struct gap *gap = &self->gaps[i];
        if (gap->explained || gap->last_seq <= after_seq)
            continue;
        if (gap->first_seq == gap->last_seq)
            return error_set(err, ERR_INVALID, "record %" PRId64 " was removed", gap->first_seq);
        return error_set(err, ERR_INVALID, "records %" PRId64 " to %" PRId64 " were removed", gap->first_seq,
                         gap->last_seq);
    }
    return self->gap_count > MAX_GAPS ? error_set(err, ERR_INVALID, "records were removed in many places") : 0;
}

static int add_seal(struct verifier *self, json_t *seal, struct error *err)
{
    int64_t after_seq = json_get_integer(seal, "after_seq", -1), count = json_get_integer(seal, "count", -1);
    if (self->seal && strcmp(text_of(self->seal, "key_id"), text_of(seal, "key_id")) != 0)
        return error_set(err, ERR_INVALID, "this seal is from an export of other keys' records");
    if (after_seq != self->page_after_seq)
        return error_set(err, ERR_INVALID,
                         "this seal is for what follows record %" PRId64 ", not record %" PRId64
                         ": part of the export was removed (or it was made with --after)",
                         after_seq, self->page_after_seq);
    if (count > self->page_records && !json_get_text(seal, "key_id") && check_gaps(self, after_seq, err) < 0)
        return -1;
    if (count != self->page_records)
        return error_set(err, ERR_INVALID,
                         "the seal counts %" PRId64 " records, but %" PRId64 " are here: some were %s", count,
                         self->page_records, count > self->page_records ? "removed" : "added");
    if (strcmp(text_of(seal, "records_sha256"), self->page_sha256) != 0)
        return error_set(err, ERR_INVALID, "these are not the records that were sealed: some were replaced");
    json_decref(self->seal);
    self->seal = json_incref(seal);
    self->page_after_seq = json_get_integer(seal, "through_seq", -1);
    self->page_records = 0;
    digest_of_nothing(self->page_sha256);
    return 0;
}

int verifier_add(struct verifier *self, const json_t *receipt, struct error *err)
{
    json_auto_t *record = receipt_verify(self->key, receipt, err);
    if (!record)
        return -1;
    if (strcmp(text_of(record, "type"), "seal") == 0)
        return add_seal(self, record, err);
    return add_record(self, receipt, record, err);
}

static int check_end(const struct verifier *self, struct error *err)
{
    if (self->page_records > 0 || !json_get_bool(self->seal, "complete"))
        return error_set(err, ERR_INVALID, "the export is cut short: its final seal is missing");
    if (!json_get_text(self->seal, "key_id") && check_gaps(self, 0, err) < 0)
        return -1;
    void *absent = json_object_iter(self->expected);
    if (absent)
        return error_set(err, ERR_INVALID, "the export lacks the expected receipt, which is record %lld",
                         json_integer_value(json_object_iter_value(absent)));
    return 0;
}

char *verifier_finish(struct verifier *self, struct error *err)
{
    if (check_end(self, err) < 0)
        return NULL;
    const char *key_id = json_get_text(self->seal, "key_id");
    struct buffer summary = { 0 };
    buffer_printf(&summary, "an export of %" PRId64 " record%s", self->records, self->records == 1 ? "" : "s");
    if (self->records > 0)
        buffer_printf(&summary, " (%" PRId64 " to %" PRId64 ")", self->first_seq, self->last_seq);
    if (key_id)
        buffer_printf(&summary, " of the key %s", key_id);
    buffer_printf(&summary, ", sealed at %s", text_of(self->seal, "at"));
    if (!key_id && self->gap_count > 0)
        buffer_append_text(&summary, "; retention removed older ones");
    return buffer_take(&summary);
}
