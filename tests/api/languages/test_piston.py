import json
import subprocess

import pytest

import harness

API = "/piston/api/v2"


@pytest.fixture(scope="module")
def keyless(few_languages):
    """A server that maps requests with no key onto the key named `guest`."""
    with harness.start_server(config={"languages": few_languages, "jobs": {"piston_key": "guest"}}) as server:
        assert server.with_key(None).request("GET", f"{API}/runtimes")[0] == 401
        server.call("POST", "/v1/keys", {"name": "guest"})
        yield server.with_key(None)


def execute(server, language, content, **fields):
    body = {"language": language, "version": "*", "files": [{"content": content}]} | fields
    return server.call("POST", f"{API}/execute", body)


@pytest.mark.node
def test_the_unmodified_client_works(keyless):
    command = ["node", "calls.js", f"{keyless.url}/piston"]
    answers = json.loads(subprocess.check_output(command, cwd=harness.client_folder("piston")))
    python = next(runtime for runtime in answers["runtimes"] if runtime["language"] == "python")
    assert "py" in python["aliases"] and answers["byName"]["version"] == python["version"]
    assert answers["byName"]["run"]["stdout"] == "hi ['1', '2', '3']\n"
    assert (answers["byAlias"]["language"], answers["byAlias"]["run"]["output"]) == ("javascript", "42\n")
    assert (answers["compiled"]["compile"]["code"], answers["compiled"]["run"]["stdout"]) == (0, "built\n")
    assert answers["unknown"]["message"].startswith("pyhton-* runtime is unknown")


def test_a_key_is_taken_bare_or_as_bearer_and_is_needed(server):
    body = {"language": "bash", "version": "*", "files": [{"content": "echo ok"}]}
    anonymous = server.with_key(None)
    for header in (server.key, f"Bearer {server.key}"):
        assert anonymous.call("POST", f"{API}/execute", body, {"Authorization": header}).run["stdout"] == "ok\n"
    status, refusal = anonymous.request("POST", f"{API}/execute", body)
    assert (status, list(json.loads(refusal))) == (401, ["message"])


def test_the_stand_in_key_serves_only_this_door_and_no_web_page(keyless):
    assert keyless.request("GET", f"{API}/packages")[0] == 200
    assert keyless.request("GET", "/v1/languages")[0] == 401
    assert keyless.with_key("wrong").request("GET", f"{API}/packages")[0] == 401
    for header in ({"Origin": "https://page.example"}, {"Host": "rebound.example"}):
        assert keyless.request("GET", f"{API}/packages", headers=header)[0] == 403


def test_a_stage_has_pistons_shape(server):
    reply = execute(server, "bash", "echo a; sleep 0.3; echo b >&2; sleep 0.3; wc -c; exit 2", run_timeout=60_000)
    run = reply.run
    assert set(reply) == {"language", "version", "run"}
    assert (run["stdout"], run["stderr"], run["code"], run["signal"], run["status"]) == ("a\n1\n", "b\n", 2, None, "RE")
    assert sorted(run["output"].split()) == ["1", "a", "b"] and run["output"].startswith("a\n")
    assert run["wall_time"] >= 600 > run["cpu_time"] and run["memory"] > 100_000


@pytest.mark.parametrize(
    ("code", "limits", "status", "signal"),
    [
        ("true", {}, None, None),
        ("kill -ABRT $$", {}, "SG", "SIGABRT"),
        ("sleep 99", {"run_timeout": 100}, "TO", "SIGKILL"),
        ("while :; do :; done", {"run_cpu_time": 100, "run_timeout": 60_000}, "TO", "SIGKILL"),
    ],
)
def test_each_end_has_its_status(server, code, limits, status, signal):
    run = execute(server, "bash", code, **limits).run
    assert (run["status"], run["signal"]) == (status, signal)


@pytest.mark.parametrize(
    ("code", "status", "message"),
    [("yes", "OL", "stdout"), ("yes >&2", "EL", "stderr"), ("head -c 1048577 /dev/zero", "OL", "stdout")],
)
def test_too_much_output_ends_the_program(server, code, status, message):
    run = execute(server, "bash", code, run_timeout=60_000).run
    assert (run["status"], run["message"]) == (status, f"{message} length exceeded")
    assert run["signal"] == "SIGKILL" or run["code"] == 0


def test_run_repeats_a_failed_compile(server):
    reply = execute(server, "c", "nonsense")
    assert reply.run == reply.compile and reply.run["code"] == 1 and "error" in reply.run["output"]


def test_the_first_text_file_is_the_program(server):
    files = [{"content": "6869", "encoding": "hex"}, {"name": "", "content": "cat file0.code", "extra": 1}]
    assert execute(server, "bash", "", files=files).run["stdout"] == "hi"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"language": None}, "language is required as a string"),
        ({"version": 3}, "version is required as a string"),
        ({"version": "2.x"}, "bash-2.x runtime is unknown"),
        ({"files": {}}, "files is required as an array"),
        ({"files": [{}]}, "files[0].content is required as a string"),
        ({"files": [{"content": "", "encoding": "hex"}]}, "at least one utf8"),
        ({"files": [{"name": "../x", "content": ""}]}, '".."'),
        ({"run_timeout": "1"}, "run_timeout must be a number"),
        ({"compile_memory_limit": -2}, "must be non-negative"),
    ],
)
def test_a_bad_request_gets_pistons_words(server, fields, message):
    body = {"language": "bash", "version": "*", "files": [{"content": ""}]} | fields
    status, refusal = server.request("POST", f"{API}/execute", body)
    assert status == 400 and message in json.loads(refusal)["message"]
