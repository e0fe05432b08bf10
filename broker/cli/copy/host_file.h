/* host_file.h: a file on its way from a sandbox to the host. It gets its name only once it is whole. The sandbox chose
 * its path, so no link is followed and nothing is written outside the folder that the user named. These block. */
#pragma once

#include "base/buffer.h"
#include "broker/cli/client/client.h"

#include <sys/types.h>

/* Start with HOST_FILE_EMPTY. */
struct host_file {
    int folder_fd, fd;
    int64_t room;     /* Writing more than this fails. */
    char *draft_name; /* NULL once it has its own. */
    char *path;       /* For messages: the folder that the user named, and the way down from there. */
};

#define HOST_FILE_EMPTY ((struct host_file){ .folder_fd = -1, .fd = -1, .room = INT64_MAX })

/* Whether `name` stands for an entry of a folder, and for nothing above or below it. */
bool host_name_is_plain(const char *name);
/* Makes the folder `name` if need be, and returns it open. `path` is for messages. */
MUST_USE int host_folder_enter(int parent_fd, const char *name, const char *path, struct error *err);

/* In an open folder, under the last name of `path`. The umask applies to `mode`. */
MUST_USE int host_file_begin(struct host_file *self, int folder_fd, const char *path, mode_t mode, struct error *err);
/* Makes `top` and the folders of `relative_path`. The file is not executable. */
MUST_USE int host_file_begin_beneath(struct host_file *self, const char *top, const char *relative_path,
                                     struct error *err);

MUST_USE int host_file_write(struct host_file *self, const char *data, size_t size, struct error *err);
/* Fills it with a sandbox's file, whose path is spelled as in file_name.h. */
MUST_USE int host_file_fetch(struct host_file *self, struct client *client, const char *sandbox_id, const char *path,
                             struct error *err);

/* Takes the place of any file or link of its name. */
MUST_USE int host_file_replace(struct host_file *self, struct error *err);
/* Replaces nothing: a second report.csv becomes report-2.csv, which `path` then tells. With `unless_there`, a namesake
 * with the same content stands for it. */
MUST_USE int host_file_add(struct host_file *self, bool unless_there, struct error *err);

/* Discards it if it has no name yet. */
void host_file_close(struct host_file *self);
#define auto_host_file __attribute__((cleanup(host_file_close)))
