/* client.h: how a command calls operations: on a server over HTTP, or on a broker inside this process. Calls block. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct broker_flags;
struct client;
struct local_broker;

enum client_reach {
    /* The server at CELLBLOCK_URL if that is set; else a broker in this process, for one short use. */
    CLIENT_ANY,
    /* The server at CELLBLOCK_URL, or else the `cellblock serve` that uses the state folder. */
    CLIENT_SERVER,
};

struct client_call {
    const char *operation;
    json_t *args; /* Borrowed; may be NULL. Route parameters, query and body together. */
    /* Optional. Gets the events of an operation that streams: see struct sink. */
    void (*event)(void *arg, const json_t *event);
    /* Optional. Gets the raw content of a download. Returning -1 with `err` filled ends the call. */
    int (*bytes)(void *arg, const char *data, size_t size, struct error *err);
    /* Optional. Runs on a first Ctrl-C and may make other calls. If it returns true, the wait goes on. */
    bool (*interrupt)(void *arg);
    void *arg;
    /* With `uploads`, the content is `upload_size` bytes read from `upload_fd`, a regular file. */
    bool uploads;
    int upload_fd;
    int64_t upload_size;
};

/* The key is CELLBLOCK_API_KEY, or else the admin key in the state folder, which goes to that folder's server alone.
 * `flags` is borrowed for the client's life. */
struct client *client_new(enum client_reach reach, const struct broker_flags *flags, struct error *err);
/* For a broker that this process has already, and which must outlast the client. */
struct client *client_of_broker(struct local_broker *local);
void client_destroy(struct client **self);
#define auto_client __attribute__((cleanup(client_destroy)))

/* NULL for a broker inside this process. */
const char *client_url(const struct client *self);
const char *client_key(const struct client *self);

/* Returns the new reply ({} where there is none), or NULL with `err` holding the refusal's kind and message. */
json_t *client_perform(struct client *self, const struct client_call *call, struct error *err);
/* The same with no events or content. Steals `args`, which may be NULL. */
json_t *client_call(struct client *self, const char *operation, json_t *args, struct error *err);
/* Follows `next_cursor` and returns a new array of every entry of the reply's `list_name`. Steals `args`. */
json_t *client_list(struct client *self, const char *operation, json_t *args, const char *list_name, struct error *err);

/* From now on SIGINT, SIGTERM and SIGHUP fail the call in progress, so that the command can tidy up. */
void client_catch_signals(struct client *self);
/* The signal that was caught, or 0. */
int client_caught_signal(const struct client *self);
/* Whether a signal has failed a call, so that only tidying up should follow. */
bool client_has_given_up(const struct client *self);
