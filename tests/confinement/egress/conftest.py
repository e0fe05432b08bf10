"""Servers on loopback that stand in for a package index, a git host, an API and a site that no rule allows."""

import contextlib
import hashlib
import http.server
import io
import json
import shutil
import socket
import ssl
import subprocess
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

import harness


class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, request, address, site):
        site.connections += 1
        super().__init__(request, address, site, directory=site.folder)

    def log_message(self, *_):
        pass

    def answer(self, body, headers=()):
        self.send_response(200)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def serve_git(self, body):
        path, _, query = self.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": self.server.folder,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=body, env=variables)
        head, _, content = output.partition(b"\r\n\r\n")
        self.answer(content, [line.split(": ", 1) for line in head.decode().splitlines()])

    def reply(self, status, *headers):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", 0)]:
            self.send_header(name, value)
        self.end_headers()

    def parse_request(self):
        if not super().parse_request():
            return False
        self.server.seen.append(self.headers)
        if self.server.wanted and self.headers["Authorization"] not in self.server.wanted:
            self.reply(401, ("WWW-Authenticate", 'Basic realm="test"'), ("Connection", "close"))
            return False
        return True

    def read_body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_GET(self):
        if self.path.startswith("/go?"):
            self.reply(302, ("Location", self.path.removeprefix("/go?")))
        else:
            self.serve_git(b"") if ".git/" in self.path else super().do_GET()

    def do_POST(self):
        body = self.read_body()
        if ".git/" in self.path:
            self.serve_git(body)
        elif self.path == "/digest":
            self.answer(hashlib.sha256(body).hexdigest().encode())
        else:
            self.answer(
                json.dumps({"sha256": hashlib.sha256(body).hexdigest(), "headers": dict(self.headers)}).encode()
            )


class Site(http.server.ThreadingHTTPServer):
    request_queue_size = 64
    connections = 0
    wanted = ()  # If set, the Authorization headers that it accepts.

    def handle_error(self, *_):
        """Several tests hang up on purpose."""


@contextlib.contextmanager
def running_site(folder, tls=None):
    with Site(("127.0.0.1", 0), Handler) as site:
        if tls:
            site.socket = tls.wrap_socket(site.socket, server_side=True, do_handshake_on_connect=False)
        site.seen = []
        site.folder, site.port = str(folder), site.server_address[1]
        site.entry = f"localhost:{site.port}" if tls else f"127.0.0.1:{site.port}"
        site.url = f"{'https' if tls else 'http'}://{site.entry}"
        threading.Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
        yield site
        site.shutdown()


def add_wheel(folder, name):
    info = f"{name}-1.0.dist-info"
    files = {
        f"{name}.py": f"def main():\n    print('hello from {name}')\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    (folder / "simple" / name).mkdir(parents=True)
    with zipfile.ZipFile(folder / "simple" / name / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


def add_npm_package(folder, name, url):
    manifest = {"name": name, "version": "1.0.0", "main": "index.js", "bin": {name: "index.js"}}
    files = {"package.json": json.dumps(manifest), "index.js": f"#!/usr/bin/env node\nconsole.log('hello from {name}')"}
    (folder / "npm").mkdir()
    with tarfile.open(folder / "npm" / f"{name}.tgz", "w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    version = manifest | {"dist": {"tarball": f"{url}/npm/{name}.tgz"}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    (folder / "npm" / name).write_text(json.dumps(listing))


def add_repository(folder):
    script = """git init -q work && echo 'hello from git' > work/README && git -C work add README &&
        git -C work -c user.name=test -c user.email=test@example.org commit -qm first &&
        git clone -q --bare work project.git"""
    subprocess.run(script, shell=True, cwd=folder, check=True)


@pytest.fixture(scope="session")
def content(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "hello").write_text("hello")
    (folder / "large").write_bytes(bytes(range(256)) * (24 << 12))
    for name in ("alpha", "beta", "gamma"):
        add_wheel(folder, name)
    add_repository(folder)
    return folder


@pytest.fixture(scope="session")
def site(content):
    with running_site(content) as running:
        add_npm_package(content, "delta", running.url)
        yield running


@contextlib.contextmanager
def running_tls_site(content, folder, name="localhost"):
    command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={folder.name}
        -addext subjectAltName=DNS:{name} -keyout key.pem -out certificate.pem"""
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "certificate.pem", folder / "key.pem")
    with running_site(content, tls) as running:
        running.certificate = (folder / "certificate.pem").read_bytes()
        yield running


@pytest.fixture(scope="session")
def new_tls_site(content, tmp_path_factory):
    """Each has a self-signed certificate of its own, for `name`."""
    with contextlib.ExitStack() as stack:
        yield lambda *name: stack.enter_context(running_tls_site(content, tmp_path_factory.mktemp("tls"), *name))


@pytest.fixture(scope="session")
def tls_site(new_tls_site):
    return new_tls_site()


@pytest.fixture
def unlisted_site(content):
    with running_site(content) as running:
        yield running


@pytest.fixture(scope="session")
def closed_port():
    """Bound, so that nobody else takes it, but not listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def node_mounts():
    """The tests' Node may lie outside /usr, where a sandbox would not see it."""
    prefix = Path(shutil.which("node") or "/usr/bin/node").resolve().parents[1]
    return [] if prefix.is_relative_to("/usr") else [{"host": str(prefix), "inside": "/opt/node"}]


@pytest.fixture(scope="session")
def server(site, tls_site, closed_port):
    indexes = {"PIP_INDEX_URL": f"{site.url}/simple", "NPM_CONFIG_REGISTRY": f"{site.url}/npm/"}
    profiles = {
        "online": {"network": {"allow": [site.entry, tls_site.entry, f"127.0.0.1:{closed_port}"]}, "env": indexes},
        "node": {"network": {"allow": [site.entry]}, "env": indexes, "mounts": node_mounts()},
        "public": {"network": {"allow": ["*:*"]}},
        "capped": {"network": {"allow": [site.entry], "max_connections": 2, "max_transfer_mb": 1}},
    }
    with harness.start_server(config={"profiles": profiles}) as running:
        yield running
