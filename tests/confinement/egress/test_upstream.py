"""A company's proxy, played by a server on loopback. It knows only the names that a test gives it."""

import base64
import contextlib
import json
import select
import socket
import socketserver
import threading

import pytest

import harness

CREDENTIALS = "Proxy-Authorization: Basic " + base64.b64encode(b"ann:p@ss").decode()


class Upstream(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
        self.server.heads.append(head)
        method, target, rest = head.split(" ", 2)
        authority, _, path = target.removeprefix("http://").partition("/")
        if CREDENTIALS not in head or authority not in self.server.ports:
            self.wfile.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % (403 if CREDENTIALS in head else 407))
            return
        with socket.create_connection(("127.0.0.1", self.server.ports[authority])) as onward:
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.0 200 OK\r\nVia: mock\r\n\r\n")
            else:
                onward.sendall(f"{method} /{path} {rest}\r\n".encode())
            other = {onward: self.request, self.request: onward}
            with contextlib.suppress(OSError):
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)


@pytest.fixture(scope="module")
def api(new_tls_site):
    return new_tls_site("api.test")


@pytest.fixture(scope="module")
def upstream(site, api):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Upstream) as server:
        server.daemon_threads, server.heads = True, []
        server.ports = {"plain.test": site.port, "api.test:443": api.port}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def broker(upstream, api, site, tmp_path_factory):
    roots = tmp_path_factory.mktemp("roots") / "company.pem"
    roots.write_bytes(b"\xef\xbb\xbf" + api.certificate.replace(b"\n", b"\r\n"))
    egress = {"proxy": f"http://ann:p%40ss@localhost:{upstream.server_address[1]}/", "ca_file": str(roots)}
    profiles = {"standard": {"network": {"allow": ["plain.test", "api.test", "banned.test", site.entry]}}}
    config = {"egress": egress, "profiles": profiles, "sandboxes": {"pool": 1}, "kernel": {"preload": []}}
    with harness.start_server(config=config) as running:
        yield running


def test_http_and_tls_go_through_it_by_name_and_loopback_does_not(broker, upstream, site):
    upstream.heads.clear()
    with broker.sandbox() as sandbox:
        done = sandbox.exec(f"curl -sS http://plain.test/hello https://api.test/hello {site.url}/hello; env")
    assert done.stdout.startswith("hello" * 3) and "ann" not in done.stdout, done
    assert [head.split(" HTTP")[0] for head in upstream.heads] == [
        "GET http://plain.test/hello",
        "CONNECT api.test:443",
    ]


def test_the_rules_still_hold_and_its_refusals_are_explained(broker, upstream):
    upstream.heads.clear()
    with broker.sandbox() as sandbox:
        assert "do not allow unlisted.test" in sandbox.exec("curl https://unlisted.test").notices[0]
        assert "upstream proxy answered 403" in sandbox.exec("curl https://banned.test").notices[0]
        two = "".join(f"GET http://{host}.test/hello HTTP/1.1\r\n\r\n" for host in ("plain", "unlisted"))
        code = f"""import socket
connection = socket.create_connection(('127.0.0.1', 3128)); connection.sendall({two.encode()!r})
connection.makefile().read().count('HTTP/1.1')"""
        assert sandbox.run(code).text == "1"
    assert len(upstream.heads) == 2 and "unlisted" not in "".join(upstream.heads)


def test_a_secret_passes_it_only_inside_tls(broker, upstream, api):
    with broker.sandbox(secrets=[{"name": "KEY", "value": "s3cret", "hosts": ["api.test", "plain.test"]}]) as sandbox:
        assert sandbox.exec('curl -H "X-Key: $KEY" https://api.test/hello').stdout == "hello"
        assert api.seen[-1]["X-Key"] == "s3cret"
        refused = sandbox.exec('curl -H "X-Key: $KEY" http://plain.test/hello')
        assert "never sent in clear" in refused.stdout and "never sent in clear" in refused.notices[0]
        assert sandbox.exec("curl http://plain.test/hello").stdout == "hello"
    assert "s3cret" not in "".join(upstream.heads)


def run_with(egress, entry, url, folder):
    (folder / "config.json").write_text(json.dumps({"egress": egress}))
    code = f"import urllib.request; urllib.request.urlopen('{url}')"
    return harness.cellblock("run", "--config", folder / "config.json", "--allow-host", entry, "-c", code, cwd=folder)


def test_a_wrong_password_and_a_dead_proxy_are_named(upstream, closed_port, tmp_path):
    for port, said in [
        (upstream.server_address[1], "check the credentials"),
        (closed_port, "proxy could not be reached"),
    ]:
        done = run_with({"proxy": f"http://ann:wrong@127.0.0.1:{port}"}, "api.test", "https://api.test", tmp_path)
        assert said in done.stderr and "wrong" not in done.stderr, done.stderr


def test_a_name_that_only_a_star_allows_must_be_public_here_too(upstream, tmp_path):
    upstream.heads.clear()
    egress = {"proxy": f"http://127.0.0.1:{upstream.server_address[1]}", "no_proxy": []}
    assert "private address" in run_with(egress, "*:*", "https://2130706433:1", tmp_path).stderr
    assert upstream.heads == []


@pytest.mark.parametrize(
    "egress, said",
    [
        ({"proxy": "socks5://ann:hunter2@127.0.0.1:1"}, "must be http://"),
        ({"proxy": "http://ann:hunter2@127.0.0.1"}, "HOST:PORT"),
        ({"ca_file": "missing.pem"}, "No such file"),
        ({"ca_file": "config.json"}, "not a file of PEM"),
    ],
)
def test_a_bad_setting_is_refused_at_the_start(egress, said, tmp_path):
    done = run_with(egress, "localhost:1", "", tmp_path)
    assert done.returncode != 0 and said in done.stderr and "hunter2" not in done.stderr, done.stderr
