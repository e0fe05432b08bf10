"""A frontend that names its session_id loses nothing with its socket."""

import pytest
from clients.jupyter.frontend import V1, Frontend

from harness import wait_until

HOLD = (
    "import os, time\nprint('holding', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.01)\nos.remove('go')\n"
)
LAST = "open('finished', 'w').close(); 'last'"


@pytest.fixture(scope="module")
def shared(server):
    with server.sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def person(shared, attach):
    return attach(shared, names_session=True)


def await_cells(sandbox):
    sandbox.put("go", b"")
    wait_until(lambda: sandbox.get("finished")[0] == 200)
    sandbox.run("import os; os.remove('finished')")


@pytest.mark.parametrize("loss", ["closed", "cut", "unnoticed"])
def test_queued_cells_run_and_every_message_arrives_once(server, shared, person, loss):
    requests = [person.start(code) for code in (HOLD + "print('in the gap')", "print('x' * 99999)", LAST)]
    person.wait_for("stream", requests[0])
    old = person.socket
    if loss == "closed":
        old.send_close()
    if loss != "unnoticed":
        old.shutdown()
        wait_until(lambda: server.call("GET", person.path).connections == 0)
    await_cells(shared)
    person.connect(subprotocols=[V1])
    first, second, third = map(person.finish, requests)
    assert (first.stdout, second.stdout, third.text) == ("holding\nin the gap\n", "x" * 99999 + "\n", "'last'")
    assert person.run("1 + 1").text == "2"
    ids = [message.header["msg_id"] for message in person.seen]
    assert len(ids) == len(set(ids)) and server.call("GET", person.path).connections == 1
    old.shutdown()


def test_a_prompt_outlasts_a_cut_but_not_a_goodbye(server, shared, person):
    request = person.start("input()")
    person.wait_for("input_request", request)
    person.close()
    wait_until(lambda: server.call("GET", person.path).connections == 0)
    person.connect()
    person.answer(request, "back")
    assert person.finish(request).text == "'back'"

    person.wait_for("input_request", person.start("try: input()\nexcept EOFError: outcome = 'end of file'"))
    person.socket.close()
    assert shared.run("outcome", timeout_s=10).text == "'end of file'"


def test_another_session_gets_none_of_it(server, shared, person):
    request = person.start(HOLD + LAST)
    person.wait_for("stream", request)
    person.close()
    await_cells(shared)
    other = Frontend(server, person.path, names_session=True)
    assert other.run("1").text == "1" and request not in str(other.seen)
    other.close()


@pytest.mark.parametrize(
    "flood, note",
    [
        ("for _ in range(12): display({'text/plain': 'x' * 2**20}, raw=True)", "Output was skipped"),
        (
            "from ipykernel.comm import Comm; channel = Comm(target_name='t')\n"
            "for _ in range(24): channel.send({}, buffers=[bytes(2**20)])",
            "Messages were lost",
        ),
    ],
)
def test_what_is_kept_is_bounded_and_a_loss_is_admitted(server, shared, person, flood, note):
    request = person.start(f"{HOLD}{flood}\n{LAST}")
    person.wait_for("stream", request)
    person.close()
    wait_until(lambda: server.call("GET", person.path).connections == 0)
    await_cells(shared)
    person.connect()
    reply = person.finish(request)
    assert reply.status == "ok" and note in reply.stderr


def test_sessions_that_never_come_back_make_way(server, person):
    for _ in range(70):
        Frontend(server, person.path, names_session=True).close()
    assert person.run("1").text == "1"
