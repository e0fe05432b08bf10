/* save_draft.h: the manifest that a sandbox would commit now, and the marks that say which of its parts are out of
 * date. Loop thread only.
 *
 * A part goes out of date far more often than a manifest can be written, and a restart must know of it. So each part
 * has a slot in a small file, and a serial number. To mark it is one write: a serial that is not below its own, in its
 * slot. */
#pragma once

#include "broker/snapshots/save_folder.h"

#define DRAFT_SLOTS (SAVE_LOCK_BYTES / 8)

struct save_marks {
    int64_t serials[DRAFT_SLOTS]; /* Lowest byte first. */
};

struct save_draft {
    json_t *sandbox, *files, *contexts; /* As in manifest.h. */
    int64_t last_serial;
    int marks_fd; /* Borrowed; -1 until the folder is open. */
    bool has_unsynced_marks;
};

void save_draft_init(struct save_draft *self);
void save_draft_free(struct save_draft *self);

/* These three are of a part: `context_id` is NULL for the files. */
json_t *save_draft_record(const struct save_draft *self, const char *context_id);
void save_draft_set_record(struct save_draft *self, const char *context_id, json_t *record);
void save_draft_outdate(struct save_draft *self, const char *context_id);
/* NULL removes it. */
void save_draft_set_context(struct save_draft *self, const char *context_id, json_t *settings);

/* Takes the parts of a manifest. `marks` are those of the folder that it was committed in, or NULL if it is another's.
 */
void save_draft_replace(struct save_draft *self, const json_t *manifest, const struct save_marks *marks);
/* A new manifest, which later changes leave alone. It also has `files_outdated`. */
json_t *save_draft_manifest(const struct save_draft *self);

/* Reads the marks, and gives the file its room so that marking cannot fail on a full disk. It blocks. */
MUST_USE int save_marks_read(struct save_marks *marks, int fd, struct error *err);
