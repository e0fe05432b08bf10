/* sessions.h: the session ids of legacy HTTP clients. They exist only so that a cancellation finds the right request.
 * An id is checked by its own digits, so it costs no memory and outlives a restart. It is no secret and grants
 * nothing: every request also carries the key that the id was made for. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define SESSION_ID_SIZE 49
#define ENDED_SESSIONS_KEPT 256

/* A zeroed struct is ready. */
struct sessions {
    char ended[ENDED_SESSIONS_KEPT][SESSION_ID_SIZE];
    size_t ended_count;
};

void session_make_id(char out[SESSION_ID_SIZE], const char *key_id);
bool session_is_open(const struct sessions *self, const char *id, const char *key_id);
/* `id` must be open. */
void session_end(struct sessions *self, const char *id);
