#include "broker/ops/files/read.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/notices.h"
#include "base/utf8.h"
#include "broker/ops/files/entries.h"
#include "broker/ops/files/line_page.h"
#include "broker/ops/files/page.h"
#include "broker/ops/files/range.h"
#include "broker/ops/files/request.h"
#include "sandbox/files/reader.h"

#include <inttypes.h>
#include <string.h>

#define DOWNLOAD_PIECE_BYTES (512 << 10)
#define DEFAULT_PAGE_BYTES 14000
#define MAX_PAGE_BYTES (4 << 20)
#define MAX_IMAGE_MB 20
#define LONGEST_CHARACTER 4
#define LINES_PIECE_BYTES (128 << 10)
#define MAX_SCANNED_MB 256

struct reading {
    struct call *call;
    struct sandbox_observer observer;
    struct file_reader *reader;
    int64_t offset;
    int64_t end; /* Of a download; -1 until the file is open. */
    bool held;   /* A download waits for its door. */
    enum file_form form;
    const char *mime_type;
    struct line_page lines; /* Its `first` is 0 unless lines were asked for. */
    bool repaired;
};

static struct call *release(struct reading *self)
{
    struct call *call = self->call;
    call->hooks = NULL;
    list_remove(&self->observer.link);
    file_reader_destroy(&self->reader);
    buffer_free(&self->lines.text);
    free(self);
    return call;
}

static void fail(struct reading *self, const struct error *err)
{
    struct call *call = release(self);
    if (strcmp(err->code, "is_a_folder") == 0)
        files_reply_listing(call, 1, (size_t)json_get_integer(call->args, "limit", call->takes_bytes ? 1000 : 200));
    else
        files_fail(call, err);
}

static void on_download_piece(void *arg, const struct file_piece *piece, const struct error *err);

static void download_more(struct reading *self)
{
    self->held = self->call->paused;
    if (!self->held)
        file_reader_read(self->reader, self->offset, DOWNLOAD_PIECE_BYTES, on_download_piece);
}

/* Settles `offset` and `end`, now that the file's size is known. */
static void announce_download(struct reading *self, const struct file_piece *piece)
{
    const json_t *args = self->call->args;
    const char *header = json_get_text(args, "range"), *condition = json_get_text(args, "if_range");
    auto_free char *version = xasprintf("\"%" PRIx64 "-%" PRIx64 "\"", piece->changed_ns, piece->file_size);
    int64_t left = piece->file_size > self->offset ? piece->file_size - self->offset : 0;
    int64_t wanted = json_get_integer(args, "max_bytes", left);
    struct byte_range range = { self->offset, wanted < left ? wanted : left };
    bool is_whole = range.size == piece->file_size;
    bool is_range = is_whole && header && (!condition || strcmp(condition, version) == 0) &&
                    byte_range_parse(&range, header, piece->file_size);
    self->offset = range.start;
    self->end = range.start + range.size;
    auto_free char *name = files_name_of(self->call);
    call_emit(self->call,
              json_pack("{ss sI ss ss* sI so*}", "type", "download", "size", (json_int_t)range.size, "name", name,
                        "version", is_whole ? version : NULL, "file_size", (json_int_t)piece->file_size, "range_start",
                        is_range ? json_integer(range.start) : NULL));
}

static void on_download_piece(void *arg, const struct file_piece *piece, const struct error *err)
{
    struct reading *self = arg;
    if (err) {
        fail(self, err);
        return;
    }
    if (self->end < 0) {
        int64_t piece_offset = self->offset;
        announce_download(self, piece);
        if (self->offset != piece_offset && self->offset < self->end) {
            download_more(self);
            return;
        }
    }
    size_t left = (size_t)(self->end - self->offset), size = piece->size < left ? piece->size : left;
    self->offset += (int64_t)size;
    if (size > 0)
        call_send_bytes(self->call, piece->data, size);
    if (size == left)
        call_reply(release(self), NULL);
    else if (size == 0)
        call_refuse(release(self), ERR_CONFLICT, "the file shrank while it was being read");
    else
        download_more(self);
}

static json_t *new_reply(const struct reading *self, const char *kind, const struct file_piece *piece)
{
    json_t *reply =
        json_pack("{ss ss sI}", "path", files_path_of(self->call), "kind", kind, "size", (json_int_t)piece->file_size);
    return notices_put(&(struct notices){ 0 }, reply);
}

static void set_range(json_t *reply, int64_t start, int64_t end, int64_t file_size)
{
    json_object_set_new(reply, "offset", json_integer(start));
    json_object_set_new(reply, "next_offset", end < file_size ? json_integer(end) : json_null());
}

static size_t page_bytes(const struct reading *self)
{
    int64_t wanted = json_get_integer(self->call->args, "max_bytes", DEFAULT_PAGE_BYTES);
    return wanted < MAX_PAGE_BYTES ? (size_t)wanted : MAX_PAGE_BYTES;
}

static void add_repair_notice(struct notices *notices)
{
    notices_add(notices, NOTICE_FILE_NOT_UTF8, "The file is not UTF-8; other bytes are shown as " UTF8_REPLACEMENT ".");
}

static void on_text(void *arg, const struct file_piece *piece, const struct error *err)
{
    struct reading *self = arg;
    if (err) {
        fail(self, err);
        return;
    }
    auto_buffer struct buffer text = { 0 };
    struct text_page page =
        text_page_decode(&text, self->form, piece->data, piece->size, (uint64_t)self->offset, page_bytes(self));
    json_t *reply = new_reply(self, "text", piece);
    json_object_set_new(reply, "content", json_bytes(buffer_text(&text), text.size));
    set_range(reply, self->offset, self->offset + (int64_t)page.consumed, piece->file_size);
    auto_notices struct notices notices = { 0 };
    if (page.repaired)
        add_repair_notice(&notices);
    if (self->offset > piece->file_size)
        notices_add(&notices, NOTICE_OFFSET_PAST_END, "The offset lies past the end of the file.");
    call_reply(release(self), notices_put(&notices, reply));
}

static void reply_with_lines(struct reading *self, const struct file_piece *piece)
{
    const struct line_page *lines = &self->lines;
    json_t *reply = new_reply(self, "text", piece);
    json_object_update_new(reply, json_pack("{so sI sI so}", "content",
                                            json_bytes(buffer_text(&lines->text), lines->text.size), "start_line",
                                            (json_int_t)lines->first, "lines", (json_int_t)lines->count, "next_line",
                                            lines->has_more ? json_integer(lines->first + lines->count) : json_null()));
    auto_notices struct notices notices = { 0 };
    if (self->repaired && strstr(buffer_text(&lines->text), UTF8_REPLACEMENT))
        add_repair_notice(&notices);
    if (lines->is_cut)
        notices_add(&notices, NOTICE_LINE_CUT,
                    "Line %" PRId64 " is longer than a page, and was cut. Read the file by offset to see all of it.",
                    lines->first);
    if (lines->count == 0 && lines->first > 1)
        notices_add(&notices, NOTICE_OFFSET_PAST_END, "The file ends at line %" PRId64 ".", lines->passed_count);
    call_reply(release(self), notices_put(&notices, reply));
}

static void on_lines(void *arg, const struct file_piece *piece, const struct error *err)
{
    struct reading *self = arg;
    if (err) {
        fail(self, err);
        return;
    }
    auto_buffer struct buffer text = { 0 };
    struct text_page page =
        text_page_decode(&text, self->form, piece->data, piece->size, (uint64_t)self->offset, LINES_PIECE_BYTES);
    line_page_feed(&self->lines, buffer_text(&text), text.size);
    self->offset += (int64_t)page.consumed;
    self->repaired |= page.repaired;
    if (self->lines.has_more || page.consumed == 0 || self->offset >= piece->file_size) {
        line_page_finish(&self->lines);
        reply_with_lines(self, piece);
    } else if (self->offset > (int64_t)MAX_SCANNED_MB << 20) {
        call_refuse(release(self), ERR_TOO_LARGE, "lines are counted in a file's first %d MiB: go on by offset",
                    MAX_SCANNED_MB);
    } else {
        file_reader_read(self->reader, self->offset, LINES_PIECE_BYTES + LONGEST_CHARACTER, on_lines);
    }
}

static void on_bytes(void *arg, const struct file_piece *piece, const struct error *err)
{
    struct reading *self = arg;
    if (err) {
        fail(self, err);
        return;
    }
    auto_buffer struct buffer encoded = { 0 };
    base64_encode(&encoded, piece->data, piece->size);
    json_t *reply = new_reply(self, self->mime_type ? "image" : "binary", piece);
    json_object_set_new(reply, "content", json_stringn_nocheck(buffer_text(&encoded), encoded.size));
    json_object_set_new(reply, "encoding", json_string("base64"));
    if (self->mime_type)
        json_object_set_new(reply, "mime_type", json_string(self->mime_type));
    else
        set_range(reply, self->offset, self->offset + (int64_t)piece->size, piece->file_size);
    call_reply(release(self), reply);
}

static void on_head(void *arg, const struct file_piece *piece, const struct error *err)
{
    struct reading *self = arg;
    if (err) {
        fail(self, err);
        return;
    }
    self->form = file_form_of(piece->data, piece->size, &self->mime_type);
    if (self->form == FORM_IMAGE && piece->file_size <= MAX_IMAGE_MB << 20) {
        file_reader_read(self->reader, 0, (size_t)piece->file_size, on_bytes);
    } else if (self->form == FORM_IMAGE || self->form == FORM_BINARY) {
        json_t *reply = new_reply(self, "binary", piece);
        auto_notices struct notices notices = { 0 };
        if (self->form == FORM_IMAGE)
            notices_add(&notices, NOTICE_IMAGE_TOO_LARGE,
                        "This image is over %d MiB. Scale it down with code to view it.", MAX_IMAGE_MB);
        else
            notices_add(&notices, NOTICE_FILE_NOT_TEXT, "This is not text. To see what it holds, open it with code.");
        call_reply(release(self), notices_put(&notices, reply));
    } else if (self->lines.first > 0) {
        self->lines.room = page_bytes(self);
        file_reader_read(self->reader, 0, LINES_PIECE_BYTES + LONGEST_CHARACTER, on_lines);
    } else {
        file_reader_read(self->reader, self->offset, page_bytes(self) + LONGEST_CHARACTER, on_text);
    }
}

static void on_sandbox_changed(struct sandbox_observer *observer, struct sandbox *sandbox)
{
    struct error err;
    if (sandbox_check_alive(sandbox, &err) < 0)
        fail(container_of(observer, struct reading, observer), &err);
}

static void on_cancel(struct call *call)
{
    call_refuse(release(call->state), ERR_CONFLICT, "the reader left");
}

static void on_resume(struct call *call)
{
    struct reading *self = call->state;
    if (self->held)
        download_more(self);
}

static void on_paged_file(void *arg, const struct file_piece *piece, const struct error *err)
{
    (void)piece;
    struct reading *self = arg;
    if (err)
        fail(self, err);
    else
        call_refuse(
            release(self), ERR_INVALID,
            "limit and cursor page through a folder; for a file, use start_line and lines, or offset and max_bytes");
}

void files_run_read(struct call *call)
{
    static const struct call_hooks hooks = { .cancel = on_cancel, .resume = on_resume };
    const char *encoding = json_get_text(call->args, "encoding");
    bool in_base64 = encoding && strcmp(encoding, "base64") == 0;
    bool by_line = json_object_get(call->args, "start_line") || json_object_get(call->args, "lines");
    if (by_line && (in_base64 || json_get_integer(call->args, "offset", 0) > 0)) {
        call_refuse(call, ERR_INVALID, "start_line and lines cannot go with offset or base64, which count bytes");
        return;
    }
    struct reading *self = xnew(struct reading);
    struct file_root root = sandbox_file_root(call->sandbox);
    auto_free char *path = files_bytes_of(call, "path");
    *self = (struct reading){
        .call = call,
        .observer.changed = on_sandbox_changed,
        .reader = file_reader_new(&root, path, files_reach_of(call), self),
        .offset = json_get_integer(call->args, "offset", 0),
        .end = -1,
        .lines = { .first = json_get_integer(call->args, "start_line", by_line),
                   .most = json_get_integer(call->args, "lines", INT64_MAX) },
    };
    call->state = self;
    call->hooks = &hooks;
    sandbox_observe(call->sandbox, &self->observer);

    if (json_object_get(call->args, "limit") || json_object_get(call->args, "cursor"))
        file_reader_read(self->reader, 0, 0, on_paged_file);
    else if (in_base64)
        file_reader_read(self->reader, self->offset, page_bytes(self) / 4 * 3, on_bytes);
    else if (call->takes_bytes && !encoding && !by_line)
        download_more(self);
    else
        file_reader_read(self->reader, 0, FILE_HEAD_BYTES, on_head);
}
