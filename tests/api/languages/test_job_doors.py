"""The doors for Dify and SandboxFusion, spoken to as their clients' sources do. Neither client is packaged."""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests


@pytest.fixture(scope="module")
def http():
    with requests.Session() as session:
        session.trust_env = False
        yield session


@pytest.fixture
def dify(server, http):
    def post(language, code, key=server.key, **more):
        body = {"language": language, "code": code, "preload": "", "enable_network": True} | more
        return http.post(f"{server.url}/dify/v1/sandbox/run", json=body, headers={"X-Api-Key": key})

    return post


def fusion_url(server, key):
    return server.url.replace("://", f"://key:{key}@") + "/sandbox-fusion/run_code"


@pytest.fixture
def fusion(server, http):
    def post(language, code, key=server.key, **more):
        body = {"compile_timeout": 60, "run_timeout": 60, "code": code, "stdin": None, "language": language}
        return http.post(fusion_url(server, key), json=body | {"memory_limit_MB": 1024, "files": {}} | more)

    return post


def encoded(data):
    return base64.b64encode(data).decode()


def test_a_dify_node_gets_its_result_from_pandas_whatever_the_size_of_its_input(dify):
    inputs = encoded(json.dumps({"values": [1, 2], "padding": "é" * 200_000}).encode())
    code = (
        "import base64, json, sys, pandas\nprint('a warning', file=sys.stderr)\n"
        f"given = json.loads(base64.b64decode('{inputs}'))\n"
        "print('<<RESULT>>' + json.dumps({'sum': factor * int(pandas.Series(given['values']).sum())}) + '<<RESULT>>')"
    )
    data = {"stdout": '<<RESULT>>{"sum": 6}<<RESULT>>\n', "stderr": "a warning\n", "error": "", "exit_code": 0}
    assert dify("python3", code, preload="factor = 2").json() == {"code": 0, "message": "success", "data": data}
    assert dify("nodejs", "console.log(6 * 7)", preload=None).json()["data"]["stdout"] == "42\n"


def test_a_dify_template_node_renders_after_its_preload(dify):
    code = "print('<<RESULT>>' + jinja2.Template('{{ word }}!').render(word='größe') + '<<RESULT>>')"
    data = dify("python3", code, preload="import jinja2").json()["data"]
    assert (data["stdout"], data["error"]) == ("<<RESULT>>größe!<<RESULT>>\n", "")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("1 / 0", r"line 1.*ZeroDivisionError.*exit status 1$"),
        ("raise SystemExit(3)", r"^error: exit status 3$"),
        ("import os\nos.abort()", "SIGABRT"),
        ("print('x' * 1_100_000)", "stdout limit"),
    ],
)
def test_dify_is_told_of_every_failure(dify, code, error):
    assert re.search(error, dify("python3", code).json()["data"]["error"], re.DOTALL)


def test_dify_gets_refusals_in_its_own_shape(server, dify):
    for response, status in (dify("python3", "", key="wrong"), 401), (dify("ruby", ""), 400), (dify("nodejs", 5), 400):
        assert (response.status_code, response.json()["code"]) == (status, -status)


def test_dify_lists_the_packages(server, http):
    assert http.get(f"{server.url}/dify/health").json() == "ok"
    url = f"{server.url}/dify/v1/sandbox/dependencies"
    assert http.get(url).status_code == 401
    listed = http.get(url, params={"language": "python3"}, headers={"X-Api-Key": server.key}).json()["data"]
    assert {package["name"]: package["version"] for package in listed["dependencies"]}["pandas"][0].isdigit()


def test_both_doors_keep_the_policy_and_the_audit(server, dify, fusion):
    denied = server.call(
        "POST", "/v1/keys", {"name": "no-jobs", "policy": {"operations": {"run_job": {"action": "deny"}}}}
    ).key
    # Dify shows the message of a 200 alone.
    through_dify = dify("python3", "print(1)", key=denied)
    assert (through_dify.status_code, through_dify.json()["code"]) == (200, -403)
    assert fusion("python", "print(1)", key=denied).status_code == 403
    allowed = server.call("POST", "/v1/keys", {"name": "front-end"}).key
    assert dify("python3", "pass", key=allowed).ok and fusion("python", "pass", key=allowed).ok
    records = server.with_key(allowed).call("GET", "/v1/audit").records
    assert {"dify", "sandbox-fusion"} <= {json.loads(entry["record"]).get("door") for entry in records}


def test_sandbox_fusion_takes_input_and_files_and_gives_files(fusion):
    code = "import numpy, main\nprint(input(), main.X)\nopen('text', 'w').write('é')"
    files = {"main.py": encoded(b"X = 7"), "in/bytes": encoded(b"\xff"), "ignored": None}
    reply = fusion(
        "python", code, stdin="hi", files=files, fetch_files=["text", "in/bytes", "absent"], unknown=1
    ).json()
    assert reply["run_result"].pop("execution_time") >= 0 and "absent" in reply.pop("message")
    assert reply == {
        "status": "Success",
        "compile_result": None,
        "run_result": {"status": "Finished", "return_code": 0, "stdout": "hi 7\n", "stderr": ""},
        "executor_pod_name": None,
        "files": {"text": encoded("é".encode()), "in/bytes": encoded(b"\xff")},
    }


@pytest.mark.parametrize(
    ("code", "options", "status", "return_code", "message"),
    [
        ("assert 0", {}, "Finished", 1, ""),
        ("import os\nos.abort()", {}, "Finished", -6, ""),
        ("while True: pass", {"run_timeout": 0.1}, "TimeLimitExceeded", None, ""),
        ("b'x' * (200 << 20)", {"memory_limit_MB": 32}, "Finished", -9, "the memory limit was exceeded"),
        ("print('x' * 1_100_000)", {}, "Finished", -9, "the stdout limit was exceeded"),
    ],
)
def test_sandbox_fusion_tells_failures_apart(fusion, code, options, status, return_code, message):
    reply = fusion("python", code, **options).json()
    result = reply["run_result"]
    assert (reply["status"], reply["message"]) == ("Failed", message)
    assert (result["status"], result["return_code"]) == (status, return_code)


def test_sandbox_fusion_compiles_as_its_solutions_expect(fusion):
    broken = fusion("cpp", "nonsense").json()
    assert (broken["status"], broken["compile_result"]["return_code"], broken["run_result"]) == ("Failed", 1, None)
    code = "int main() { volatile char requires[1 << 25]; requires[0] = 0; return requires[0]; }"
    assert fusion("cpp", code).json()["status"] == "Success"
    java = fusion("java", "class Main { public static void main(String[] a) { assert 1 > 2; } }").json()
    assert (java["status"], java["run_result"]["stderr"][:9]) == ("Failed", "Exception")


def test_sandbox_fusion_names_what_it_refuses(server, http, fusion):
    assert http.post(f"{server.url}/sandbox-fusion/run_code", json={}).status_code == 401
    for response, status, words in [
        (fusion("python", "", key="wrong"), 401, "key"),
        (fusion("lean", ""), 400, "lean"),
        (fusion("python", None), 400, "code"),
        (fusion("python", "", run_timeout="soon"), 400, "run_timeout"),
        (fusion("python", "", files={"a": "?"}), 400, "base64"),
        (fusion("python", "", files={"../a": ""}), 400, ".."),
        (http.post(fusion_url(server, server.key), json=[]), 400, ""),
    ]:
        reply = response.json()
        assert (response.status_code, reply["status"], words in reply["message"]) == (status, "SandboxError", True), (
            reply
        )


def test_the_key_that_the_guide_advises_can_score_and_is_told_to_retry_at_its_rate(server, fusion):
    policy = {"default": "deny", "operations": {"run_job": {"action": "allow", "rate": {"max": 1, "per_s": 3600}}}}
    key = server.call("POST", "/v1/keys", {"name": "trainer", "policy": policy}).key
    assert fusion("R", "cat(6 * 7)", key=key).json()["run_result"]["stdout"] == "42"
    refused = fusion("python", "", key=key)
    assert (refused.status_code, "rate limit" in refused.json()["message"]) == (504, True)


def test_a_crowd_gets_each_its_own_answer(server):
    def ask(number):
        body = {"language": "python", "code": "import numpy\nprint(numpy.int64(input()) * 2)", "stdin": str(number)}
        return json.loads(server.request("POST", "/sandbox-fusion/run_code", body)[1])["run_result"]["stdout"]

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(ask, range(32))) == [f"{2 * number}\n" for number in range(32)]


def test_a_busy_broker_gives_the_status_that_each_client_understands(serve, http):
    server = serve(config={"jobs": {"concurrency": 1, "queue": 0}, "sandboxes": {"pool": 0}, "kernel": {"preload": []}})
    server.call("POST", "/v1/jobs", {"language": "bash", "code": "sleep 99", "background": True})
    body = {"language": "nodejs", "code": ""}
    assert http.post(fusion_url(server, server.key), json=body).status_code == 504
    assert server.request("POST", "/dify/v1/sandbox/run", body)[0] == 503
