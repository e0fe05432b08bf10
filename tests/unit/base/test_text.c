/* Seeded properties of UTF-8 repair, clipping and offsets, and examples for the other text helpers. */
#include "base/clip.h"
#include "base/encoding.h"
#include "base/terminal_text.h"
#include "base/utf8.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define ROUNDS 3000

static size_t below(unsigned *seed, size_t bound)
{
    return bound ? (size_t)rand_r(seed) % bound : 0;
}

static void add_random_text(struct buffer *out, unsigned *seed, size_t characters)
{
    static const char *const alphabet[] = { "a", "\n", "é", "語", "🙂", "z" };
    for (size_t i = 0; i < characters; i++)
        buffer_append_text(out, alphabet[below(seed, COUNT_OF(alphabet))]);
}

static void assert_valid(const struct buffer *text)
{
    json_auto_t *checked_by_jansson = json_stringn(buffer_text(text), text->size);
    assert_non_null(checked_by_jansson);
}

static void append_in_pieces(struct clip *clip, const struct buffer *text, unsigned *seed)
{
    for (size_t at = 0, end = 0; at < text->size; at = end) {
        end = utf8_ceil(text->data, text->size, at + 1 + below(seed, below(seed, 4) ? 8 : 300));
        clip_append(clip, text->data + at, end - at);
    }
}

static void repair_does_not_depend_on_where_chunks_end(void **state)
{
    (void)state;
    for (unsigned round = 0, seed = 1; round < ROUNDS; round++) {
        auto_buffer struct buffer bytes = { 0 }, whole = { 0 }, pieces = { 0 };
        add_random_text(&bytes, &seed, 1 + below(&seed, 30));
        for (size_t damage = below(&seed, 4); damage > 0; damage--)
            bytes.data[below(&seed, bytes.size)] = (char)(0x70 + below(&seed, 0x90));
        utf8_repair(&whole, bytes.data, bytes.size);
        struct utf8_decoder decoder = { 0 };
        for (size_t at = 0, size = 0; at < bytes.size; at += size) {
            size = 1 + below(&seed, bytes.size - at < 5 ? bytes.size - at : 5);
            utf8_decoder_feed(&decoder, &pieces, bytes.data + at, size);
        }
        utf8_decoder_finish(&decoder, &pieces);
        assert_valid(&whole);
        assert_string_equal(buffer_text(&pieces), buffer_text(&whole));
        json_auto_t *original = json_stringn(bytes.data, bytes.size);
        assert_int_equal(original != NULL, strcmp(bytes.data, whole.data) == 0);
    }
}

static void a_clip_keeps_both_ends_and_counts_the_rest(void **state)
{
    (void)state;
    for (unsigned round = 0, seed = 2; round < ROUNDS; round++) {
        auto_buffer struct buffer text = { 0 }, kept = { 0 };
        __attribute__((cleanup(clip_free))) struct clip clip = { .limit = 16 + below(&seed, 200) };
        add_random_text(&text, &seed, below(&seed, 400));
        append_in_pieces(&clip, &text, &seed);
        clip_render(&clip, &kept);
        assert_valid(&kept);
        assert_in_range(clip.head.size + clip.tail.size, 0, clip.limit * 3 / 2 + 4);
        assert_int_equal(clip_truncated(&clip), text.size > clip.limit);
        if (text.size <= clip.limit) {
            assert_string_equal(buffer_text(&kept), buffer_text(&text));
            continue;
        }
        const char *note = strstr(kept.data, "\n[... "), *tail = strstr(kept.data, " ...]\n") + 6;
        size_t head_size = (size_t)(note - kept.data), tail_size = strlen(tail);
        assert_memory_equal(kept.data, text.data, head_size);
        assert_string_equal(tail, text.data + text.size - tail_size);
        assert_int_equal(head_size + strtoul(note + 6, NULL, 10) + tail_size, text.size);
        assert_in_range(head_size + tail_size, clip.limit - 3, clip.limit);
    }
}

static void reading_by_offset_gives_the_true_bytes_and_owns_up_to_gaps(void **state)
{
    (void)state;
    for (unsigned round = 0, seed = 3; round < ROUNDS; round++) {
        auto_buffer struct buffer text = { 0 };
        __attribute__((cleanup(clip_free))) struct clip clip = { .limit = 16 + below(&seed, 600) };
        add_random_text(&text, &seed, 1 + below(&seed, 400));
        append_in_pieces(&clip, &text, &seed);
        for (uint64_t offset = below(&seed, 2) ? 0 : below(&seed, text.size), next = 0; offset < text.size;
             offset = next) {
            auto_buffer struct buffer piece = { 0 };
            bool skipped = false;
            size_t most = 4 + below(&seed, 60);
            next = clip_read(&clip, offset, most, &piece, &skipped);
            assert_true(next > offset && piece.size <= most);
            assert_valid(&piece);
            assert_memory_equal(buffer_text(&piece), text.data + next - piece.size, piece.size);
            assert_true(skipped || next - piece.size == utf8_ceil(text.data, text.size, offset));
            assert_true(!skipped || clip_truncated(&clip));
        }
    }
}

static void expect(void (*convert)(struct buffer *, const char *, size_t), const char *given, const char *wanted)
{
    auto_buffer struct buffer out = { 0 };
    convert(&out, given, strlen(given));
    assert_string_equal(buffer_text(&out), wanted);
}

static void terminal_output_becomes_what_a_person_would_see(void **state)
{
    (void)state;
    expect(terminal_strip_escapes, "\x1b[1;31mred\x1b[0m \x1b]0;title\a\x1b(Bend\x1b", "red end");
    expect(terminal_strip_escapes, "\x1b]never ended\nnext", "never ended\nnext");
    expect(terminal_final_text, "one\r\n 10%\r 50%\r100%\ndone", "one\n100%\ndone");
    expect(terminal_final_text, "a 0\nb 0\x1b[A\ra 9\n\rb 9\n", "a 9\nb 9\n");
    expect(terminal_final_text, "語x\b\bok\r", "ok");
    expect(terminal_escape_controls, "a\x1b[2J\r\xe2\x80\xae\xff語\n", "a\\x1b[2J\\x0d\\u202e\xef\xbf\xbd語\n");
}

static void saved_files_become_plain_utf8(void **state)
{
    (void)state;
    auto_buffer struct buffer little = { 0 }, big = { 0 };
    expect(utf8_from_saved_file, "\xEF\xBB\xBF{}", "{}");
    utf8_from_saved_file(&little, "\xFF\xFEz\0\x9E\x8A\x3D\xD8\x42\xDE", 10);
    utf8_from_saved_file(&big, "\xFE\xFF\0z\x8A\x9E\xD8\x3D\xDE\x42", 10);
    assert_string_equal(little.data, "z語🙂");
    assert_string_equal(big.data, "z語🙂");
    buffer_free(&big);
    utf8_from_saved_file(&big, "\xFE\xFF\xD8\x3D\0z\xDE\x42\xD8\x3D\0", 11);
    assert_string_equal(big.data, UTF8_REPLACEMENT "z" UTF8_REPLACEMENT UTF8_REPLACEMENT);
}

static void encodings_round_trip_and_refuse_rubbish(void **state)
{
    (void)state;
    for (size_t size = 0; size <= 7; size++) {
        auto_buffer struct buffer text = { 0 }, back = { 0 };
        base64_encode(&text, "\0\xff\x10wxyz", size);
        assert_int_equal(base64_decode(&back, buffer_text(&text), text.size), 0);
        assert_int_equal(back.size, size);
        assert_memory_equal(buffer_text(&back), "\0\xff\x10wxyz", size);
    }
    auto_buffer struct buffer out = { 0 };
    assert_int_equal(base64_decode(&out, "aG\r\nk", 5), 0);
    assert_int_equal(percent_decode(&out, "%20%C3%a9", 9), 0);
    assert_string_equal(out.data, "hi é");
    assert_int_equal(base64_decode(&out, "a=bc", 4), -1);
    assert_int_equal(percent_decode(&out, "%00", 3), -1);
    assert_int_equal(percent_decode(&out, "%4", 2), -1);
    assert_int_equal(hex_decode(&out, "4g", 2), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(repair_does_not_depend_on_where_chunks_end),
        cmocka_unit_test(a_clip_keeps_both_ends_and_counts_the_rest),
        cmocka_unit_test(reading_by_offset_gives_the_true_bytes_and_owns_up_to_gaps),
        cmocka_unit_test(terminal_output_becomes_what_a_person_would_see),
        cmocka_unit_test(saved_files_become_plain_utf8),
        cmocka_unit_test(encodings_round_trip_and_refuse_rubbish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
