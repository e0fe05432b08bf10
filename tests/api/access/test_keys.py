import json
import re

import pytest
from api.access.support import cli, failed_start, kill, new_key, records, rules, sha256

import harness

SECRET = "e2b_" + "5a" * 20


def test_a_key_is_shown_once_and_only_its_hash_is_stored(server):
    user = new_key(server, name="Zoë's 分析 agent")
    assert re.fullmatch(r"e2b_[0-9a-f]{40}", user.key)
    assert user.call("GET", "/v1/sandboxes").sandboxes == []
    listed = [key for key in server.call("GET", "/v1/keys?limit=1000")["keys"] if key["key_id"] == user.about.key_id]
    assert [key["name"] for key in listed] == ["Zoë's 分析 agent"] and "key" not in listed[0]
    stored = b"".join(path.read_bytes() for path in server.state_dir.glob("state.db*"))
    assert sha256(user.key).encode() in stored
    assert user.key[4:].encode() not in stored and user.key[4:] not in server.log()


@pytest.mark.parametrize("method, path", [("POST", "/v1/keys"), ("GET", "/v1/keys"), ("GET", "/v1/approvals")])
def test_only_an_admin_manages_keys_and_approvals(server, method, path):
    body = {} if method == "POST" else None
    assert new_key(server).refusal(method, path, body).status == 403
    assert new_key(server, admin=True).call(method, path, body)


def test_a_key_sees_only_what_it_owns(server):
    owner, other = new_key(server), new_key(server)
    with owner.sandbox(workspace="mine") as sandbox:
        run_id = sandbox.exec("true").run_id
        task = sandbox.start("exec", command="echo started; sleep 600")
        for path in [sandbox.path, task, f"{sandbox.path}/files/", f"/v1/receipts/{run_id}"]:
            assert owner.request("GET", path)[0] == 200
            assert other.refusal("GET", path).status == 404
        assert other.refusal("DELETE", sandbox.path).status == 404
        assert other.call("GET", "/v1/sandboxes").sandboxes == []
        assert other.call("GET", "/v1/workspaces").workspaces == []
        assert other.refusal("DELETE", "/v1/workspaces/mine").status == 404
    assert other.refusal("GET", sandbox.path).status == 404
    assert records(owner) and not records(other, key_id=owner.about.key_id)
    for path in ["/v1/audit", "/v1/audit/export", "/v1/audit/usage", "/v1/workspaces"]:
        assert other.refusal("GET", f"{path}?key_id={owner.about.key_id}").status == 403


def test_revoking_a_key_ends_its_sandboxes_and_calls(server):
    user = new_key(server)
    sandbox = user.create()
    with sandbox.stream("exec", command="echo started; sleep 600") as events:
        assert next(event for event in events if event.type == "stdout")
        server.call("DELETE", f"/v1/keys/{user.about.key_id}")
        assert list(events)[-1].type == "done"
    assert "revoked" in user.refusal("GET", "/v1/sandboxes").message
    assert server.call("GET", sandbox.path).state == "ended"
    assert server.request("DELETE", f"/v1/keys/{user.about.key_id}")[0] == 204
    assert server.refusal("POST", f"/v1/keys/{user.about.key_id}/rotate", {}).status == 409
    assert server.refusal("DELETE", "/v1/keys/key_0000").status == 404


def test_a_rotated_key_keeps_what_it_owns(server):
    user = new_key(server)
    with user.sandbox() as sandbox:
        renewed = server.with_key(server.call("POST", f"/v1/keys/{user.about.key_id}/rotate", {}).key)
        assert user.refusal("GET", sandbox.path).status == 401
        assert renewed.request("DELETE", sandbox.path)[0] == 204


def test_quotas_bound_a_keys_live_sandboxes(server):
    small = {"memory_mb": 200, "disk_mb": 50}
    for quota, amount in [("sandboxes", 1), ("memory_mb", 300), ("disk_mb", 80)]:
        user = new_key(server, quotas={quota: amount})
        with user.sandbox(limits=small):
            refusal = user.refusal("POST", "/v1/sandboxes", {"limits": small})
            assert refusal.code == "quota_exceeded" and quota in refusal.message
        with user.sandbox(limits=small):
            pass


@pytest.mark.parametrize(
    "body, named",
    [
        ({"policy": rules(run_cod={"action": "deny"})}, "run_cod"),
        ({"policy": rules(run_code={"action": "maybe"})}, "action"),
        ({"policy": rules(run_code={"rate": {"max": 0, "per_s": 1}})}, "max"),
        ({"policy": {"defualt": "deny"}}, "defualt"),
        ({"profiles": ["large"]}, "large"),
        ({"quotas": {"sandboxes": -1}}, "sandboxes"),
    ],
)
def test_a_mistake_in_a_grant_is_named(server, body, named):
    refusal = server.refusal("POST", "/v1/keys", body)
    assert refusal.status == 400 and named in refusal.message


def test_keys_and_revocations_outlive_a_killed_broker(serve, tmp_path):
    first = serve(state_dir=tmp_path)
    kept, revoked = new_key(first), new_key(first)
    first.call("PATCH", f"/v1/keys/{kept.about.key_id}", {"policy": rules(list_workspaces={"action": "deny"})})
    first.call("DELETE", f"/v1/keys/{revoked.about.key_id}")
    kill(first)
    second = serve(state_dir=tmp_path)
    assert second.with_key(kept.key).request("GET", "/v1/sandboxes")[0] == 200
    assert second.with_key(kept.key).refusal("GET", "/v1/workspaces").code == "policy_denied"
    assert second.with_key(revoked.key).refusal("GET", "/v1/sandboxes").status == 401


def test_keys_can_be_declared_and_the_admin_key_generated(serve):
    hashed = "e2b_" + "6b" * 20
    declared = [{"name": "ci", "key": SECRET, "policy": rules("deny")}, {"name": "bot", "key_sha256": sha256(hashed)}]
    server = serve(config={"access": {"keys": declared}}, env={"CELLBLOCK_API_KEY": None})
    key_file = server.state_dir / "admin-key"
    admin = server.with_key(key_file.read_text().strip())
    assert server.with_key(SECRET).refusal("GET", "/v1/sandboxes").code == "policy_denied"
    assert server.with_key(hashed).request("GET", "/v1/sandboxes")[0] == 200
    assert "config file" in admin.refusal("DELETE", "/v1/keys/config-ci").message
    assert "config-bot" in harness.cellblock("keys", "--state-dir", server.state_dir).stdout
    for secret_file in [key_file, server.state_dir / "audit-key.pem", server.state_dir / "state.db"]:
        assert secret_file.stat().st_mode & 0o077 == 0
    assert admin.key not in server.log()


@pytest.mark.parametrize(
    "declared, said",
    [
        ([{"name": "a", "key": "hunter2"}], "lowercase hex"),
        ([{"name": "a"}], "key_sha256"),
        ([{"name": "a", "key": SECRET}, {"name": "b", "key": SECRET}], "same secret"),
        ([{"name": "a", "key": SECRET, "policy": rules(run={"action": "deny"})}], '"run"'),
    ],
)
def test_a_bad_declared_key_stops_the_server(tmp_path, declared, said):
    (tmp_path / "config.json").write_text(json.dumps({"access": {"keys": declared}}))
    message = failed_start(tmp_path / "state", "--config", tmp_path / "config.json")
    assert said in message and "hunter2" not in message and SECRET not in message


@pytest.mark.parametrize(
    "second, fault",
    [
        ({"name": "b", "policy": rules(run_code={}, run_cod={})}, '"run_cod"'),
        ({"name": "b", "profiles": ["restricted", "small", "large"]}, '"large"'),
    ],
)
def test_an_unknown_name_in_a_declared_key_is_reported_with_its_line(tmp_path, second, fault):
    keys = [{"name": "a", "key": SECRET}, second | {"key_sha256": sha256("b")}]
    text = json.dumps({"profiles": {"small": {}}, "access": {"keys": keys}}, indent=1)
    (tmp_path / "config.json").write_text(text)
    message = failed_start(tmp_path / "state", "--config", tmp_path / "config.json")
    line = text[: text.index(fault)].count("\n") + 1
    assert f"line {line}: access.keys[1] (b)" in message and fault in message


def test_the_command_line_manages_keys(server, tmp_path):
    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps(rules(exec_command={"action": "deny"}), indent=1).replace("\n", "\r\n"), "utf-16")
    made = cli(server, "keys", "create", "red\x1b[31m", "--policy", policy, "--sandboxes", "2")
    user, key_id = server.with_key(made.stdout.strip()), re.search(r"key_\w+", made.stderr)[0]
    assert "any_code" in made.stderr
    assert user.refusal("POST", "/v1/sandboxes/default/exec", {"command": "true"}).code == "policy_denied"
    listing = cli(server, "keys").stdout
    assert key_id in listing and "\x1b" not in listing and user.key not in listing
    updated = json.loads(cli(server, "keys", "update", key_id, "--disk-mb", "5", "--profile", "restricted").stdout)
    assert updated["quotas"] == {"sandboxes": 2, "disk_mb": 5} and updated["profiles"] == ["restricted"]
    renewed = server.with_key(cli(server, "keys", "rotate", key_id).stdout.strip())
    assert renewed.request("GET", "/v1/sandboxes")[0] == 200
    assert cli(server, "keys", "revoke", key_id).returncode == 0
    assert key_id not in cli(server, "keys").stdout and key_id in cli(server, "keys", "--revoked").stdout
    assert cli(server, "keys", "create", "--policy", "{oops").returncode == 2


def test_the_command_line_takes_a_name_that_only_one_key_has(server):
    first, second = new_key(server, name="twin"), new_key(server, name="twin")
    assert "2 keys are named" in cli(server, "keys", "revoke", "twin").stderr
    assert cli(server, "keys", "revoke", first.about.key_id).returncode == 0
    assert second.request("GET", "/v1/sandboxes")[0] == 200
    assert cli(server, "keys", "revoke", "twin").returncode == 0
    assert second.request("GET", "/v1/sandboxes")[0] == 401
