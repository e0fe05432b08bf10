"""The guide's nginx configuration, as it is printed but for its addresses and files."""

import contextlib
import hashlib
import http.client
import json
import os
import re
import socket
import ssl
import subprocess

import pytest
import websocket
from api.ports.test_ports import Port, start_app

import harness

GUIDE = (harness.ROOT / "docs/guides/ports.md").read_text()
AROUND = """daemon off; master_process off; pid nginx.pid; events {}
http { access_log access.log; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; scgi_temp_path .;
uwsgi_temp_path .; %s }"""


class ProxiedPort(Port):
    """nginx listens on a Unix socket, which cannot be taken by another test as a free port can."""

    def dial(self):
        plain = socket.socket(socket.AF_UNIX)
        plain.settimeout(90)
        with plain:
            plain.connect(str(self.folder / "nginx.sock"))
            context = ssl.create_default_context(cafile=self.folder / "example-apps.net.pem")
            return context.wrap_socket(plain, server_hostname=self.host)

    def connect(self):
        connection = http.client.HTTPConnection(self.host)
        connection.sock = self.dial()
        return connection


def block(language):
    (found,) = re.findall(rf"^```{language}\b.*\n((?s:.*?))^```", GUIDE, re.MULTILINE)
    return found


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    command = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test
        -addext subjectAltName=DNS:*.example-apps.net -keyout example-apps.net.key -out example-apps.net.pem"""
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    config = json.loads(block("json")) | {"sandboxes": {"pool": 0}, "kernel": {"template": False}}
    with harness.start_server(config=config) as server, server.sandbox() as sandbox:
        site = block("nginx")
        for printed, own in [
            ("listen 443", f"listen unix:{folder}/nginx.sock"),
            ("/etc/ssl", str(folder)),
            ("http://127.0.0.1:8787", server.url),
        ]:
            assert printed in site
            site = site.replace(printed, own)
        (folder / "nginx.conf").write_text(AROUND % site)
        start_app(sandbox)
        port = ProxiedPort(server, sandbox.post("ports", port=8000))
        port.folder = folder
        program = harness.unpacked("nginx") / "usr/sbin/nginx"
        with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
            try:
                harness.wait_until(lambda: (folder / "nginx.pid").exists() or nginx.poll() is not None)
                yield port
            finally:
                nginx.terminate()


def test_a_link_becomes_a_secure_cookie_and_stays_out_of_the_access_log(port):
    token = port.exposed.token
    assert port.refusal(headers={}) == (401, "unauthenticated")
    answer = port.fetch(f"/?cellblock_token={token}", headers={"Accept": "text/html"})
    assert (answer.status, answer.headers["Location"]) == (303, f"https://{port.host}/")
    cookie = answer.headers["Set-Cookie"]
    assert cookie.startswith("__Host-") and cookie.endswith("; Secure")
    seen = port.seen("/v1//a%2Fb?x=%", "POST", headers={"Cookie": cookie.split(";")[0], "Origin": port.exposed.url})
    assert (seen.path, seen.headers["Host"]) == ("/v1//a%2Fb?x=%", port.host)
    assert token not in (port.folder / "access.log").read_text()
    assert seen.headers["X-Forwarded-Proto"] == "https"


def test_uploads_streams_long_headers_and_websockets_pass(port):
    data = os.urandom(3 << 20)
    for body in data, iter([data]):
        assert port.seen("/", "PUT", body).sha256 == hashlib.sha256(data).hexdigest()
    with port.open("/events") as response:
        assert response.readline() == b"first\n"
        port.fetch("/release")
        assert response.read() == b"last\n"
    url = f"wss://{port.host}/socket"
    with contextlib.closing(websocket.create_connection(url, socket=port.dial(), header=port.token)) as opened:
        opened.send_binary(data)
        assert (opened.recv(), opened.recv()) == ("hello", data)
    assert port.fetch("/long-head").status == 200
