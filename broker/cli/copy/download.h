/* download.h: copying a file or a folder of a sandbox to the host, with its modes, empty folders and inner links. */
#pragma once

#include "broker/cli/client/client.h"

/* `entry` is stat_file's reply. `destination` becomes that file, or gets what that folder holds. Files of the same
 * names are replaced. Returns how many entries were left out, each with a note on stderr, or -1. */
MUST_USE int download_entry(struct client *client, const char *sandbox_id, const json_t *entry, const char *destination,
                            struct error *err);
