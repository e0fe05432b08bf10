#include "broker/snapshots/save_draft.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"

#include <endian.h>
#include <string.h>

#define FILES_SLOT 0
#define LATEST_SERIAL (INT64_MAX / 2)

/* They follow the clock, so that they rise across restarts even for a saver that loads nothing. */
static int64_t next_serial(struct save_draft *self)
{
    int64_t now_us = clock_unix_us();
    return self->last_serial = now_us > self->last_serial ? now_us : self->last_serial + 1;
}

static json_t *part_new(struct save_draft *self, size_t slot)
{
    return json_pack("{sb sI sI}", "outdated", false, "slot", (json_int_t)slot, "serial",
                     (json_int_t)next_serial(self));
}

static size_t slot_of(const json_t *part)
{
    return (size_t)json_get_integer(part, "slot", 0) % DRAFT_SLOTS;
}

static json_t *part_of(const struct save_draft *self, const char *context_id)
{
    return context_id ? json_object_get(self->contexts, context_id) : self->files;
}

void save_draft_init(struct save_draft *self)
{
    *self = (struct save_draft){ .sandbox = json_object(), .contexts = json_object(), .marks_fd = -1 };
    self->files = part_new(self, FILES_SLOT);
}

void save_draft_free(struct save_draft *self)
{
    json_decref(self->sandbox);
    json_decref(self->files);
    json_decref(self->contexts);
}

json_t *save_draft_record(const struct save_draft *self, const char *context_id)
{
    return json_object_get(part_of(self, context_id), "record");
}

void save_draft_outdate(struct save_draft *self, const char *context_id)
{
    json_t *part = part_of(self, context_id);
    if (!part || json_get_bool(part, "outdated"))
        return;
    json_object_set_new(part, "outdated", json_true());
    if (self->marks_fd < 0)
        return;
    uint64_t mark = htole64((uint64_t)next_serial(self));
    if (pwrite(self->marks_fd, &mark, sizeof mark, (off_t)(slot_of(part) * sizeof mark)) != sizeof mark)
        log_error("save_not_marked", "error", strerror(errno));
    self->has_unsynced_marks = true;
}

void save_draft_set_record(struct save_draft *self, const char *context_id, json_t *record)
{
    json_t *part = part_of(self, context_id);
    if (!part)
        return;
    /* Until the next commit, the disk has the record that this one replaces. */
    if (!json_equal(record, json_object_get(part, "record")))
        save_draft_outdate(self, context_id);
    json_object_update_new(part, part_new(self, slot_of(part)));
    json_object_set(part, "record", record);
}

/* Past the last one, contexts share a slot, and each is then out of date whenever any is. */
static size_t free_slot(const struct save_draft *self)
{
    bool taken[DRAFT_SLOTS] = { [FILES_SLOT] = true };
    const char *id;
    json_t *part;
    json_object_foreach (self->contexts, id, part)
        taken[slot_of(part)] = true;
    size_t slot = 0;
    while (taken[slot] && slot < DRAFT_SLOTS - 1)
        slot++;
    return slot;
}

void save_draft_set_context(struct save_draft *self, const char *context_id, json_t *settings)
{
    if (!settings) {
        save_draft_outdate(self, context_id);
        json_object_del(self->contexts, context_id);
        return;
    }
    if (!part_of(self, context_id))
        json_object_set_new(self->contexts, context_id, part_new(self, free_slot(self)));
    json_object_set(part_of(self, context_id), "settings", settings);
}

static void note_serial(struct save_draft *self, int64_t serial)
{
    if (serial > self->last_serial && serial < LATEST_SERIAL)
        self->last_serial = serial;
}

static json_t *copy_part(struct save_draft *self, json_t *stored, size_t new_slot, const struct save_marks *marks)
{
    json_t *part = json_copy(stored);
    bool outdated = json_get_bool(stored, "outdated");
    if (marks) {
        int64_t serial = json_get_integer(stored, "serial", 0);
        int64_t mark = (int64_t)le64toh((uint64_t)marks->serials[slot_of(stored)]);
        outdated |= mark >= serial;
        note_serial(self, mark > serial ? mark : serial);
    } else {
        json_object_update_new(part, part_new(self, new_slot));
    }
    json_object_set_new(part, "outdated", json_boolean(outdated));
    return part;
}

void save_draft_replace(struct save_draft *self, const json_t *manifest, const struct save_marks *marks)
{
    const char *id;
    json_t *part;
    if (marks) {
        json_decref(self->sandbox);
        self->sandbox = json_incref(json_object_get(manifest, "sandbox"));
    } else {
        save_draft_outdate(self, NULL);
        json_object_foreach (self->contexts, id, part)
            save_draft_outdate(self, id);
    }
    json_decref(self->files);
    self->files = copy_part(self, json_object_get(manifest, "files"), FILES_SLOT, marks);
    json_object_clear(self->contexts);
    json_object_foreach (json_object_get(manifest, "contexts"), id, part)
        json_object_set_new(self->contexts, id, copy_part(self, part, free_slot(self), marks));
}

json_t *save_draft_manifest(const struct save_draft *self)
{
    json_t *contexts = json_object(), *part;
    const char *id;
    json_object_foreach (self->contexts, id, part)
        json_object_set_new(contexts, id, json_copy(part));
    return json_pack("{sO sI sb so so}", "sandbox", self->sandbox, "saved_us", (json_int_t)clock_unix_us(),
                     "files_outdated", json_get_bool(self->files, "outdated"), "files", json_copy(self->files),
                     "contexts", contexts);
}

int save_marks_read(struct save_marks *marks, int fd, struct error *err)
{
    static const struct save_marks none;
    *marks = none;
    ssize_t size = pread(fd, marks, sizeof *marks, 0);
    if (size < 0 || pwrite(fd, &none, sizeof none - (size_t)size, size) != (ssize_t)sizeof none - size)
        return error_errno(err, "prepare saved data");
    return 0;
}
