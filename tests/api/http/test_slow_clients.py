"""Slow, stalled and half-closed clients hold bounded memory and are timed out."""

import json
import os
import select
import socket
import time
from pathlib import Path

import pytest

import harness

# Without this, ASan keeps freed memory and the broker's size says nothing.
NO_QUARANTINE = {"ASAN_OPTIONS": "quarantine_size_mb=1"}
MB = 1 << 20


@pytest.fixture(scope="module")
def hasty():
    settings = {"stall_timeout_s": 2, "idle_timeout_s": 2, "keepalive_s": 0.1}
    with harness.start_server(config={"http": settings}) as server:
        yield server


@pytest.fixture(scope="module")
def patient():
    settings = {"stall_timeout_s": 600, "max_buffered_bytes": 16 * MB}
    with harness.start_server(config={"http": settings}, env=NO_QUARANTINE) as server:
        yield server


def resident_bytes(server):
    return int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def is_readable(wire, timeout_s=0):
    return bool(select.select([wire.socket], [], [], timeout_s)[0])


def test_clients_that_stop_at_any_point_are_disconnected(hasty, connect):
    sandbox = hasty.create()
    silent, in_headers, in_body, in_upload, idle, half_closed = (connect(hasty) for _ in range(6))
    in_headers.socket.sendall(b"GET /healthz HTTP/1.1\r\nHost: loc")
    in_body.send_head("POST", f"{sandbox.path}/run", "Content-Length: 100")
    in_upload.send_head("PUT", f"{sandbox.path}/files/partial", "Content-Length: 100")
    in_upload.socket.sendall(b"half")
    idle.send_head("GET", "/healthz")
    idle.response().read()
    half_closed.socket.sendall(b"POST /v1/sandboxes HTTP/1.1\r\n")
    half_closed.socket.shutdown(socket.SHUT_WR)
    for wire in (silent, in_headers, in_body, in_upload, idle, half_closed):
        assert wire.read_to_end() == b""
    harness.wait_until(lambda: sandbox.exec("ls -A | grep -v '^.local$\\|^.ipython$\\|^.cache$'").stdout == "")


def test_trickling_headers_or_json_does_not_hold_a_connection(hasty, connect):
    in_headers, in_body = connect(hasty), connect(hasty)
    in_headers.socket.sendall(b"GET /healthz HTTP/1.1\r\nX: ")
    in_body.send_head("POST", "/v1/sandboxes", "Content-Length: 100000")
    trickling = [in_headers, in_body]
    for _ in range(600):
        trickling = [wire for wire in trickling if not is_readable(wire, 0.05)]
        for wire in trickling:
            wire.socket.send(b" ")
    assert not trickling


def test_idle_connections_cannot_lock_others_out(serve, connect):
    server = serve(config={"http": {"max_connections": 8, "stall_timeout_s": 3600}})
    in_use = connect(server)
    in_use.send_head("POST", "/v1/sandboxes", "Content-Length: 2", "Expect: 100-continue")
    assert in_use.socket.recv(100).startswith(b"HTTP/1.1 100")
    idle = [connect(server) for _ in range(30)]
    assert server.request("GET", "/healthz")[0] == 200
    assert idle[0].read_to_end() == b""
    in_use.socket.sendall(b"{}")
    assert in_use.response().status == 201


def test_a_slow_upload_that_makes_headway_outlasts_the_timeout(hasty):
    def slowly():
        for _ in range(15):
            time.sleep(0.2)
            yield b"x"

    assert hasty.create().put("slow", slowly()).size == 15


def test_a_silent_run_outlasts_the_timeout_and_its_stream_is_kept_alive(hasty):
    with hasty.create().stream(code="import time; time.sleep(3); 5") as events:
        *earlier, done = events
    assert done.text == "5" and {"type": "keepalive"} in earlier


def test_a_reader_that_stalls_is_disconnected(hasty, connect):
    sandbox = hasty.create()
    sandbox.exec("head -c 64M /dev/zero > big")
    wire = connect(hasty, receive_buffer=4096)
    wire.send_head("GET", f"{sandbox.path}/files/big", "X-Request-Id: stalled-reader")
    harness.wait_until(lambda: "stalled-reader" in hasty.log())
    assert len(wire.read_to_end()) < 64 * MB


def test_unread_downloads_hold_little_memory_and_then_arrive_whole(patient, connect):
    with patient.sandbox() as sandbox:
        sandbox.exec("head -c 128M /dev/zero > big")
        before = resident_bytes(patient)
        wires = [connect(patient) for _ in range(4)]
        for wire in wires:
            wire.send_head("GET", f"{sandbox.path}/files/big")
        # A whole download by another client gives the four all the time that they need to pile up.
        assert len(sandbox.get("big")[1]) == 128 * MB
        assert resident_bytes(patient) - before < 64 * MB
        assert len(wires[0].response().read()) == 128 * MB


def test_an_unread_stream_is_skipped_past_and_does_not_slow_the_run(patient, connect):
    with patient.sandbox() as sandbox:
        before = resident_bytes(patient)
        wire = connect(patient, receive_buffer=65536)
        command = "yes | head -c 100M; touch finished"
        wire.send_json(f"{sandbox.path}/exec", {"command": command, "timeout_s": 150}, "Accept: application/x-ndjson")
        harness.wait_until(lambda: sandbox.get("finished")[0] == 200, 150)
        assert resident_bytes(patient) - before < 64 * MB
        events = [json.loads(line) for line in wire.response()]
    read = sum(len(event["text"]) for event in events if event["type"] == "stdout")
    skipped = sum(event["stdout_bytes"] for event in events if event["type"] == "skipped")
    assert skipped > 0 and read + skipped == 100 * MB
    assert (events[-1]["type"], events[-1]["exit_code"]) == ("done", 0)


LOSSLESS = ("Accept: application/x-ndjson", "Prefer: lossless")
FLOODS = {
    "exec": {"command": "yes $(printf %0999d 0) | head -c 64M; touch finished"},
    "run": {"code": "for _ in range(1024): print('0' * 65535)\nopen('finished', 'w').close()"},
}


@pytest.mark.parametrize("route", FLOODS)
def test_code_waits_for_a_reader_that_asks_to_lose_nothing(patient, connect, route):
    with patient.sandbox() as sandbox:
        wire = connect(patient, receive_buffer=65536)
        wire.send_json(f"{sandbox.path}/{route}", FLOODS[route] | {"timeout_s": 150}, *LOSSLESS)
        response = wire.response()
        # A whole flood for another client gives this one all the time that it needs to run ahead.
        assert sandbox.exec("yes | head -c 64M").exit_code == 0
        assert sandbox.get("finished")[0] == 404
        events = [json.loads(line) for line in response]
    assert sum(len(event["text"]) for event in events if event["type"] == "stdout") == 64 * MB
    assert (events[-1]["type"], events[-1]["timed_out"]) == ("done", False)


@pytest.mark.parametrize("ending", ["deadline", "hang-up"])
def test_a_run_that_waits_for_its_reader_still_ends_and_keeps_its_variables(patient, connect, ending):
    with patient.sandbox() as sandbox:
        sandbox.run("kept = 5")
        wire = connect(patient, receive_buffer=4096)
        body = {"code": "while True: print('0' * 65535)", "timeout_s": 3 if ending == "deadline" else 3600}
        wire.send_json(f"{sandbox.path}/run", body, *LOSSLESS)
        response = wire.response()
        if ending == "hang-up":
            sandbox.exec("yes | head -c 32M")
            response.close()
            wire.socket.close()
        assert sandbox.run("print('0' * 999999); kept").text == "5"


def test_large_lines_keep_their_place_among_small_ones(patient):
    code = "for n in range(4): print(n); display({'text/plain': str(n) * (800000 - n * 150000)}, raw=True)"
    with patient.sandbox() as sandbox, sandbox.stream(headers={"Prefer": "lossless"}, code=code) as events:
        *earlier, done = events
    shown = "".join(
        event.get("text") or event["result"]["text"][0] for event in earlier if event["type"] != "keepalive"
    )
    assert shown == "0\n01\n12\n23\n3" and len(done.results) == 4


def test_a_stream_begins_when_silent_code_does(serve, connect):
    server = serve(config={"http": {"keepalive_s": 3600}})
    wire = connect(server)
    body = {"code": "import time; time.sleep(3600)", "timeout_s": 3600}
    wire.send_json("/v1/sandboxes/default/run", body, "Accept: application/x-ndjson")
    assert wire.response().status == 200


def test_a_call_that_waits_long_in_the_queue_is_kept_alive(hasty):
    with hasty.sandbox() as sandbox:
        sandbox.start(code="import time; print(1); time.sleep(3600)")
        with sandbox.stream(code="1", timeout_s=2) as events:
            *earlier, done = events
    assert {"type": "keepalive"} in earlier and (done.status, done.error["code"]) == (409, "context_busy")


def test_a_stream_that_waits_for_approval_is_kept_alive(hasty):
    policy = {"operations": {"run_code": {"action": "approve", "timeout_s": 20}}, "default": "allow"}
    user = hasty.with_key(hasty.call("POST", "/v1/keys", {"policy": policy}).key)
    with user.sandbox() as sandbox, sandbox.stream(code="6 * 7") as events:
        assert next(events) == {"type": "keepalive"}
        (approval,) = hasty.call("GET", "/v1/approvals").approvals
        hasty.call("POST", f"/v1/approvals/{approval['approval_id']}/approve", {})
        assert list(events)[-1].text == "42"


def test_a_stream_that_joins_an_earlier_call_is_kept_alive(hasty):
    code = "import os, time\nfor _ in range(2000):\n    if os.path.exists('go'): break\n    time.sleep(0.01)\n6 * 7"
    retry = {"Idempotency-Key": "joined"}
    with hasty.sandbox() as sandbox, sandbox.stream(headers=retry, code=code):
        with sandbox.stream(headers=retry, code=code) as events:
            assert next(events) == {"type": "keepalive"}
            sandbox.put("go", b"")
            assert list(events)[-1].text == "42"


def test_a_quick_refusal_of_a_stream_keeps_its_status(patient):
    user = patient.with_key(patient.call("POST", "/v1/keys", {"policy": {"default": "deny"}}).key)
    stream = {"Accept": "application/x-ndjson"}
    assert user.request("POST", "/v1/sandboxes/default/run", {"code": "1"}, stream)[0] == 403


def test_unfinished_bodies_share_one_budget_and_give_it_back(patient, connect):
    wires = [connect(patient) for _ in range(3)]
    for wire in wires:
        wire.send_head("POST", "/v1/sandboxes", f"Content-Length: {8 * MB}")
        wire.socket.sendall(b" " * (7 * MB))
    refused = harness.wait_until(lambda: [wire for wire in wires if is_readable(wire)])[0].response()
    assert (refused.status, refused.getheader("Retry-After")) == (503, "1")
    for wire in wires:
        wire.socket.close()
    padded = b" " * (7 * MB) + b'{"code": "1"}'
    harness.wait_until(lambda: patient.request("POST", "/v1/sandboxes/default/run", padded)[0] == 200)


def test_connections_that_vanish_leave_no_descriptor(patient, connect):
    def open_sockets():
        return len(os.listdir(f"/proc/{patient.process.pid}/fd"))

    wires = [connect(patient) for _ in range(300)]
    for wire in wires:
        wire.send_head("POST", "/v1/sandboxes", "Content-Length: 100")
    assert patient.request("GET", "/healthz")[0] == 200
    harness.wait_until(lambda: open_sockets() > 300)
    for wire in wires[::2]:
        wire.socket.close()
    for wire in wires[1::2]:
        wire.socket.shutdown(socket.SHUT_WR)
    harness.wait_until(lambda: open_sockets() < 150)
