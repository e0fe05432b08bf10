import json
import re
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

import harness
from harness import Sandbox, wait_until

# One write, so that a cell which is killed once it has printed has printed the whole line.
SPIN = "print('on\\n', end='', flush=True)\nwhile True: pass"


def ending(sandbox):
    return wait_until(lambda: (found := sandbox.server.call("GET", sandbox.path)).state == "ended" and found)


def test_a_new_sandbox_has_a_dns_label_and_the_default_limits(sandbox):
    assert re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", sandbox.id)
    assert sandbox.description.state == "running"
    assert sandbox.description.limits == {
        "memory_mb": 2048,
        "cpus": 2,
        "processes": 256,
        "disk_mb": 1024,
        "contexts": 16,
    }
    assert set(sandbox.description.enforced) == {"memory_mb", "cpus", "processes", "disk_mb"}
    assert set(sandbox.description.enforced.values()) <= {"hard", "watched", "none"}


def test_env_reaches_cells_and_commands_and_is_never_shown(server):
    value = "it's $HOME\n語"
    with server.sandbox(env={"SECRET": value}) as sandbox, server.sandbox() as other:
        assert sandbox.run("import os; print(os.environ['SECRET'], end='')").stdout == value
        assert sandbox.exec('printf %s "$SECRET"').stdout == value
        assert other.run("import os; 'SECRET' in os.environ").text == "False"
        assert "SECRET" not in str(server.call("GET", sandbox.path)) + server.log()


def test_a_deleted_sandbox_keeps_answering_for_itself(server):
    sandbox = server.create(metadata={"job": "7"})
    assert server.request("DELETE", sandbox.path)[0] == 204
    ended = server.call("GET", sandbox.path)
    assert (ended.state, ended.reason, ended.metadata) == ("ended", "deleted", {"job": "7"})
    assert server.request("DELETE", sandbox.path)[0] == 204
    for method, route, body in ("POST", "/run", {"code": "1"}), ("GET", "/files/a", None), ("PATCH", "", {"ttl_s": 9}):
        refusal = server.refusal(method, sandbox.path + route, body)
        assert refusal.status == 410 and "deleted" in refusal.message
    assert server.refusal("GET", "/v1/sandboxes/never-was").status == 404


def test_deleting_a_sandbox_answers_its_running_and_queued_calls(sandbox):
    with (
        sandbox.stream(code=SPIN, timeout_s=90) as cell,
        sandbox.stream("exec", command="echo on; sleep 600", timeout_s=90) as command,
        ThreadPoolExecutor() as pool,
    ):
        assert next(event for event in cell if event.type == "stdout").text.startswith("on")
        assert next(event for event in command if event.type == "stdout").text == "on\n"
        queued = pool.submit(sandbox.server.refusal, "POST", f"{sandbox.path}/run", {"code": "1", "timeout_s": 90})
        sandbox.server.call("DELETE", sandbox.path)
        ran, killed = list(cell)[-1], list(command)[-1]
    assert (ran.stdout, ran.error_name) == ("on\n", "KernelDied") and "deleted" in ran.error["value"]
    assert (killed.stdout, killed.signal) == ("on\n", "SIGKILL") and "deleted" in killed.notices[0]
    assert queued.result().status == 410


def test_the_lifetime_ends_even_a_busy_sandbox(sandbox):
    sandbox.start(code=SPIN)
    assert sandbox.server.call("PATCH", sandbox.path, {"ttl_s": 0.05}).expires_at
    assert ending(sandbox).reason == "expired"


def test_a_running_task_holds_off_the_idle_end_and_watching_does_not(sandbox):
    task = sandbox.start("exec", command="echo on; sleep 1; echo off")
    sandbox.server.call("PATCH", sandbox.path, {"idle_s": 0.5})
    assert sandbox.finish(task).stdout == "on\noff\n"
    assert ending(sandbox).reason == "idle"


def test_a_paused_sandbox_refuses_work_and_resumes_with_its_state(sandbox):
    sandbox.run("kept = 5")
    assert sandbox.post("pause").state == "paused"
    assert sandbox.server.refusal("POST", f"{sandbox.path}/run", {"code": "kept"}).code == "sandbox_paused"
    assert sandbox.server.refusal("POST", f"{sandbox.path}/pause").status == 409
    assert sandbox.post("resume").state == "running"
    assert sandbox.run("kept").text == "5"


def test_calls_in_a_sandbox_that_is_paused_under_them_end_at_their_deadlines(sandbox):
    sandbox.run("1")
    with (
        sandbox.stream(code=SPIN, timeout_s=2) as cell,
        sandbox.stream("exec", command="sleep 600", timeout_s=2) as command,
    ):
        sandbox.post("pause")
        ran, killed = list(cell)[-1], list(command)[-1]
    assert ran.timed_out and killed.timed_out
    sandbox.post("resume")
    assert sandbox.run("1").text == "1"
    wait_until(lambda: "sleep" not in sandbox.exec("cat /proc/[0-9]*/comm").stdout)


def test_expiry_can_pause_instead(server):
    with server.sandbox(on_expiry="pause") as sandbox:
        server.call("PATCH", sandbox.path, {"ttl_s": 0.05})
        wait_until(lambda: server.call("GET", sandbox.path).state == "paused")


def test_the_default_sandbox_is_made_on_first_use_and_owns_up_to_its_end(server):
    default = Sandbox(server, "default")
    with ThreadPoolExecutor(4) as pool:
        first = list(pool.map(default.run, ["kept = 1"] * 4))
    assert len({reply.sandbox_id for reply in first}) == 1 and not any(reply.state_lost for reply in first)
    server.call("DELETE", default.path)
    server.call("DELETE", default.path)
    after = default.run("'kept' in globals()")
    assert after.sandbox_id != first[0].sandbox_id
    assert (after.text, after.state_lost) == ("False", True) and "deleted" in after.notices[0]
    assert not default.run("1").state_lost


@pytest.mark.parametrize("stop, said", [("kill", "the broker was killed"), ("terminate", "shut")])
def test_the_default_sandbox_owns_up_to_a_restart(serve, tmp_path, stop, said):
    earlier = serve(config={"sandboxes": {"durable": False}}, state_dir=tmp_path / "state")
    assert not Sandbox(earlier, "default").exec("true").notices
    getattr(earlier.process, stop)()
    earlier.process.wait(60)
    after = Sandbox(serve(state_dir=tmp_path / "state"), "default").run("1")
    assert after.state_lost and said in after.notices[0]


@pytest.mark.parametrize("listing", ["sandboxes", "keys", "workspaces", "approvals", "tasks", "contexts"])
def test_a_made_up_cursor_is_refused(sandbox, listing):
    parent = sandbox.path if listing in ("tasks", "contexts") else "/v1"
    refusal = sandbox.server.refusal("GET", f"{parent}/{listing}?cursor=2")
    assert refusal.status == 400 and "cursor" in refusal.message


def test_lists_come_in_pages_and_filter_by_metadata(server):
    made = [server.create(metadata={"batch": "paged"}) for _ in range(3)]
    query = "/v1/sandboxes?limit=2&metadata=%7B%22batch%22:%22paged%22%7D"
    first = server.call("GET", query)
    second = server.call("GET", f"{query}&cursor={first.next_cursor}")
    assert [found["sandbox_id"] for found in first.sandboxes + second.sandboxes] == [sandbox.id for sandbox in made]
    assert second.next_cursor is None


def test_metrics_follow_what_the_code_uses(sandbox):
    before = sandbox.server.call("GET", f"{sandbox.path}/metrics")
    sandbox.run("held = b'x' * 100_000_000")
    assert sandbox.server.call("GET", f"{sandbox.path}/metrics").memory_bytes > before.memory_bytes + 90_000_000


@pytest.mark.parametrize(
    "options, status, named",
    [
        ({"limits": {"memory_mb": 4096}}, 403, "limits.memory_mb"),
        ({"limits": {"memory": 100}}, 400, "memory_mb"),
        ({"limits": {"cpus": "2"}}, 400, "limits.cpus"),
        ({"ttl_s": -1}, 400, "ttl_s"),
        ({"profile": "gold"}, 400, "standard"),
        ({"env": {"1X": "a"}}, 400, "1X"),
        ({"env": {"X": "a" * 32769}}, 400, "32768"),
        ({"env": {"X": "a\0b"}}, 400, "NUL"),
        ({"workspace": "../up"}, 400, "workspace"),
    ],
)
def test_a_bad_request_names_its_fault(server, options, status, named):
    refusal = server.refusal("POST", "/v1/sandboxes", options)
    assert refusal.status == status and named in refusal.message


def test_a_full_broker_refuses_until_there_is_room(serve):
    server = serve(config={"sandboxes": {"max": 1, "pool": 0, "max_ttl_s": 600}, "kernel": {"template": False}})
    assert "600" in server.refusal("POST", "/v1/sandboxes", {"ttl_s": 601}).message
    with server.sandbox() as sandbox:
        assert sandbox.description.ttl_s == 600
        refusal = server.refusal("POST", "/v1/sandboxes", {})
        assert (refusal.status, refusal.code) == (503, "broker_full")
    assert server.create().description.state == "running"


def test_a_broker_short_of_descriptors_refuses_new_sandboxes_and_serves_the_rest(serve):
    server = serve(config={"sandboxes": {"pool": 0}, "kernel": {"preload": []}})
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (240, 240))
    sandboxes = []
    while (answer := server.request("POST", "/v1/sandboxes", {}))[0] == 201:
        sandboxes.append(harness.Sandbox(server, json.loads(answer[1])["sandbox_id"]))
        assert sandboxes[-1].run("kept = 42").error is None
    assert answer[0] == 503 and b"limit of 240 open files" in answer[1]
    sandboxes[0].post("sleep")
    assert sandboxes[-1].run("kept").text == "42"


def test_a_host_short_of_memory_gets_no_new_sandbox(serve):
    server = serve(config={"sandboxes": {"min_free_memory_mb": 2**30, "pool": 0}, "kernel": {"template": False}})
    refusal = server.refusal("POST", "/v1/sandboxes", {})
    assert refusal.status == 503 and "memory" in refusal.message
