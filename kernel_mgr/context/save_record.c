#include "kernel_mgr/context/save_record.h"

#include "base/json.h"
#include "kernel_mgr/context/save_store.h"

#include <string.h>

#define VERSION 1
#define MAX_LOSSES 200
#define MAX_LOSSES_IN_WORDS 10
#define MAX_TEXT_BYTES 400
/* Far more than is real, and far from overflow. */
#define MAX_NUMBER ((int64_t)1 << 48)

json_t *save_record_json(const struct save_record *self)
{
    json_t *blobs = json_array(), *lost = json_array();
    json_array_append(blobs, self->history);
    json_array_extend(blobs, json_object_get(self->latest, "blobs"));
    json_array_extend(blobs, json_object_get(self->kept, "blobs"));
    json_array_extend(lost, json_object_get(self->latest, "lost"));
    return json_pack("{si ss sI sO? sO? sO? sb sb so so}", "version", VERSION, "language", self->language, "generation",
                     (json_int_t)self->generation, "history", self->history, "latest", self->latest, "kept", self->kept,
                     "current", self->current, "state_lost", self->state_lost, "blobs", blobs, "lost", lost);
}

static bool has_number(const json_t *object, const char *key, int64_t least)
{
    int64_t number = json_get_integer(object, key, -1);
    return number >= least && number <= MAX_NUMBER;
}

/* Repairing a character that was cut adds a few bytes. */
static bool has_short_text(const json_t *object, const char *key)
{
    return json_get_text(object, key) && json_string_length(json_object_get(object, key)) <= (size_t)2 * MAX_TEXT_BYTES;
}

bool blob_is_valid(const json_t *blob)
{
    const json_t *name = json_object_get(blob, "name");
    return json_string_length(name) == SHA256_HEX_SIZE - 1 &&
           strspn(json_string_value(name), "0123456789abcdef") == SHA256_HEX_SIZE - 1 && has_number(blob, "size", 1);
}

static bool loss_is_valid(const json_t *loss)
{
    return json_object_size(loss) == 3 && has_short_text(loss, "name") && has_short_text(loss, "type") &&
           has_short_text(loss, "reason");
}

static bool is_list_of(const json_t *list, size_t most, bool (*is_valid)(const json_t *item))
{
    bool valid = json_is_array(list) && json_array_size(list) <= most;
    for (size_t i = 0; valid && i < json_array_size(list); i++)
        valid = is_valid(json_array_get(list, i));
    return valid;
}

static bool save_is_valid(const json_t *save)
{
    return has_number(save, "execution_count", 0) &&
           is_list_of(json_object_get(save, "blobs"), SAVE_MAX_BLOBS, blob_is_valid) &&
           is_list_of(json_object_get(save, "lost"), MAX_LOSSES + 1, loss_is_valid);
}

static json_t *unless_null(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

int save_record_parse(const json_t *json, struct save_record *out, struct error *err)
{
    int64_t version = json_get_integer(json, "version", 0);
    if (version > VERSION)
        return error_set_code(err, ERR_CONFLICT, "save_unreadable",
                              "the save has version %jd, and this cellblock reads version %d", (intmax_t)version,
                              VERSION);
    *out = (struct save_record){ .language = json_get_text(json, "language"),
                                 .generation = json_get_integer(json, "generation", 0),
                                 .history = unless_null(json, "history"),
                                 .latest = unless_null(json, "latest"),
                                 .kept = unless_null(json, "kept"),
                                 .current = json_get_bool(json, "current"),
                                 .state_lost = json_get_bool(json, "state_lost") };
    bool valid = version == VERSION && out->language && has_number(json, "generation", 1) &&
                 (!out->history || blob_is_valid(out->history)) && (!out->latest || save_is_valid(out->latest)) &&
                 (!out->kept || (save_is_valid(out->kept) && has_short_text(out->kept, "since")));
    /* The store vouches only for the blobs in the list. */
    json_auto_t *again = valid ? save_record_json(out) : NULL;
    if (!valid || !json_equal(json_object_get(again, "blobs"), json_object_get(json, "blobs")))
        return error_set_code(err, ERR_CONFLICT, "save_unreadable", "the save's record is damaged");
    return 0;
}

bool save_has_variables(const json_t *save)
{
    return json_array_size(json_object_get(save, "blobs")) > 0;
}

static json_t *short_text(const json_t *claim, const char *key)
{
    const char *text = json_get_text(claim, key);
    return json_bytes(text ? text : "", text ? strnlen(text, MAX_TEXT_BYTES) : 0);
}

void losses_add(json_t *lost, const json_t *claim)
{
    if (json_array_size(lost) < MAX_LOSSES)
        json_array_append_new(lost, json_pack("{so so so}", "name", short_text(claim, "name"), "type",
                                              short_text(claim, "type"), "reason", short_text(claim, "reason")));
    else if (json_array_size(lost) == MAX_LOSSES)
        json_array_append_new(lost, json_pack("{ss ss ss}", "name", "*", "type", "variables", "reason",
                                              "more were lost than can be listed"));
}

json_t *losses_of_everything(const char *reason)
{
    json_auto_t *claim = json_pack("{ss ss so}", "name", "*", "type", "variables", "reason", json_text(reason));
    json_t *lost = json_array();
    losses_add(lost, claim);
    return lost;
}

json_t *losses_in_words(const json_t *lost)
{
    auto_buffer struct buffer text = { 0 };
    for (size_t i = 0; i < json_array_size(lost) && i < MAX_LOSSES_IN_WORDS; i++) {
        const json_t *loss = json_array_get(lost, i);
        const char *name = json_get_text(loss, "name");
        buffer_printf(&text, "%s%s (%s)", i ? "; " : "", name && strcmp(name, "*") != 0 ? name : "variables",
                      json_get_text(loss, "reason"));
    }
    if (json_array_size(lost) > MAX_LOSSES_IN_WORDS)
        buffer_printf(&text, "; and %zu more", json_array_size(lost) - MAX_LOSSES_IN_WORDS);
    return json_textf("The context came back from its save without these: %s.", buffer_text(&text));
}

json_t *losses_in_context(const json_t *lost, const char *context_id)
{
    json_t *named = json_array();
    for (size_t i = 0; i < json_array_size(lost); i++) {
        json_t *loss = json_pack("{so}", "context_id", json_text(context_id));
        json_object_update(loss, json_array_get(lost, i));
        json_array_append_new(named, loss);
    }
    return named;
}
