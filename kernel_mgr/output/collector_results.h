/* collector_results.h: the rich results of one execution, within a budget of memory. Past it the first and the last
 * are kept. */
#pragma once

#include "base/list.h"
#include "base/map.h"
#include "kernel_mgr/output/collector.h"

struct results {
    struct collector_limits limits;
    struct list head, tail; /* The tail is what loses its oldest entries. */
    struct map displays;    /* By display id. */
    size_t weight;
    size_t omitted; /* Whole results. */
    bool shows_ids; /* Results get their `display_id`. */
    bool cut;       /* Part of a result. */
};

void results_init(struct results *self, const struct collector_limits *limits);
/* Frees them all, leaving it ready for more. */
void results_clear(struct results *self);

/* These take a MIME bundle and return the result made of it, borrowed until the next change. An id may be NULL. */
json_t *results_add(struct results *self, json_t *bundle, bool is_main, const char *display_id);
/* NULL if no result has that id. */
json_t *results_update(struct results *self, json_t *bundle, const char *display_id);

/* A new array. */
json_t *results_json(const struct results *self);
