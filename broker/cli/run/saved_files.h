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
/* A reply names only so many new files. */
#define REPLY_MAX_FILES 100

/* Adds every file of the workspace to `names`, except those in dot-folders and package folders. */
MUST_USE int list_workspace(struct client *client, const char *sandbox_id, json_t *names, struct error *err);
/* Downloads each of `names`, an object whose keys are paths in the sandbox. */
void save_files(struct saved_files *self, struct client *client, const char *sandbox_id, json_t *names);
