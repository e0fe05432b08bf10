#include "broker/doors/upload.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "broker/doors/body_decoder.h"
#include "broker/doors/multipart.h"

#include <string.h>

#define MAX_PARTS 10000
/* Nothing slows down the parts that are not files, so they need a bound of their own. */
#define MAX_IGNORED_BYTES (1 << 20)

enum progress { GO_ON, WAIT_FOR_CALL, WAIT_FOR_BODY, OVER };

struct upload {
    struct visit *visit;
    struct body_decoder *decoder;
    struct multipart parts;
    bool is_multipart;
    enum progress progress;
    bool body_ended;
    size_t part_count, ignored_bytes;
    const struct upload_style *style;
    json_t *written;
};

static void pump(struct upload *self);

static void upload_free(void *state)
{
    auto_free struct upload *self = state;
    body_decoder_destroy(&self->decoder);
    multipart_free(&self->parts);
    json_decref(self->written);
}

static enum progress refuse(struct upload *self, const char *message)
{
    visit_refuse_with(self->visit, ERR_INVALID, "%s", message);
    return OVER;
}

static enum progress reply(struct upload *self)
{
    if (json_array_size(self->written) == 0)
        return refuse(self, "the form has no part named \"file\"");
    self->style->answer(self->visit, self->written);
    return OVER;
}

static void on_written(struct visit *visit, const json_t *written)
{
    struct upload *self = visit->state;
    json_array_append(self->written, (json_t *)written);
    self->progress = self->is_multipart ? GO_ON : reply(self);
    pump(self);
}

static enum progress begin_file(struct upload *self, const char *filename, int64_t size)
{
    if (filename && utf8_valid_prefix(filename, strlen(filename)) < strlen(filename))
        return refuse(self, "a file's name must be UTF-8");
    json_t *args = self->style->place(self->visit, filename, json_array_size(self->written));
    if (!args)
        return OVER;
    visit_call(self->visit, "write_file", args,
               (struct step){ .done = on_written, .uploads = true, .upload_size = size });
    return WAIT_FOR_CALL;
}

static enum progress begin_part(struct upload *self)
{
    if (++self->part_count > MAX_PARTS)
        return refuse(self, "a form can have at most 10,000 parts");
    if (!self->parts.name || strcmp(self->parts.name, "file") != 0)
        return GO_ON;
    return begin_file(self, self->parts.filename, -1);
}

static enum progress pass_on(struct upload *self, const char *data, size_t size)
{
    struct call *call = self->visit->chain.call;
    if (call)
        return call_upload(call, data, size) ? GO_ON : WAIT_FOR_CALL;
    self->ignored_bytes += size;
    return self->ignored_bytes > MAX_IGNORED_BYTES ? refuse(self, "the parts not named \"file\" are over 1 MiB")
                                                   : GO_ON;
}

static enum progress end_file(struct upload *self)
{
    if (!self->visit->chain.call)
        return GO_ON;
    call_upload_end(self->visit->chain.call);
    return WAIT_FOR_CALL;
}

static enum progress decode_more(struct upload *self)
{
    struct error err;
    auto_buffer struct buffer piece = { 0 };
    if (body_decoder_next(self->decoder, &piece, &err) < 0)
        return refuse(self, err.message);
    if (piece.size > 0 && !self->is_multipart)
        return pass_on(self, piece.data, piece.size);
    if (piece.size > 0) {
        multipart_feed(&self->parts, piece.data, piece.size);
        return GO_ON;
    }
    if (!self->body_ended)
        return WAIT_FOR_BODY;
    if (self->is_multipart || !body_decoder_is_whole(self->decoder))
        return refuse(self, "the body ends in the middle of a file");
    return end_file(self);
}

static enum progress advance(struct upload *self)
{
    struct error err;
    switch (self->is_multipart ? multipart_next(&self->parts, &err) : MULTIPART_NEEDS_INPUT) {
    case MULTIPART_NEEDS_INPUT:
        return decode_more(self);
    case MULTIPART_PART:
        return begin_part(self);
    case MULTIPART_DATA:
        return pass_on(self, self->parts.data, self->parts.size);
    case MULTIPART_PART_END:
        return end_file(self);
    case MULTIPART_END:
        return reply(self);
    default:
        return refuse(self, err.message);
    }
}

static void pump(struct upload *self)
{
    while (self->progress == GO_ON)
        self->progress = advance(self);
    if (self->progress == WAIT_FOR_BODY)
        http_read_stream(self->visit->request);
}

static void wake(struct upload *self, enum progress awaited)
{
    if (self->progress != awaited)
        return;
    self->progress = GO_ON;
    pump(self);
}

static bool on_chunk(struct visit *visit, const char *data, size_t size)
{
    struct upload *self = visit->state;
    body_decoder_feed(self->decoder, data, size);
    wake(self, WAIT_FOR_BODY);
    return self->progress == WAIT_FOR_BODY;
}

static void on_body_ended(struct visit *visit)
{
    struct upload *self = visit->state;
    self->body_ended = true;
    wake(self, WAIT_FOR_BODY);
}

static void on_wants_upload(struct visit *visit)
{
    wake(visit->state, WAIT_FOR_CALL);
}

void upload_begin(struct visit *visit, const struct upload_style *style)
{
    static const struct body_reader reader = { on_chunk, on_body_ended, on_wants_upload };
    const char *encoding = http_header(visit->request, "Content-Encoding");
    struct upload *self = xnew(struct upload);
    struct error err;
    *self = (struct upload){
        .visit = visit,
        .decoder = body_decoder_new(encoding, &err),
        .is_multipart = http_header_has(visit->request, "Content-Type", "multipart/form-data"),
        .style = style,
        .written = json_array(),
    };
    visit->state = self;
    visit->free_state = upload_free;
    visit->reader = &reader;
    if (!self->decoder ||
        (self->is_multipart && multipart_init(&self->parts, http_header(visit->request, "Content-Type"), &err) < 0)) {
        visit_refuse(visit, &err);
        return;
    }
    if (!self->is_multipart)
        self->progress = begin_file(self, NULL, encoding ? -1 : http_body_size(visit->request));
    pump(self);
}
