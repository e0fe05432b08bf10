"""A small REST client."""

import base64
import contextlib
import copy
import http.client
import json
import struct
from urllib.parse import quote, urlsplit


class Reply(dict):
    """A JSON object whose keys are attributes too, with short forms for a run's reply."""

    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no {name} in {self}") from None

    @property
    def images(self):
        return [base64.b64decode(result["png"]) for result in self["results"] if result.get("png")]

    @property
    def text(self):
        if "results" not in self:
            return self["text"]
        return next((result.get("text") for result in self["results"] if result.get("is_main_result")), None)

    @property
    def error_name(self):
        return self["error"] and self["error"]["name"]


class Server:
    """`process`, `state_dir` and `log_path` are set when the test started it."""

    process = state_dir = log_path = None
    # conftest.py sets it, and then every REST reply is checked.
    contract = None

    def __init__(self, url, key):
        self.url, self.key = url, key
        self.address = (urlsplit(url).hostname, urlsplit(url).port)

    def with_key(self, key):
        other = copy.copy(self)
        other.key = key
        return other

    def connect(self):
        connection = self.contract.connection if self.contract else http.client.HTTPConnection
        return connection(*self.address, timeout=150)

    def log(self):
        return self.log_path.read_text(errors="replace")

    @contextlib.contextmanager
    def open(self, method, path, body=None, headers=None):
        """Yields the unread response. A dict is sent as JSON; leaving the block hangs up."""
        sent = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        if isinstance(body, dict):
            body, sent["Content-Type"] = json.dumps(body).encode(), "application/json"
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, body, sent | (headers or {}))
            with contextlib.closing(connection.getresponse()) as response:
                yield response

    def request(self, method, path, body=None, headers=None):
        """Returns (status, bytes)."""
        with self.open(method, path, body, headers) as response:
            return response.status, response.read()

    def call(self, method, path, body=None, headers=None):
        """Returns the JSON of a request that must succeed."""
        status, data = self.request(method, path, body, headers)
        assert status < 300, f"{method} {path}: {status} {data[:500]!r}"
        return Reply(json.loads(data)) if data else None

    def refusal(self, method, path, body=None, headers=None):
        """Returns {status, code, message} of a request that must be refused."""
        status, data = self.request(method, path, body, headers)
        assert status >= 400, f"{method} {path}: {status} {data[:500]!r}"
        return Reply(json.loads(data)["error"], status=status)

    def create(self, **options):
        description = self.call("POST", "/v1/sandboxes", options)
        return Sandbox(self, description.sandbox_id, description)

    @contextlib.contextmanager
    def sandbox(self, **options):
        sandbox = self.create(**options)
        try:
            yield sandbox
        finally:
            with contextlib.suppress(OSError):
                self.request("DELETE", sandbox.path)


class Sandbox:
    def __init__(self, server, sandbox_id, description=None):
        self.server, self.id, self.description = server, sandbox_id, description
        self.path = f"/v1/sandboxes/{sandbox_id}"

    def post(self, route, **body):
        return self.server.call("POST", f"{self.path}/{route}", body)

    def run(self, code, timeout_s=90, **options):
        return self.post("run", code=code, timeout_s=timeout_s, **options)

    def exec(self, command, timeout_s=90, **options):
        return self.post("exec", command=command, timeout_s=timeout_s, **options)

    def put(self, name, data):
        return self.server.call("PUT", f"{self.path}/files/{quote(name)}", data)

    def get(self, name):
        """Returns (status, bytes)."""
        return self.server.request("GET", f"{self.path}/files/{quote(name)}")

    @contextlib.contextmanager
    def stream(self, route="run", headers=None, **body):
        """Yields an iterator over the call's NDJSON events."""
        sent = {"Accept": "application/x-ndjson"} | (headers or {})
        with self.server.open("POST", f"{self.path}/{route}", body, sent) as response:
            assert response.status == 200, response.read()
            yield (Reply(json.loads(line)) for line in response)

    def start(self, route="run", **body):
        """Starts a task that prints something, and returns its path once it has."""
        path = f"{self.path}/tasks/{self.post(route, background=True, **body).task_id}"
        first = self.server.call("GET", f"{path}?wait_s=90")
        assert first.stdout or first.stderr, first
        return path

    def finish(self, task_path):
        """Waits for a task to end, and returns its result."""
        task = self.server.call("GET", f"{task_path}?wait_s=120&wait_for=end")
        assert task.result, task
        return Reply(task.result)


def png_size(data):
    assert data[:8] == b"\x89PNG\r\n\x1a\n", "not a PNG"
    return struct.unpack(">II", data[16:24])
