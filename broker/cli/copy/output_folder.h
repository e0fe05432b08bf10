/* output_folder.h: `mcp --output`. Before each tool's answer, what is new in the sandbox's output folder is copied to a
 * folder of the host, and the answer says so. A copy replaces only what this process put there itself. These block. */
#pragma once

#include "broker/cli/client/client.h"
#include "broker/doors/mcp/screen.h"

struct output_folder;

/* Makes the host's folder. `sandbox_id` is empty for `default`. */
struct output_folder *output_folder_new(const char *path, const char *sandbox_id, struct error *err);
/* Borrows `client` until output_folder_finish. Both take a NULL folder, whose screen is NULL. */
struct mcp_screen *output_folder_screen(struct output_folder *self, struct client *client);
/* Copies what has been written since the last answer. */
void output_folder_finish(struct output_folder *self);
void output_folder_destroy(struct output_folder **self);
