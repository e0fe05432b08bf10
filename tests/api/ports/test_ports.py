import base64
import contextlib
import hashlib
import http.client
import json
import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import websocket

import harness

APP = Path(__file__).with_name("app.py").read_bytes()
LISTEN = "import socket; s{0} = socket.create_server(({1!r}, {0}), family=socket.{2})"


class Port:
    """Dials the broker's own address, as DNS would for the port's host."""

    def __init__(self, server, exposed):
        self.address, self.exposed, self.host = server.address, exposed, urlsplit(exposed["url"]).netloc
        self.token = {"X-Cellblock-Token": exposed.get("token")}

    def connect(self):
        return http.client.HTTPConnection(*self.address, timeout=90)

    @contextlib.contextmanager
    def open(self, path="/", method="GET", body=None, headers=None):
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, body, {"Host": self.host} | (self.token if headers is None else headers))
            with contextlib.closing(connection.getresponse()) as response:
                yield response

    def fetch(self, *arguments, **options):
        with self.open(*arguments, **options) as response:
            response.content = response.read()
            return response

    def seen(self, *arguments, **options):
        response = self.fetch(*arguments, **options)
        assert response.status == 200, response.content
        return harness.Reply(json.loads(response.content))

    def refusal(self, *arguments, **options):
        response = self.fetch(*arguments, **options)
        return response.status, json.loads(response.content)["error"]["code"]

    def socket(self, **options):
        url = "ws://{}:{}/socket".format(*self.address)
        opened = websocket.create_connection(url, host=self.host, header=self.token, timeout=90, **options)
        assert opened.recv() == "hello"
        return contextlib.closing(opened)


def expose(sandbox, port=8000, **options):
    return Port(sandbox.server, sandbox.post("ports", port=port, **options))


def start_app(sandbox, port=8000):
    sandbox.put("app.py", APP)
    return sandbox.start("exec", command=f"python3 app.py {port}")


@pytest.fixture(scope="module")
def host(server):
    with server.sandbox() as sandbox:
        sandbox.task = start_app(sandbox)
        yield sandbox


@pytest.fixture
def port(host):
    yield expose(host)
    host.server.request("DELETE", f"{host.path}/ports/8000")


def test_a_port_gets_an_origin_of_its_own_where_every_path_is_the_servers(server, host, port):
    assert port.exposed.url == f"http://8000-{host.id}.localhost:{server.address[1]}"
    assert port.exposed.link == f"{port.exposed.url}/?cellblock_token={port.exposed.token}"
    assert server.call("GET", f"{host.path}/ports").ports == [port.exposed]
    for method, path in [("GET", "/v1/sandboxes"), ("OPTIONS", "/mcp"), ("PROPFIND", "/a%FF/%?q=100%&&x=a+b")]:
        seen = port.seen(path, method, headers=port.token | {"Origin": "https://elsewhere.example"})
        assert (seen.method, seen.path, seen.headers["Host"]) == (method, path, port.host)
    assert port.seen(headers=port.token | {"Host": port.host.upper().replace(":", ".:")}).path == "/"


def test_only_this_ports_token_opens_it_and_it_opens_nothing_else(server, host, port):
    other = expose(host, 8001)
    for headers in [{}, other.token, {"Authorization": f"Bearer {server.key}"}, {"Cookie": "cellblock_token="}]:
        assert port.refusal(headers=headers) == (401, "unauthenticated")
    assert port.refusal("/?cellblock_token=", headers={}) == (401, "unauthenticated")
    assert server.with_key(port.exposed.token).refusal("GET", host.path).status == 401
    server.call("DELETE", f"{host.path}/ports/8001")
    assert other.refusal() == (401, "unauthenticated")
    assert server.refusal("DELETE", f"{host.path}/ports/8001").code == "port_not_found"
    assert "egress proxy" in server.refusal("POST", f"{host.path}/ports", {"port": 3128}).message
    stranger = server.with_key(server.call("POST", "/v1/keys", {"name": "stranger"}).key)
    assert stranger.refusal("POST", f"{host.path}/ports", {"port": 8000}).code == "sandbox_not_found"
    assert port.exposed.token not in server.log()


def test_the_server_sees_none_of_the_brokers_credentials_and_all_of_its_own(server, port):
    token = port.exposed.token
    ours = {
        "Authorization": f"Bearer {server.key}",
        "X-API-Key": server.key,
        "Cookie": f"a=1; cellblock_token={token}; b=2",
    }
    seen = port.seen(f"/p?x=1&cellblock_token={token}&y=2", headers=port.token | ours)
    assert (seen.path, seen.headers["Cookie"]) == ("/p?x=1&y=2", "a=1; b=2")
    assert token not in str(seen) and server.key not in str(seen)
    assert port.seen(headers=port.token | {"Authorization": "Bearer own"}).headers["Authorization"] == "Bearer own"
    for pair, passes in ((f"x:{server.key}", False), (f"{server.key}:", False), ("me:own", True)):
        basic = {"Authorization": "Basic " + base64.b64encode(pair.encode()).decode()}
        assert ("Authorization" in port.seen(headers=port.token | basic).headers) == passes


def test_a_link_becomes_a_cookie_that_only_the_ports_own_pages_can_use(port):
    token = port.exposed.token
    answer = port.fetch(f"//elsewhere.example/?cellblock_token={token}&a=b", headers={"Accept": "text/html"})
    assert (answer.status, answer.headers["Location"]) == (303, f"{port.exposed.url}//elsewhere.example/?a=b")
    assert answer.headers["Set-Cookie"] == f"cellblock_token={token}; Path=/; HttpOnly; SameSite=Lax"
    secure = port.fetch(f"/?cellblock_token={token}", headers={"X-Forwarded-Proto": "https"}).headers["Set-Cookie"]
    assert secure.startswith("__Host-cellblock_token=") and secure.endswith("; Secure")

    cookie = {"Cookie": f"cellblock_token=planted; cellblock_token={token}"}
    neighbour = {"Sec-Fetch-Site": "same-site"}
    for status, headers in [
        (200, {"Origin": port.exposed.url}),
        (200, {"Sec-Fetch-Site": "same-origin"}),
        (200, neighbour | {"Sec-Fetch-Dest": "document"}),
        (401, neighbour | {"Sec-Fetch-Dest": "iframe"}),
        (401, neighbour | {"Sec-Fetch-Dest": "script"}),
        (401, {"Origin": port.exposed.url.replace("8000-", "8001-")}),
        (401, {"Origin": "null"}),
    ]:
        assert port.fetch(headers=cookie | headers).status == status, headers


def test_a_server_sets_cookies_for_its_own_host_alone(port):
    headers = port.fetch("/cookies").headers
    assert headers.get_all("Set-Cookie") == ["a=1; Path=/", "b=2"] and "Clear-Site-Data" not in headers
    assert headers["Cross-Origin-Resource-Policy"] == "same-origin"


@pytest.mark.parametrize("chunked", [False, True])
def test_an_upload_arrives_whole(port, chunked):
    data = os.urandom(20 << 20)
    body = (data[at : at + 300_000] for at in range(0, len(data), 300_000)) if chunked else data
    assert port.seen("/", "PUT", body).sha256 == hashlib.sha256(data).hexdigest()


def test_a_server_that_refuses_an_upload_is_heard(port):
    answer = port.fetch("/too-large", "POST", bytes(30 << 20))
    assert (answer.status, answer.content) == (413, b"too large")


def test_a_reply_is_passed_on_as_it_comes(port):
    with port.open("/events") as response:
        assert response.readline() == b"first\n"
        port.fetch("/release")
        assert response.read() == b"last\n"


def test_a_visitor_who_does_not_read_holds_the_server_back(server, host, port):
    with port.open("/flood"):
        printed = server.call("GET", f"{host.task}?stdout_offset=6&wait_s=90").stdout
    assert int(printed.split()[1]) < 32 << 20


def test_every_way_of_framing_a_reply_passes(port):
    for path in ["/hinted", "/until-close", "/trailers", "/two-replies"]:
        answer = port.fetch(path)
        assert (answer.status, answer.content) == (200, b"ok") and not {"Link", "Set-Cookie"} & set(answer.headers)
    assert port.fetch("/unchanged").status == 304
    head = port.fetch("/", "HEAD")
    assert head.content == b"" and int(head.headers["Content-Length"]) > 100


def test_a_broken_reply_never_looks_whole(port):
    for path in ["/not-http", "/silent-close", "/huge-head", "/endless-hints", "/unasked-upgrade", "/two-lengths"]:
        assert port.refusal(path) == (502, "port_bad_reply"), path
    for path in ["/cut-sized", "/cut-chunked"]:
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            port.fetch(path)


def test_a_websocket_passes_both_ways_until_its_port_is_closed(server, host, port):
    data = os.urandom(3 << 20)
    with port.socket() as socket:
        socket.send_binary(data)
        assert socket.recv() == data
        assert server.refusal("POST", f"{host.path}/sleep", {}).code == "sandbox_busy"
        server.call("DELETE", f"{host.path}/ports/8000")
        with pytest.raises(websocket.WebSocketConnectionClosedException):
            socket.recv()


def test_a_public_port_needs_no_token_until_it_is_made_private(host, port):
    public = expose(host, public=True)
    assert public.exposed.token == port.exposed.token and "token" not in public.exposed.link
    with port.open("/events", headers={}) as response:
        assert response.readline() == b"first\n"
        expose(host)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()
    assert port.refusal(headers={}) == (401, "unauthenticated")


def test_a_port_outlasts_a_restart_and_a_request_wakes_its_sandbox(tmp_path):
    with harness.start_server(state_dir=tmp_path / "state") as first:
        sandbox = first.create()
        exposed = expose(sandbox).exposed
    with harness.start_server(state_dir=tmp_path / "state") as second:
        port = Port(second, exposed)
        assert port.refusal(headers={}) == (401, "unauthenticated")
        assert second.call("GET", sandbox.path).state == "sleeping"
        page = port.fetch(headers=port.token | {"Accept": "text/html"})
        assert page.status == 502 and b"nothing in the sandbox listens on port 8000" in page.content
        assert second.call("GET", sandbox.path).state == "running"
        fork = second.call("POST", f"{sandbox.path}/fork", {}).sandboxes[0]["sandbox_id"]
        assert second.call("GET", f"/v1/sandboxes/{fork}/ports").ports == []
        second.call("DELETE", sandbox.path)
        assert port.refusal() == (410, "sandbox_ended")


def test_an_operators_settings_hold(serve):
    settings = {"domain": "apps.example.com", "scheme": "https", "max_connections": 2, "answer_timeout_s": 3}
    sandbox = serve(config={"ports": settings | {"allow_public": False}}).create()
    start_app(sandbox)
    port, server = expose(sandbox), sandbox.server
    assert port.exposed.url == f"https://8000-{sandbox.id}.apps.example.com"
    assert server.refusal("POST", f"{sandbox.path}/ports", {"port": 80, "public": True}).status == 403
    for number in range(1, 32):
        expose(sandbox, number)
    assert server.refusal("POST", f"{sandbox.path}/ports", {"port": 32}).code == "too_many_ports"
    assert port.refusal("/never") == (504, "port_timed_out")
    with port.socket() as socket, port.socket():
        assert port.refusal() == (429, "rate_limited")
        server.call("DELETE", sandbox.path)
        with pytest.raises((websocket.WebSocketConnectionClosedException, ConnectionError)):
            socket.recv()


def test_a_new_listener_is_announced_once(sandbox):
    assert sandbox.run("1").notices == []
    first = sandbox.run(LISTEN.format(8000, "127.0.0.1", "AF_INET"))
    assert first.notice_codes == ["port_listening"] and "Port 8000" in first.notices[0]
    assert sandbox.exec("true").notices == []
    moved = sandbox.run("s8000.close()\n" + LISTEN.format(8001, "", "AF_INET"))
    assert [notice[:9] for notice in moved.notices] == ["Port 8001"]
    expose(sandbox, 8002)
    assert sandbox.run(LISTEN.format(8002, "", "AF_INET")).notices == []


@pytest.mark.parametrize("asked, status", [(None, 401), (False, 401), (True, 200)])
def test_e2b_reaches_any_port_with_its_token_or_as_public(server, asked, status):
    body = {"templateID": "base", "network": {} if asked is None else {"allowPublicTraffic": asked}}
    made = server.call("POST", "/e2b/sandboxes", body)
    start_app(harness.Sandbox(server, made.sandboxID))
    token = {"E2B-Traffic-Access-Token": made.trafficAccessToken}
    port, kernels, proxy = (
        Port(server, {"url": f"http://{n}-{made.sandboxID}.{made.domain}"}) for n in (8000, 20000, 3128)
    )
    assert port.fetch(headers={}).status == status
    assert made.trafficAccessToken not in str(port.seen(headers=token))
    assert kernels.refusal(headers={}) == (401, "unauthenticated")
    assert proxy.refusal(headers=token) == (403, "forbidden")
    server.call("DELETE", f"/v1/sandboxes/{made.sandboxID}")


def test_a_policy_against_exposing_holds_through_e2b_too(server):
    key = server.call(
        "POST", "/v1/keys", {"name": "shut", "policy": {"operations": {"expose_port": {"action": "deny"}}}}
    ).key
    tenant = server.with_key(key)
    made = tenant.call("POST", "/e2b/sandboxes", {"templateID": "base", "network": {"allowPublicTraffic": True}})
    assert tenant.refusal("POST", f"/v1/sandboxes/{made.sandboxID}/ports", {"port": 8000}).code == "policy_denied"
    port = Port(server, {"url": f"http://8000-{made.sandboxID}.{made.domain}"})
    assert port.refusal(headers={}) == (403, "policy_denied")


def test_the_command_exposes_lists_and_closes(server, host):
    def ports(*arguments):
        done = harness.cellblock(
            "ports", *arguments, env={"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    link = ports("expose", host.id, 8000).strip()
    assert Port(server, {"url": link}).seen(f"/?{urlsplit(link).query}", headers={}).path == "/"
    assert link in ports("list", host.id)
    ports("close", host.id, 8000)
    assert link not in ports("list", host.id)


def test_mcp_with_no_server_opens_a_listener_for_ports_alone(tmp_path):
    command = [harness.BINARY, "mcp", "--structured", "--state-dir", tmp_path / "state"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=harness.clean_environment(), **pipes) as mcp:

        def ask(method, **params):
            print(
                json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=mcp.stdin, flush=True
            )
            return json.loads(mcp.stdout.readline())["result"]

        ask("initialize", protocolVersion="2025-11-25")
        code = """import http.server as h, threading
threading.Thread(target=h.HTTPServer(("", 8000), h.SimpleHTTPRequestHandler).serve_forever, daemon=True).start()"""
        assert "expose_port" in ask("tools/call", name="run_code", arguments={"code": code})["content"][0]["text"]
        exposed = json.loads(ask("tools/call", name="expose_port", arguments={"port": 8000})["content"][0]["text"])
        listener = harness.Server(f"http://127.0.0.1:{urlsplit(exposed['url']).port}", None)
        assert b"Directory listing" in Port(listener, exposed).fetch().content
        assert listener.request("GET", "/healthz")[0] == 404
        mcp.stdin.close()
        assert mcp.wait() == 0
