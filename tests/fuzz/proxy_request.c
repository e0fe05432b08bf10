/* The egress proxy's request parser, and the parser of network rules. */
#include "base/json.h"
#include "sandbox/egress/request.h"
#include "sandbox/egress/rules.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static size_t count_of(const char *text, const char *part)
{
    size_t count = 0;
    for (; (text = strcasestr(text, part)); text++)
        count++;
    return count;
}

static void check_request(const char *data, size_t size)
{
    struct proxy_request request;
    auto_buffer struct buffer forwarded = { 0 };
    struct error err;
    int result = proxy_request_parse(data, size, &request, &forwarded, &err);
    /* Messages and hosts go into a status line. */
    if (result < 0)
        assert(!strpbrk(err.message, "\r\n"));
    if (result <= 0)
        return;
    const struct destination *to = &request.destination;
    assert(request.head_size <= size && to->port >= 1 && to->port <= 65535);
    assert(*to->host && to->host[strspn(to->host, "abcdefghijklmnopqrstuvwxyz0123456789-_.:")] == '\0');
    if (request.is_tunnel)
        return;
    assert(strlen(forwarded.data) == forwarded.size);
    assert(count_of(forwarded.data, "\r\nHost:") == 1 && count_of(forwarded.data, "\r\nConnection:") == 1);
    assert(count_of(forwarded.data, "\n") == count_of(forwarded.data, "\r\n"));
    assert(strstr(forwarded.data, "\r\n\r\n") == forwarded.data + forwarded.size - 4);
}

static void check_rule(const char *data, size_t size)
{
    json_auto_t *entry = json_bytes(data, size);
    struct error err;
    if (memchr(data, '\0', size) || rules_check_entry(entry, &err) < 0)
        return;
    json_auto_t *network = json_pack("{s[O]}", "allow", entry);
    struct rules *rules = rules_new(network);
    struct destination destination = { "a.example.org", 443 };
    struct address link_local;
    assert(address_parse(&link_local, "fe80::1"));
    /* One entry can name the host or the private range, but never both. */
    assert(!rules_allow_address(rules, &destination, &link_local, false));
    rules_destroy(&rules);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_request((const char *)data, size);
    check_rule((const char *)data, size);
    return 0;
}
