import json

import pytest
from api.access.support import DEFAULT_RUN, failed_start, new_key

import harness


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host") / "sales data"
    folder.mkdir()
    (folder / "q1.csv").write_text("region,total\n")
    (folder.parent / "canary").write_text("beside the mount")
    for path in (folder, folder / "q1.csv"):
        path.chmod(0o777)
    return folder


@pytest.fixture(scope="module")
def broker(data):
    analyst = {"limits": {"memory_mb": 512}, "mounts": [{"host": str(data), "inside": "/data"}]}
    with harness.start_server(config={"profiles": {"analyst": analyst}}) as running:
        yield running


def test_a_key_uses_only_its_profiles_and_the_first_is_its_default(broker):
    assert new_key(broker).refusal("POST", "/v1/sandboxes", {"profile": "analyst"}).status == 403
    user = new_key(broker, profiles=["analyst"])
    assert user.refusal("POST", "/v1/sandboxes", {"profile": "standard"}).status == 403
    assert user.call("POST", "/v1/sandboxes/default/exec", {"command": "ls /data"}).stdout == "q1.csv\n"


def test_a_request_can_only_lower_limits(broker):
    with broker.sandbox(profile="analyst", limits={"memory_mb": 256}) as sandbox:
        assert sandbox.description.limits["memory_mb"] == 256
    refusal = broker.refusal("POST", "/v1/sandboxes", {"profile": "analyst", "limits": {"memory_mb": 513}})
    assert refusal.status < 500 and "512" in refusal.message


def test_a_mount_is_read_only_and_belongs_to_its_profile(broker, data):
    with broker.sandbox(profile="analyst") as sandbox:
        assert sandbox.exec("cat /data/q1.csv").stdout == "region,total\n"
        assert "Read-only" in sandbox.exec("echo x > /data/q1.csv").stderr
        assert sandbox.exec(f"cat /data/../canary || cat '{data.parent}/canary'").exit_code != 0
    with broker.sandbox() as sandbox:
        assert sandbox.exec("ls /data").exit_code != 0
    assert (data / "q1.csv").read_text() == "region,total\n"


@pytest.mark.parametrize("mounted", ["srv", "srv/state", "link"])
def test_a_server_refuses_a_mount_that_holds_its_state_folder(tmp_path, mounted):
    (tmp_path / "srv/state").mkdir(parents=True)
    (tmp_path / "link").symlink_to("srv")
    mounts = [{"host": str(tmp_path / mounted), "inside": "/data"}]
    (tmp_path / "config.json").write_text(json.dumps({"profiles": {"wide": {"mounts": mounts}}}))
    message = failed_start(tmp_path / "srv/state", "--config", tmp_path / "config.json")
    assert "profiles.wide.mounts[0]" in message and "holds the state folder" in message


def test_restricted_explains_imports_and_seccomp_holds_behind_the_list(broker):
    start_a_program = "import pathlib\npathlib.os.posix_spawn('/bin/true', ['true'], {}) > 0"
    with broker.sandbox() as sandbox:
        assert sandbox.run(start_a_program).text == "True"
    user = new_key(broker, profiles=["restricted"])
    sandbox = harness.Sandbox(user, "default")
    assert sandbox.run("import pandas\nint(pandas.Series([1, 2]).sum())").text == "3"
    refused = sandbox.run("import subprocess")
    assert refused.error_name == "ImportError" and "subprocess" in refused.error["value"]
    assert sandbox.run(start_a_program).error_name == "PermissionError"
    assert user.refusal("POST", f"{sandbox.path}/exec", {"command": "true"}).status == 403
    assert user.refusal("POST", DEFAULT_RUN, {"code": "true", "language": "bash"}).status == 403
    assert user.refusal("POST", "/v1/jobs", {"language": "bash", "code": "true"}).status == 403


def test_run_mounts_a_folder_with_no_server(data, tmp_path):
    code = "print(open('/data/q1.csv').read(), end='')"
    done = harness.cellblock("run", "--mount", f"{data}:/data", "-c", code, cwd=tmp_path)
    assert done.stdout == "region,total\n", done.stderr
