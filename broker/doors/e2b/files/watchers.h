/* watchers.h: folder watches, as a stream (WatchDir) and as a queue that the synchronous Python SDK polls. */
#pragma once

struct broker;
struct visit;

void watchers_stream(struct visit *visit);
void watchers_create(struct visit *visit);
void watchers_poll(struct visit *visit);
void watchers_remove(struct visit *visit);

/* The door's shared state: the watchers that outlive their requests. */
void *watchers_open(struct broker *broker);
void watchers_close(void *all);
