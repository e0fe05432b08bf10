#include "broker/doors/e2b/listing.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/access/access.h"
#include "broker/doors/e2b/details.h"
#include "broker/doors/e2b/planes.h"

#include <string.h>

#define DEFAULT_PAGE_SIZE 100
#define CORE_PAGE_SIZE 1000

struct row {
    char *position; /* The start time and the id: the order, and also the token of the next page. */
    json_t *details;
};

struct listing {
    json_t *metadata;
    double started_after;
    struct row *rows;
    size_t count;
};

static void listing_free(void *state)
{
    auto_free struct listing *self = state;
    for (size_t i = 0; i < self->count; i++) {
        free(self->rows[i].position);
        json_decref(self->rows[i].details);
    }
    free(self->rows);
    json_decref(self->metadata);
}

/* The states come as one comma-separated value or as several. */
static bool state_is_wanted(const struct http_request *request, const char *state)
{
    bool filtered = false;
    size_t index = 0;
    const json_t *pair = NULL;
    json_array_foreach (http_query_pairs(request), index, pair) {
        const char *value = json_string_value(json_array_get(pair, 1));
        if (strcmp(json_string_value(json_array_get(pair, 0)), "state") != 0 || !*value)
            continue;
        if (strstr(value, state))
            return true;
        filtered = true;
    }
    return !filtered;
}

static bool is_wanted(const struct visit *visit, const json_t *details)
{
    const struct listing *self = visit->state;
    const char *template = http_query(visit->request, "template");
    if (template && strcmp(details_is_stock_template(template) ? E2B_TEMPLATE : template,
                           json_get_text(details, "templateID")) != 0)
        return false;
    return state_is_wanted(visit->request, json_get_text(details, "state")) &&
           details_match_metadata(details, self->metadata) &&
           details_parse_time(json_get_text(details, "startedAt")) >= self->started_after;
}

static int compare_rows(const void *a, const void *b)
{
    return strcmp(((const struct row *)a)->position, ((const struct row *)b)->position);
}

static void reply_page(struct visit *visit)
{
    struct listing *self = visit->state;
    const char *order = http_query(visit->request, "order"), *token = http_query(visit->request, "nextToken");
    const char *limit_text = http_query(visit->request, "limit");
    size_t limit = limit_text ? strtoul(limit_text, NULL, 10) : DEFAULT_PAGE_SIZE;
    bool ascending = order && strcmp(order, "asc") == 0;
    if (self->count > 1)
        qsort(self->rows, self->count, sizeof *self->rows, compare_rows);

    json_t *page = json_array();
    for (size_t i = 0; i < self->count; i++) {
        const struct row *row = &self->rows[ascending ? i : self->count - 1 - i];
        if (token && *token && (ascending ? strcmp(row->position, token) < 0 : strcmp(row->position, token) > 0))
            continue;
        if (json_array_size(page) == limit) {
            http_add_header(visit->request, "X-Next-Token", row->position);
            break;
        }
        json_array_append(page, row->details);
    }
    visit_reply(visit, 200, page);
}

static void gather(struct visit *visit, const char *cursor);

static void on_gathered(struct visit *visit, const json_t *reply)
{
    struct listing *self = visit->state;
    const json_t *sandboxes = json_object_get(reply, "sandboxes"), *sandbox = NULL;
    self->rows = xrealloc(self->rows, (self->count + json_array_size(sandboxes) + 1) * sizeof *self->rows);
    size_t index = 0;
    json_array_foreach (sandboxes, index, sandbox) {
        json_auto_t *details = details_of(sandbox, visit);
        if (!is_wanted(visit, details))
            continue;
        char *position = xasprintf("%s_%s", json_get_text(details, "startedAt"), json_get_text(details, "sandboxID"));
        self->rows[self->count++] = (struct row){ position, take_ptr(&details) };
    }
    const char *cursor = json_get_text(reply, "next_cursor");
    if (cursor)
        gather(visit, cursor);
    else
        reply_page(visit);
}

static void gather(struct visit *visit, const char *cursor)
{
    visit_call(visit, "list_sandboxes", json_pack("{si ss*}", "limit", CORE_PAGE_SIZE, "cursor", cursor),
               (struct step){ .done = on_gathered });
}

void listing_handle(struct visit *visit)
{
    const char *metadata = http_query(visit->request, "metadata"), *limit = http_query(visit->request, "limit");
    const char *started_after = http_query(visit->request, "startedAfter");
    struct error err;
    struct listing *self = xnew(struct listing);
    self->metadata = details_parse_metadata_filter(metadata ? metadata : "", &err);
    self->started_after = started_after ? details_parse_time(started_after) : 0;
    visit->state = self;
    visit->free_state = listing_free;
    if (!self->metadata)
        visit_refuse(visit, &err);
    else if (self->started_after < 0)
        visit_refuse_with(visit, ERR_INVALID, "startedAfter: it must be an RFC 3339 time");
    else if (limit && (strtol(limit, NULL, 10) < 1 || limit[strspn(limit, "0123456789")] != '\0'))
        visit_refuse_with(visit, ERR_INVALID, "limit: it must be a whole number from 1");
    else
        gather(visit, NULL);
}
