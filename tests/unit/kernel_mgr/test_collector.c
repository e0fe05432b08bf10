#include "kernel_mgr/output/collector.h"
#include "tests/unit/kernel_mgr/transcript.h"

#define OUT(text) "stream {'name':'stdout','text':'" text "'}"
#define SHOW(type, text, id) type " {'data':{'text/plain':'" text "'},'transient':{'display_id':'" id "'}}"
#define SIDE(text) "{'text':'" text "','is_main_result':false}"

static const struct {
    const char *lines[5], *key, *expected;
} cases[] = {
    { { OUT("a"), "stream {'name':'stderr','text':'b'}", OUT("\\u0000c") }, "stdout", "'a\\u0000c'" },
    { { OUT("a"), "clear_output {'wait':false}" }, "stdout", "''" },
    { { OUT("a"), "clear_output {'wait':true}" }, "stdout", "'a'" },
    { { OUT("a"), "clear_output {'wait':true}", OUT("b"), OUT("c") }, "stdout", "'bc'" },
    { { SHOW("display_data", "1", "d"), "clear_output {'wait':true}", OUT("b") }, "results", "[]" },
    { { SHOW("display_data", "1", "d"), SHOW("display_data", "2", "e"), SHOW("display_data", "3", "d"),
        SHOW("update_display_data", "4", "d"), SHOW("update_display_data", "5", "earlier") },
      "results",
      "[" SIDE("4") "," SIDE("2") "," SIDE("4") "]" },
    { { "execute_result {'data':{'text/html':['<b>','</b>'],'image/png':'AA\\nBB\\n','e2b/data':{'a':[1]},"
        "'e2b/chart':{},'x/y':1,'text/latex':2}}" },
      "results",
      "[{'html':'<b></b>','png':'AABB','data':{'a':[1]},'chart':{},'extra':{'x/y':1,'text/latex':2},"
      "'is_main_result':true}]" },
    { { "execute_reply {'payload':[{'source':'page','data':{'text/plain':'\\u001b[31mhelp'}}]}",
        SHOW("display_data", "1", "d") },
      "results",
      "[" SIDE("1") "," SIDE("help") "]" },
    { { "error {'ename':'E','evalue':'v','traceback':['\\u001b[0;31ma\\u001b[0m','b']}",
        "execute_reply {'status':'ok'}" },
      "error",
      "{'name':'E','value':'v','traceback':'a\\nb','source':'code'}" },
    { { "execute_reply {'status':'error','ename':'Last','evalue':'','traceback':['t']}", "error {'ename':'First'}" },
      "error",
      "{'name':'Last','value':'','traceback':'t','source':'code'}" },
    { { "error {'ename':'E','evalue':'v','traceback':['t']}", "execute_reply {'status':'error'}" },
      "error",
      "{'name':'E','value':'v','traceback':'t','source':'code'}" },
    { { "error {'ename':'SyntaxError: bad\\n1 | =','evalue':'SyntaxError: bad\\n1 | ='}" },
      "error",
      "{'name':'SyntaxError','value':'bad\\n1 | =','traceback':'','source':'code'}" },
    { { "error {'ename':'it broke: badly'}" },
      "error",
      "{'name':'Error','value':'it broke: badly','traceback':'','source':'code'}" },
    { { "execute_input {'execution_count':3}", "execute_reply {'execution_count':'x'}" }, "execution_count", "3" },
};

static void add_line(struct collector *collector, const char *line)
{
    auto_jmsg struct jmsg *message = message_from_line(line);
    collector_add(collector, message);
}

static json_t *finish(struct collector *collector)
{
    struct run_outcome outcome = collector_outcome(collector);
    json_t *reply = notices_put(&outcome.notices, run_outcome_json(&outcome));
    run_outcome_free(&outcome);
    collector_destroy(&collector);
    return reply;
}

static void messages_collapse_as_a_notebook_would_show_them(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct collector *collector = collector_new(NULL, NULL);
        for (size_t line = 0; line < COUNT_OF(cases[i].lines) && cases[i].lines[line]; line++)
            add_line(collector, cases[i].lines[line]);
        json_auto_t *reply = finish(collector);
        expect_json(json_object_get(reply, cases[i].key), cases[i].expected);
        assert_false(json_get_bool(reply, "truncated"));
    }
}

static void a_broker_error_wins_and_keeps_the_traceback(void **state)
{
    (void)state;
    struct collector *collector = collector_new(NULL, NULL);
    collector_set_error(collector, "TimeoutError", "after 1 s");
    add_line(collector, "error {'ename':'KeyboardInterrupt','traceback':['line 2']}");
    assert_string_equal(collector_error_name(collector), "TimeoutError");
    json_auto_t *reply = finish(collector);
    expect_json(json_object_get(reply, "error"),
                "{'name':'TimeoutError','value':'after 1 s','traceback':'line 2','source':'broker'}");
}

static void expect_both_ends(const json_t *text)
{
    assert_in_range(json_string_length(text), 500, 1100);
    assert_memory_equal(json_string_value(text), "BEGIN", 5);
    assert_string_equal(json_string_value(text) + json_string_length(text) - 3, "END");
}

static void long_texts_and_exceptions_keep_both_ends(void **state)
{
    (void)state;
    struct collector *collector = collector_new(&(struct collector_limits){ 1000, 10000 }, NULL);
    auto_free char *text = xasprintf("BEGIN%50000sEND", "");
    auto_free char *error = xasprintf("error {'ename':'E','evalue':'%s','traceback':['%s']}", text, text);
    auto_free char *result = xasprintf("execute_result {'data':{'text/plain':'%s','text/html':'%s',"
                                       "'image/png':'AA'}}",
                                       text, text);
    add_line(collector, error);
    add_line(collector, result);
    json_auto_t *reply = finish(collector);
    const json_t *kept = json_array_get(json_object_get(reply, "results"), 0);
    expect_both_ends(json_object_get(json_object_get(reply, "error"), "value"));
    expect_both_ends(json_object_get(json_object_get(reply, "error"), "traceback"));
    expect_both_ends(json_object_get(kept, "text"));
    assert_null(json_object_get(kept, "html"));
    assert_string_equal(json_get_text(kept, "png"), "AA");
    assert_true(json_get_bool(reply, "truncated"));
}

static void count_result(void *arg, json_t *result)
{
    (void)result;
    ++*(size_t *)arg;
}

static void check_flood(uint64_t seed)
{
    enum { LIMIT = 20000 };
    size_t announced = 0, count = 1 + random_below(&seed, 60);
    struct collector_listener listener = { .result = count_result, .arg = &announced };
    struct collector *collector = collector_new(&(struct collector_limits){ .results_bytes = LIMIT }, &listener);
    for (size_t i = 0; i < count; i++) {
        auto_free char *line = xasprintf("display_data {'data':{'application/json':%zu,'text/html':'%*s'}}", i,
                                         (int)random_below(&seed, 2000), "");
        add_line(collector, line);
    }
    json_auto_t *reply = finish(collector);
    const json_t *results = json_object_get(reply, "results");
    size_t kept = json_array_size(results), gaps = 0;
    int64_t previous = -1;
    for (size_t i = 0; i < kept; i++) {
        int64_t number = json_get_integer(json_array_get(results, i), "json", -1);
        assert_true(i == 0 ? number == 0 : number > previous);
        gaps += number != previous + 1;
        previous = number;
    }
    assert_int_equal(previous, count - 1);
    assert_int_equal(announced, count);
    assert_int_equal(gaps, kept < count);
    assert_int_equal(json_get_bool(reply, "truncated"), kept < count);
    assert_int_equal(json_array_size(json_object_get(reply, "notices")), kept < count);
    assert_in_range(json_dumpb(results, NULL, 0, 0), kept < count ? LIMIT / 3 : 1, LIMIT);
}

static void a_flood_of_results_keeps_the_first_and_the_last_in_order(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 200; seed++)
        check_flood(seed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_collapse_as_a_notebook_would_show_them),
        cmocka_unit_test(a_broker_error_wins_and_keeps_the_traceback),
        cmocka_unit_test(long_texts_and_exceptions_keep_both_ends),
        cmocka_unit_test(a_flood_of_results_keeps_the_first_and_the_last_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
