/* upload.h: copying a file or a folder of the host into a sandbox, with its modes, links and empty folders. */
#pragma once

#include "broker/cli/client/client.h"

/* `destination` is in bytes, as `source` is; it is empty for the workspace. `source` is followed if it is a link, and
 * no link below it is. What cannot be copied as it is gets a note on stderr. */
MUST_USE int upload_path(struct client *client, const char *sandbox_id, const char *source, const char *destination,
                         struct error *err);
