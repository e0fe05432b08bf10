#include "kernel_mgr/context/save_record.h"
#include "tests/unit/kernel_mgr/transcript.h"

#define NAME "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static json_t *new_record(void)
{
    json_auto_t *blob = json_pack("{ss si}", "name", NAME, "size", 5);
    json_auto_t *save =
        json_pack("{si s[O] so}", "execution_count", 3, "blobs", blob, "lost", losses_of_everything("x"));
    json_auto_t *record = save_record_json(&(struct save_record){
        .language = "python", .generation = 2, .history = blob, .latest = save, .current = true });
    return json_deep_copy(record);
}

static void expect_refusal(json_t *record, const char *words)
{
    struct save_record parsed;
    struct error err;
    assert_int_equal(save_record_parse(record, &parsed, &err), -1);
    assert_non_null(strstr(err.message, words));
    json_decref(record);
}

static void a_record_reads_back(void **state)
{
    (void)state;
    json_auto_t *record = new_record();
    struct save_record parsed;
    struct error err;
    assert_int_equal(save_record_parse(record, &parsed, &err), 0);
    assert_true(parsed.current && parsed.generation == 2 && save_has_variables(parsed.latest) && !parsed.kept);
}

static void a_newer_or_damaged_record_is_refused(void **state)
{
    (void)state;
    json_t *record = new_record();
    json_object_set_new(record, "version", json_integer(2));
    expect_refusal(record, "version 2");
    static const char *const keys[] = { "version", "language", "generation", "history", "latest", "kept", "blobs" };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        record = new_record();
        json_object_set_new(record, keys[i], json_array());
        expect_refusal(record, "damaged");
    }
    record = new_record();
    json_object_set_new(json_object_get(record, "history"), "name", json_string("../" NAME));
    json_array_set(json_object_get(record, "blobs"), 0, json_object_get(record, "history"));
    expect_refusal(record, "damaged");
}

static void a_flood_of_losses_still_makes_a_record_that_reads_back(void **state)
{
    (void)state;
    json_auto_t *record = new_record();
    json_auto_t *claim = json_pack("{so si}", "name", json_textf("%399sé", ""), "type", 1);
    json_t *lost = json_object_get(json_object_get(record, "latest"), "lost");
    for (int i = 0; i < 1000; i++)
        losses_add(lost, claim);
    assert_int_equal(json_array_size(lost), 201);
    struct save_record parsed;
    struct error err;
    assert_int_equal(save_record_parse(record, &parsed, &err), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_record_reads_back),
        cmocka_unit_test(a_newer_or_damaged_record_is_refused),
        cmocka_unit_test(a_flood_of_losses_still_makes_a_record_that_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
