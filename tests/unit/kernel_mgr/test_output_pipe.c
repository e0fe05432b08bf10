#include "base/buffer.h"
#include "base/whole_file.h"
#include "kernel_mgr/output/output_pipe.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

#include <cmocka.h>

#define KEY "0123456789abcdef-and-the-rest"
#define MARK(digit) "\033_0123456789abcdef00000000000" #digit "\033\\"

struct rig {
    uv_loop_t loop;
    int write_end;
    struct output_pipe *pipe;
    struct buffer heard;
    bool destroy_on_text;
};

static void on_text(void *arg, const char *text, size_t size)
{
    struct rig *rig = arg;
    buffer_append(&rig->heard, text, size);
    if (rig->destroy_on_text)
        output_pipe_destroy(&rig->pipe);
}

static int set_up(void **state)
{
    struct rig *rig = *state = calloc(1, sizeof *rig);
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    assert_true(fcntl(ends[1], F_SETPIPE_SZ, 1 << 18) > 0);
    uv_loop_init(&rig->loop);
    rig->write_end = ends[1];
    rig->pipe = output_pipe_new(&rig->loop, ends[0], KEY, on_text, rig);
    return 0;
}

static int tear_down(void **state)
{
    auto_free struct rig *rig = *state;
    output_pipe_destroy(&rig->pipe);
    fd_close(&rig->write_end);
    buffer_free(&rig->heard);
    uv_run(&rig->loop, UV_RUN_DEFAULT);
    return uv_loop_close(&rig->loop);
}

static void put(struct rig *rig, const char *text)
{
    assert_int_equal(fd_write_all(rig->write_end, text, strlen(text)), 0);
}

static const char *heard_after_turns(struct rig *rig)
{
    for (int turn = 0; turn < 8; turn++)
        uv_run(&rig->loop, UV_RUN_NOWAIT);
    return buffer_text(&rig->heard);
}

static void text_after_a_mark_waits_for_its_message(void **state)
{
    struct rig *rig = *state;
    put(rig, "a" MARK(1) "b" MARK(2) "c");
    assert_string_equal(heard_after_turns(rig), "a");
    output_pipe_reach(rig->pipe, 1);
    assert_string_equal(buffer_text(&rig->heard), "a");
    output_pipe_reach(rig->pipe, 2);
    assert_string_equal(buffer_text(&rig->heard), "ab");
    assert_string_equal(heard_after_turns(rig), "abc");
}

static void a_message_that_outruns_its_mark_gets_the_earlier_text_first(void **state)
{
    struct rig *rig = *state;
    put(rig, "before");
    output_pipe_reach(rig->pipe, 1);
    assert_string_equal(buffer_text(&rig->heard), "before");
    put(rig, MARK(1) " after");
    assert_string_equal(heard_after_turns(rig), "before after");
}

static void a_mark_deep_in_an_enlarged_pipe_is_found(void **state)
{
    struct rig *rig = *state;
    char filler[65536 - 10 + 1] = { 0 };
    memset(filler, 'x', sizeof filler - 1);
    put(rig, filler);
    put(rig, MARK(1) "tail");
    assert_string_equal(heard_after_turns(rig), filler);
    output_pipe_drain(rig->pipe);
    assert_string_equal(rig->heard.data + sizeof filler - 1, "tail");
}

static void what_only_resembles_a_mark_is_output(void **state)
{
    struct rig *rig = *state;
    const char *text = "\033_ffffffffffffffff000000000001\033\\ \033_01234";
    put(rig, text);
    assert_string_equal(heard_after_turns(rig), text);
}

static void a_lost_message_does_not_hold_the_text(void **state)
{
    struct rig *rig = *state;
    put(rig, "a" MARK(1) "b");
    assert_string_equal(heard_after_turns(rig), "a");
    output_pipe_skip_mark(rig->pipe);
    assert_string_equal(heard_after_turns(rig), "ab");

    put(rig, MARK(9) "c");
    while (rig->heard.size < 3)
        uv_run(&rig->loop, UV_RUN_ONCE);
    assert_string_equal(rig->heard.data, "abc");
}

static void characters_are_joined_across_reads_and_repaired_at_the_end(void **state)
{
    struct rig *rig = *state;
    put(rig, "\xE8\xAA");
    assert_string_equal(heard_after_turns(rig), "");
    put(rig, "\x9E\xE8");
    fd_close(&rig->write_end);
    assert_string_equal(heard_after_turns(rig), "語\xEF\xBF\xBD");
}

static void the_callback_may_destroy_the_pipe(void **state)
{
    struct rig *rig = *state;
    rig->destroy_on_text = true;
    put(rig, "a" MARK(1) "b");
    assert_string_equal(heard_after_turns(rig), "a");
    assert_null(rig->pipe);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(text_after_a_mark_waits_for_its_message),
        TEST(a_message_that_outruns_its_mark_gets_the_earlier_text_first),
        TEST(a_mark_deep_in_an_enlarged_pipe_is_found),
        TEST(what_only_resembles_a_mark_is_output),
        TEST(a_lost_message_does_not_hold_the_text),
        TEST(characters_are_joined_across_reads_and_repaired_at_the_end),
        TEST(the_callback_may_destroy_the_pipe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
