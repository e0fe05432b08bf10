"""The broker-wide stream, the trends, and a context's cells as they run."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

from harness import Reply, wait_until

LINES = {"Accept": "application/x-ndjson"}


@contextlib.contextmanager
def watch(server, path="/v1/events"):
    """Yields `until`, which reads on to the first event that passes a test, and keeps all in `until.seen`."""
    with server.open("GET", path, headers=LINES) as response:
        assert response.status == 200, response.read()

        def until(kind, test=lambda event: True):
            for line in response:
                until.seen.append(event := Reply(json.loads(line)))
                if event.type == kind and test(event):
                    return event
            raise AssertionError(f"the stream ended with {until.seen[-3:]}")

        until.seen = []
        yield until


def new_key(server, **grants):
    return server.with_key(server.call("POST", "/v1/keys", grants).key)


def test_a_key_hears_of_its_own_sandboxes_and_an_admin_of_all(server):
    ours, theirs = new_key(server, name="ours"), new_key(server)
    with watch(server) as as_admin, watch(ours) as until, theirs.sandbox() as other, ours.sandbox() as own:
        other.exec("true")
        run = own.run("1 / 0", agent_id="planner")
        call = until("call", lambda event: event.operation == "run_code")
        assert (call.key_name, call.agent_id, call.sandbox_id) == ("ours", "planner", own.id)
        assert (call.run_id, call.failed, call.refusal) == (run.run_id, True, None)
        assert until("usage").sandboxes[0]["memory_bytes"] > 1 << 20
        own.post("sleep")
        until("sandbox", lambda event: event.sandbox["state"] == "sleeping")
        ours.call("DELETE", own.path)
        assert until("sandbox", lambda event: event.sandbox["state"] == "ended").sandbox["reason"] == "deleted"
        assert other.id not in json.dumps(until.seen)
        as_admin("call", lambda event: event.operation == "delete_sandbox")
        assert {own.id, other.id} <= {event.sandbox["sandbox_id"] for event in as_admin.seen if "sandbox" in event}

    points = ours.call("GET", "/v1/activity").points
    totals = [sum(point[name] for point in points) for name in ("calls", "runs", "failed_runs", "refusals")]
    assert totals == [5, 1, 1, 0]  # Made, run, put to sleep, and deleted twice.
    assert max(point["sandboxes"] for point in points) == 1
    assert 0.85 * run.duration_ms <= max(point["run_p95_ms"] or 0 for point in points)
    assert sum(point["runs"] for point in server.call("GET", "/v1/activity?span=day").points) >= 2


def test_an_admin_hears_of_approvals_and_a_revoked_key_hears_no_more(server):
    made = server.call("POST", "/v1/keys", {"policy": {"operations": {"any_code": {"action": "approve"}}}})
    agent = server.with_key(made.key)
    with watch(server) as until, watch(agent) as as_agent, ThreadPoolExecutor() as pool:
        refusal = pool.submit(agent.refusal, "POST", "/v1/sandboxes/default/run", {"code": "1"})
        waiting = until("approval")
        assert waiting.waiting
        server.call("POST", f"/v1/approvals/{waiting.approval_id}/deny")
        assert until("approval") == waiting | {"waiting": False}
        assert as_agent("call").refusal == refusal.result().code == "approval_denied"
        server.call("DELETE", f"/v1/keys/{made.key_id}")
        as_agent("done")
        assert "approval" not in [event.type for event in as_agent.seen]


def test_a_reader_that_falls_behind_is_told_so_and_holds_up_nobody(server, sandbox):
    labels = {f"label{number}": "x" * 8000 for number in range(7)}
    with watch(server) as until:
        for _ in range(250):
            server.call("PATCH", sandbox.path, {"metadata": labels})
        assert until("missed").count > 0
        server.call("PATCH", sandbox.path, {"metadata": {"last": "one"}})
        until("sandbox", lambda event: event.sandbox["metadata"] == {"last": "one"})


def test_watches_are_limited_and_follow_the_policy_for_what_they_show(server, sandbox):
    cells = f"{sandbox.path}/contexts/python/cells"
    for path, limit in (("/v1/events", 64), (cells, 32)):
        assert "x-ndjson" in server.refusal("GET", path).message
        caller = server if path == cells else new_key(server)
        with contextlib.ExitStack() as stack:
            for _ in range(limit):
                stack.enter_context(watch(caller, path))
            assert str(limit) in caller.refusal("GET", path, headers=LINES).message
    assert new_key(server).refusal("GET", cells, headers=LINES).status == 404
    denials = {name: {"action": "deny"} for name in ("list_sandboxes", "get_notebook")}
    denied = new_key(server, policy={"operations": denials})
    for path in ("/v1/events", cells):
        assert denied.refusal("GET", path, headers=LINES).code == "policy_denied"


class Notebook:
    """What a reader of watch_cells puts together."""

    def __init__(self, until):
        self.until, self.cells, self.outputs = until, {}, {}

    def take(self, event):
        if event.reset:
            self.cells, self.outputs = {}, {}
        for cell in event.cells:
            for entry in cell["outputs"]:
                assert ("output" in entry) != (entry["id"] in self.outputs), "each output is sent exactly once"
                self.outputs.setdefault(entry["id"], entry.get("output"))
            shown = [self.outputs[entry["id"]] for entry in cell["outputs"]]
            self.cells[cell["number"]] = Reply(self.cells.get(cell["number"], {}) | cell, outputs=shown)

    def await_cell(self, number, test):
        while number not in self.cells or not test(self.cells[number]):
            self.take(self.until("cells"))
        return self.cells[number]


def test_cells_fill_in_with_who_ran_them_and_come_back_after_sleep(server, sandbox):
    path = f"{sandbox.path}/contexts/python/cells"
    code = "print('asking', flush=True)\nprice = tools.price(sku='é' * 1000)\nprice * 2"
    with watch(server, path) as until:
        notebook = Notebook(until)
        with sandbox.stream(code=code, tools=[{"name": "price"}], agent_id="buyer") as events:
            asked = next(event for event in events if event.type == "tool_call")
            cell = notebook.await_cell(1, lambda cell: len(cell.outputs) == 2)
            assert (cell.code, cell.running, cell.key_name, cell.agent_id) == (code, True, "admin", "buyer")
            sandbox.post(f"tool_calls/{asked.call_id}", result=21)
            run = list(events)[-1]
        cell = notebook.await_cell(1, lambda cell: not cell.running)
        by_type = {output["output_type"]: output for output in cell.outputs}
        assert by_type["stream"]["text"] == "asking\n"
        assert by_type["execute_result"]["data"] == {"text/plain": "42"}
        assert by_type["tool_call"]["result"] == "21"
        assert by_type["tool_call"]["arguments"].endswith("éé...")
        assert cell.run_id == run.run_id
        exported = server.call("GET", f"{sandbox.path}/contexts/python/notebook").cells[0]
        assert [output["output_type"] for output in exported["outputs"]] == ["stream", "execute_result"]

        sandbox.post("sleep")
        with watch(server, path) as while_asleep:
            assert while_asleep("contexts").contexts[0]["state"] == "stopped"
        assert server.call("GET", sandbox.path).state == "sleeping"
        sandbox.run("price")
        notebook.await_cell(2, lambda cell: not cell.running)
        assert notebook.cells[1] == cell
        server.call("DELETE", sandbox.path)
        assert until("done").error["code"] == "sandbox_ended"


def test_a_flood_reaches_a_watcher_cut_short(server, sandbox):
    with watch(server, f"{sandbox.path}/contexts/python/cells") as until:
        sandbox.run("for _ in range(20): print('x' * 1_000_000)\nprint('the end')")
        cell = Notebook(until).await_cell(1, lambda cell: not cell.running)
    assert cell.truncated
    assert cell.outputs[0]["text"].endswith("the end\n")
    assert len(cell.outputs[0]["text"]) < 300_000


def test_watching_keeps_no_sandbox_awake(server):
    with server.sandbox(sleep_s=0.2) as sandbox, watch(server, f"{sandbox.path}/contexts/python/cells"):
        wait_until(lambda: server.call("GET", sandbox.path).state == "sleeping")


def test_a_revoked_key_hears_no_more(server, sandbox):
    made = server.call("POST", "/v1/keys", {"admin": True})
    sandbox.run("1")
    watcher, cells = server.with_key(made.key), f"{sandbox.path}/contexts/python/cells"
    with (
        watcher.open("GET", "/v1/events", headers=LINES) as events,
        watcher.open("GET", cells, headers=LINES) as history,
    ):
        assert events.readline() and history.readline()
        server.call("DELETE", f"/v1/keys/{made.key_id}")
        ran = sandbox.run("print('afterwards')")
        assert ran.run_id.encode() not in events.read() and b"afterwards" not in history.read()
