/* watchers.h: folder watches, as a stream (WatchDir) and as a queue that the synchronous Python SDK polls. */
#pragma once

struct e2b_door;
struct visit;

void watchers_stream(struct visit *visit);
void watchers_create(struct visit *visit);
void watchers_poll(struct visit *visit);
void watchers_remove(struct visit *visit);
void watchers_free_all(struct e2b_door *door);
