import hashlib
import random
import re
from collections import Counter

import jsonschema
import pytest

NDJSON = {"Accept": "application/x-ndjson"}
AWAIT_GO = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)"


def test_a_missing_key_is_challenged_and_open_pages_need_none(server):
    keyless = server.with_key(None)
    with keyless.open("GET", "/v1/sandboxes") as response:
        assert (response.status, response.getheader("WWW-Authenticate")) == (401, "Bearer")
    for path in ("/", "/healthz", "/readyz", "/metrics", "/openapi.json"):
        assert keyless.request("GET", path)[0] == keyless.request("HEAD", path)[0] == 200


def test_an_unknown_route_is_404_and_a_wrong_method_is_405(server, sandbox):
    assert server.refusal("GET", "/v1/sandbox").status == 404
    assert server.refusal("POST", "/v1/sandboxes//run", {}).status == 404
    for method, path, allowed in [("GET", f"{sandbox.path}/run", "POST"), ("POST", "/healthz", "GET")]:
        with server.open(method, path) as response:
            assert (response.status, response.getheader("Allow")) == (405, allowed)


@pytest.mark.parametrize(
    "body, cause",
    [
        (b'{"code": ', "invalid JSON"),
        (b"[1]", "object"),
        (b"", "code"),
        (b'{"code": 5}', "code"),
        (b'{"code": "1", "timeout": 5}', "timeout_s"),
        (b'{"code": "1", "sandbox_id": "other"}', "twice"),
        (b'{"code": ' + b"[" * 100_000, "depth"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_body_is_400_with_its_cause(server, body, cause):
    refusal = server.refusal("POST", "/v1/sandboxes/default/run", body)
    assert refusal.status == 400 and cause in refusal.message


def test_json_as_editors_and_curl_send_it_is_taken(server, sandbox):
    body = '\ufeff{\r\n"code": "\'données\'"\r\n}\r\n'.encode()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert server.call("POST", f"{sandbox.path}/run", body, form).text == "'données'"


def test_query_parameters_are_typed_and_checked(server, sandbox):
    assert len(server.call("GET", "/v1/sandboxes?limit=1").sandboxes) == 1
    assert "limit" in server.refusal("GET", "/v1/sandboxes?limit=many").message
    assert "limit" in server.refusal("GET", "/v1/sandboxes?limt=1").message


def test_a_forks_body_names_the_copy_and_its_route_the_original(sandbox):
    sandbox.run("x = 7")
    assert sandbox.post("contexts/python/fork", context_id="copy").context_id == "copy"
    assert sandbox.run("x", context_id="copy").text == "7"


@pytest.mark.parametrize("name", ["a b+c.txt", "deep/er/100%.csv", "数据?#.txt", "run"])
def test_any_file_name_survives_the_url(sandbox, name):
    sandbox.put(name, b"content")
    assert sandbox.run(f"open({name!r}).read()").text == "'content'"
    assert sandbox.get(name) == (200, b"content")


@pytest.mark.parametrize("size", [0, 1, 65536, 65537, 20 << 20])
def test_bytes_go_up_and_come_down_unchanged(server, sandbox, size):
    data = random.Random(size).randbytes(size)
    sandbox.put("whole", data)
    sandbox.put("chunked", (data[at : at + 99_999] for at in range(0, size, 99_999)))
    for name in ("whole", "chunked"):
        with server.open("GET", f"{sandbox.path}/files/{name}") as response:
            assert response.getheader("Content-Length") == str(size)
            assert hashlib.sha256(response.read()).digest() == hashlib.sha256(data).digest()


def test_an_upload_past_the_disk_limit_is_refused_in_its_middle(server):
    with server.sandbox(limits={"disk_mb": 8}) as sandbox:
        refusal = server.refusal("PUT", f"{sandbox.path}/files/big", (bytes(1 << 20) for _ in range(40)))
        assert refusal.status in (413, 507)
        assert sandbox.get("big")[0] == 404


def test_a_stream_gives_output_while_the_code_runs_and_then_the_usual_reply(sandbox):
    code = f"print('early', end='', flush=True)\n{AWAIT_GO}\nimport sys; sys.stderr.write('late'); 3"
    with sandbox.stream(code=code) as events:
        assert next(events) == {"type": "stdout", "text": "early"}
        sandbox.put("go", b"")
        rest = [event for event in events if event.type != "keepalive"]
    assert [event.type for event in rest] == ["stderr", "result", "done"]
    assert (rest[-1].stdout, rest[-1].stderr, rest[-1].text) == ("early", "late", "3")


def test_a_refusal_keeps_its_status_when_a_stream_was_asked_for(server, sandbox):
    assert server.refusal("POST", f"{sandbox.path}/run", {}, NDJSON).status == 400
    sandbox.start(code=f"print('busy')\n{AWAIT_GO}")
    assert server.refusal("POST", f"{sandbox.path}/run", {"code": "1", "timeout_s": 0.2}, NDJSON).code == "context_busy"


def test_hanging_up_interrupts_a_run(sandbox):
    with sandbox.stream(code="import time; kept = 1; print('go'); time.sleep(3600)", timeout_s=3600) as events:
        next(events)
    assert sandbox.run("kept").text == "1"


def test_an_idempotency_key_survives_a_hang_up_and_runs_the_code_once(server, sandbox):
    sandbox.run("runs = 0")
    body, key = {"code": f"runs += 1; print('go')\n{AWAIT_GO}\nruns"}, {"Idempotency-Key": "once"}
    with sandbox.stream(headers=key, **body) as events:
        next(events)
    sandbox.put("go", b"")
    assert server.call("POST", f"{sandbox.path}/run", body, key).text == "1"
    with sandbox.stream(headers=key, **body) as events:
        assert list(events)[-1].text == "1"
    assert sandbox.run("runs").text == "1"
    assert server.refusal("POST", f"{sandbox.path}/run", body, {"Idempotency-Key": "k" * 256}).status == 400


def test_the_public_key_is_sent_as_pem_text(server):
    assert server.request("GET", "/v1/audit/public-key")[1].startswith(b"-----BEGIN PUBLIC KEY-----\n")


def test_metrics_are_prometheus_text(server, sandbox):
    with server.open("GET", "/metrics") as response:
        assert response.getheader("Content-Type").startswith("text/plain; version=0.0.4")
        assert b"# TYPE cellblock_" in response.read()


def test_each_refusal_is_counted_once_whoever_makes_it(server):
    def counts():
        text = server.request("GET", "/metrics")[1].decode()
        return Counter({code: int(count) for code, count in re.findall(r'refusals\w*{code="(\w+)"} (\d+)', text)})

    before = counts()
    refusals = [
        server.with_key("wrong").refusal("GET", "/v1/sandboxes"),
        server.refusal("POST", "/v1/sandboxes", b"{"),
        server.refusal("GET", "/v1/sandboxes/absent"),
    ]
    assert counts() - before == Counter(refusal.code for refusal in refusals)


def test_a_large_reply_arrives_whole_with_or_without_a_stream(server, sandbox):
    code = "display({'text/html': 'é&' * 400_000}, raw=True)"
    with sandbox.stream(code=code) as events:
        assert list(events)[-1].results == sandbox.run(code).results
    assert sandbox.run(code).results[0]["html"] == "é&" * 400_000
    with server.open("POST", f"{sandbox.path}/run", {"code": code}) as abandoned:
        assert abandoned.status == 200


def operations(document):
    return [(path, method, row) for path, rows in document["paths"].items() for method, row in rows.items()]


def test_every_operation_in_the_openapi_document_is_whole_and_routed(server):
    rows = operations(server.call("GET", "/openapi.json"))
    assert len({row["operationId"] for _, _, row in rows}) == len(rows) > 30
    for path, method, row in rows:
        in_path = {parameter["name"] for parameter in row.get("parameters", []) if parameter["in"] == "path"}
        assert in_path == set(re.findall(r"{(\w+)}", path)), path
        assert row["summary"], path
        status, _ = server.with_key(None).request(method.upper(), re.sub(r"{\w+}", "1", path))
        assert status == (200 if row.get("security") == [] else 401), path


def test_openapi_schemas_agree_with_real_requests_and_replies(server, sandbox):
    rows = {row["operationId"]: row for _, _, row in operations(server.call("GET", "/openapi.json"))}
    for name, route, body in [
        ("run_code", "run", {"code": "1 / 0", "env": {"A": "b"}}),
        ("exec_command", "exec", {"command": "kill -9 $$", "timeout_s": 60}),
        ("fork_context", "contexts/python/fork", {"context_id": "copy"}),
    ]:
        request = rows[name]["requestBody"]["content"]["application/json"]["schema"]
        jsonschema.validate(body, request)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(body | {"unknown": 1}, request)
        # The harness holds the reply to its schema.
        server.call("POST", f"{sandbox.path}/{route}", body)


@pytest.mark.parametrize("method, route", [("PUT", "files/wrapped"), ("POST", "run")])
@pytest.mark.parametrize(
    "header, value, cause",
    [
        ("Content-Type", "multipart/form-data; boundary=x", "multipart"),
        ("Content-Encoding", "gzip", "Content-Encoding"),
    ],
)
def test_a_wrapped_body_is_refused_by_name_and_not_stored(server, sandbox, method, route, header, value, cause):
    wrapped = b"--x\r\n\r\ncontent\r\n--x--\r\n"
    response = server.request(method, f"{sandbox.path}/{route}", wrapped, {header: value})
    assert response[0] == 400 and cause in str(response[1:])
    assert sandbox.get("wrapped")[0] == 404
