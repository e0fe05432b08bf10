#include "base/json.h"
#include "base/utf8.h"
#include "jmsg/repair.h"
#include "jmsg/wire.h"
#include "tests/unit/jmsg/seeded.h"

#include <string.h>

#define KEY "secret"
#define FRAME(text) ((struct jmsg_frame){ text, sizeof(text) - 1 })

enum { TOPIC, DELIMITER, SIGNATURE, HEADER, PARENT, METADATA, CONTENT, BUFFER, FRAME_COUNT };

/* The signature is that of Python's hmac module. */
static void given_a_message(struct jmsg_frame frames[FRAME_COUNT])
{
    frames[TOPIC] = FRAME("stream.stdout");
    frames[DELIMITER] = FRAME(JMSG_DELIMITER);
    frames[SIGNATURE] = FRAME("7b7642658bfd4a886f6c4d5fa2e5dde32f7b2cb98a4abda4256743e308c6f4f1");
    frames[HEADER] = FRAME("{\"msg_id\":\"2\",\"msg_type\":\"stream\"}");
    frames[PARENT] = FRAME("{\"msg_id\":\"1\"}");
    frames[METADATA] = FRAME("{}");
    frames[CONTENT] = FRAME("{\"text\": \"a\xff\"}");
    frames[BUFFER] = FRAME("\0\xff");
}

static struct jmsg *decode_with(size_t index, struct jmsg_frame frame, struct error *err)
{
    struct jmsg_frame frames[FRAME_COUNT];
    given_a_message(frames);
    frames[index] = frame;
    char signature[JMSG_SIGNATURE_SIZE];
    jmsg_sign(signature, KEY, frames + HEADER);
    frames[SIGNATURE].data = signature;
    return jmsg_decode(frames, FRAME_COUNT, KEY, err);
}

static void the_signature_covers_the_bytes_as_sent_and_the_repaired_ones_are_kept(void **state)
{
    (void)state;
    struct jmsg_frame frames[FRAME_COUNT];
    given_a_message(frames);
    struct error err;
    auto_jmsg struct jmsg *message = jmsg_decode(frames, FRAME_COUNT, KEY, &err);
    assert_non_null(message);
    assert_true(jmsg_is(message, "stream"));
    assert_string_equal(message->parent_id, "1");
    assert_string_equal(jmsg_text(message, JMSG_CONTENT)->data, "{\"text\": \"a" UTF8_REPLACEMENT "\"}");
    assert_int_equal(message->buffer_count, 1);
    assert_memory_equal(message->buffers[0].data, "\0\xff", 2);
    assert_null(jmsg_content_dropped(message));
}

static void a_change_to_any_signed_byte_is_refused(void **state)
{
    (void)state;
    struct jmsg_frame frames[FRAME_COUNT];
    struct error err;
    for (size_t index = SIGNATURE; index <= CONTENT; index++) {
        given_a_message(frames);
        char copy[128];
        frames[index].data = memcpy(copy, frames[index].data, frames[index].size);
        for (size_t at = 0; at < frames[index].size; at++) {
            copy[at] ^= 1;
            assert_null(jmsg_decode(frames, FRAME_COUNT, KEY, &err));
            assert_int_equal(err.kind, ERR_UNAUTHENTICATED);
            copy[at] ^= 1;
        }
    }
    assert_null(jmsg_decode(frames, FRAME_COUNT, "another", &err));
    frames[SIGNATURE].size = 0;
    assert_null(jmsg_decode(frames, FRAME_COUNT, "", &err));
}

static void missing_frames_and_rubbish_are_named(void **state)
{
    (void)state;
    struct jmsg_frame frames[FRAME_COUNT];
    given_a_message(frames);
    struct error err;
    for (size_t count = 0; count <= CONTENT; count++) {
        assert_null(jmsg_decode(frames, count, KEY, &err));
        assert_int_equal(err.kind, ERR_INVALID);
    }
    assert_null(decode_with(CONTENT, FRAME("[1]"), &err));
    assert_string_equal(err.message, "the message's content: not a JSON object");
    assert_null(decode_with(HEADER, FRAME("{}"), &err));
    assert_non_null(strstr(err.message, "msg_type"));
}

static void other_languages_empty_dictionaries_are_taken(void **state)
{
    (void)state;
    const struct jmsg_frame empties[] = { FRAME(""), FRAME("[]"), FRAME("null") };
    for (size_t i = 0; i < COUNT_OF(empties); i++) {
        struct error err;
        auto_jmsg struct jmsg *message = decode_with(METADATA, empties[i], &err);
        assert_non_null(message);
        assert_string_equal(jmsg_text(message, JMSG_METADATA)->data, "{}");
    }
}

static void content_with_too_many_values_is_replaced_and_the_message_kept(void **state)
{
    (void)state;
    auto_buffer struct buffer content = { 0 };
    buffer_append_text(&content, "{\"data\":[0");
    for (int i = 0; i < JMSG_MAX_VALUES; i++)
        buffer_append_text(&content, ",0");
    buffer_append_text(&content, "]}");
    struct error err;
    auto_jmsg struct jmsg *message = decode_with(CONTENT, (struct jmsg_frame){ content.data, content.size }, &err);
    assert_non_null(message);
    assert_string_equal(message->parent_id, "1");
    assert_non_null(strstr(jmsg_content_dropped(message), "500000"));
    assert_in_range(jmsg_size(message), 1, 1000);
}

static void a_change_is_encoded_and_leaves_the_parent_alone(void **state)
{
    (void)state;
    auto_jmsg struct jmsg *request = jmsg_new("execute_request", "s", NULL, NULL);
    auto_jmsg struct jmsg *reply = jmsg_new("execute_reply", "s", request->header, NULL);
    assert_string_equal(reply->parent_id, request->id);
    jmsg_text(reply, JMSG_PARENT);
    jmsg_set(reply, JMSG_PARENT, "msg_id", json_string("other"));
    jmsg_add_buffer(reply, NULL, 0);

    auto_jmsg_wire struct jmsg_wire wire = { 0 };
    jmsg_encode(reply, KEY, &wire);
    struct error err;
    auto_jmsg struct jmsg *decoded = jmsg_decode(wire.frames, wire.count, KEY, &err);
    assert_string_equal(decoded->parent_id, "other");
    assert_int_equal(decoded->buffer_count, 1);
    assert_string_not_equal(json_get_text(request->header, "msg_id"), "other");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_signature_covers_the_bytes_as_sent_and_the_repaired_ones_are_kept),
        cmocka_unit_test(a_change_to_any_signed_byte_is_refused),
        cmocka_unit_test(missing_frames_and_rubbish_are_named),
        cmocka_unit_test(other_languages_empty_dictionaries_are_taken),
        cmocka_unit_test(content_with_too_many_values_is_replaced_and_the_message_kept),
        cmocka_unit_test(a_change_is_encoded_and_leaves_the_parent_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
