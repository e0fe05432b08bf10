/* feed.h: what is happening in a broker, as events for whoever watches. It keeps no past. Loop thread only. */
#pragma once

#include "base/list.h"

#include <jansson.h>

struct feed;

/* Embed it. Stop with list_remove(&reader->link), anywhere but inside `hear`. */
struct feed_reader {
    struct list link;
    const char *key_id; /* Whose events it hears. NULL is an admin, who hears all. */
    void (*hear)(struct feed_reader *self, json_t *event);
};

struct feed *feed_new(void);
void feed_destroy(struct feed **self);

void feed_add_reader(struct feed *self, struct feed_reader *reader);
/* Those with this `key_id`, which may be NULL. */
size_t feed_count_readers(const struct feed *self, const char *key_id);
/* Whether anyone reads, so that building an event can be skipped. */
bool feed_is_read(const struct feed *self);
/* Steals `event`, which is about something that `key_id` owns. With NULL it is for admins alone. */
void feed_publish(struct feed *self, const char *key_id, json_t *event);
