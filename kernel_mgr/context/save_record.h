/* save_record.h: the JSON that describes a context's saved state.
 *
 *   record  {version, language, generation, history, latest, kept, current, state_lost, blobs, lost}
 *   save    {execution_count, history_place, blobs, lost}; a kept one also has `since`, words for what it lacks
 *   blob    {name, size}
 *   loss    {name, type, reason}
 *
 * `history` is a blob, and `latest` and `kept` are saves; each may be null. A save with no blobs holds no variables. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* All borrowed. */
struct save_record {
    const char *language;
    int64_t generation;
    json_t *history, *latest, *kept;
    bool current;    /* Nothing has changed since `latest`; or, without one, the context is empty. */
    bool state_lost; /* A loss that no reply has told of yet. */
};

json_t *save_record_json(const struct save_record *self);
/* `json` may be hostile. */
MUST_USE int save_record_parse(const json_t *json, struct save_record *out, struct error *err);

bool save_has_variables(const json_t *save);
bool blob_is_valid(const json_t *blob);

/* Adds a loss made of a sandbox's {name, type, reason}, cut to size. Past a limit, one last entry stands for the rest.
 */
void losses_add(json_t *lost, const json_t *claim);
/* A new list of one loss, for all of a context's variables. */
json_t *losses_of_everything(const char *reason);
/* A new sentence that names the first few. */
json_t *losses_in_words(const json_t *lost);
/* A new list in which each also has `context_id`. */
json_t *losses_in_context(const json_t *lost, const char *context_id);
