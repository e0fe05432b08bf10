import json
import signal
import socket

import pytest

import harness

RUN = "/v1/sandboxes/default/run"


def test_a_connection_serves_many_requests_and_refusals(server, connect):
    wire = connect(server)
    for _ in range(3):
        wire.send_head("GET", "/healthz")
        assert json.load(wire.response()) == {"status": "ok"}
        wire.send_json("/v1/nowhere", {"code": "1"})
        assert json.load(wire.response())["error"]["code"] == "not_found"
        wire.send_json(RUN, {"code": "6 * 7"})
        assert json.load(wire.response())["results"][0]["text"] == "42"


def test_a_whole_url_is_a_target_and_its_host_wins_over_the_header(server):
    for origin in (server.url, "HTTPS://localhost"):
        status, body = server.request("GET", f"{origin}/v1/sandboxes?limit=0", headers={"Host": "elsewhere.test"})
        assert status == 400 and "limit" in json.loads(body)["error"]["message"]
    assert server.call("GET", f"{server.url}/healthz").status == "ok"
    status, body = server.request("POST", "http://elsewhere.test/mcp", {}, {"Host": "localhost"})
    assert status == 403 and b"elsewhere.test" in body
    for url in ("http:///healthz", "http://me@localhost/healthz", "ftp://localhost/healthz"):
        assert server.refusal("GET", url, headers={"Host": "localhost"}).status == 400


def test_pipelined_requests_are_answered_in_order(server, connect):
    wire = connect(server)
    wire.send_json(RUN, {"code": "'first' * 2"})
    wire.send_head("GET", "/healthz", "Connection: close")
    received = wire.read_to_end()
    assert received.index(b"firstfirst") < received.index(b'"ok"')


def test_a_chunked_body_is_read_whole(server):
    body = json.dumps({"code": f"len('{'é' * 100_000}')"}, ensure_ascii=False).encode()
    chunks = (body[at : at + 777] for at in range(0, len(body), 777))
    assert server.call("POST", RUN, chunks).text == "100000"


def test_an_oversized_body_is_refused_before_it_is_sent(server, connect):
    wire = connect(server)
    wire.send_head("POST", RUN, "Content-Length: 99999999999")
    response = wire.response()
    assert response.status == 413
    assert "8388608" in json.load(response)["error"]["message"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_an_oversized_body_anyway_still_reads_the_refusal(server, chunked):
    body = (b" " * (1 << 20) for _ in range(24)) if chunked else b" " * (24 << 20)
    assert server.refusal("POST", RUN, body).status == 413


def test_continue_is_sent_only_once_the_checks_have_passed(server, sandbox, connect):
    expecting = ("Content-Length: 5", "Expect: 100-continue")
    for path, key, status in [(sandbox.path, False, b"401"), ("/v1/sandboxes/absent", True, b"404")]:
        refused = connect(server)
        refused.send_head("PUT", f"{path}/files/a", *expecting, key=key)
        assert refused.read_to_end().startswith(b"HTTP/1.1 " + status)

    wire = connect(server)
    wire.send_head("PUT", f"{sandbox.path}/files/a", *expecting)
    assert wire.socket.recv(100).startswith(b"HTTP/1.1 100")
    wire.socket.sendall(b"hello")
    assert json.load(wire.response())["size"] == 5


@pytest.mark.parametrize(
    "headers",
    [
        ("Content-Length: 2", "Transfer-Encoding: chunked"),
        ("Content-Length: 2", "Content-Length: 20"),
        ("Transfer-Encoding: gzip",),
        ("Content-Length: -2",),
    ],
)
def test_a_body_of_doubtful_length_is_refused_and_ends_the_connection(server, connect, headers):
    wire = connect(server)
    wire.send_head("POST", "/v1/sandboxes", *headers)
    wire.socket.sendall(b"{}")
    assert wire.read_to_end().startswith((b"HTTP/1.1 400", b"HTTP/1.1 501"))


@pytest.mark.parametrize(
    "target, cause", [("/v1/%zz", "escape"), ("/v1/a%00b", "NUL"), ("/v1/%ff", "UTF-8"), ("/healthz?a=%c3", "query")]
)
def test_a_broken_url_is_refused_with_its_cause(server, target, cause):
    refusal = server.refusal("GET", target)
    assert refusal.status == 400 and cause in refusal.message


def test_rubbish_and_endless_headers_harm_only_their_connection(server, connect):
    for rubbish in [b"\x16\x03\x01\x02\x00\x01\r\n\r\n", b"GET / HTTP/1.1\r\nX: " + b"x" * 70_000, b"GET\r\n\r\n"]:
        wire = connect(server)
        wire.socket.sendall(rubbish)
        assert b" 200 " not in wire.read_to_end()
    assert server.request("GET", "/healthz")[0] == 200


@pytest.mark.parametrize(
    "name, form",
    [("Authorization", "bearer {}"), ("Authorization", "token {}"), ("Authorization", "{}"), ("x-api-key", "{}")],
)
def test_the_key_is_taken_in_each_usual_form(server, name, form):
    keyless = server.with_key(None)
    assert keyless.request("GET", "/v1/sandboxes", headers={name: form.format(server.key)})[0] == 200
    assert keyless.request("GET", "/v1/sandboxes", headers={name: form.format(server.key + "0")})[0] == 401


def test_a_request_id_is_kept_if_plain_and_reaches_the_log_without_the_query(server):
    with server.open("GET", "/v1/nowhere?token=hunter2", headers={"X-Request-Id": "trace-77"}) as response:
        assert response.getheader("X-Request-Id") == "trace-77"
    harness.wait_until(lambda: "trace-77" in server.log())
    assert "hunter2" not in server.log()
    with server.open("GET", "/healthz", headers={"X-Request-Id": 'a b="c"'}) as response:
        assert response.getheader("X-Request-Id").isalnum()


@pytest.mark.parametrize(
    "origin, status",
    [("http://localhost:3000", 200), ("https://page.example", 403), ("http://localhost.example", 403), ("null", 403)],
)
def test_foreign_web_pages_are_refused(server, origin, status):
    assert server.request("GET", "/v1/sandboxes", headers={"Origin": origin})[0] == status


def test_a_page_whose_name_resolves_to_the_server_is_still_foreign(server):
    rebound = {"Origin": "http://page.example:8787", "Host": "page.example:8787"}
    assert server.refusal("GET", "/metrics", headers=rebound).code == "origin_not_allowed"


def test_a_listed_origin_gets_cors_headers_and_a_listed_host_reaches_mcp(serve):
    server = serve(config={"http": {"allowed_origins": ["https://app.example"], "allowed_hosts": ["cells.example"]}})
    preflight = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    with server.with_key(None).open("OPTIONS", "/v1/sandboxes", headers=preflight) as response:
        assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (204, "https://app.example")
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert server.request("POST", "/mcp", ping, {"Host": "cells.example:443"})[0] == 200
    assert server.request("POST", "/mcp", ping, {"Host": "other.example"})[0] == 403


def test_the_limits_on_json_are_settings(serve):
    server = serve(config={"http": {"max_json_depth": 8, "max_json_bytes": 2000}})
    assert "depth limit of 8" in server.refusal("POST", RUN, b"[" * 9 + b"]" * 9).message
    assert "2000 bytes" in server.refusal("POST", RUN, b" " * 2001).message


def test_a_half_closed_client_gets_a_reply_that_is_ready(server, connect):
    wire = connect(server)
    wire.send_head("GET", "/healthz")
    wire.socket.shutdown(socket.SHUT_WR)
    assert b'"ok"' in wire.read_to_end()


def test_sigterm_fails_readiness_and_lets_a_running_call_answer(serve, connect):
    server = serve()
    sandbox = server.create()
    idle, unfinished = connect(server), connect(server)
    unfinished.send_head("POST", RUN, "Content-Length: 100")
    waiting = "import os, time; print('go')\nwhile not os.path.exists('release'): time.sleep(0.01)\n'x' * 900_000"
    with sandbox.stream(code=waiting) as events:
        next(events)
        server.process.send_signal(signal.SIGTERM)
        harness.wait_until(lambda: server.request("GET", "/readyz")[0] == 503)
        assert server.request("GET", "/healthz")[0] == 200
        sandbox.put("release", b"")
        assert len(list(events)[-1].text) == 900_002
    assert server.process.wait(60) == 0
    assert idle.read_to_end() == unfinished.read_to_end() == b""


def test_a_second_signal_stops_at_once_and_cleanly(serve):
    server = serve(config={"drain_s": 3600})
    with server.create().stream(code="import time; print('go'); time.sleep(3600)", timeout_s=3600) as events:
        next(events)
        server.process.send_signal(signal.SIGTERM)
        harness.wait_until(lambda: server.request("GET", "/readyz")[0] == 503)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
