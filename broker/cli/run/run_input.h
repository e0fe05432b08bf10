/* run_input.h: what `cellblock run` takes from the host: the script, its standard input, and files. */
#pragma once

#include "base/buffer.h"
#include "broker/cli/client/client.h"

/* Appends a file's bytes; "-" is stdin. Any failure is ERR_INVALID or ERR_TOO_LARGE, and names the path. */
MUST_USE int input_read_file(const char *path, size_t limit, struct buffer *out, struct error *err);
/* Whether stdin is worth reading to its end before `code` runs. */
bool input_stdin_is_meant(const char *code);
/* Whether bytes wait unread on stdin. */
bool input_stdin_has_bytes(void);
/* Sets `*text` to a new JSON string of what is piped in, or to NULL if nothing is. */
MUST_USE int input_read_stdin(json_t **text, struct error *err);
/* Copies a file, or a folder with all that is in it, into the workspace. A path beneath the current folder keeps its
 * place; any other lands under its last name. */
MUST_USE int input_upload(struct client *client, const char *sandbox_id, const char *path, struct error *err);
