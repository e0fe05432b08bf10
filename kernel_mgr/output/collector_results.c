#include "kernel_mgr/output/collector_results.h"

#include "base/json.h"
#include "base/memory.h"
#include "kernel_mgr/output/collector_bundle.h"

#include <string.h>

/* Roughly what jansson allocates, so that many small values count for what they cost. */
#define VALUE_WEIGHT 48
#define CONTAINER_WEIGHT 200

/* What one or more entries show. Entries with the same display id share it, so an update is one step. */
struct display {
    char *id;
    json_t *result;
    size_t weight, uses;
};

struct entry {
    struct list link;
    struct display *display;
};

static size_t weight_of(json_t *value)
{
    size_t weight = json_is_object(value) || json_is_array(value) ? CONTAINER_WEIGHT : VALUE_WEIGHT;
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member)
        weight += VALUE_WEIGHT + strlen(key) + weight_of(member);
    for (size_t i = 0; i < json_array_size(value); i++)
        weight += weight_of(json_array_get(value, i));
    return weight + json_string_length(value);
}

static void clip_plain_text(struct results *self, json_t *result)
{
    const json_t *text = json_object_get(result, "text");
    if (json_string_length(text) <= self->limits.stream_bytes)
        return;
    auto_buffer struct buffer clipped = { 0 };
    self->cut |= clip_text(&clipped, json_string_value(text), json_string_length(text), self->limits.stream_bytes);
    json_object_set_new(result, "text", json_bytes(buffer_text(&clipped), clipped.size));
}

/* Drops the heaviest forms of a result that alone is past the budget. Its plain text stays. */
static void fit_budget(struct results *self, json_t *result)
{
    while (weight_of(result) > self->limits.results_bytes) {
        const char *key, *heaviest = NULL;
        size_t most = 0;
        json_t *value;
        json_object_foreach (result, key, value) {
            size_t weight = strcmp(key, "text") == 0 ? 0 : weight_of(value);
            heaviest = weight > most ? key : heaviest;
            most = weight > most ? weight : most;
        }
        if (!heaviest)
            return;
        json_object_del(result, heaviest);
        self->cut = true;
    }
}

static json_t *result_of(struct results *self, json_t *bundle, bool is_main)
{
    json_t *result = result_from_bundle(bundle);
    clip_plain_text(self, result);
    fit_budget(self, result);
    json_object_set_new(result, "is_main_result", json_boolean(is_main));
    return result;
}

static void show(struct results *self, struct display *display, json_t *result)
{
    self->weight -= display->weight * display->uses;
    json_decref(display->result);
    display->result = result;
    if (self->shows_ids && display->id)
        json_object_set_new(result, "display_id", json_text(display->id));
    display->weight = weight_of(result) + (display->id ? strlen(display->id) : 0);
    self->weight += display->weight * display->uses;
}

static void remove_entry(struct results *self, struct list *link)
{
    struct entry *entry = container_of(link, struct entry, link);
    struct display *display = entry->display;
    list_remove(link);
    free(entry);
    self->weight -= display->weight;
    if (--display->uses > 0)
        return;
    if (display->id)
        map_remove(&self->displays, display->id);
    json_decref(display->result);
    free(display->id);
    free(display);
}

static bool has_several(const struct list *list)
{
    return list->next != list->previous;
}

/* Removes entries from the middle. The newest always stays. */
static void trim(struct results *self)
{
    while (self->weight > self->limits.results_bytes) {
        if (has_several(&self->tail))
            remove_entry(self, self->tail.next);
        else if (has_several(&self->head) || (!list_empty(&self->head) && !list_empty(&self->tail)))
            remove_entry(self, self->head.previous);
        else
            return;
        self->omitted++;
    }
}

void results_init(struct results *self, const struct collector_limits *limits)
{
    *self = (struct results){ .limits = *limits };
    list_init(&self->head);
    list_init(&self->tail);
}

void results_clear(struct results *self)
{
    while (!list_empty(&self->head))
        remove_entry(self, self->head.next);
    while (!list_empty(&self->tail))
        remove_entry(self, self->tail.next);
    map_free(&self->displays, NULL);
    self->omitted = 0;
    self->cut = false;
}

json_t *results_add(struct results *self, json_t *bundle, bool is_main, const char *display_id)
{
    struct display *display = display_id ? map_get(&self->displays, display_id) : NULL;
    if (!display) {
        display = xnew(struct display);
        display->id = xstrdup(display_id);
        if (display_id)
            map_put(&self->displays, display_id, display);
    }
    show(self, display, result_of(self, bundle, is_main));
    display->uses++;
    self->weight += display->weight;

    struct entry *entry = xnew(struct entry);
    entry->display = display;
    bool fits_head = list_empty(&self->tail) && self->weight <= self->limits.results_bytes / 2;
    list_append(fits_head ? &self->head : &self->tail, &entry->link);
    trim(self);
    return display->result;
}

json_t *results_update(struct results *self, json_t *bundle, const char *display_id)
{
    struct display *display = display_id ? map_get(&self->displays, display_id) : NULL;
    if (!display)
        return NULL;
    show(self, display, result_of(self, bundle, json_get_bool(display->result, "is_main_result")));
    trim(self);
    display = map_get(&self->displays, display_id);
    return display ? display->result : NULL;
}

json_t *results_json(const struct results *self)
{
    json_t *all = json_array();
    list_each (entry, &self->head, struct entry, link)
        json_array_append(all, entry->display->result);
    list_each (entry, &self->tail, struct entry, link)
        json_array_append(all, entry->display->result);
    return all;
}
