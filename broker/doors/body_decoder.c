#include "broker/doors/body_decoder.h"

#include "base/memory.h"

#include <string.h>
#include <zlib.h>

/* One byte of gzip can stand for a thousand, so a piece's size never follows from the input's. */
#define PIECE_BYTES (128 << 10)
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

struct body_decoder {
    bool gzip;
    bool member_ended;
    z_stream stream;
    struct buffer input;
};

struct body_decoder *body_decoder_new(const char *encoding, struct error *err)
{
    auto_free struct body_decoder *self = xnew(struct body_decoder);
    self->gzip = encoding && strcasecmp(encoding, "gzip") == 0;
    if (encoding && !self->gzip && strcasecmp(encoding, "identity") != 0) {
        error_set(err, ERR_INVALID, "the Content-Encoding \"%.40s\" is not supported: use gzip or none", encoding);
        return NULL;
    }
    if (self->gzip && inflateInit2(&self->stream, GZIP_WINDOW_BITS) != Z_OK) {
        error_set(err, ERR_INTERNAL, "zlib could not start");
        return NULL;
    }
    return take_ptr(&self);
}

void body_decoder_destroy(struct body_decoder **address)
{
    auto_free struct body_decoder *self = take_ptr(address);
    if (!self)
        return;
    if (self->gzip)
        inflateEnd(&self->stream);
    buffer_free(&self->input);
}

void body_decoder_feed(struct body_decoder *self, const char *data, size_t size)
{
    buffer_append(&self->input, data, size);
}

static int inflate_piece(struct body_decoder *self, struct buffer *out, struct error *err)
{
    z_stream *stream = &self->stream;
    stream->next_in = (Bytef *)self->input.data;
    stream->avail_in = (uInt)self->input.size;
    stream->next_out = (Bytef *)buffer_reserve(out, PIECE_BYTES);
    stream->avail_out = PIECE_BYTES;
    int status = Z_OK;
    while (status != Z_BUF_ERROR && stream->avail_out > 0 && (!self->member_ended || stream->avail_in > 0)) {
        /* A gzip file may be several members in a row. */
        if (self->member_ended)
            inflateReset(stream);
        status = inflate(stream, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
            return error_set(err, ERR_INVALID, "the body is not valid gzip: %s", stream->msg ? stream->msg : "damaged");
        self->member_ended = status == Z_STREAM_END;
    }
    buffer_resize(out, PIECE_BYTES - stream->avail_out);
    buffer_consume(&self->input, self->input.size - stream->avail_in);
    return 0;
}

int body_decoder_next(struct body_decoder *self, struct buffer *out, struct error *err)
{
    buffer_free(out);
    if (self->gzip)
        return inflate_piece(self, out, err);
    *out = self->input;
    self->input = (struct buffer){ 0 };
    return 0;
}

bool body_decoder_is_whole(const struct body_decoder *self)
{
    return !self->gzip || self->member_ended;
}
