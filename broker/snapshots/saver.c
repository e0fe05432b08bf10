#include "broker/snapshots/saver.h"

#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "broker/snapshots/blobs.h"
#include "broker/snapshots/manifest.h"
#include "broker/snapshots/save_draft.h"
#include "broker/snapshots/saved_files.h"
#include "broker/snapshots/snapshot_folders.h"
#include "sandbox/files/resolve.h"
#include "sandbox/files/walk.h"

struct request;

/* What one kind of request does. `begin` and `end` are optional and run on the loop, `end` only after success. */
struct steps {
    enum lane lane;
    bool needs_folder;
    void (*begin)(struct request *self);
    int (*work)(struct request *self);
    void (*end)(struct request *self);
};

struct request {
    struct list link;
    struct saver *saver;
    const struct steps *steps;
    snapshots_fn *done;
    void *arg;

    char *name;
    json_t *given;
    struct saver *source; /* Held. */
    struct files_job files;
    int64_t max_bytes;
    uint64_t outdatings; /* The saver's, when this was asked for. */
    unsigned holds_ever; /* The saver's, when this began. */

    json_t *manifest, *result;
    struct save_marks *marks;
    bool failed;
    struct error err;
};

struct saver {
    struct snapshots *snapshots;
    char *key_id, *path;
    void (*context_saved)(void *arg, const char *context_id);
    void *arg;

    struct save_draft draft;
    uint64_t outdatings; /* Of the files. */
    struct list requests;
    bool working, is_open, wants_prune, syncing, has_made_copies;
    struct request *closing;
    atomic_bool discarded;

    /* Sessions, and savers that adopt from this one. While there is any, no blob is removed. */
    unsigned holds;
    atomic_uint holds_ever;

    /* For opening the folder, and for pruning it. */
    uv_mutex_t mutex;
    struct save_folder folder;

    /* Only the running request touches these. */
    struct known_files known, known_workspace;
    json_t *copies; /* Records, by CONTEXT_ID/NAME. */
};

struct save_session {
    struct saver *saver;
    struct blob_writer writer;
};

static void advance(struct saver *self);

static struct storage *storage_of(const struct saver *self)
{
    return snapshots_storage(self->snapshots);
}

/* Any thread. It also waits for a prune that began before the caller's hold did. */
static int open_folder(struct saver *self, struct error *err)
{
    uv_mutex_lock(&self->mutex);
    int result = self->folder.fd >= 0 ? 0
                                      : save_folder_open(&self->folder, storage_of(self), self->key_id, self->path,
                                                         SAVE_HOLD_OR_CREATE, err);
    uv_mutex_unlock(&self->mutex);
    return result;
}

static struct saver *hold(struct saver *self)
{
    self->holds++;
    self->holds_ever++;
    return self;
}

static void release(struct saver *self)
{
    self->holds--;
    advance(self);
}

/* The queue. */

static struct request *request_new(struct saver *saver, const struct steps *steps, snapshots_fn *done, void *arg)
{
    struct request *self = xnew(struct request);
    *self = (struct request){
        .saver = saver, .steps = steps, .done = done, .arg = arg, .files.root.fd = -1, .outdatings = saver->outdatings
    };
    list_init(&self->link);
    return self;
}

static void submit(struct request *self)
{
    list_append(&self->saver->requests, &self->link);
    advance(self->saver);
}

static void answer(struct request *self)
{
    snapshots_answer(self->done, self->arg, self->result, self->failed ? &self->err : NULL);
    if (self->source)
        release(self->source);
    fd_close(&self->files.root.fd);
    json_decref(self->given);
    json_decref(self->manifest);
    json_decref(self->result);
    free(self->marks);
    free(self->name);
    free(self);
}

static void work(void *arg)
{
    struct request *self = arg;
    self->failed = self->steps->work(self) < 0;
}

static void on_worked(void *arg)
{
    struct request *self = arg;
    struct saver *saver = self->saver;
    list_remove(&self->link);
    if (!self->failed && self->steps->end)
        self->steps->end(self);
    saver->wants_prune |= self->failed && saver->is_open;
    answer(self);
    saver->working = false;
    advance(saver);
}

static void start(struct request *self, event_fn *worked)
{
    self->saver->working = true;
    if (self->steps->begin)
        self->steps->begin(self);
    lanes_run(snapshots_lanes(self->saver->snapshots), self->steps->lane, work, worked, self);
}

/* Opening is a step of its own, so that the loop can mark parts from before the first manifest is written. */
static void prepare(void *arg)
{
    struct request *self = arg;
    struct save_marks marks;
    self->failed = open_folder(self->saver, &self->err) < 0 ||
                   save_marks_read(&marks, self->saver->folder.lock_fd, &self->err) < 0;
}

static void on_prepared(void *arg)
{
    struct request *self = arg;
    struct saver *saver = self->saver;
    if (self->failed) {
        on_worked(self);
        return;
    }
    saver->is_open = true;
    saver->draft.marks_fd = saver->path ? saver->folder.lock_fd : -1;
    start(self, on_worked);
}

/* Freeing what is no longer needed. */

static void begin_prune(struct request *self)
{
    self->saver->wants_prune = false;
    self->holds_ever = self->saver->holds_ever;
    self->manifest = self->saver->closing ? NULL : save_draft_manifest(&self->saver->draft);
}

static int prune(struct request *self)
{
    struct saver *saver = self->saver;
    json_auto_t *keep = json_object();
    manifest_add_blobs(self->manifest, keep);
    manifest_add_record_blobs(saver->known.record, keep);
    manifest_add_record_blobs(saver->known_workspace.record, keep);
    const char *label;
    json_t *record;
    json_object_foreach (saver->copies, label, record)
        manifest_add_record_blobs(record, keep);
    uv_mutex_lock(&saver->mutex);
    if (saver->folder.fd >= 0 && saver->holds_ever == self->holds_ever)
        save_folder_prune(&saver->folder, keep);
    uv_mutex_unlock(&saver->mutex);
    return 0;
}

static void end_prune(struct request *self)
{
    self->saver->wants_prune |= self->saver->holds_ever != self->holds_ever;
}

static int close_folder(struct request *self)
{
    struct saver *saver = self->saver;
    known_files_free(&saver->known);
    known_files_free(&saver->known_workspace);
    json_object_clear(saver->copies);
    auto_save_folder struct save_folder folder = saver->folder;
    if (folder.fd < 0 && saver->discarded && saver->path &&
        save_folder_open(&folder, storage_of(saver), saver->key_id, saver->path, SAVE_HOLD, &self->err) < 0)
        return self->err.kind == ERR_NOT_FOUND || self->err.kind == ERR_UNAUTHENTICATED ? 0 : -1;
    if (folder.fd < 0 || !saver->path)
        return 0;
    if (saver->discarded || (faccessat(folder.fd, MANIFEST_NAME, F_OK, 0) < 0 && errno == ENOENT))
        return save_folder_retire(&folder, &self->err) < 0 && self->err.system_errno != ENOENT ? -1 : 0;
    if (saver->draft.has_unsynced_marks)
        fdatasync(folder.lock_fd);
    return prune(self);
}

static void on_closed(void *arg)
{
    struct request *request = arg;
    auto_free struct saver *self = request->saver;
    answer(request);
    save_draft_free(&self->draft);
    json_decref(self->copies);
    uv_mutex_destroy(&self->mutex);
    snapshots_unref(&self->snapshots);
    free(self->key_id);
    free(self->path);
}

/* A mark has survived a kill -9 once it is written. This takes it through a power cut too. */
static void sync_marks(void *arg)
{
    fdatasync(((struct saver *)arg)->draft.marks_fd);
}

static void on_marks_synced(void *arg)
{
    struct saver *self = arg;
    self->syncing = false;
    advance(self);
}

static void advance(struct saver *self)
{
    static const struct steps pruning = { LANE_RECORDS, false, begin_prune, prune, end_prune };
    struct lanes *lanes = snapshots_lanes(self->snapshots);
    if (self->draft.has_unsynced_marks && !self->syncing && !self->closing) {
        self->draft.has_unsynced_marks = false;
        self->syncing = true;
        lanes_run(lanes, LANE_RECORDS, sync_marks, on_marks_synced, self);
    }
    struct request *next = list_first(&self->requests, struct request, link);
    if (self->working)
        return;
    if (next && next->steps->needs_folder && !self->is_open) {
        self->working = true;
        snapshots_keep_swept(self->snapshots);
        lanes_run(lanes, LANE_LOADING, prepare, on_prepared, next);
    } else if (next) {
        start(next, on_worked);
    } else if (self->holds == 0 && self->closing && !self->syncing) {
        start(self->closing, on_closed);
    } else if (self->holds == 0 && self->wants_prune && !self->closing) {
        start(request_new(self, &pruning, NULL, NULL), on_worked);
    }
}

struct saver *saver_new(struct snapshots *snapshots, const struct saver_options *options)
{
    struct saver *self = xnew(struct saver);
    self->snapshots = snapshots_ref(snapshots);
    self->key_id = xstrdup(options->key_id);
    self->path = options->sandbox_id ? xasprintf("sandboxes/%s", options->sandbox_id) : NULL;
    self->context_saved = options->context_saved;
    self->arg = options->arg;
    self->folder = SAVE_FOLDER_CLOSED;
    self->copies = json_object();
    save_draft_init(&self->draft);
    list_init(&self->requests);
    if (uv_mutex_init(&self->mutex) < 0)
        abort();
    return self;
}

void saver_close(struct saver **pointer, bool discard, snapshots_fn *done, void *arg)
{
    static const struct steps steps = { LANE_RECORDS, false, begin_prune, close_folder, NULL };
    struct saver *self = take_ptr(pointer);
    if (!self)
        return;
    self->discarded = discard;
    self->closing = request_new(self, &steps, done, arg);
    advance(self);
}

/* The draft. */

void saver_set_sandbox(struct saver *self, json_t *record)
{
    json_incref(record);
    json_decref(self->draft.sandbox);
    self->draft.sandbox = record;
}

void saver_set_context(struct saver *self, const char *context_id, json_t *settings)
{
    save_draft_set_context(&self->draft, context_id, settings);
    advance(self);
}

void saver_outdate_files(struct saver *self)
{
    self->outdatings++;
    save_draft_outdate(&self->draft, NULL);
    advance(self);
}

static json_t *blobs_of(const json_t *manifest)
{
    json_t *sizes = json_object();
    manifest_add_blobs(manifest, sizes);
    return sizes;
}

static int load(struct request *self)
{
    const struct save_folder *folder = &self->saver->folder;
    self->marks = xnew(struct save_marks);
    self->manifest = save_folder_read_manifest(folder, &self->err);
    json_auto_t *sizes = blobs_of(self->manifest);
    return !self->manifest || blobs_check(folder, sizes, &self->err) < 0
               ? -1
               : save_marks_read(self->marks, folder->lock_fd, &self->err);
}

static void replace_draft(struct request *self)
{
    struct saver *saver = self->saver;
    save_draft_replace(&saver->draft, self->manifest, self->marks);
    self->result = save_draft_manifest(&saver->draft);
    json_object_set(self->result, "saved_us", json_object_get(self->manifest, "saved_us"));
    if (saver->outdatings != self->outdatings)
        save_draft_outdate(&saver->draft, NULL);
}

void saver_load(struct saver *self, snapshots_fn *done, void *arg)
{
    static const struct steps steps = { LANE_LOADING, true, NULL, load, replace_draft };
    submit(request_new(self, &steps, done, arg));
}

static int share(struct request *self, const struct save_folder *from, const struct save_folder *to)
{
    json_auto_t *sizes = blobs_of(self->manifest);
    return blobs_share(from, to, sizes, &self->err);
}

static int adopt_snapshot(struct request *self)
{
    struct saver *saver = self->saver;
    auto_save_folder struct save_folder snapshot = SAVE_FOLDER_CLOSED;
    self->manifest = snapshot_open(&snapshot, storage_of(saver), saver->key_id, self->name, &self->err);
    return self->manifest ? share(self, &snapshot, &saver->folder) : -1;
}

void saver_adopt_snapshot(struct saver *self, const char *which, snapshots_fn *done, void *arg)
{
    static const struct steps steps = { LANE_LOADING, true, NULL, adopt_snapshot, replace_draft };
    struct request *request = request_new(self, &steps, done, arg);
    request->name = xstrdup(which);
    submit(request);
}

static int adopt_draft(struct request *self)
{
    return open_folder(self->source, &self->err) < 0 ? -1 : share(self, &self->source->folder, &self->saver->folder);
}

void saver_adopt_draft(struct saver *self, struct saver *source, snapshots_fn *done, void *arg)
{
    static const struct steps steps = { LANE_LOADING, true, NULL, adopt_draft, replace_draft };
    struct request *request = request_new(self, &steps, done, arg);
    request->source = hold(source);
    request->manifest = save_draft_manifest(&source->draft);
    submit(request);
}

static void take_manifest(struct request *self)
{
    self->manifest = save_draft_manifest(&self->saver->draft);
}

static int commit(struct request *self)
{
    if (!self->saver->path || self->saver->discarded)
        return error_set_code(&self->err, ERR_GONE, "cancelled", "this sandbox keeps no save");
    return save_folder_commit(&self->saver->folder, self->manifest, &self->err);
}

static void end_commit(struct request *self)
{
    self->result = json_incref(self->manifest);
    self->saver->wants_prune = true;
}

void saver_commit(struct saver *self, snapshots_fn *done, void *arg)
{
    static const struct steps steps = { LANE_RECORDS, true, take_manifest, commit, end_commit };
    submit(request_new(self, &steps, done, arg));
}

static int make_snapshot(struct request *self)
{
    struct saver *saver = self->saver;
    json_object_update(self->manifest, self->given);
    auto_save_folder struct save_folder made = SAVE_FOLDER_CLOSED;
    if (snapshot_check_room(&saver->folder, self->name, &self->err) < 0 ||
        save_folder_open(&made, storage_of(saver), saver->key_id, NULL, SAVE_HOLD_OR_CREATE, &self->err) < 0 ||
        share(self, &saver->folder, &made) < 0)
        return -1;
    return (self->result = snapshot_publish(&made, self->manifest, self->name, &self->err)) ? 0 : -1;
}

void saver_snapshot(struct saver *self, const char *name, const char *sandbox_id, json_t *settings, snapshots_fn *done,
                    void *arg)
{
    static const struct steps steps = { LANE_RECORDS, true, take_manifest, make_snapshot, NULL };
    struct request *request = request_new(self, &steps, done, arg);
    request->name = xstrdup(name);
    request->given = json_pack("{sO ss?}", "sandbox", settings, "sandbox_id", sandbox_id);
    submit(request);
}

/* Files. */

static struct request *files_request(struct saver *self, const struct steps *steps, const struct file_root *root,
                                     enum saved_folders folders, snapshots_fn *done, void *arg)
{
    struct request *request = request_new(self, steps, done, arg);
    request->files = (struct files_job){ &self->folder, file_root_copy(root), folders, &self->discarded };
    return request;
}

static json_t *report_lost(const json_t *record)
{
    return json_pack("{so}", "lost", manifest_record_lost(record, NULL));
}

static int capture(struct request *self)
{
    return saved_files_capture(&self->files, &self->saver->known, &self->err);
}

static void end_capture(struct request *self)
{
    struct saver *saver = self->saver;
    json_t *record = saver->known.record;
    self->result = report_lost(record);
    json_object_set_new(self->result, "changed",
                        json_boolean(!json_equal(record, save_draft_record(&saver->draft, NULL))));
    save_draft_set_record(&saver->draft, NULL, record);
    if (saver->outdatings != self->outdatings)
        save_draft_outdate(&saver->draft, NULL);
}

void saver_capture_files(struct saver *self, const struct file_root *root, enum saved_folders folders,
                         snapshots_fn *done, void *arg)
{
    static const struct steps steps = { LANE_SAVING, true, NULL, capture, end_capture };
    submit(files_request(self, &steps, root, folders, done, arg));
}

static void begin_restore(struct request *self)
{
    self->given = json_incref(save_draft_record(&self->saver->draft, NULL));
}

static int restore(struct request *self)
{
    self->result = report_lost(self->given);
    return self->given
               ? saved_files_restore(&self->files, self->given, self->max_bytes, &self->saver->known, &self->err)
               : 0;
}

void saver_restore_files(struct saver *self, const struct file_root *root, enum saved_folders folders,
                         int64_t max_bytes, snapshots_fn *done, void *arg)
{
    static const struct steps steps = { LANE_LOADING, true, begin_restore, restore, NULL };
    struct request *request = files_request(self, &steps, root, folders, done, arg);
    request->max_bytes = max_bytes;
    submit(request);
}

static void submit_for_copy(struct request *self, const char *context_id, const char *name)
{
    self->name = name ? xasprintf("%s/%s", context_id, name) : xstrdup(context_id);
    self->saver->has_made_copies = true;
    submit(self);
}

static int copy_workspace(struct request *self)
{
    struct known_files *known = &self->saver->known_workspace;
    if (saved_files_capture(&self->files, known, &self->err) < 0)
        return -1;
    self->result = report_lost(known->record);
    return json_object_set(self->saver->copies, self->name, known->record);
}

void saver_copy_workspace(struct saver *self, const struct file_root *root, const char *context_id, const char *name,
                          snapshots_fn *done, void *arg)
{
    static const struct steps steps = { LANE_SAVING, true, NULL, copy_workspace, NULL };
    submit_for_copy(files_request(self, &steps, root, SAVE_WORKSPACE, done, arg), context_id, name);
}

static int undo_workspace(struct request *self)
{
    json_t *record = json_object_get(self->saver->copies, self->name);
    if (!record)
        return error_set_code(&self->err, ERR_NOT_FOUND, "no_save", "no copy of the workspace was kept");
    return saved_files_restore(&self->files, record, INT64_MAX, &self->saver->known_workspace, &self->err);
}

void saver_undo_workspace(struct saver *self, const struct file_root *root, const char *context_id, const char *name,
                          snapshots_fn *done, void *arg)
{
    static const struct steps steps = { LANE_LOADING, false, NULL, undo_workspace, NULL };
    submit_for_copy(files_request(self, &steps, root, SAVE_WORKSPACE, done, arg), context_id, name);
}

static int drop_copy(struct request *self)
{
    struct saver *saver = self->saver;
    const char *label;
    json_t *record;
    void *next;
    json_object_foreach_safe (saver->copies, next, label, record) {
        if (path_within(label, self->name))
            json_object_del(saver->copies, label);
    }
    /* A durable sandbox keeps the last one, so that the next need not read everything. */
    if (!saver->path && json_object_size(saver->copies) == 0)
        known_files_free(&saver->known_workspace);
    return 0;
}

static void end_drop(struct request *self)
{
    self->saver->wants_prune = true;
}

void saver_drop_copy(struct saver *self, const char *context_id, const char *name)
{
    if (!self->has_made_copies)
        return;
    static const struct steps steps = { LANE_RECORDS, false, NULL, drop_copy, end_drop };
    submit_for_copy(request_new(self, &steps, NULL, NULL), context_id, name);
}

/* Contexts' saves. */

static struct save_session *open_session(void *arg, struct error *err)
{
    (void)err;
    struct save_session *session = xnew(struct save_session);
    *session = (struct save_session){ hold(arg), BLOB_WRITER_IDLE };
    snapshots_keep_swept(session->saver->snapshots);
    return session;
}

static void abandon_blob(void *arg)
{
    blob_abandon(&((struct save_session *)arg)->writer);
}

static void end_session(void *arg)
{
    auto_free struct save_session *session = arg;
    session->saver->wants_prune |= session->writer.folder != NULL;
    release(session->saver);
}

static void close_session(struct save_session *session)
{
    if (session->writer.fd >= 0)
        lanes_run(snapshots_lanes(session->saver->snapshots), LANE_RECORDS, abandon_blob, end_session, session);
    else
        end_session(session);
}

static bool has_blob(struct save_session *session, const char *name, uint64_t size)
{
    struct error ignored;
    return open_folder(session->saver, &ignored) == 0 && blob_find(&session->saver->folder, name, (int64_t)size);
}

static int begin_blob(struct save_session *session, uint64_t size, struct error *err)
{
    return open_folder(session->saver, err) < 0 ? -1
                                                : blob_begin(&session->writer, &session->saver->folder,
                                                             size > INT64_MAX ? INT64_MAX : (int64_t)size, err);
}

static int write_blob(struct save_session *session, const void *data, size_t size, struct error *err)
{
    return blob_write(&session->writer, data, size, err);
}

static int end_blob(struct save_session *session, char name[SHA256_HEX_SIZE], struct error *err)
{
    return blob_end(&session->writer, name, err);
}

static int open_blob(struct save_session *session, const char *name, struct error *err)
{
    return open_folder(session->saver, err) < 0 ? -1 : blob_open_sealed(&session->saver->folder, name, err);
}

static void on_saved(void *arg, const char *context_id, json_t *record)
{
    struct saver *self = arg;
    if (!json_object_get(self->draft.contexts, context_id)) {
        json_auto_t *no_settings = json_object();
        save_draft_set_context(&self->draft, context_id, no_settings);
    }
    save_draft_set_record(&self->draft, context_id, record);
    advance(self);
    if (self->context_saved)
        self->context_saved(self->arg, context_id);
}

static void on_outdated(void *arg, const char *context_id)
{
    save_draft_outdate(&((struct saver *)arg)->draft, context_id);
    advance(arg);
}

const struct save_store saver_store = {
    .open = open_session,
    .close = close_session,
    .has = has_blob,
    .begin_blob = begin_blob,
    .write = write_blob,
    .end_blob = end_blob,
    .open_blob = open_blob,
    .saved = on_saved,
    .outdated = on_outdated,
};
