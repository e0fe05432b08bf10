#include "base/encoding.h"

#include <assert.h>
#include <ctype.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <string.h>

void base64_encode(struct buffer *out, const void *data, size_t size)
{
    assert(size < INT_MAX / 2);
    unsigned char *room = (unsigned char *)buffer_reserve(out, (size + 2) / 3 * 4);
    buffer_resize(out, out->size + (size_t)EVP_EncodeBlock(room, data, (int)size));
}

int base64_decode(struct buffer *out, const char *text, size_t size)
{
    /* EVP_DecodeBlock wants whole groups, and counts padding as zero bytes. */
    auto_buffer struct buffer digits = { 0 };
    char *digit = buffer_reserve(&digits, size + 3);
    size_t count = 0, padding = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned char c = (unsigned char)text[i];
        if (c == '=')
            padding++;
        else if (padding == 0 && (isalnum(c) || c == '+' || c == '/'))
            digit[count++] = (char)c;
        else if (!isspace(c))
            return -1;
    }
    if (count % 4 == 1 || padding > 2 || count > INT_MAX / 2)
        return -1;
    size_t decoded = count * 3 / 4;
    while (count % 4)
        digit[count++] = 'A';
    if (EVP_DecodeBlock((unsigned char *)buffer_reserve(out, count / 4 * 3), (unsigned char *)digit, (int)count) < 0)
        return -1;
    buffer_resize(out, out->size + decoded);
    return 0;
}

void hex_encode(struct buffer *out, const void *data, size_t size)
{
    const unsigned char *bytes = data;
    char *room = buffer_reserve(out, size * 2);
    for (size_t i = 0; i < size; i++) {
        room[2 * i] = "0123456789abcdef"[bytes[i] >> 4];
        room[2 * i + 1] = "0123456789abcdef"[bytes[i] & 15];
    }
    buffer_resize(out, out->size + size * 2);
}

static int hex_byte(const char *digits)
{
    int high = OPENSSL_hexchar2int((unsigned char)digits[0]), low = OPENSSL_hexchar2int((unsigned char)digits[1]);
    return high < 0 || low < 0 ? -1 : high << 4 | low;
}

int hex_decode(struct buffer *out, const char *text, size_t size)
{
    for (size_t at = 0; at < size; at += 2) {
        int byte = size - at >= 2 ? hex_byte(text + at) : -1;
        if (byte < 0)
            return -1;
        buffer_append(out, &(unsigned char){ (unsigned char)byte }, 1);
    }
    return 0;
}

void percent_encode(struct buffer *out, const char *text, const char *keep)
{
    for (; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr("-._~", *text) || (keep && strchr(keep, *text)))
            buffer_append(out, text, 1);
        else
            buffer_printf(out, "%%%02X", (unsigned char)*text);
    }
}

int percent_decode(struct buffer *out, const char *text, size_t size)
{
    for (size_t at = 0; at < size; at++) {
        int byte = (unsigned char)text[at];
        if (byte == '%') {
            byte = size - at >= 3 ? hex_byte(text + at + 1) : -1;
            at += 2;
        }
        if (byte <= 0)
            return -1;
        buffer_append(out, &(unsigned char){ (unsigned char)byte }, 1);
    }
    return 0;
}
