#include "jmsg/wire.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "jmsg/repair.h"

#include <assert.h>
#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

#define DROPPED_KEY "cellblock_dropped"
/* The delimiter, the signature and the parts. */
#define FIXED_FRAMES (2 + JMSG_PART_COUNT)
/* Headers are copied into every reply, so they get far less room than content. */
#define MAX_HEADER_BYTES 16384

static const char *const part_names[JMSG_PART_COUNT] = { "header", "parent header", "metadata", "content" };

/* Kept, because looking the algorithms up costs more than signing a message. */
static EVP_MAC_CTX *hmac_state(void)
{
    static _Thread_local EVP_MAC_CTX *state;
    if (state)
        return state;
    char digest_name[] = "SHA256";
    OSSL_PARAM parameters[] = { OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest_name, 0),
                                OSSL_PARAM_construct_end() };
    EVP_MAC *mac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    state = mac ? EVP_MAC_CTX_new(mac) : NULL;
    EVP_MAC_free(mac);
    return state && EVP_MAC_CTX_set_params(state, parameters) ? state : NULL;
}

void jmsg_sign(char out[JMSG_SIGNATURE_SIZE], const char *key, const struct jmsg_frame parts[JMSG_PART_COUNT])
{
    EVP_MAC_CTX *state = hmac_state();
    bool signed_all = state && EVP_MAC_init(state, (const unsigned char *)key, strlen(key), NULL);
    for (size_t i = 0; i < JMSG_PART_COUNT; i++)
        signed_all = signed_all && EVP_MAC_update(state, parts[i].data, parts[i].size);
    unsigned char digest[SHA256_DIGEST_LENGTH] = { 0 };
    size_t size = 0;
    signed_all = signed_all && EVP_MAC_final(state, digest, &size, sizeof(digest));
    assert(signed_all && "OpenSSL fails here only when it is out of memory");

    auto_buffer struct buffer hex = { 0 };
    hex_encode(&hex, digest, sizeof(digest));
    memcpy(out, hex.data, JMSG_SIGNATURE_SIZE);
}

void jmsg_encode(struct jmsg *message, const char *key, struct jmsg_wire *out)
{
    out->count = FIXED_FRAMES + message->buffer_count;
    out->frames = xcalloc(out->count, sizeof(*out->frames));
    out->frames[0] = (struct jmsg_frame){ JMSG_DELIMITER, strlen(JMSG_DELIMITER) };
    out->frames[1] = (struct jmsg_frame){ out->signature, JMSG_SIGNATURE_SIZE - 1 };
    for (enum jmsg_part part = 0; part < JMSG_PART_COUNT; part++) {
        const struct buffer *text = jmsg_text(message, part);
        out->frames[2 + part] = (struct jmsg_frame){ text->data, text->size };
    }
    for (size_t i = 0; i < message->buffer_count; i++)
        out->frames[FIXED_FRAMES + i] = (struct jmsg_frame){ message->buffers[i].data, message->buffers[i].size };
    jmsg_sign(out->signature, key, out->frames + 2);
}

void jmsg_wire_free(struct jmsg_wire *self)
{
    free(take_ptr(&self->frames));
    self->count = 0;
}

size_t jmsg_find_delimiter(const struct jmsg_frame *frames, size_t count)
{
    size_t size = strlen(JMSG_DELIMITER);
    size_t index = 0;
    while (index < count && !(frames[index].size == size && memcmp(frames[index].data, JMSG_DELIMITER, size) == 0))
        index++;
    return index;
}

/* `frames` starts at the delimiter. */
static int check_frames(const struct jmsg_frame *frames, size_t count, const char *key, struct error *err)
{
    if (count == 0)
        return error_set(err, ERR_INVALID, "the message has no delimiter frame");
    if (count < FIXED_FRAMES)
        return error_set(err, ERR_INVALID, "the message has %zu frames after its delimiter, not 5", count - 1);
    if (count - FIXED_FRAMES > JMSG_MAX_BUFFERS)
        return error_set(err, ERR_TOO_LARGE, "the message has more than %d buffers", JMSG_MAX_BUFFERS);
    char expected[JMSG_SIGNATURE_SIZE];
    jmsg_sign(expected, key, frames + 2);
    if (frames[1].size != JMSG_SIGNATURE_SIZE - 1 || CRYPTO_memcmp(frames[1].data, expected, frames[1].size) != 0)
        return error_set(err, ERR_UNAUTHENTICATED, "the message has a wrong signature");
    return 0;
}

static json_t *parse_part(enum jmsg_part part, const struct jmsg_frame *frame, struct buffer *text, struct error *err)
{
    if (part <= JMSG_PARENT && frame->size > MAX_HEADER_BYTES) {
        error_set(err, ERR_TOO_LARGE, "more than %d bytes", MAX_HEADER_BYTES);
        return NULL;
    }
    /* Some kernels write an empty dictionary in their language's own way. */
    bool is_empty = frame->size == 0 || (frame->size == 2 && memcmp(frame->data, "[]", 2) == 0) ||
                    (frame->size == 4 && memcmp(frame->data, "null", 4) == 0);
    if (is_empty)
        return json_object();
    return jmsg_parse_object(text, frame->data, frame->size, JMSG_MAX_VALUES, err);
}

/* Has the fields of a display, a stream and a failed reply, so that it serves for whichever was lost. */
static json_t *stand_in_content(const struct error *cause)
{
    json_auto_t *reason = json_textf("[Output left out: it has %s.]", cause->message);
    return json_pack("{sO s{sO} s{} ss sO ss ss sO s[] sn}", DROPPED_KEY, reason, "data", "text/plain", reason,
                     "metadata", "name", "stderr", "text", reason, "status", "error", "ename", "OutputTooLarge",
                     "evalue", reason, "traceback", "execution_count");
}

const char *jmsg_content_dropped(const struct jmsg *message)
{
    return json_get_text(message->content, DROPPED_KEY);
}

struct jmsg *jmsg_parse_parts(const struct jmsg_frame frames[JMSG_PART_COUNT], struct error *err)
{
    json_t *parts[JMSG_PART_COUNT] = { 0 };
    struct buffer texts[JMSG_PART_COUNT] = { 0 };
    enum jmsg_part part = 0;
    while (part < JMSG_PART_COUNT && (parts[part] = parse_part(part, &frames[part], &texts[part], err)))
        part++;
    if (part == JMSG_CONTENT && err->kind == ERR_TOO_LARGE) {
        buffer_free(&texts[part]);
        parts[part++] = stand_in_content(err);
    }

    struct jmsg *message = NULL;
    if (part == JMSG_PART_COUNT)
        message = jmsg_from_parts(parts[JMSG_HEADER], parts[JMSG_PARENT], parts[JMSG_METADATA], parts[JMSG_CONTENT]);
    else
        error_wrap(err, "the message's %s", part_names[part]);
    for (part = 0; part < JMSG_PART_COUNT; part++) {
        json_decref(parts[part]);
        if (message)
            message->text[part] = texts[part];
        else
            buffer_free(&texts[part]);
    }
    return message;
}

struct jmsg *jmsg_decode(const struct jmsg_frame *frames, size_t count, const char *key, struct error *err)
{
    size_t start = jmsg_find_delimiter(frames, count);
    if (check_frames(frames + start, count - start, key, err) < 0)
        return NULL;
    auto_jmsg struct jmsg *message = jmsg_parse_parts(frames + start + 2, err);
    if (!message)
        return NULL;
    if (!*message->type) {
        error_set(err, ERR_INVALID, "the message's header has no msg_type");
        return NULL;
    }
    for (size_t i = start + FIXED_FRAMES; i < count; i++)
        jmsg_add_buffer(message, frames[i].data, frames[i].size);
    return take_ptr(&message);
}
