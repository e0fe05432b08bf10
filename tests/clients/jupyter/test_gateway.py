"""The gateway's REST routes, and who may use them."""

import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
import websocket
from clients.jupyter.frontend import Frontend, start_kernel

from harness import Sandbox, wait_until

KERNELS = "/jupyter/api/kernels"
SPECS = "/jupyter/api/kernelspecs"
DENY = {"action": "deny"}


def new_key(server, **policy):
    body = {"name": "person"} | ({"policy": policy} if policy else {})
    return server.with_key(server.call("POST", "/v1/keys", body).key)


def test_each_live_context_is_a_kernelspec_for_its_owner_alone(server):
    owner, stranger = new_key(server), new_key(server)
    with owner.sandbox() as sandbox:
        sandbox.post("contexts", context_id="Second_one")
        name = f"{sandbox.id}.Second_one"
        listed = owner.call("GET", "/jupyter/api/kernelspecs?1700000000")
        assert listed.default == "python3" and {"python3", name} <= set(listed.kernelspecs)
        assert owner.call("GET", f"/jupyter/api/kernelspecs/{name}").spec["metadata"] == {"debugger": True}
        narrowed = owner.call("GET", f"/jupyter/{sandbox.id}/api/kernelspecs").kernelspecs
        assert set(narrowed) == set(listed.kernelspecs) - {"python3"}

        kernel = start_kernel(sandbox, "Second_one")
        assert list(stranger.call("GET", "/jupyter/api/kernelspecs").kernelspecs) == ["python3"]
        assert json.loads(stranger.request("GET", KERNELS)[1]) == []
        for method, path, body in [
            ("GET", f"/jupyter/{sandbox.id}/api/kernelspecs", None),
            ("GET", f"/jupyter/api/kernelspecs/{name}", None),
            ("POST", KERNELS, {"name": name}),
            ("GET", kernel, None),
            ("DELETE", kernel, None),
            ("POST", f"{kernel}/interrupt", None),
            ("POST", f"{kernel}/restart", None),
        ]:
            assert stranger.request(method, path, body)[0] == 404, path
        for path in (kernel, f"{KERNELS}/{name}"):
            Frontend(owner, path).close()
            for client, status in ((stranger, 404), (server.with_key("wrong"), 401)):
                with pytest.raises(websocket.WebSocketBadStatusException) as refusal:
                    Frontend(client, path)
                assert refusal.value.status_code == status


@pytest.mark.parametrize("action", ["deny", "approve"])
@pytest.mark.parametrize("operation, shown, narrowed", [("list_sandboxes", 1, 200), ("list_contexts", 0, 403)])
def test_kernelspecs_show_no_more_than_the_policy_lets_a_key_list(server, action, operation, shown, narrowed):
    limited = new_key(server, default="allow", operations={operation: {"action": action}})
    default = Sandbox(limited, "default")
    with limited.sandbox() as sandbox:
        sandbox.post("contexts")
        own = f"{default.run('1').sandbox_id}.python"
        assert list(limited.call("GET", SPECS).kernelspecs) == ["python3"] + [own] * shown
        assert limited.request("GET", f"/jupyter/{sandbox.id}/api/kernelspecs")[0] == narrowed
    limited.call("DELETE", default.path)


def test_listing_kernelspecs_counts_against_the_rate(server):
    rule = {"action": "allow", "rate": {"max": 1, "per_s": 3600}}
    limited = new_key(server, default="allow", operations={"list_sandboxes": rule})
    assert [limited.request("GET", SPECS)[0] for _ in range(2)] == [200, 429]


def test_a_frontend_on_another_machine_reaches_the_server_by_name(server, sandbox, attach):
    name = f"sandboxes.example:{server.address[1]}"
    headers = {"Host": name, "Authorization": f"token {server.key}"}
    assert "python3" in server.call("GET", SPECS, headers=headers).kernelspecs
    # Tornado sends no Origin, and websocket-client the server's own.
    for origin in [], [f"Origin: http://{name}"]:
        assert attach(sandbox, host=name, header=[f"Authorization: token {server.key}", *origin]).run("1").text == "1"
    for page in name, "elsewhere.example":
        with pytest.raises(websocket.WebSocketBadStatusException) as refusal:
            attach(sandbox, host=name, header=[f"Origin: http://{page}"])
        assert refusal.value.status_code == 403


def test_a_model_has_the_forms_that_jupyter_server_and_a_proxy_need(server, sandbox, person):
    assert person.run("1").text == "1"
    model = server.with_key(None).call("GET", person.path, headers={"Authorization": f"token {server.key}"})
    assert re.fullmatch(r"\w+-\w+-\w+-\w+-\w+", model.id) and model.id.startswith(sandbox.id.rsplit("-", 1)[0] + "-")
    assert datetime.strptime(model.last_activity, "%Y-%m-%dT%H:%M:%S.%fZ").year > 2000
    assert (model.name, model.connections) == (f"{sandbox.id}.python", 1)


def test_deleting_a_kernel_only_detaches_that_frontend(server, sandbox, attach):
    leaving, staying = attach(sandbox), attach(sandbox)
    leaving.run("kept = 5")
    assert server.request("DELETE", leaving.path)[0] == 204
    assert leaving.wait_until_closed().code == 1001
    assert server.request("GET", leaving.path)[0] == 404
    assert staying.run("kept").text == sandbox.run("kept").text == "5"


def test_a_new_sandbox_takes_no_environment_and_ends_with_its_kernel(server):
    model = server.call("POST", KERNELS, {"name": None, "env": {"KERNEL_SECRET": "x"}})
    frontend = Frontend(server, f"{KERNELS}/{model.id}")
    assert frontend.run("import os; os.getcwd(), os.getenv('KERNEL_SECRET')").text == "('/workspace', None)"
    assert server.request("DELETE", frontend.path)[0] == 204
    assert server.call("GET", f"/v1/sandboxes/{model.sandbox_id}").state == "ended"
    frontend.close()


def test_a_refused_attachment_leaves_no_sandbox_behind(server):
    limited = new_key(server, default="allow", operations={"run_code": DENY, "delete_sandbox": DENY})
    assert limited.request("POST", KERNELS, {"name": "python3"})[0] == 403
    assert [sandbox for sandbox in limited.call("GET", "/v1/sandboxes").sandboxes if sandbox["state"] != "ended"] == []


def test_the_end_of_the_context_reaches_its_frontends(server, sandbox, person):
    person.wait_for("stream", person.start("print('running', flush=True); input()"))
    server.call("DELETE", sandbox.path)
    assert person.wait_until_closed().reason == "the context has ended"
    assert person.wait_for("status", execution_state="dead")
    assert server.request("GET", person.path)[0] == 404


def test_forgotten_attachments_make_way_and_connected_ones_stay(server, sandbox, person):
    paths = [start_kernel(sandbox) for _ in range(40)]
    assert [server.request("GET", path)[0] for path in paths] == [404] * 9 + [200] * 31
    assert person.run("1").text == "1"


@pytest.mark.parametrize(
    "method, path, body, status, word",
    [
        ("POST", KERNELS, b"{", 400, "JSON"),
        ("POST", KERNELS, {"name": "ir"}, 404, "ir"),
        ("GET", "/jupyter/api/terminals", None, 404, "/api/terminals"),
        ("GET", f"{KERNELS}/a.b/channels", None, 400, "WebSocket"),
    ],
)
def test_a_refusal_names_its_cause_where_jupyter_looks_for_it(server, method, path, body, status, word):
    answer = server.request(method, path, body)
    assert answer[0] == status and word in json.loads(answer[1])["message"]


def test_cells_meet_the_keys_rate_limit_and_are_audited(server, attach):
    rule = {"action": "allow", "rate": {"max": 2, "per_s": 3600}}
    operations = {"run_code": rule, "attach_frontend": {"action": "allow"}}
    with new_key(server, default="allow", operations=operations).sandbox() as sandbox:
        person = attach(sandbox)
        assert [person.run(code).status for code in ("a = 1", "a = 2")] == ["ok", "ok"]
        refused = person.run("a = 3")
        assert refused.ename == "Refused" and "run_code" in refused.evalue
        records = [json.loads(entry["record"]) for entry in sandbox.server.call("GET", "/v1/audit").records]
    hashes = {record.get("code_sha256") for record in records if record["door"] == "jupyter"}
    assert {hashlib.sha256(code).hexdigest() for code in (b"a = 1", b"a = 2")} <= hashes


def test_a_key_that_may_only_watch_has_no_way_to_run_code(server, attach):
    operations = {"run_code": {"action": "deny"}, "attach_frontend": {"action": "allow"}}
    with new_key(server, default="allow", operations=operations).sandbox() as sandbox:
        person = attach(sandbox)
        assert person.ask("kernel_info").language_info["name"] == "python"
        assert person.ask("is_complete", code="1").status == "complete"
        assert person.run("1").ename == "Refused"
        assert person.ask("complete", code="a", cursor_pos=1).ename == "Refused"
        assert person.ask("inspect", code="a", cursor_pos=1).ename == "Refused"
        assert person.ask("execute", "control", code="1").ename == "Unsupported"
        assert person.ask("create_subshell", "control").ename == "Unsupported"
        for command, arguments in [
            ("evaluate", {"expression": "1"}),
            ("setVariable", {"name": "a", "value": "1"}),
            ("setBreakpoints", {"source": {"path": "a"}, "breakpoints": [{"line": 1, "condition": "1"}]}),
        ]:
            refused = person.debug(command, **arguments)
            assert (refused.success, refused.ename) == (False, "Refused")
        sent = person.send("comm_open", {"comm_id": "c", "target_name": "t", "data": {}})
        assert "policy" in person.wait_for("stream", sent).content["text"]


def test_an_approver_sees_all_the_code_of_a_cell_before_it_runs(server, attach):
    operations = {"run_code": {"action": "approve"}, "attach_frontend": {"action": "allow"}}
    with new_key(server, default="allow", operations=operations).sandbox() as sandbox:
        person = attach(sandbox)
        request = person.start("6 * 7", user_expressions={"hidden": "len('also code')"})
        (waiting,) = wait_until(lambda: server.call("GET", "/v1/approvals").approvals)
        assert "6 * 7" in str(waiting) and "also code" in str(waiting)
        server.call("POST", f"/v1/approvals/{waiting['approval_id']}/approve", {})
        assert person.finish(request).text == "42"


def test_a_cell_approved_after_its_context_was_deleted_makes_no_new_one(server, attach):
    operations = {"run_code": {"action": "approve"}, "attach_frontend": {"action": "allow"}}
    with new_key(server, default="allow", operations=operations).sandbox() as sandbox:
        attach(sandbox).start("open('ran', 'w')")
        (waiting,) = wait_until(lambda: server.call("GET", "/v1/approvals").approvals)
        server.call("DELETE", f"{sandbox.path}/contexts/python")
        server.call("POST", f"/v1/approvals/{waiting['approval_id']}/approve", {})
        ended = re.compile(f"operation=run_code sandbox_id={sandbox.id} .*status=(\\d+)")
        assert wait_until(lambda: ended.search(server.log()))[1] == "404"
        assert server.call("GET", f"{sandbox.path}/contexts").contexts == []


def test_a_revoked_key_sees_no_more_output(server, sandbox, attach):
    made = server.call("POST", "/v1/keys", {"name": "operator", "admin": True})
    watcher, asker = (attach(Sandbox(server.with_key(made.key), sandbox.id)) for _ in range(2))
    sandbox.run("print('before')")
    watcher.wait_for("stream")
    server.call("DELETE", f"/v1/keys/{made.key_id}")
    asker.send("kernel_info_request", {})
    assert asker.wait_until_closed().code == 1001 and "kernel_info_reply" not in str(asker.seen)
    sandbox.run("print('afterwards')")
    assert watcher.wait_until_closed().reason == "the key was revoked" and "afterwards" not in str(watcher.seen)


def test_autogen_needs_no_prefix(server):
    """The requests of its DockerJupyterCodeExecutor, which takes a host, a port and a token."""
    client, token = server.with_key(None), {"Authorization": f"token {server.key}"}
    assert client.request("GET", "/api/kernelspecs")[0] == 401
    assert "python3" in client.call("GET", "/api/kernelspecs", headers=token).kernelspecs
    kernel = client.call("POST", "/api/kernels", {"name": "python3"}, token)
    person = Frontend(server, f"/api/kernels/{kernel.id}")
    message = person.message("execute_request", {"code": "6 * 7", "allow_stdin": False})
    person.socket.send(json.dumps(message | {"parent_header": {}, "buffers": {}}))
    assert person.finish(message["header"]["msg_id"]).text == "42"
    person.close()
    assert client.request("DELETE", person.path, headers=token)[0] == 204


def test_a_session_is_its_keys_own_and_its_kernel_goes_with_the_last(server):
    owner, stranger = new_key(server), new_key(server)
    notebook = {"path": "語.ipynb", "name": "語", "type": "notebook", "kernel": {"name": "python3"}}
    first = owner.call("POST", "/api/sessions", notebook)
    assert first.notebook == {"path": "語.ipynb", "name": "語"}
    assert owner.call("POST", "/jupyter/api/sessions", notebook).id == first.id
    console = {"path": "console", "type": "console", "kernel": {"id": first.kernel["id"]}}
    second = owner.call("POST", "/api/sessions", console)
    assert [session["id"] for session in json.loads(owner.request("GET", "/api/sessions")[1])] == [first.id, second.id]

    assert json.loads(stranger.request("GET", "/api/sessions")[1]) == []
    assert stranger.request("POST", "/api/sessions", console)[0] == 404
    for method in ("GET", "PATCH", "DELETE"):
        assert stranger.request(method, f"/api/sessions/{first.id}", {})[0] == 404
    for body, status in (({}, 400), ({"path": 1}, 400), (b"[]", 400), ({"path": "a", "kernel": {"name": "no"}}, 404)):
        assert owner.request("POST", "/api/sessions", body)[0] == status

    sandbox = Sandbox(owner, first.kernel["sandbox_id"])
    owner.call("DELETE", f"/api/sessions/{first.id}")
    moved = owner.call("PATCH", f"/api/sessions/{second.id}", {"kernel": {"name": f"{sandbox.id}.python"}})
    assert moved.kernel["id"] != first.kernel["id"] and sandbox.run("1").text == "1"
    owner.call("DELETE", f"/api/sessions/{second.id}")
    assert owner.call("GET", sandbox.path).state == "ended"


def test_a_session_is_listed_once_at_every_moment_of_a_change_of_kernel(server):
    owner = new_key(server)
    with owner.sandbox() as sandbox, ThreadPoolExecutor(4) as pool:
        sandbox.run("1")
        kernel = {"kernel": {"name": f"{sandbox.id}.python"}}
        session = owner.call("POST", "/api/sessions", {"path": "moving.ipynb"} | kernel)
        for _ in range(8):  # They make a listing take longer.
            owner.call("POST", "/api/kernels", kernel["kernel"])
        for _ in range(30):
            change = pool.submit(owner.call, "PATCH", f"/api/sessions/{session.id}", kernel)
            for listed in pool.map(lambda _: owner.request("GET", "/api/sessions")[1], range(6)):
                assert [each["id"] for each in json.loads(listed)] == [session.id]
            change.result()
