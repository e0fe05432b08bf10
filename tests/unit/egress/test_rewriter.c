#include "base/json.h"
#include "base/memory.h"
#include "sandbox/egress/rewriter.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define HEAD(method) method " / HTTP/1.1\r\nHost: api.test\r\n"
#define CHUNKED HEAD("POST") "Transfer-Encoding: chunked\r\n"

/* Each @ of `sent` is the placeholder. Returns what the server gets, or NULL if a request is refused. */
static char *rewrite(const char *sent, size_t piece_size, bool is_exposed)
{
    json_auto_t *list = json_pack("[{ss ss s[s]}]", "name", "KEY", "value", "VALUE", "hosts", "api.test");
    json_auto_t *env = secrets_environment(list);
    auto_buffer struct buffer in = { 0 }, out = { 0 };
    for (; *sent; sent++)
        *sent == '@' ? buffer_append_text(&in, json_get_text(env, "KEY")) : buffer_append(&in, sent, 1);
    struct destination to = { "api.test", 443 };
    __attribute__((cleanup(rewriter_destroy))) struct rewriter *rewriter = rewriter_new(
        &(struct rewriting){ .destination = to, .secrets = secrets_for(list, &to), .is_exposed = is_exposed });
    struct error err;
    for (size_t at = 0; at < in.size; at += piece_size) {
        if (rewriter_feed(rewriter, in.data + at, in.size - at < piece_size ? in.size - at : piece_size, &out, &err) <
            0)
            return NULL;
    }
    return buffer_take(&out);
}

static void expect(const char *sent, size_t piece_size, const char *received)
{
    auto_free char *got = rewrite(sent, piece_size, false);
    assert_non_null(got);
    assert_string_equal(got, received);
}

static void every_head_is_filled_however_its_bytes_arrive(void **state)
{
    (void)state;
    for (size_t size = 1; size < 300; size++)
        expect(HEAD("GET") "A: @,@\n\n" HEAD("QUERY") "B:x@\r\nC: cellblock-secret-\r\n\r\n", size,
               HEAD("GET") "A: VALUE,VALUE\r\n\r\n" HEAD("QUERY") "B: xVALUE\r\nC: cellblock-secret-\r\n\r\n");
}

static void nothing_after_a_body_is_sent(void **state)
{
    (void)state;
    expect(HEAD("POST") "Connection: keep-alive\r\nContent-Length: 2\r\n\r\nhi" HEAD("GET") "A: @\r\n\r\n", 7,
           HEAD("POST") "Content-Length: 2\r\nConnection: close\r\n\r\nhi");
    expect(CHUNKED "\r\n02;x=y\r\nhi\r\n0\r\nA: @\r\n\r\n" HEAD("GET") "A: @\r\n\r\n", 1000,
           CHUNKED "Connection: close\r\n\r\n2\r\nhi\r\n0\r\n\r\n");
}

static void the_value_goes_into_no_path_body_or_upgraded_stream(void **state)
{
    (void)state;
    static const char *const requests[] = {
        "GET /@?@ HTTP/1.1\r\nHost: api.test\r\n@: x\r\nConnection: @\r\n\r\n",
        HEAD("GET") "Content-Length: 999\r\n\r\n" HEAD("GET") "A: @\r\n\r\n",
        CHUNKED "\r\nfff\r\n" HEAD("GET") "A: @\r\n\r\n",
        HEAD("GET") "Upgrade: websocket\r\n\r\n" HEAD("GET") "A: @\r\n\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        auto_free char *got = rewrite(requests[i], 1000, false);
        assert_true(got && strstr(got, "cellblock-secret-") && !strstr(got, "VALUE"));
    }
}

static void what_two_readers_could_take_differently_is_refused(void **state)
{
    (void)state;
    static const char *const requests[] = {
        "GET / HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: api.test:444\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: api.test.other.test\r\n\r\n",
        "POST / HTTP/1.0\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n",
        HEAD("GET") "Host: other.test\r\n\r\n",
        HEAD("Trace") "\r\n",
        HEAD("POST") "Content-Length: 0\r\nContent-Length: 9\r\n\r\n",
        HEAD("POST") "Content-Length: +9\r\n\r\n",
        HEAD("POST") "Content_Length: 9\r\n\r\n",
        HEAD("POST") "Content-Length : 9\r\n\r\n",
        HEAD("POST") "Content-Length: 18446744073709551616\r\n\r\n",
        HEAD("POST") "Transfer-Encoding: gzip, chunked\r\n\r\n",
        CHUNKED "\r\nxyz\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        auto_free char *got = rewrite(requests[i], 1000, false);
        if (got)
            fail_msg("not refused: %s", requests[i]);
    }
}

static void a_connection_that_others_can_read_carries_no_secret(void **state)
{
    (void)state;
    auto_free char *without = rewrite(HEAD("GET") "\r\n", 1000, true);
    auto_free char *with = rewrite(HEAD("GET") "A: @\r\n\r\n", 1000, true);
    assert_true(without && !with);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_head_is_filled_however_its_bytes_arrive),
        cmocka_unit_test(nothing_after_a_body_is_sent),
        cmocka_unit_test(the_value_goes_into_no_path_body_or_upgraded_stream),
        cmocka_unit_test(what_two_readers_could_take_differently_is_refused),
        cmocka_unit_test(a_connection_that_others_can_read_carries_no_secret),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
