/* reload.h: reads a server's config file again, and applies all of it or none. Loop thread only. */
#pragma once

#include "base/error.h"
#include "broker/broker.h"

struct reload_source {
    const char *path; /* NULL if the server was started without a file. */
    /* Reads the file and lays the server's flags over it. It runs on the thread pool. */
    json_t *(*load)(const struct reload_source *self, struct error *err);
    bool is_being_read;
};

/* `done` is as for `struct broker`'s `reload`. */
void reload_begin(struct broker *broker, struct reload_source *source, broker_reloaded_fn *done, void *arg);
