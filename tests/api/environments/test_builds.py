"""Building with uv, and what is left when a build does not finish."""

import json
import signal
import subprocess

import pytest
from api.environments.building import Index, build

import harness

pytestmark = pytest.mark.conda


@pytest.fixture
def command(server, build_env, closed, tmp_path):
    """The command with no server, on the state folder of one that is running."""
    (tmp_path / "config.json").write_text(json.dumps(closed))
    place = ["--state-dir", server.state_dir, "--config", tmp_path / "config.json"]

    def run(*arguments, **env):
        return harness.cellblock(*arguments, *place, env=build_env | env, cwd=tmp_path)

    run.place = place
    return run


def versions(server, name):
    return {package["name"]: package["version"] for package in server.call("GET", f"/v1/environments/{name}").packages}


def folders(server):
    return {path.name for path in (server.state_dir / "environments").iterdir()}


def test_an_environment_is_usable_at_once_and_read_only(server):
    assert versions(server, "first") == {"alpha": "1.0", "beta": "0.3", "cloudpickle": "2.2.0", "ipykernel": "6.17.0"}
    with server.sandbox(environment="first") as sandbox, server.sandbox() as plain:
        assert sandbox.description.environment == "first"
        assert sandbox.run("import alpha; alpha.version").text == "'1.0'"
        assert sandbox.exec("python -c 'import alpha; print(alpha.version)'").stdout == "1.0\n"
        assert "Read-only" in sandbox.run("open(alpha.__file__, 'w')").error["value"]
        assert plain.run("import alpha").error_name == "ModuleNotFoundError"


def test_a_sleeping_sandbox_keeps_its_environment(server):
    with server.sandbox(environment="first") as sandbox:
        sandbox.post("sleep")
        assert server.refusal("DELETE", "/v1/environments/first").code == "environment_in_use"
        assert sandbox.run("import alpha; alpha.version").text == "'1.0'"


def test_a_lock_builds_the_same_versions_for_a_server_that_is_running(server, command, tmp_path):
    (tmp_path / "lock.txt").write_text(command("env", "show", "first", "--lock").stdout)
    built = command("env", "create", "again", "--file", "lock.txt")
    assert built.returncode == 0 and "+ alpha==1.0" in built.stderr, built.stderr
    assert versions(server, "again") == versions(server, "first")
    assert command("run", "--environment", "again", "-c", "import alpha; print(alpha.version)").stdout == "1.0\n"
    with server.sandbox(environment="again"):
        assert "in use" in command("env", "delete", "again").stderr
        assert server.refusal("DELETE", "/v1/environments/again").code == "environment_in_use"
    assert command("env", "delete", "again").returncode == 0
    assert "again" not in folders(server) and "again" not in command("env", "list").stdout

    assert build(server, name="again", packages=["alpha"]).state == "ready"
    with server.sandbox(environment="again") as sandbox:
        assert sandbox.run("import alpha; alpha.version").text == "'2.0'"
    server.call("DELETE", "/v1/environments/again")
    assert server.refusal("POST", "/v1/sandboxes", {"environment": "again"}).code == "environment_not_found"


@pytest.mark.parametrize(
    "name, files, encoding",
    [
        ("powershell", {"requirements.txt": "# für 数据\r\n-r base.txt\r\n", "base.txt": "alpha<2\r\n"}, "utf-16"),
        (
            "notepad",
            {"pyproject.toml": "[project]\r\nname='x'\r\nversion='1'\r\ndependencies=['alpha<2']"},
            "utf-8-sig",
        ),
    ],
)
def test_files_work_as_users_save_them(server, command, tmp_path, name, files, encoding):
    for file, text in files.items():
        (tmp_path / file).write_bytes(text.encode(encoding))
    built = command("env", "create", name, *(f"--file={file}" for file in files))
    assert built.returncode == 0, built.stderr
    assert versions(server, name)["alpha"] == "1.0"


def test_the_index_may_be_named_in_pip_conf(server, command, index, tmp_path):
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {index.url}\n")
    env = {"PATH": f"{harness.conda_env('uv')}/bin", "PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}
    subprocess.run([harness.BINARY, "env", "create", "configured", "beta", *command.place], env=env, check=True)
    assert versions(server, "configured")["beta"] == "0.3"


def test_a_failed_build_says_why_and_leaves_nothing(server, command):
    failed = build(server, name="broken", packages=["no-such-package"])
    assert failed.state == "failed" and "no-such-package" in failed.log and "uv failed" in failed.cause
    assert {"name": "broken", "state": "failed"} in server.call("GET", "/v1/environments").environments
    server.call("DELETE", "/v1/environments/broken")
    assert server.refusal("GET", "/v1/environments/broken").status == 404
    done = command("env", "create", "broken", "no-such-package")
    assert done.returncode == 1 and "no-such-package" in done.stderr
    assert "broken" not in folders(server)


def test_a_package_builds_without_the_hosts_files_or_other_servers(server, index, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("")
    with Index(tmp_path) as unlisted:
        index.add_source(
            "curious",
            f"""import os, urllib.request
def reaches(url):
    try:
        return bool(urllib.request.urlopen(url))
    except OSError:
        return False
print('saw', os.path.exists({str(canary)!r}), 'CELLBLOCK_API_KEY' in os.environ, reaches({unlisted.url!r}),
      reaches({index.url!r}))""",
        )
        assert "saw False False False True" in build(server, name="curious", packages=["curious"]).log
        assert unlisted.requests == []
        unlisted.shutdown()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_nothing_stays_of_a_build_whose_broker_is_stopped(server, command, build_env, how):
    arguments = [harness.BINARY, "env", "create", "stopped", "endless", *command.place]
    with subprocess.Popen(arguments, env=harness.clean_environment(**build_env), stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        assert server.call("GET", "/v1/environments/stopped").state == "building"
        assert server.refusal("POST", "/v1/environments", {"name": "stopped"}).code == "environment_exists"
        assert server.refusal("POST", "/v1/sandboxes", {"environment": "stopped"}).code == "environment_not_ready"
        process.send_signal(how)
        said = process.stderr.read()
    if how == signal.SIGINT:
        assert (process.returncode, "stopped" in folders(server)) == (130, False), said
    assert "stopped" not in command("env", "list").stdout
    assert "stopped" not in folders(server)


def test_a_build_ends_when_it_is_deleted_or_its_server_stops(build_env, closed, tmp_path):
    with harness.start_server(
        env=build_env, config=closed | {"sandboxes": {"pool": 0}}, state_dir=tmp_path / "s"
    ) as own:
        for name in ("deleted", "cut-short"):
            own.call("POST", "/v1/environments", {"name": name, "packages": ["endless"]})
        own.call("DELETE", "/v1/environments/deleted")
        assert folders(own) == {"cut-short"}
    assert folders(own) == set()


def test_a_job_holds_an_environment_that_a_reload_took_from_its_profile(build_env, closed, tmp_path):
    path, settings = tmp_path / "config.json", closed | {"sandboxes": {"pool": 0}, "kernel": {"preload": []}}
    path.write_text(json.dumps(settings))
    with harness.start_server("--config", path, env=build_env) as own:

        def reload(**profiles):
            path.write_text(json.dumps(settings | {"profiles": profiles}))
            own.call("POST", "/v1/reload")

        assert build(own, name="held", packages=["alpha==1.0"]).state == "ready"
        reload(judge={"environment": "held"})
        body = {"language": "python", "profile": "judge", "code": "import alpha; print(alpha.version)"}
        assert own.call("POST", "/v1/jobs", body).stdout == "1.0\n"
        job = own.call("POST", "/v1/jobs", body | {"code": "import time; time.sleep(99)", "background": True})
        reload()
        assert own.refusal("DELETE", "/v1/environments/held").code == "environment_in_use"
        own.call("DELETE", f"/v1/jobs/{job.job_id}")
        own.call("DELETE", "/v1/environments/held")
        assert folders(own) == set()


@pytest.mark.parametrize(
    "body, cause",
    [
        ({"name": "../up"}, "lowercase letters"),
        ({"name": "python3"}, "default sandbox"),
        ({"name": "x", "packages": ["--target=/tmp"]}, "no option"),
        ({"name": "x", "python": "/bin/sh"}, "such as 3.13"),
        ({"name": "x", "files": [{"name": "a/b", "content": ""}]}, "no folder"),
        ({"name": "x", "image": "ubuntu"}, "docker://"),
        ({"name": "x", "image": "oci:/no/such/layout"}, "No such file"),
        ({"name": "x", "image": "oci:/usr", "packages": ["a"]}, "taken as it is"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, body, cause):
    refusal = server.refusal("POST", "/v1/environments", body)
    assert refusal.status == 400 and cause in refusal.message


def test_a_missing_tool_is_named(command):
    done = command("env", "create", "x", "alpha", PATH="/no/such/folder")
    assert done.returncode == 2 and "needs uv" in done.stderr


def test_a_tenant_may_use_environments_but_not_change_them(server):
    tenant = server.with_key(server.call("POST", "/v1/keys", {}).key)
    assert tenant.refusal("POST", "/v1/environments", {"name": "x"}).status == 403
    assert tenant.refusal("DELETE", "/v1/environments/first").status == 403
    described = tenant.call("GET", "/v1/environments/first")
    assert (described.state, described.log, "lock" in described) == ("ready", "", False)
