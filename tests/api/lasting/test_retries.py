"""An Idempotency-Key outlasts the broker, so that no retry runs code a second time."""

import contextlib
import sqlite3

import pytest
from api.lasting.support import LEAN, stop

from harness import wait_until

SHELL = "echo begun; sleep 600"
ENDLESS = {
    "run": {"code": "import os, time; os.write(1, b'begun\\n'); time.sleep(600)"},
    "exec": {"command": SHELL},
    "job": {"language": "bash", "code": SHELL, "timeout_s": 60},
}


def keyed(key):
    return {"Idempotency-Key": key}


def route(sandbox, kind):
    return "/v1/jobs" if kind == "job" else f"{sandbox.path}/{kind}"


@contextlib.contextmanager
def under_way(sandbox, kind, key):
    headers = keyed(key) | {"Accept": "application/x-ndjson"}
    with sandbox.server.open("POST", route(sandbox, kind), ENDLESS[kind], headers) as response:
        assert any(b"begun" in line for line in response)
        yield


@pytest.mark.parametrize("how, code", [("kill", "outcome_lost"), ("terminate", "reply_expired")])
def test_a_retry_after_a_restart_runs_nothing_and_says_why(serve, tmp_path, how, code):
    options = {"config": LEAN | {"drain_s": 0}, "state_dir": tmp_path / "state"}
    first = serve(**options)
    sandbox, finished = first.create(), {"command": "echo a-secret-reply"}
    first.call("POST", f"{sandbox.path}/exec", finished, keyed("finished"))
    assert first.refusal("POST", f"{sandbox.path}/exec", {"command": "true", "cwd": "/none"}, keyed("refused"))
    for kind in ENDLESS:
        with under_way(sandbox, kind, kind):
            pass
    stop(first, how)
    assert not any(b"a-secret" in path.read_bytes() for path in options["state_dir"].glob("state.db*"))

    second = serve(**options)
    for kind, body in ENDLESS.items():
        refusal = second.refusal("POST", route(sandbox, kind), body, keyed(kind))
        assert (kind, refusal.status, refusal.code) == (kind, 410, code)
    assert second.refusal("POST", f"{sandbox.path}/exec", finished, keyed("finished")).code == "reply_expired"
    assert second.refusal("POST", f"{sandbox.path}/exec", finished, keyed("run")).code == "idempotency_mismatch"
    assert second.call("POST", f"{sandbox.path}/exec", finished, keyed("refused")).exit_code == 0
    stop(second, "terminate")  # A kill could come before the last call's end is written down.

    with contextlib.closing(sqlite3.connect(options["state_dir"] / "state.db")) as database, database:
        database.execute("UPDATE retries SET ended_us = ended_us - 25 * 3600 * 1000000")
    a_day_later = serve(**options)
    assert a_day_later.call("POST", f"{sandbox.path}/exec", finished, keyed("finished")).exit_code == 0
    with contextlib.closing(sqlite3.connect(options["state_dir"] / "state.db")) as database:
        assert database.execute("SELECT count(*) FROM retries").fetchone() == (1,)


def test_the_last_100000_keys_are_kept_and_a_late_cancellation_hides_no_run(serve, tmp_path):
    options = {"config": LEAN, "state_dir": tmp_path / "state"}
    first, command = serve(**options), ("POST", "/v1/sandboxes/default/exec", {"command": "true"})
    for key in ("older", "newer"):
        first.call(*command, keyed(key))
    stop(first, "terminate")
    with contextlib.closing(sqlite3.connect(options["state_dir"] / "state.db")) as database, database:
        (last_us,) = database.execute("SELECT max(ended_us) FROM retries").fetchone()
        database.executemany("INSERT INTO retries VALUES (?, 'x', ?, 1)", ((n, last_us + n) for n in range(1, 100_000)))
    second = serve(**options)
    second.call("DELETE", "/v1/calls/newer")
    assert second.refusal(*command, keyed("newer")).code == "reply_expired"
    assert second.call(*command, keyed("older")).exit_code == 0


def test_a_broker_that_is_told_twice_to_stop_keeps_the_keys_of_its_running_calls(serve, tmp_path):
    first = serve(config=LEAN, state_dir=tmp_path / "state")
    sandbox = first.create()
    for kind in ENDLESS:
        with under_way(sandbox, kind, kind):
            pass
    first.process.terminate()
    wait_until(lambda: "draining" in first.log())
    stop(first, "terminate")
    second = serve(config=LEAN, state_dir=tmp_path / "state")
    for kind, body in ENDLESS.items():
        assert second.refusal("POST", route(sandbox, kind), body, keyed(kind)).code in ("reply_expired", "outcome_lost")


@pytest.mark.parametrize("kind", ENDLESS)
def test_a_keyed_call_can_be_cancelled_by_its_owner_alone(server, sandbox, kind):
    key = f"cancel-{kind}"
    other = server.with_key(server.call("POST", "/v1/keys", {"policy": {"default": "deny"}}).key)
    other.call("DELETE", f"/v1/calls/{key}")
    with under_way(sandbox, kind, key):
        server.call("DELETE", f"/v1/calls/{key}")
    reply = server.call("POST", route(sandbox, kind), ENDLESS[kind], keyed(key))
    assert reply.stdout == "begun\n" and not reply.timed_out
    assert reply.error_name == "KeyboardInterrupt" if kind == "run" else reply.signal


def test_a_cancellation_that_overtakes_its_call_still_stops_it(server, sandbox):
    server.call("DELETE", "/v1/calls/overtaken")
    assert (
        server.refusal("POST", f"{sandbox.path}/exec", {"command": "touch ran"}, keyed("overtaken")).code == "cancelled"
    )
    assert sandbox.get("ran")[0] == 404
