"""One budget bounds what the broker holds for clients."""

import json
import re

import pytest

import harness

MB = 1 << 20
BUDGET = 16 * MB
LARGE = {"code": "display({'text/html': 'x' * 6 * 2**20}, raw=True)"}


@pytest.fixture(scope="module")
def frugal():
    config = {"http": {"stall_timeout_s": 600, "max_buffered_bytes": BUDGET}, "kernel": {"results_bytes": 256 * MB}}
    with harness.start_server(config=config) as server:
        yield server


def held(server):
    return int(re.search(rb"^cellblock_buffered_bytes (\d+)", server.request("GET", "/metrics")[1], re.MULTILINE)[1])


def test_unread_replies_are_cut_off_and_a_small_result_stays(frugal, connect):
    with frugal.sandbox() as sandbox:
        task = sandbox.start(code="print('small')")
        wires = [connect(frugal, receive_buffer=4096) for _ in range(7)]
        responses = []
        for wire in wires:
            wire.send_json(f"{sandbox.path}/run", LARGE)
            responses.append(wire.response())
        harness.wait_until(lambda: held(frugal) <= BUDGET)
        with pytest.raises(ConnectionResetError):
            responses[0].read()
        assert "http_reply_dropped" in frugal.log()
        assert sandbox.finish(task).stdout == "small\n"
        for response, wire in zip(responses, wires):
            response.close()
            wire.socket.close()
    harness.wait_until(lambda: held(frugal) == 0)


def test_one_reply_larger_than_the_budget_gets_out(frugal):
    with frugal.sandbox() as sandbox:
        reply = sandbox.run("display({'text/html': 'x' * 40 * 2**20}, raw=True)")
    assert len(json.dumps(reply)) > 2 * BUDGET


def test_results_of_all_sandboxes_share_it_and_a_dropped_one_says_so(frugal):
    with frugal.sandbox() as one, frugal.sandbox() as other:
        retry = ("POST", f"{one.path}/run", LARGE, {"Idempotency-Key": "large"})
        frugal.call(*retry)
        tasks = [f"{box.path}/tasks/{box.post('run', background=True, **LARGE).task_id}" for box in (one, other) * 3]
        for box in (one, other):
            box.run("'behind the tasks'")
        harness.wait_until(lambda: held(frugal) <= BUDGET)
        for refusal in (frugal.refusal("GET", tasks[0]), frugal.refusal(*retry)):
            assert (refusal.status, refusal.code) == (410, "reply_expired")
        assert 1 <= sum(frugal.request("GET", task)[0] == 200 for task in tasks) <= 2
    harness.wait_until(lambda: held(frugal) == 0)
