/* Address rules and request parsing as pure functions: nothing here opens a socket. */
#include "base/json.h"
#include "sandbox/egress/egress.h"
#include "sandbox/egress/request.h"
#include "sandbox/egress/rules.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define PUBLIC "93.184.215.14"

static bool is_public(const char *text)
{
    struct address address;
    assert_true(address_parse(&address, text));
    return address_is_public(&address);
}

static bool allows_where(const char *network_text, const char *host, int port, const char *resolved, bool is_local)
{
    json_auto_t *network = json_loads(network_text, 0, NULL);
    struct error err;
    assert_int_equal(schema_check(egress_fields, network, NULL, &err), 0);
    struct destination destination = { .port = port };
    assert_int_equal(host_parse(destination.host, host, strlen(host), &err), 0);
    struct address address;
    assert_true(address_parse(&address, resolved));
    struct rules *rules = rules_new(network);
    bool allowed = rules_allow_address(rules, &destination, &address, is_local);
    rules_destroy(&rules);
    return allowed;
}

static bool allows(const char *entries, const char *host, int port, const char *resolved)
{
    auto_buffer struct buffer network = { 0 };
    buffer_printf(&network, "{\"allow\": [%s]}", entries);
    return allows_where(network.data, host, port, resolved, false);
}

static void special_addresses_are_not_public_in_any_spelling(void **state)
{
    (void)state;
    static const char *const special[] = {
        "0.0.0.0",
        "10.255.255.255",
        "100.64.0.1",
        "100.127.255.255",
        "127.0.0.1",
        "127.9.9.9",
        "169.254.0.7",
        "172.16.0.1",
        "172.31.255.255",
        "192.168.1.1",
        "198.19.0.1",
        "224.0.0.1",
        "255.255.255.255",
        "::",
        "::1",
        "::ffff:127.0.0.1",
        "::ffff:a00:1",
        "::127.0.0.1",
        "64:ff9b::10.0.0.1",
        "64:ff9b:1::1",
        "2002:7f00:1::",
        "2001::1",
        "fc00::1",
        "fd12::1",
        "fe80::1",
        "fec0::1",
        "ff02::1",
    };
    static const char *const ordinary[] = {
        PUBLIC,           "9.255.255.255", "11.0.0.0",        "100.63.255.255",       "100.128.0.0",
        "172.15.255.255", "172.32.0.0",    "223.255.255.255", "::ffff:93.184.215.14", "64:ff9b::93.184.215.14",
        "2606:2800::1",   "2001:4860::1",
    };
    for (size_t i = 0; i < COUNT_OF(special); i++)
        if (is_public(special[i]))
            fail_msg("%s counts as public", special[i]);
    for (size_t i = 0; i < COUNT_OF(ordinary); i++)
        if (!is_public(ordinary[i]))
            fail_msg("%s counts as private", ordinary[i]);
}

static void names_match_whole_labels_in_any_case(void **state)
{
    (void)state;
    assert_true(allows("\"Example.org\"", "EXAMPLE.ORG.", 443, PUBLIC));
    assert_false(allows("\"example.org\"", "www.example.org", 443, PUBLIC));
    assert_false(allows("\"example.org\"", "example.org.test", 443, PUBLIC));
    assert_true(allows("\"*.example.org\"", "a.b.example.org", 443, PUBLIC));
    assert_false(allows("\"*.example.org\"", "example.org", 443, PUBLIC));
    assert_false(allows("\"*.example.org\"", "badexample.org", 443, PUBLIC));
    assert_false(allows("\"*.215.14\"", PUBLIC, 443, PUBLIC));
    assert_false(allows("", "example.org", 443, PUBLIC));
}

static void an_entry_without_a_port_means_the_web_ports(void **state)
{
    (void)state;
    assert_true(allows("\"example.org\"", "example.org", 80, PUBLIC));
    assert_false(allows("\"example.org\"", "example.org", 22, PUBLIC));
    assert_true(allows("\"example.org:22\"", "example.org", 22, PUBLIC));
    assert_false(allows("\"example.org:22\"", "example.org", 443, PUBLIC));
    assert_true(allows("\"example.org:*\"", "example.org", 5432, PUBLIC));
    assert_false(allows("\"*\"", "example.org", 25, PUBLIC));
}

static void private_addresses_need_an_explicit_entry(void **state)
{
    (void)state;
    assert_true(allows("\"*:*\"", "example.org", 8080, PUBLIC));
    assert_false(allows("\"*:*\"", "example.org", 8080, "10.0.0.5"));
    assert_false(allows("\"*:*\"", "[::ffff:127.0.0.1]", 80, "::ffff:127.0.0.1"));
    assert_false(allows("\"*:*\"", "2130706433", 80, "127.0.0.1"));
    assert_false(allows("\"example.org\"", "example.org", 80, "127.0.0.1"));
    assert_true(allows("\"10.0.0.0/9\"", "10.127.0.1", 80, "10.127.0.1"));
    assert_false(allows("\"10.0.0.0/9\"", "10.128.0.1", 80, "10.128.0.1"));
    assert_true(allows("\"[fd00::]/8:5432\"", "[FD12::1]", 5432, "fd12::1"));
    assert_true(allows("\"example.org\", \"10.0.0.5\"", "example.org", 443, "10.0.0.5"));
    assert_false(allows("\"example.org\", \"10.0.0.5:22\"", "example.org", 443, "10.0.0.5"));
    assert_false(allows("\"10.0.0.5\"", "example.org", 443, "10.0.0.5"));
    const char *mirror = "{\"allow\": [\"*\"], \"allow_private\": [\"mirror.test\"]}";
    assert_true(allows_where(mirror, "mirror.test", 443, "10.0.0.5", false));
    assert_false(allows_where(mirror, "other.test", 443, "10.0.0.5", false));
}

static void the_hosts_own_public_address_is_private(void **state)
{
    (void)state;
    assert_false(allows_where("{\"allow\": [\"*\"]}", "example.org", 443, PUBLIC, true));
    assert_true(allows_where("{\"allow\": [\"" PUBLIC "\"]}", PUBLIC, 443, PUBLIC, true));
}

static bool passes(const char *narrowing_text, const char *host, const char *resolved, bool *is_vouched_for)
{
    json_auto_t *network = json_pack("{s[ss]}", "allow", "*", "*.listed.test");
    json_auto_t *narrowing = json_loads(narrowing_text, 0, NULL);
    __attribute__((cleanup(rules_destroy))) struct rules *rules = rules_new_narrowed(network, narrowing);
    struct destination destination = { .port = 443 };
    struct address address;
    struct error err;
    assert_true(host_parse(destination.host, host, strlen(host), &err) == 0 && address_parse(&address, resolved));
    *is_vouched_for = rules_vouch_for_name(rules, &destination);
    return rules_allow_address(rules, &destination, &address, false);
}

static void a_narrowing_only_takes_away(void **state)
{
    (void)state;
    const char *all = "{\"deny\": [\"*:*\"], \"except\": [\"a.test\", \"10.0.0.5\"]}";
    const char *range = "{\"deny\": [\"93.0.0.0/8\"], \"except\": [\"a.listed.test\", \"93.0.0.1\"]}";
    bool vouched = false;
    assert_true(passes("{}", "b.listed.test", PUBLIC, &vouched) && vouched);
    assert_true(passes(all, "a.test", PUBLIC, &vouched) && !vouched);
    assert_false(passes(all, "b.test", PUBLIC, &vouched));
    assert_false(passes(all, "10.0.0.5", "10.0.0.5", &vouched));
    assert_true(passes(range, "a.listed.test", PUBLIC, &vouched) && vouched);
    assert_false(passes(range, "b.listed.test", PUBLIC, &vouched) || vouched);
    assert_true(passes(range, "b.test", "93.0.0.1", &vouched) && passes(range, "b.test", "94.0.0.2", &vouched));
}

static void a_malformed_entry_is_refused(void **state)
{
    (void)state;
    static const char *const entries[] = {
        "https://example.org",
        "example.org/simple",
        "a*.org",
        "*.*.org",
        "example.org:0",
        "example.org:65536",
        "example.org:",
        "::1",
        "10.0.0.0/33",
        "0.0.0.0/0",
        "a..b",
        "bücher.test",
        "a b",
        "*.",
        "[::1",
    };
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        json_auto_t *entry = json_string(entries[i]);
        struct error err;
        if (rules_check_entry(entry, &err) == 0)
            fail_msg("%s was accepted", entries[i]);
    }
}

static int parse(const char *text, struct proxy_request *request, struct buffer *forwarded)
{
    struct error err;
    return proxy_request_parse(text, strlen(text), request, forwarded, &err);
}

static void a_plain_request_is_rewritten_for_the_host_that_was_checked(void **state)
{
    (void)state;
    const char *text = "POST http://other.test@Example.org:81?q#f HTTP/1.1\nhost: other.test\nProxy-Authorization: x\n"
                       "Connection: keep-alive\nContent-Length: 2\n\nhi";
    struct proxy_request request;
    auto_buffer struct buffer forwarded = { 0 };
    assert_int_equal(parse(text, &request, &forwarded), 1);
    assert_string_equal(request.destination.host, "example.org");
    assert_int_equal(request.destination.port, 81);
    assert_string_equal(text + request.head_size, "hi");
    assert_string_equal(forwarded.data,
                        "POST /?q HTTP/1.1\r\nHost: Example.org:81\r\nContent-Length: 2\r\nConnection: close\r\n\r\n");
}

static void unusual_requests_pass(void **state)
{
    (void)state;
    static const struct {
        const char *sent, *forwarded;
    } cases[] = {
        { "VERSION-CONTROL http://my_host.test./é HTTP/1.0\r\n\r\n",
          "VERSION-CONTROL /é HTTP/1.0\r\nHost: my_host.test.\r\n" },
        { "GET HTTP://me:p@ss@a.test#top HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\nHost: a.test\r\n" },
        { "GET http://[::1]:8/{a|b} HTTP/1.1\r\nEmpty:\r\nA:\tcafé b\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\n",
          "GET /{a|b} HTTP/1.1\r\nHost: [::1]:8\r\nEmpty: \r\nA: café b\r\n" },
        { "PUT http://a.test HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 1\r\nContent-Length:\r\nContent-Length: "
          "1, 1\r\n\r\n",
          "PUT / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1\r\nContent-Length: 1\r\nContent-Length: "
          "\r\nContent-Length: 1, 1\r\n" },
        { "Get https://a.test/ HTTP/1.1\r\n\r\n", "Get / HTTP/1.1\r\nHost: a.test\r\n" },
        { "PUT http://a.test/ HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\nEmpty:\r\n\r\n",
          "PUT / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\nEmpty: \r\n" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct proxy_request request;
        auto_buffer struct buffer forwarded = { 0 }, expected = { 0 };
        if (parse(cases[i].sent, &request, &forwarded) != 1)
            fail_msg("refused: %s", cases[i].sent);
        buffer_printf(&expected, "%sConnection: close\r\n\r\n", cases[i].forwarded);
        assert_string_equal(forwarded.data, expected.data);
        assert_int_equal(request.head_size, strlen(cases[i].sent));
    }
}

static void a_request_is_incomplete_until_its_empty_line(void **state)
{
    (void)state;
    const char *text = "CONNECT [2001:DB8::1]:443 HTTP/1.1\r\nHost: x\r\n\r\n";
    struct proxy_request request;
    auto_buffer struct buffer forwarded = { 0 };
    struct error err;
    for (size_t size = 0; size < strlen(text); size++)
        assert_int_equal(proxy_request_parse(text, size, &request, &forwarded, &err), 0);
    assert_int_equal(parse(text, &request, &forwarded), 1);
    assert_true(request.is_tunnel);
    assert_string_equal(request.destination.host, "2001:db8::1");
}

static void a_malformed_request_is_refused(void **state)
{
    (void)state;
    static const char *const requests[] = {
        "\x16\x03\x01",
        "GET / HTTP/1.1\r\n\r\n",
        "GET ftp://example.org/ HTTP/1.1\r\n\r\n",
        "CONNECT example.org HTTP/1.1\r\n\r\n",
        "CONNECT example.org:99999999999 HTTP/1.1\r\n\r\n",
        "CONNECT [fe80::1%eth0]:80 HTTP/1.1\r\n\r\n",
        "GET http://example.org/ HTTP/2\r\n\r\n",
        "GET http:/// HTTP/1.1\r\n\r\n",
        "GET http://example.org/ HTTP/1.1\r\nA: b\rHost: c\r\n\r\n",
        "GET http://example.org/ HTTP/1.1\r\nHost : c\r\n\r\n",
        "GET http://example.org/ HTTP/1.1\r\nA: b\r\n folded\r\n\r\n",
        "GET http://example.org/ HTTP/1.1\r\nA: \x01\r\n\r\n",
        "GET http://example.org/ HTTP/1.1\r\nNo-Colon\r\n\r\n",
        "G(T http://example.org/ HTTP/1.1\r\n\r\n",
        "GET http://example.org:/ HTTP/1.1\r\n\r\n",
        "GET http://example.org/\r\n\r\n",
        "CONNECT me@example.org:443 HTTP/1.1\r\n\r\n",
    };
    struct proxy_request request;
    auto_buffer struct buffer forwarded = { 0 }, endless = { 0 };
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        if (parse(requests[i], &request, &forwarded) != -1)
            fail_msg("not refused: %s", requests[i]);
    buffer_printf(&endless, "GET http://example.org/%*d", HTTP_MAX_HEAD_BYTES, 0);
    assert_int_equal(parse(endless.data, &request, &forwarded), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(special_addresses_are_not_public_in_any_spelling),
        cmocka_unit_test(names_match_whole_labels_in_any_case),
        cmocka_unit_test(an_entry_without_a_port_means_the_web_ports),
        cmocka_unit_test(private_addresses_need_an_explicit_entry),
        cmocka_unit_test(the_hosts_own_public_address_is_private),
        cmocka_unit_test(a_narrowing_only_takes_away),
        cmocka_unit_test(a_malformed_entry_is_refused),
        cmocka_unit_test(a_plain_request_is_rewritten_for_the_host_that_was_checked),
        cmocka_unit_test(unusual_requests_pass),
        cmocka_unit_test(a_request_is_incomplete_until_its_empty_line),
        cmocka_unit_test(a_malformed_request_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
