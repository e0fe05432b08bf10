#include "sandbox/egress/leg.h"

#include "base/memory.h"

#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#define CHUNK_BYTES 65536
/* TLS answers some messages by itself, and a peer could send those for ever and read nothing. */
#define MAX_UNSENT_BYTES (4 << 20)

void leg_open(struct leg *self, uv_loop_t *loop, int fd, watch_fn *ready, void *arg)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    self->fd = fd;
    self->watch = watch_new(loop, fd, ready, arg);
}

void leg_close(struct leg *self)
{
    watch_destroy(&self->watch);
    fd_close(&self->fd);
    SSL_free(take_ptr(&self->tls));
    buffer_free(&self->unsent);
    buffer_free(&self->held);
}

bool leg_is_shaking_hands(const struct leg *self)
{
    return self->tls && !SSL_is_init_finished(self->tls);
}

static bool would_block(void)
{
    return errno == EAGAIN || errno == EINTR;
}

static void queue_records(struct leg *self)
{
    BIO *records = SSL_get_wbio(self->tls);
    size_t size = BIO_ctrl_pending(records);
    if (size > 0 && BIO_read_ex(records, buffer_reserve(&self->unsent, size), size, &size))
        buffer_resize(&self->unsent, self->unsent.size + size);
}

/* OpenSSL's errors are queued for the thread, where they would be taken for those of the next connection. */
static int tls_failed(const struct leg *self, struct error *err)
{
    long verdict = SSL_get_verify_result(self->tls);
    const char *reason =
        verdict != X509_V_OK ? X509_verify_cert_error_string(verdict) : ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return error_set(err, ERR_UNAVAILABLE, "%s", reason ? reason : "TLS failed");
}

static int decrypt(struct leg *self, struct buffer *out, struct error *err)
{
    ERR_clear_error();
    size_t size = 0;
    while (SSL_read_ex(self->tls, buffer_reserve(out, CHUNK_BYTES), CHUNK_BYTES, &size))
        buffer_resize(out, out->size + size);
    buffer_resize(out, out->size);
    int cause = SSL_get_error(self->tls, 0);
    queue_records(self);
    if (cause != SSL_ERROR_WANT_READ && cause != SSL_ERROR_ZERO_RETURN)
        return tls_failed(self, err);
    self->ended = cause == SSL_ERROR_ZERO_RETURN;
    return self->unsent.size > MAX_UNSENT_BYTES ? error_set(err, ERR_UNAVAILABLE, "it reads nothing") : 0;
}

int leg_start_tls(struct leg *self, SSL *tls, const struct buffer *first, struct error *err)
{
    BIO *in = BIO_new(BIO_s_mem()), *out = BIO_new(BIO_s_mem());
    if (!in || !out || (first && BIO_write(in, first->data, (int)first->size) < 0))
        abort();
    SSL_set_bio(tls, in, out);
    self->tls = tls;
    /* No handshake ends in its first flight, so there is nothing to read yet. */
    auto_buffer struct buffer nothing = { 0 };
    return decrypt(self, &nothing, err);
}

int leg_receive(struct leg *self, struct buffer *out, struct error *err)
{
    char chunk[CHUNK_BYTES];
    ssize_t size = recv(self->fd, chunk, sizeof(chunk), 0);
    if (size < 0)
        return would_block() ? 0 : error_errno(err, "receive");
    if (size > 0 && !self->tls)
        buffer_append(out, chunk, (size_t)size);
    else if (size > 0 && (BIO_write(SSL_get_rbio(self->tls), chunk, (int)size) != size || decrypt(self, out, err) < 0))
        return -1;
    if (size == 0) {
        self->ended = true;
        self->was_cut = self->tls != NULL;
    }
    return self->ended && leg_is_shaking_hands(self) ? error_set(err, ERR_UNAVAILABLE, "it hung up") : 0;
}

void leg_send(struct leg *self, const char *data, size_t size)
{
    if (size > 0)
        buffer_append(self->tls ? &self->held : &self->unsent, data, size);
}

void leg_end(struct leg *self, bool cut)
{
    if (self->output == LEG_OPEN)
        self->output = cut ? LEG_CUTTING : LEG_ENDING;
}

static int encrypt_held(struct leg *self)
{
    size_t written = 0;
    if (self->held.size > 0 && !SSL_write_ex(self->tls, self->held.data, self->held.size, &written)) {
        ERR_clear_error();
        return -1;
    }
    buffer_free(&self->held);
    if (self->output == LEG_ENDING) {
        SSL_shutdown(self->tls);
        self->output = LEG_CUTTING;
    }
    queue_records(self);
    return 0;
}

int leg_flush(struct leg *self)
{
    bool is_shaking_hands = leg_is_shaking_hands(self);
    if (self->tls && !is_shaking_hands && encrypt_held(self) < 0)
        return -1;
    if (self->unsent.size > 0) {
        ssize_t sent = send(self->fd, self->unsent.data, self->unsent.size, MSG_NOSIGNAL);
        if (sent < 0)
            return would_block() ? 0 : -1;
        buffer_consume(&self->unsent, (size_t)sent);
    }
    if (self->unsent.size > 0)
        return 0;
    buffer_free(&self->unsent);
    if (!is_shaking_hands && (self->output == LEG_ENDING || self->output == LEG_CUTTING)) {
        shutdown(self->fd, SHUT_WR);
        self->output = LEG_SHUT;
    }
    return 0;
}

bool leg_is_backed_up(const struct leg *self)
{
    return self->unsent.size > 0 || self->held.size > 0;
}

void leg_await(struct leg *self, bool input)
{
    if (self->watch)
        watch_set(self->watch, (self->unsent.size > 0 ? UV_WRITABLE : 0) | (input && !self->ended ? UV_READABLE : 0));
}
