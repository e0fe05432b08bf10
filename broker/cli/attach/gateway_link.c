#include "broker/cli/attach/gateway_link.h"

#include "base/crypto.h"
#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/http/websocket_codec.h"
#include "jmsg/packet.h"

#include <curl/curl.h>
#include <http_parser.h>
#include <poll.h>
#include <string.h>

#define MAX_MESSAGE_BYTES ((size_t)64 << 20)
#define MAX_ANSWER_BYTES 65536
#define READ_BYTES 65536
#define CONNECT_TIMEOUT_S 30L
#define REFUSAL_WAIT_MS 2000
#define REST_IS_NOT_HTTP 2 /* What http_parser's on_headers_complete returns for an upgrade. */

/* libcurl makes the connection, with its TLS and proxy settings, and then only carries bytes. */
struct gateway_link {
    CURL *curl;
    curl_socket_t fd;
    struct websocket_codec *codec;
};

static bool wait_for(const struct gateway_link *self, short events, int timeout_ms)
{
    return poll(&(struct pollfd){ .fd = self->fd, .events = events }, 1, timeout_ms) != 0;
}

static int send_bytes(struct gateway_link *self, const struct buffer *bytes, struct error *err)
{
    for (size_t offset = 0; offset < bytes->size;) {
        size_t sent = 0;
        CURLcode code = curl_easy_send(self->curl, bytes->data + offset, bytes->size - offset, &sent);
        if (code == CURLE_AGAIN)
            wait_for(self, POLLOUT, -1);
        else if (code != CURLE_OK)
            return error_set(err, ERR_UNAVAILABLE, "the connection to the server was lost");
        offset += sent;
    }
    return 0;
}

/* Appends what has arrived, and returns whether there was any, or -1. */
static int receive_bytes(struct gateway_link *self, struct buffer *out, struct error *err)
{
    size_t size = 0;
    CURLcode code = curl_easy_recv(self->curl, buffer_reserve(out, READ_BYTES), READ_BYTES, &size);
    buffer_resize(out, out->size + size);
    if (code != CURLE_AGAIN && size == 0)
        return error_set(err, ERR_UNAVAILABLE, "the connection to the server was lost");
    return size > 0;
}

static int connect_to(struct gateway_link *self, const char *url, struct error *err)
{
    curl_easy_setopt(self->curl, CURLOPT_URL, url);
    curl_easy_setopt(self->curl, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(self->curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(self->curl, CURLOPT_HTTPPROXYTUNNEL, 1L);
    curl_easy_setopt(self->curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    /* Without TLS a proxy would see the key. */
    if (strncmp(url, "https://", strlen("https://")) != 0)
        curl_easy_setopt(self->curl, CURLOPT_NOPROXY, "*");
    CURLcode code = curl_easy_perform(self->curl);
    if (code == CURLE_OK)
        code = curl_easy_getinfo(self->curl, CURLINFO_ACTIVESOCKET, &self->fd);
    return code == CURLE_OK ? 0 : error_set(err, ERR_UNAVAILABLE, "reach %s: %s", url, curl_easy_strerror(code));
}

static void write_handshake(struct buffer *out, const char *url, const char *key, const char *sandbox_id,
                            const char *context_id)
{
    const char *host = strstr(url, "://") ? strstr(url, "://") + strlen("://") : url;
    int host_size = (int)strcspn(host, "/");
    char nonce[17];
    random_hex(nonce, sizeof(nonce));

    buffer_printf(out, "GET %s/jupyter/", host + host_size);
    percent_encode(out, sandbox_id, "");
    buffer_append_text(out, "/api/kernels/");
    percent_encode(out, sandbox_id, "");
    buffer_append_text(out, ".");
    percent_encode(out, context_id, "");
    buffer_printf(out, "/channels HTTP/1.1\r\nHost: %.*s\r\n", host_size, host);
    buffer_printf(out, "Authorization: Bearer %.*s\r\n", (int)strcspn(key, "\r\n"), key);
    buffer_append_text(out, "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
                            "Sec-WebSocket-Protocol: " JMSG_V1_SUBPROTOCOL "\r\nSec-WebSocket-Key: ");
    base64_encode(out, nonce, strlen(nonce));
    buffer_append_text(out, "\r\n\r\n");
}

struct answer {
    http_parser parser;
    bool has_head, is_whole;
    struct buffer body;
};

static int on_head(http_parser *parser)
{
    container_of(parser, struct answer, parser)->has_head = true;
    return parser->status_code == HTTP_STATUS_SWITCHING_PROTOCOLS ? REST_IS_NOT_HTTP : 0;
}

static int on_body(http_parser *parser, const char *data, size_t size)
{
    struct buffer *body = &container_of(parser, struct answer, parser)->body;
    buffer_append(body, data, size);
    return body->size > MAX_ANSWER_BYTES;
}

static int on_end(http_parser *parser)
{
    container_of(parser, struct answer, parser)->is_whole = true;
    return 0;
}

/* The head may take as long as an admin takes to approve. */
static int read_answer(struct gateway_link *self, struct error *err)
{
    static const http_parser_settings steps = { .on_headers_complete = on_head,
                                                .on_body = on_body,
                                                .on_message_complete = on_end };
    struct answer answer = { 0 };
    http_parser_init(&answer.parser, HTTP_RESPONSE);
    error_set(err, ERR_UNAVAILABLE, "the server's answer is not HTTP");
    while (!answer.is_whole && answer.parser.http_errno == HPE_OK) {
        auto_buffer struct buffer bytes = { 0 };
        int status = receive_bytes(self, &bytes, err);
        if (status < 0 || (status == 0 && !wait_for(self, POLLIN, answer.has_head ? REFUSAL_WAIT_MS : -1)))
            break;
        size_t taken = status > 0 ? http_parser_execute(&answer.parser, &steps, bytes.data, bytes.size) : 0;
        if (answer.has_head && answer.parser.upgrade) {
            websocket_codec_feed(self->codec, bytes.data + taken, bytes.size - taken);
            return 0;
        }
    }
    json_auto_t *body = json_loads(buffer_text(&answer.body), 0, NULL);
    buffer_free(&answer.body);
    if (json_get_text(body, "message"))
        return error_set(err, ERR_INVALID, "%s", json_get_text(body, "message"));
    if (!answer.has_head)
        return -1;
    return error_set(err, ERR_UNAVAILABLE, "the server answered %d %s; a proxy must let WebSockets through",
                     answer.parser.status_code, http_status_str(answer.parser.status_code));
}

struct gateway_link *gateway_link_new(const char *url, const char *key, const char *sandbox_id, const char *context_id,
                                      struct error *err)
{
    struct gateway_link *self = xnew(struct gateway_link);
    self->curl = curl_easy_init();
    self->codec = websocket_codec_new(WEBSOCKET_CLIENT, MAX_MESSAGE_BYTES);
    auto_buffer struct buffer handshake = { 0 };
    write_handshake(&handshake, url, key, sandbox_id, context_id);
    if (connect_to(self, url, err) < 0 || send_bytes(self, &handshake, err) < 0 || read_answer(self, err) < 0)
        gateway_link_destroy(&self);
    return self;
}

void gateway_link_destroy(struct gateway_link **self)
{
    struct gateway_link *link = take_ptr(self);
    if (!link)
        return;
    curl_easy_cleanup(link->curl);
    websocket_codec_destroy(&link->codec);
    free(link);
}

int gateway_link_fd(const struct gateway_link *self)
{
    return self->fd;
}

static int send_frame(struct gateway_link *self, enum websocket_opcode opcode, const char *data, size_t size,
                      struct error *err)
{
    auto_buffer struct buffer frame = { 0 };
    websocket_codec_write(self->codec, opcode, data, size, &frame);
    return send_bytes(self, &frame, err);
}

int gateway_link_send(struct gateway_link *self, enum jmsg_channel channel, struct jmsg *message, struct error *err)
{
    auto_buffer struct buffer packet = { 0 };
    jmsg_packet_encode(&packet, JMSG_PACKET_V1, channel, message);
    return send_frame(self, WEBSOCKET_BINARY, packet.data, packet.size, err);
}

/* Returns 1 with a frame, as gateway_link_receive does with a message. */
static int next_frame(struct gateway_link *self, struct websocket_message *frame, struct error *err)
{
    enum websocket_read outcome;
    while ((outcome = websocket_codec_read(self->codec, frame)) == WEBSOCKET_READ_WAITS) {
        auto_buffer struct buffer bytes = { 0 };
        int status = receive_bytes(self, &bytes, err);
        if (status <= 0)
            return status;
        websocket_codec_feed(self->codec, bytes.data, bytes.size);
    }
    return outcome == WEBSOCKET_READ_FAILED ? error_set(err, ERR_UNAVAILABLE, "from the server: %s", frame->data) : 1;
}

int gateway_link_receive(struct gateway_link *self, struct jmsg **message, enum jmsg_channel *channel,
                         struct error *err)
{
    struct websocket_message frame;
    int status;
    while ((status = next_frame(self, &frame, err)) > 0) {
        if (frame.opcode == WEBSOCKET_CLOSE)
            return error_set(err, ERR_GONE, "detached: %s", frame.size > 2 ? frame.data + 2 : "the server hung up");
        if (frame.opcode == WEBSOCKET_PING && send_frame(self, WEBSOCKET_PONG, frame.data, frame.size, err) < 0)
            return -1;
        if (frame.opcode == WEBSOCKET_BINARY) {
            *message = jmsg_packet_decode(frame.data, frame.size, JMSG_PACKET_V1, channel, err);
            return *message ? 1 : -1;
        }
    }
    return status;
}
