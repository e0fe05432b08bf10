#include "kernel_mgr/output/history.h"
#include "tests/unit/kernel_mgr/transcript.h"

static void begin(struct history *history, const char *code)
{
    history_begin(history, code, strlen(code), "api");
}

static void add_line(struct history *history, const char *line)
{
    auto_jmsg struct jmsg *message = message_from_line(line);
    history_add(history, message);
}

static json_t *finish(struct history *history)
{
    json_t *notebook = history_notebook(history, NULL);
    history_destroy(&history);
    return notebook;
}

static const json_t *in_cell(const json_t *notebook, size_t index, const char *key)
{
    return json_object_get(json_array_get(json_object_get(notebook, "cells"), index), key);
}

static bool says_it_was_cut(const json_t *notebook)
{
    bool flagged = json_get_bool(json_object_get(json_object_get(notebook, "metadata"), "cellblock"), "truncated");
    assert_int_equal(flagged, strstr(json_string_value(in_cell(notebook, 0, "source")), "was cut") != NULL);
    return flagged;
}

static void outputs_keep_their_order_and_a_later_cell_updates_them(void **state)
{
    (void)state;
    struct history *history = history_new(0);
    begin(history, "first");
    history_add_text(history, OUTPUT_STDOUT, "a", 1);
    add_line(history, "stream {'name':'stdout','text':'b'}");
    add_line(history, "display_data {'data':{'text/plain':'old'},'transient':{'display_id':'d'}}");
    history_add_text(history, OUTPUT_STDERR, "c", 1);
    begin(history, "second");
    history_add_text(history, OUTPUT_STDOUT, "gone", 4);
    add_line(history, "clear_output {'wait':true}");
    add_line(history, "update_display_data {'data':{'text/plain':'new','x/y':1},'transient':{'display_id':'d'}}");
    history_add_text(history, OUTPUT_STDOUT, "still running", 13);

    json_auto_t *notebook = finish(history);
    expect_json(in_cell(notebook, 0, "outputs"),
                "[{'output_type':'stream','name':'stdout','text':'ab'},"
                "{'output_type':'display_data','data':{'text/plain':'new'},'metadata':{}},"
                "{'output_type':'stream','name':'stderr','text':'c'}]");
    expect_json(in_cell(notebook, 1, "outputs"), "[{'output_type':'stream','name':'stdout','text':'still running'}]");
    assert_false(says_it_was_cut(notebook));
}

static void a_copy_goes_its_own_way(void **state)
{
    (void)state;
    struct history *history = history_new(0);
    begin(history, "shared");
    history_add_error(history, "TimeoutError", "late");
    struct history *copy = history_copy(history);
    begin(history, "original");
    json_auto_t *original = finish(history);
    history_note(copy, "forked");
    json_auto_t *copied = finish(copy);
    assert_true(json_equal(in_cell(original, 0, "outputs"), in_cell(copied, 0, "outputs")));
    assert_int_equal(json_array_size(in_cell(copied, 0, "outputs")), 1);
    expect_json(in_cell(original, 1, "source"), "'original'");
    expect_json(in_cell(copied, 1, "cell_type"), "'markdown'");
}

static void old_outputs_go_before_any_code(void **state)
{
    (void)state;
    struct history *history = history_new(50000);
    auto_free char *plot = xasprintf("display_data {'data':{'image/png':'%10000s'}}", "");
    for (int i = 0; i < 20; i++) {
        begin(history, "plot()");
        add_line(history, plot);
    }
    json_auto_t *notebook = finish(history);
    assert_true(says_it_was_cut(notebook));
    assert_int_equal(json_array_size(json_object_get(notebook, "cells")), 21);
    assert_int_equal(json_array_size(in_cell(notebook, 1, "outputs")), 0);
    assert_int_equal(json_array_size(in_cell(notebook, 20, "outputs")), 1);
}

static void any_session_stays_bounded_and_keeps_its_last_cell(void **state)
{
    (void)state;
    enum { LIMIT = 20000 };
    for (uint64_t round = 1; round <= 20; round++) {
        uint64_t seed = round;
        struct history *history = history_new(LIMIT);
        for (int step = 0; step < 300; step++) {
            auto_free char *text = xasprintf("%*s", 1 << random_below(&seed, 16), "");
            size_t kind = random_below(&seed, 5);
            auto_free char *line =
                xasprintf("%s {'data':{'text/plain':'%s'},'transient':{'display_id':'%zu'}}",
                          kind == 3 ? "display_data" : "update_display_data", text, kind % 2 + seed % 2);
            if (kind == 0)
                begin(history, text);
            else if (kind < 3)
                history_add_text(history, kind == 1 ? OUTPUT_STDOUT : OUTPUT_STDERR, text, strlen(text));
            else
                add_line(history, line);
        }
        begin(history, "last");
        json_auto_t *notebook = finish(history);
        assert_true(says_it_was_cut(notebook));
        assert_in_range(json_dumpb(notebook, NULL, 0, JSON_COMPACT), 1, LIMIT * 5 / 4);
        expect_json(in_cell(notebook, json_array_size(json_object_get(notebook, "cells")) - 1, "source"), "'last'");
    }
}

static void a_stored_history_exports_the_same_and_any_part_of_it_is_refused(void **state)
{
    (void)state;
    struct history *history = history_new(0);
    history_begin(history, "a\0b", 3, "frontend");
    history_add_text(history, OUTPUT_STDERR, "é\n", 3);
    add_line(history, "execute_input {'execution_count':7}");
    add_line(history, "display_data {'data':{'text/plain':'old'},'transient':{'display_id':'d'}}");
    history_end(history);
    history_note(history, "A note.");
    auto_buffer struct buffer stored = { 0 };
    history_store(history, &stored);
    struct error err;
    for (size_t size = 0; size < stored.size; size++)
        assert_null(history_load(stored.data, size, 0, &err));
    struct history *loaded = history_load(stored.data, stored.size, 0, &err);
    const char *update = "update_display_data {'data':{'text/plain':'new'},'transient':{'display_id':'d'}}";
    add_line(history, update);
    add_line(loaded, update);
    json_auto_t *original = finish(history), *again = finish(loaded);
    assert_true(json_equal(original, again));
    const char *newer = "{\"version\":2,\"cells\":[]}";
    assert_null(history_load(newer, strlen(newer), 0, &err));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outputs_keep_their_order_and_a_later_cell_updates_them),
        cmocka_unit_test(a_copy_goes_its_own_way),
        cmocka_unit_test(a_stored_history_exports_the_same_and_any_part_of_it_is_refused),
        cmocka_unit_test(old_outputs_go_before_any_code),
        cmocka_unit_test(any_session_stays_bounded_and_keeps_its_last_cell),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
