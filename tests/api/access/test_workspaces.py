import json
import subprocess

import pytest
from api.access.support import cli, kill, new_key, records

import harness


def listed(user):
    return {entry["name"]: harness.Reply(entry) for entry in user.call("GET", "/v1/workspaces").workspaces}


def test_files_outlive_sandboxes_and_a_killed_broker(serve, tmp_path):
    first = serve(state_dir=tmp_path)
    with first.sandbox(workspace="project") as sandbox:
        sandbox.exec("mkdir -m 700 src && echo one > src/数据.txt && echo gone > /tmp/scratch")
    sandbox = first.create(workspace="project")
    assert sandbox.exec("echo two >> src/数据.txt && ls /tmp").stdout == ""
    sandbox.start("exec", command="echo writing; while :; do date > busy; done")
    kill(first)
    with serve(state_dir=tmp_path).sandbox(workspace="project") as sandbox:
        assert sandbox.exec("echo three >> src/数据.txt").exit_code == 0
        assert sandbox.get("src/数据.txt") == (200, b"one\ntwo\nthree\n")


def test_one_live_sandbox_uses_a_workspace_at_a_time(server):
    user = new_key(server)
    with user.sandbox(workspace="shared") as sandbox:
        sandbox.put("data", bytes(300_000))
        for refusal in [
            user.refusal("POST", "/v1/sandboxes", {"workspace": "shared"}),
            user.refusal("DELETE", "/v1/workspaces/shared"),
        ]:
            assert (refusal.status, refusal.code) == (409, "workspace_in_use")
        assert listed(user)["shared"].in_use
        with new_key(server).sandbox(workspace="shared") as namesake:
            assert namesake.get("data")[0] == 404
    entry = listed(user)["shared"]
    assert not entry.in_use and 300_000 <= entry.size_bytes < 400_000 and entry.created_at <= entry.last_used_at


def test_deleting_follows_no_link_and_takes_any_tree(server, tmp_path):
    (tmp_path / "canary").write_bytes(bytes(20 << 20))
    user = new_key(server)
    deep = "import os\nfor _ in range(1500):\n    os.mkdir('d'); os.chdir('d')"
    with user.sandbox(workspace="doomed") as sandbox:
        assert sandbox.exec(f"ln -s {tmp_path} link && mkfifo pipe && mkdir -p shut/in && chmod 0 shut").exit_code == 0
        assert sandbox.run(deep).error is None
    assert listed(user)["doomed"].size_bytes < 20 << 20
    assert cli(server, "workspaces", "delete", "doomed", "--key", user.about.key_id).returncode == 0
    assert (tmp_path / "canary").exists() and listed(user) == {}
    assert not list((server.state_dir / "workspaces").glob(".deleted*"))
    assert records(server, operation="delete_workspace")[-1].details["name"] == "doomed"
    with user.sandbox(workspace="doomed") as sandbox:
        assert sandbox.exec("ls -A").stdout == ""


@pytest.mark.parametrize("name", ["", "..", "../admin", "a/b", ".hidden", "a b", "x" * 65])
def test_a_name_cannot_be_a_path(server, name):
    assert server.refusal("POST", "/v1/sandboxes", {"workspace": name}).status in (400, 413)


def test_an_owner_cannot_be_a_path(server):
    assert server.refusal("DELETE", "/v1/workspaces/workspaces?key_id=..").message.startswith("there is no key")
    done = harness.cellblock("workspaces", "delete", "workspaces", "--key", "..", "--state-dir", server.state_dir)
    assert done.returncode == 2 and (server.state_dir / "state.db").exists()


def test_a_keys_disk_quota_spans_its_workspaces(server):
    user = new_key(server, quotas={"disk_mb": 10})
    with user.sandbox(workspace="first") as sandbox:
        sandbox.put("six", bytes(6 << 20))
    with user.sandbox(workspace="second") as sandbox:
        assert sandbox.description.limits["disk_mb"] <= 4
        writer = sandbox.exec("for i in $(seq 600); do head -c 1M /dev/zero > $i || exit; sleep 0.05; done")
        assert writer.exit_code != 0 and not writer.timed_out
    assert user.refusal("POST", "/v1/sandboxes", {"workspace": "third"}).code == "quota_exceeded"
    with user.sandbox(workspace="second") as sandbox:
        assert sandbox.exec("rm -- *").exit_code == 0
    with user.sandbox(workspace="third"):
        assert set(listed(user)) == {"first", "second", "third"}


def test_the_settings_bound_size_and_number(serve):
    server = serve(config={"workspaces": {"disk_mb": 3, "per_key": 1}})
    with server.sandbox(workspace="only") as sandbox:
        assert sandbox.description.limits["disk_mb"] == 3
    assert server.refusal("POST", "/v1/sandboxes", {"workspace": "more"}).code == "quota_exceeded"


def test_run_and_mcp_share_a_workspace_with_no_server(tmp_path):
    state = ["--state-dir", tmp_path / "state"]

    def run(code):
        return harness.cellblock("run", *state, "--workspace", "notes", "-c", code, cwd=tmp_path)

    assert run("open('.note', 'w').write('remembered')").returncode == 0
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    read = {"name": "exec_command", "arguments": {"command": "cat .note"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": harness.clean_environment()}
    with subprocess.Popen([harness.BINARY, "mcp", *state, "--workspace", "notes"], **pipes) as mcp:
        for number, (method, params) in enumerate([("initialize", hello), ("tools/call", read)]):
            print(
                json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}),
                file=mcp.stdin,
                flush=True,
            )
            answer = mcp.stdout.readline()
        assert "remembered" in answer
        assert "in use" in run("1").stderr
        assert "in use" in harness.cellblock("workspaces", "delete", "notes", *state).stderr
    assert "notes" in harness.cellblock("workspaces", *state).stdout
    assert harness.cellblock("workspaces", "delete", "notes", *state).returncode == 0
    assert json.loads(harness.cellblock("workspaces", "--json", *state).stdout) == []
