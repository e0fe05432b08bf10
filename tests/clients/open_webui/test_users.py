"""Who gets which sandbox, and what a model is offered."""

from concurrent.futures import ThreadPoolExecutor

from clients.open_webui.conftest import User, text_of

from harness import png_size


def test_the_connection_check_and_the_tools_need_no_key_and_the_rest_does(server):
    stranger = User(server.with_key(None))
    assert stranger.send("GET", "/health").status == "ok"
    assert stranger.send("GET", "/api/config").features == {"terminal": True, "system": True, "notebooks": False}
    assert stranger.send("GET", "/api/v1/policies").http == 404, "it would be taken for an orchestrator"
    paths = stranger.send("GET", "/openapi.json").paths
    assert {operation["operationId"] for methods in paths.values() for operation in methods.values()} == {
        *("run_code", "run_command", "list_processes", "get_process_status", "send_process_input", "kill_process"),
        *(
            "list_files",
            "read_file",
            "display_file",
            "write_file",
            "replace_file_content",
            "grep_search",
            "glob_search",
        ),
    }
    for route in ("/system", "/execute", "/files/list", "/api/terminals/x", "/proxy/80/"):
        assert stranger.send("GET", route).http == 401
    assert "run_code" in User(server).send("GET", "/system").prompt


def test_users_and_keys_share_nothing(server):
    owner = server.with_key(server.call("POST", "/v1/keys", {}).key)
    ann = User(owner, "ann@example.com")
    with ThreadPoolExecutor(6) as pool:
        assert {reply.http for reply in pool.map(lambda _: ann.send("GET", "/files/list"), range(6))} == {200}
    assert len(owner.call("GET", "/v1/sandboxes").sandboxes) == 1
    command = ann.shell("echo mine | tee secret")
    for other in (User(owner, "ann_example.com"), User(server, ann.id)):
        assert other.tool("read_file", path="secret").http == 404
        assert other.tool("get_process_status", process_id=command.id).http == 404
    assert text_of(ann.tool("get_process_status", process_id=command.id)) == "mine\n"


def test_files_outlast_the_sandbox_and_variables_a_restart(serve, tmp_path):
    tmp_path.chmod(0o711)
    first = serve(state_dir=tmp_path / "state")
    User(first, "ann").tool("run_code", code="kept = 41; open('notes', 'w').write('kept')")
    assert User(first, "ann").shell("echo on; sleep 600", wait=0).status == "running"
    first.process.terminate()
    assert first.process.wait(60) == 0
    second = serve(state_dir=tmp_path / "state")
    ann = User(second, "ann")
    assert ann.tool("run_code", code="kept + 1").result == "42"
    (sandbox,) = second.call("GET", "/v1/sandboxes").sandboxes
    assert sandbox["workspace"] == "webui-ann"
    second.call("DELETE", f"/v1/sandboxes/{sandbox['sandbox_id']}")
    assert ann.tool("read_file", path="notes").content == "kept"


def test_the_keys_policy_and_quotas_hold(server):
    def key(**grants):
        return server.with_key(server.call("POST", "/v1/keys", grants).key)

    def denying(operation):
        return User(key(policy={"default": "allow", "operations": {operation: {"action": "deny"}}}))

    assert denying("create_sandbox").tool("list_files").code == "policy_denied"
    reader = denying("exec_command")
    assert reader.shell("id").code == reader.send("POST", "/api/terminals").code == "policy_denied"
    assert reader.tool("list_processes") == []
    small = key(quotas={"sandboxes": 1})
    assert [User(small).tool("list_files").http for _ in range(2)] == [200, 429]


def test_each_chat_has_its_variables_and_plots_become_files(user):
    drawn = user.tool("run_code", code="from PIL import Image; n = 6; print('語'); Image.new('L', (30, 20))")
    assert (drawn.stdout, drawn.error) == ("語\n", None)
    assert png_size(user.tool("read_file", path=drawn["images"][0])) == (30, 20)
    assert user.tool("display_file", path=drawn["images"][0]).exists
    assert user.tool("run_code", code="n * 7").result == "42"
    assert user.in_chat("another").tool("run_code", code="n").error.startswith("NameError")
    flood = user.tool("run_code", code="print('x' * 99999, 'end')")
    assert flood.truncated and len(flood.stdout) < 17000 and flood.stdout.endswith("end\n")
    assert "language" in user.tool("run_code", code="1", language="cobol").detail


def test_a_crash_says_that_variables_are_gone_and_offers_no_tool_that_is_not_here(user):
    assert user.tool("run_code", code="numbers = (n for n in range(3))").error is None
    died = user.tool("run_code", code="import os; os.abort()")
    notices = " ".join(died.notices + user.tool("run_code", code="1").notices)
    assert "variables and imports are gone" in notices and "restore_context" not in notices


def test_the_oldest_chat_makes_way_and_is_told(serve):
    ann = User(serve(config={"limits": {"contexts": 2}}))
    for chat in "abc":
        assert ann.in_chat(chat).tool("run_code", code=f"name = '{chat}'").error is None
    assert ann.in_chat("b").tool("run_code", code="name").result == "'b'"
    back = ann.in_chat("a").tool("run_code", code="name")
    assert back.error.startswith("NameError") and "no variables" in back.notices[0]
