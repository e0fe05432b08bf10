/* saved_files.h: bringing a run's images and new files to the host. Their names come from the sandbox, so they are
 * kept beneath one folder, follow no link, are never executable, and never replace a file. */
#pragma once

#include "broker/cli/client/client.h"

struct saved_files {
    const char *folder; /* Made on first use. */
    json_t *paths;      /* An array that receives each saved file's path. */
    bool failed;        /* Each failure has been printed. */
};

/* Saves each image among a reply's `results`. */
void save_images(struct saved_files *self, const json_t *reply);
/* Maps the path of each file that a reply could name to a value that changes with the file. */
MUST_USE int list_workspace(struct client *client, const char *sandbox_id, json_t *versions, struct error *err);
/* Downloads each of `names`, an object whose keys are paths in the sandbox. */
void save_files(struct saved_files *self, struct client *client, const char *sandbox_id, json_t *names);
