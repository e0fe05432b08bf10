"""Forks, checkpoints and rollbacks, through REST."""

import contextlib
import os

import pytest

import harness

CONTEXT = "contexts/python"
HOLD_A_THREAD = "import threading; stop = threading.Event(); threading.Thread(target=stop.wait).start()"


def listed(sandbox, name, route):
    return sandbox.server.call("GET", f"{sandbox.path}/{route}")[name]


def kernel_processes(sandbox):
    return sandbox.exec("cat /proc/*/comm").stdout.count("python")


def test_a_fork_has_every_variable_and_goes_its_own_way(sandbox):
    sandbox.run("import random; numbers = (n for n in range(9)); next(numbers); double = lambda n: 2 * n; items = [1]")
    status, _ = sandbox.server.request("POST", f"{sandbox.path}/{CONTEXT}/fork", {"context_id": "copy"})
    assert status == 201
    probe = "items.append(double(next(numbers))); print(items, random.random())"
    in_copy, in_original = sandbox.run(probe, context_id="copy"), sandbox.run(probe)
    assert in_copy.stdout == in_original.stdout and in_copy.stdout.startswith("[1, 2] ")
    assert in_copy.execution_count == in_original.execution_count == 2

    sandbox.server.call("DELETE", f"{sandbox.path}/{CONTEXT}")
    grandchild = sandbox.post("contexts/copy/fork").context_id
    assert sandbox.run("import os; os.abort()", context_id="copy").error_name == "KernelDied"
    assert sandbox.run("items", context_id=grandchild).text == "[1, 2]"


def test_a_refused_fork_leaves_nothing_behind_and_the_original_unharmed(sandbox):
    sandbox.run(HOLD_A_THREAD)
    for route in ("fork", "checkpoints"):
        refusal = sandbox.server.refusal("POST", f"{sandbox.path}/{CONTEXT}/{route}", {})
        assert (refusal.status, refusal.code) == (409, "fork_refused") and "thread" in refusal.message
    assert [context["context_id"] for context in listed(sandbox, "contexts", "contexts")] == ["python"]
    assert sandbox.run("stop.is_set()").text == "False"


def test_bad_requests_are_named(sandbox):
    assert sandbox.server.refusal("POST", f"{sandbox.path}/contexts/absent/fork", {}).status == 404
    sandbox.run("pass")
    assert sandbox.server.refusal("POST", f"{sandbox.path}/{CONTEXT}/fork", {"context_id": "python"}).status == 409
    assert sandbox.server.refusal("POST", f"{sandbox.path}/{CONTEXT}/fork", {"context_id": "a/b"}).status == 400
    assert sandbox.server.refusal("POST", f"{sandbox.path}/{CONTEXT}/rollback", {}).status == 404
    known = sandbox.post(f"{CONTEXT}/checkpoints").checkpoint_id
    refusal = sandbox.server.refusal("POST", f"{sandbox.path}/{CONTEXT}/rollback", {"checkpoint_id": "other"})
    assert refusal.status == 404 and known in refusal.message


def test_a_fork_waits_its_turn_and_gives_up_at_its_deadline(sandbox):
    sandbox.start(code="import time; print('busy', flush=True); time.sleep(600)")
    refusal = sandbox.server.refusal("POST", f"{sandbox.path}/{CONTEXT}/fork", {"timeout_s": 0.2})
    assert refusal.code == "context_busy" and len(listed(sandbox, "contexts", "contexts")) == 1


@pytest.mark.parametrize("route", ["fork", "checkpoints", "rollback"])
def test_waiting_work_is_dropped_when_its_caller_leaves(sandbox, route):
    sandbox.run("value = 'old'")
    sandbox.post(f"{CONTEXT}/checkpoints")
    sandbox.run("import os; forks = []; os.register_at_fork(before=lambda: forks.append(1))")
    task = sandbox.start(code="value = 'new'; import time; print('busy', flush=True); time.sleep(600)")
    request_id = f"leaves-{route}"
    with contextlib.closing(sandbox.server.connect()) as connection:
        headers = {"Authorization": f"Bearer {sandbox.server.key}", "X-Request-Id": request_id}
        connection.request("POST", f"{sandbox.path}/{CONTEXT}/{route}", '{"timeout_s": 600}', headers)
        sandbox.exec("true")
    harness.wait_until(lambda: f"request_id={request_id}" in sandbox.server.log())
    sandbox.server.call("DELETE", task)
    assert sandbox.run("value, forks").text == "('new', [])"
    assert (
        len(listed(sandbox, "contexts", "contexts"))
        == len(listed(sandbox, "checkpoints", f"{CONTEXT}/checkpoints"))
        == 1
    )


def test_rollback_goes_to_any_checkpoint_and_leaves_files(sandbox):
    sandbox.run("value = 'first'")
    first = sandbox.post(f"{CONTEXT}/checkpoints").checkpoint_id
    sandbox.run("value = 'second'")
    second = sandbox.post(f"{CONTEXT}/checkpoints").checkpoint_id
    sandbox.run("value = 'third'; open('note', 'w').close()")
    assert [item["checkpoint_id"] for item in listed(sandbox, "checkpoints", f"{CONTEXT}/checkpoints")] == [
        first,
        second,
    ]

    sandbox.post(f"{CONTEXT}/rollback", checkpoint_id=first)
    reply = sandbox.run("import os; value, os.path.exists('note')")
    assert (reply.text, reply.execution_count, reply.state_lost) == ("('first', True)", 2, False)
    assert sandbox.post(f"{CONTEXT}/rollback").checkpoint_id == second
    assert sandbox.run("value").text == "'second'"

    for checkpoint in (first, second):
        sandbox.server.call("DELETE", f"{sandbox.path}/{CONTEXT}/checkpoints/{checkpoint}")
    harness.wait_until(lambda: kernel_processes(sandbox) == 1)


@pytest.mark.parametrize("loss", ["crash", "restart"])
def test_a_checkpoint_outlives_its_kernel(sandbox, loss):
    sandbox.run("value = 41")
    sandbox.post(f"{CONTEXT}/checkpoints")
    if loss == "crash":
        assert sandbox.run("import os; os.abort()").state_lost
    else:
        sandbox.post(f"{CONTEXT}/restart")
    sandbox.post(f"{CONTEXT}/rollback")
    reply = sandbox.run("value + 1")
    assert (reply.text, reply.state_lost) == ("42", False)


def test_a_killed_checkpoint_is_reported(sandbox):
    pid = sandbox.run("import os; os.getpid()").text
    checkpoint = sandbox.post(f"{CONTEXT}/checkpoints").checkpoint_id
    sandbox.exec(
        f'for p in /proc/[0-9]*; do grep -q python $p/comm && [ $p != /proc/{pid} ] && kill -9 "${{p##*/}}"; done'
    )
    harness.wait_until(lambda: not listed(sandbox, "checkpoints", f"{CONTEXT}/checkpoints"))
    assert any(checkpoint in notice for notice in sandbox.run("1").notices)


def test_checkpoints_and_contexts_share_one_limit(serve):
    server = serve(config={"limits": {"contexts": 3}, "sandboxes": {"pool": 0}, "kernel": {"template": False}})
    with server.sandbox() as sandbox:
        sandbox.run("pass")
        sandbox.post(f"{CONTEXT}/fork")
        checkpoint = sandbox.post(f"{CONTEXT}/checkpoints").checkpoint_id
        for route in ("fork", "checkpoints"):
            assert server.refusal("POST", f"{sandbox.path}/{CONTEXT}/{route}", {}).status == 409
        sandbox.post(f"{CONTEXT}/rollback")
        server.call("DELETE", f"{sandbox.path}/{CONTEXT}/checkpoints/{checkpoint}")
        sandbox.post(f"{CONTEXT}/fork")


def test_300_rollbacks_grow_neither_stack_descriptors_nor_memory(sandbox):
    sandbox.run(
        "import inspect, os\n"
        "def footprint():\n"
        "    pages = int(open('/proc/self/statm').read().split()[1])\n"
        "    return len(inspect.stack(0)), len(os.listdir('/proc/self/fd')), pages * 4096\n"
        "count = 0"
    )
    sandbox.post(f"{CONTEXT}/checkpoints")

    def roll_back(times):
        for _ in range(times):
            sandbox.post(f"{CONTEXT}/rollback")
            assert sandbox.run("count += 1; count").text == "1"
        return eval(sandbox.run("footprint()").text), len(os.listdir(f"/proc/{sandbox.server.process.pid}/fd"))

    (depth, descriptors, memory), broker_descriptors = roll_back(1)
    (last_depth, last_descriptors, last_memory), last_broker_descriptors = roll_back(300)
    assert (last_depth, last_descriptors) == (depth, descriptors) and last_memory < memory + 2**21
    # The pool may be refilling meanwhile.
    assert last_broker_descriptors < broker_descriptors + 100
    harness.wait_until(lambda: kernel_processes(sandbox) == 2)
    harness.wait_until(lambda: len(sandbox.exec("ls /run/cellblock").stdout.split()) == 1)


@pytest.mark.parametrize(
    ("failure", "error", "timeout_s"),
    [
        ("1 / 0", "ZeroDivisionError", 90),
        ("import time; time.sleep(600)", "TimeoutError", 2),
        ("sum(range(10**13))", "TimeoutError", 2),
        ("import os; os.abort()", "KernelDied", 90),
        ("hog = [b'x' * 2**24 for _ in range(64)]", "OutOfMemory", 90),
    ],
)
def test_rollback_on_error_keeps_the_output_and_undoes_the_cell(server, failure, error, timeout_s):
    with server.sandbox(limits={"memory_mb": 300}) as sandbox:
        sandbox.run("items = [1]")
        code = f"items.append(2); print('so far', flush=True)\n{failure}"
        reply = sandbox.run(code, rollback_on_error=True, timeout_s=timeout_s)
        assert (reply.error_name, reply.stdout, reply.state_lost, reply.generation) == (error, "so far\n", False, 1)
        assert any("rolled back" in notice for notice in reply.notices)
        assert sandbox.run("items").text == "[1]"
        harness.wait_until(lambda: kernel_processes(sandbox) == 1)


def test_rollback_on_error_keeps_what_a_good_cell_did(sandbox):
    for expected in ("1", "2", "3"):
        reply = sandbox.run("count = globals().get('count', 0) + 1; count", rollback_on_error=True)
        assert (reply.text, reply.error) == (expected, None)
    harness.wait_until(lambda: kernel_processes(sandbox) == 1)


def test_a_rolled_back_error_spares_the_programs_that_earlier_cells_started(sandbox):
    sandbox.run("import os, subprocess; os.mkfifo('in'); child = subprocess.Popen(['cat', 'in'])")
    assert sandbox.run("1 / 0", rollback_on_error=True).error_name == "ZeroDivisionError"
    with sandbox.stream(code="import time; _ = os.system('echo still here > in'); time.sleep(600)") as events:
        assert next(event["text"] for event in events if event.type == "stdout") == "still here\n"


def test_where_no_checkpoint_can_be_taken_the_cell_still_runs(sandbox):
    sandbox.run(HOLD_A_THREAD)
    reply = sandbox.run("value = 1; 1 / 0", rollback_on_error=True)
    assert reply.error_name == "ZeroDivisionError" and any("without rollback" in notice for notice in reply.notices)
    assert sandbox.run("value").text == "1"


def test_variables_are_listed_without_a_trace(sandbox):
    sandbox.run("answer = 42")
    [variable] = listed(sandbox, "variables", f"{CONTEXT}/variables")
    assert (variable["name"], variable["type"], variable["preview"]) == ("answer", "int", "42")
    assert sandbox.run("1").execution_count == 2


@pytest.mark.parametrize("side", ["before", "after_in_child", "after_in_parent"])
def test_a_fork_that_hangs_leaves_the_original_its_variables(side):
    config = {"kernel": {"preload": [], "fork_timeout_s": 1}, "sandboxes": {"pool": 0}}
    with harness.start_server(config=config) as server, server.sandbox(durable=False) as sandbox:
        sandbox.run(f"import os, time; kept = 42; os.register_at_fork({side}=lambda: time.sleep(600))")
        status, body = server.request("POST", f"{sandbox.path}/{CONTEXT}/fork", {})[:2]
        assert side == "after_in_parent" or (status == 409 and b"hung" in body), body
        reply = sandbox.run("kept")
        assert (reply.text, reply.state_lost) == ("42", False)
        harness.wait_until(lambda: kernel_processes(sandbox) == (2 if status < 300 else 1))


def test_a_line_of_rollbacks_leaks_no_descriptor_or_thread(sandbox):
    held = "len(os.listdir('/proc/self/fd')), len(os.listdir('/proc/self/task'))"
    sandbox.run("import os")
    sandbox.run("1 / 0", rollback_on_error=True)
    before = sandbox.run(held).text
    for _ in range(20):
        assert sandbox.run("1 / 0", rollback_on_error=True).notice_codes == ["rolled_back"]
    assert sandbox.run(held).text == before
