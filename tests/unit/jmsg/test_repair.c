#include "base/utf8.h"
#include "jmsg/repair.h"
#include "tests/unit/jmsg/seeded.h"

#include <string.h>

#define ROUNDS 3000

/* Each is what a kernel sends, and what it must be read as. */
typedef const char *const pair[2];

static pair characters[] = {
    { "a", "a" },
    { "語", "語" },
    { "\\\\", "\\\\" },
    { "\\\"", "\\\"" },
    { "\\\\ud800", "\\\\ud800" },
    { "\\ud83d\\uDE42", "🙂" },
    { "\\ud83d-", UTF8_REPLACEMENT "-" },
    { "-\\ude42", "-" UTF8_REPLACEMENT },
    { "\\ud83d\\ud83d\\ude42", UTF8_REPLACEMENT "🙂" },
    { "\xff", UTF8_REPLACEMENT },
    { "\xe8\xaa-", UTF8_REPLACEMENT "-" },
    { "\n", "\\n" },
    { "NaN [{:", "NaN [{:" },
};

static pair scalars[] = {
    { "true", "true" },
    { "-1.5e3", "-1500.0" },
    { "NaN", "null" },
    { "Infinity", "null" },
    { "-Infinity", "null" },
    { "1e999", "\"1e999\"" },
    { "1e-999", "0.0" },
    { "9223372036854775807", "9223372036854775807" },
    { "-9223372036854775808", "-9223372036854775808" },
    { "9223372036854775808", "\"9223372036854775808\"" },
    { "-1180591620717411303425", "\"-1180591620717411303425\"" },
};

struct sample {
    uint64_t seed;
    struct buffer sent, meant;
};

static void add(struct sample *self, const char *sent, const char *meant)
{
    buffer_append_text(&self->sent, sent);
    buffer_append_text(&self->meant, meant);
}

static void add_string(struct sample *self, bool is_key)
{
    add(self, "\"", "\"");
    for (size_t left = random_below(&self->seed, 5); left > 0; left--) {
        size_t index = random_below(&self->seed, COUNT_OF(characters) + 1);
        if (index == COUNT_OF(characters))
            add(self, "\\u0000", is_key ? UTF8_REPLACEMENT : "\\u0000");
        else
            add(self, characters[index][0], characters[index][1]);
    }
    add(self, is_key ? "\" :" : "\"", is_key ? "\":" : "\"");
}

static void add_value(struct sample *self, size_t depth);

static void add_container(struct sample *self, bool is_object, size_t depth)
{
    add(self, is_object ? "{" : "[", is_object ? "{" : "[");
    for (size_t left = random_below(&self->seed, 5); left > 0; left--) {
        if (is_object)
            add_string(self, true);
        add_value(self, depth + 1);
        if (left > 1)
            add(self, ", ", ",");
    }
    add(self, is_object ? "}" : "]", is_object ? "}" : "]");
}

static void add_value(struct sample *self, size_t depth)
{
    size_t kind = random_below(&self->seed, depth < 4 ? 4 : 2);
    size_t index = random_below(&self->seed, COUNT_OF(scalars));
    if (kind == 0)
        add(self, scalars[index][0], scalars[index][1]);
    else if (kind == 1)
        add_string(self, false);
    else
        add_container(self, kind == 2, depth);
}

static json_t *parse(const struct buffer *sent, size_t max_values, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    return jmsg_parse_object(&text, buffer_text(sent), sent->size, max_values, err);
}

static void any_mix_of_faults_reads_as_it_was_meant(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= ROUNDS; seed++) {
        struct sample sample = { .seed = seed };
        add_container(&sample, true, 0);
        struct error err;
        json_auto_t *read = parse(&sample.sent, JMSG_MAX_VALUES, &err);
        json_auto_t *meant = json_loads(sample.meant.data, JSON_ALLOW_NUL, NULL);
        if (!json_equal(read, meant))
            fail_msg("seed %d: %s", (int)seed, sample.sent.data);
        buffer_free(&sample.sent);
        buffer_free(&sample.meant);
    }
}

static void a_message_cut_anywhere_is_refused(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= ROUNDS / 30; seed++) {
        struct sample sample = { .seed = seed };
        add_container(&sample, true, 0);
        while (sample.sent.size > 0) {
            buffer_resize(&sample.sent, sample.sent.size - 1);
            struct error err;
            assert_null(parse(&sample.sent, JMSG_MAX_VALUES, &err));
            assert_int_equal(err.kind, ERR_INVALID);
        }
        buffer_free(&sample.sent);
        buffer_free(&sample.meant);
    }
}

static void deep_nesting_is_cut_and_its_neighbours_survive(void **state)
{
    (void)state;
    auto_buffer struct buffer sent = { 0 };
    buffer_append_text(&sent, "{\"deep\":");
    for (int i = 0; i < 100000; i++)
        buffer_append_text(&sent, "[");
    buffer_append_text(&sent, "\"]\\\"]\"");
    for (int i = 0; i < 100000; i++)
        buffer_append_text(&sent, "]");
    buffer_append_text(&sent, ",\"after\":7}");

    struct error err;
    json_auto_t *read = parse(&sent, JMSG_MAX_VALUES, &err);
    assert_int_equal(json_integer_value(json_object_get(read, "after")), 7);
    size_t depth = 1;
    const json_t *value = json_object_get(read, "deep");
    for (; json_is_array(value); depth++)
        value = json_array_get(value, 0);
    assert_int_equal(depth, JMSG_MAX_DEPTH);
    assert_string_equal(json_string_value(value), JMSG_TOO_DEEP);
}

static void values_are_counted_exactly(void **state)
{
    (void)state;
    auto_buffer struct buffer sent = { 0 };
    buffer_append_text(&sent, "{\"a\": [1, null, \"x,y\", {}]}");
    struct error err;
    json_auto_t *read = parse(&sent, 7, &err);
    assert_non_null(read);
    assert_null(parse(&sent, 6, &err));
    assert_int_equal(err.kind, ERR_TOO_LARGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_mix_of_faults_reads_as_it_was_meant),
        cmocka_unit_test(a_message_cut_anywhere_is_refused),
        cmocka_unit_test(deep_nesting_is_cut_and_its_neighbours_survive),
        cmocka_unit_test(values_are_counted_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
