/* Refusals cost the caller nothing, so what they may cost the disk is bounded. */
#include "base/events.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/audit/audit_state.h"
#include "broker/audit/digest.h"

#define WINDOW_MS 10000
#define RECORDED_PER_KEY 100
#define RECORDED_WITHOUT_KEY 10

struct tally {
    json_t *summary; /* Who was refused. */
    int64_t recorded, only_counted;
    struct list link;
};

static struct tally *tally_of(struct audit *self, const struct principal *principal)
{
    const char *key_id = principal ? principal->key_id : "";
    struct tally *tally = map_get(&self->refusal_tallies, key_id);
    if (tally)
        return tally;
    if (list_empty(&self->refusal_tally_list))
        timer_start(self->refusal_timer, WINDOW_MS);
    tally = xnew(struct tally);
    tally->summary = audit_facts("refusal", &(struct audit_subject){ .principal = principal });
    map_put(&self->refusal_tallies, key_id, tally);
    list_append(&self->refusal_tally_list, &tally->link);
    return tally;
}

void audit_refusal(struct audit *self, const struct audit_subject *subject, const struct error *refusal)
{
    if (!self->key)
        return;
    struct tally *tally = tally_of(self, subject->principal);
    if (tally->recorded >= (subject->principal ? RECORDED_PER_KEY : RECORDED_WITHOUT_KEY)) {
        tally->only_counted++;
        return;
    }
    tally->recorded++;
    json_t *facts = audit_facts("refusal", subject);
    const json_t *code = digest_code_of(subject->args);
    if (code) {
        char sha256[SHA256_HEX_SIZE];
        digest_code(sha256, code);
        json_object_set_new(facts, "code_sha256", json_string(sha256));
    }
    json_object_update_new(facts, json_pack("{ss si ss?}", "outcome", "refused", "status", error_http_status(refusal),
                                            "error", refusal->code));
    audit_append(self, facts, true);
}

void audit_close_refusal_window(void *audit)
{
    struct audit *self = audit;
    list_each (tally, &self->refusal_tally_list, struct tally, link) {
        list_remove(&tally->link);
        if (tally->only_counted > 0) {
            json_object_update_new(
                tally->summary, json_pack("{ss sI}", "outcome", "refused", "count", (json_int_t)tally->only_counted));
            audit_append(self, take_ptr(&tally->summary), true);
        }
        json_decref(tally->summary);
    }
    map_free(&self->refusal_tallies, free);
}
