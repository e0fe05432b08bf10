/* server_address.h: how a command finds a server. A running `serve` keeps its URL in a locked file in the state
 * folder; the lock tells a live server from a dead one's file, so the admin key never goes to a stranger's port. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/* Returns the descriptor that holds the lock, or -1. */
MUST_USE int server_address_publish(const char *state_folder, const char *url, struct error *err);
/* CELLBLOCK_URL, or NULL if it is unset or empty. */
const char *server_address_from_environment(void);
/* A new URL with no final slash: CELLBLOCK_URL, or else that of the server on `state_folder` (NULL: the default). */
char *server_address_find(const char *state_folder, struct error *err);
/* Whether `url` is that of the server which runs on the state folder. */
bool server_address_is_published(const char *state_folder, const char *url);
