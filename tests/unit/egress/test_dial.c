#include "base/clock.h"
#include "base/memory.h"
#include "sandbox/egress/dial.h"

#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

struct outcome {
    int fd, failure;
    struct address address;
};

static struct address address_of(const char *text)
{
    struct address address;
    assert_true(address_parse(&address, text));
    return address;
}

/* -1 if this machine lacks the address. A `port` of 0 is replaced by the one that it got. */
static int listen_on(const char *text, int *port, int backlog)
{
    struct address address = address_of(text);
    struct sockaddr_storage own;
    socklen_t size = address_to_socket(&address, *port, &own);
    auto_fd int fd = socket(own.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(fd, (struct sockaddr *)&own, size) < 0 || listen(fd, backlog) < 0 ||
        getsockname(fd, (struct sockaddr *)&own, &size) < 0)
        return -1;
    *port = ntohs(((struct sockaddr_in *)&own)->sin_port);
    return take_fd(&fd);
}

static void on_done(void *arg, int fd, const struct address *address, int failure)
{
    struct outcome *outcome = arg;
    *outcome = (struct outcome){ .fd = fd, .failure = failure };
    if (address)
        outcome->address = *address;
}

static struct outcome dial_all(const struct candidates *candidates, int port)
{
    uv_loop_t loop;
    assert_int_equal(uv_loop_init(&loop), 0);
    struct outcome outcome = { .fd = -1 };
    struct dial *dial = dial_new(&loop, candidates, port, on_done, &outcome);
    while (outcome.fd < 0 && !outcome.failure)
        uv_run(&loop, UV_RUN_ONCE);
    dial_destroy(&dial);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
    return outcome;
}

static int connect_to(const char *text, int port)
{
    struct candidates candidates = { 0 };
    struct address address = address_of(text);
    candidates_add(&candidates, &address);
    return dial_all(&candidates, port).fd;
}

/* A listener whose queue is full drops packets, as a broken route does. */
static void addresses_that_drop_packets_do_not_hold_up_one_that_answers(void **state)
{
    (void)state;
    int port = 0;
    auto_fd int good = listen_on("127.0.0.1", &port, 8), silent4 = listen_on("127.0.0.2", &port, 0),
                silent6 = listen_on("::1", &port, 0);
    auto_fd int filler4 = connect_to("127.0.0.2", port), filler6 = silent6 < 0 ? -1 : connect_to("::1", port);
    assert_true(good >= 0 && silent4 >= 0 && filler4 >= 0 && (silent6 < 0 || filler6 >= 0));

    struct candidates candidates = { 0 };
    struct address six = address_of("::1"), four = address_of("127.0.0.2"), answering = address_of("127.0.0.1");
    for (int i = 0; i < 3 * DIAL_MAX_ADDRESSES; i++)
        candidates_add(&candidates, &six);
    candidates_add(&candidates, &four);
    candidates_add(&candidates, &answering);
    uint64_t began_ms = clock_monotonic_ms();
    struct outcome outcome = dial_all(&candidates, port);
    assert_memory_equal(&outcome.address, &answering, sizeof(answering));
    assert_true(clock_monotonic_ms() - began_ms < 10000); /* What one silent address alone may take. */
    fd_close(&outcome.fd);
}

static void the_cause_is_told_when_none_answers(void **state)
{
    (void)state;
    int port = 0;
    auto_fd int holder = listen_on("127.0.0.2", &port, 0);
    assert_true(holder >= 0);
    struct candidates candidates = { 0 };
    struct address closed = address_of("127.0.0.3");
    candidates_add(&candidates, &closed);
    candidates_add(&candidates, &closed);
    assert_int_equal(dial_all(&candidates, port).failure, ECONNREFUSED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_that_drop_packets_do_not_hold_up_one_that_answers),
        cmocka_unit_test(the_cause_is_told_when_none_answers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
