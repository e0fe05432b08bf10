/* list.h: an intrusive, circular, doubly linked list. Heads and links are both `struct list`. */
#pragma once

#include "base/cleanup.h"

#include <stdbool.h>

struct list {
    struct list *previous, *next;
};

static inline void list_init(struct list *self)
{
    self->previous = self->next = self;
}

static inline bool list_empty(const struct list *head)
{
    return head->next == head;
}

/* Links `link` just before `head`: at the end of the list, or at its start if `head` is the first link. */
static inline void list_append(struct list *head, struct list *link)
{
    *link = (struct list){ .previous = head->previous, .next = head };
    head->previous->next = link;
    head->previous = link;
}

/* Safe to repeat, and on a link that was only initialised. */
static inline void list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* NULL if the list is empty. */
#define list_first(head, type, member) (list_empty(head) ? NULL : container_of((head)->next, type, member))

/* Declares `type *item`. The body may remove `item`, but no other entry. */
#define list_each(item, head, type, member)                                                                            \
    for (type *item = list_first(head, type, member), *item##_next_ = NULL;                                            \
         item &&                                                                                                       \
         (item##_next_ = item->member.next == (head) ? NULL : container_of(item->member.next, type, member), true);    \
         item = item##_next_)
