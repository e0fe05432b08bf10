"""A cellblock server of the benchmark's own, reached over HTTP as any client would."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import secrets
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("CELLBLOCK_BIN", str(ROOT / "build/cellblock"))


def wait_until(condition: Callable[[], Any], timeout_s: float = 120) -> Any:
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not hold within {timeout_s} s")
        time.sleep(0.02)
    return value


def clean_environment(**extra: str) -> dict[str, str]:
    unwanted = ("CELLBLOCK_", "PYTHON", "JUPYTER", "XDG_CACHE", "XDG_CONFIG", "XDG_DATA")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)} | extra


class Broker:
    """One connection, kept alive. The one that `serve` gives also has the server's process and its log."""

    process: subprocess.Popen[bytes]
    log: Path

    def __init__(self, pid: int, port: int, key: str) -> None:
        self.pid, self.port, self.key = pid, port, key
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
        self._last_used = time.monotonic()

    def another_connection(self) -> Broker:
        return Broker(self.pid, self.port, self.key)

    def open(self, method: str, path: str, body: Any = None, **headers: str) -> http.client.HTTPResponse:
        if time.monotonic() - self._last_used > 20:  # The server closes idle connections.
            self._connection.close()
        headers |= {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        self._connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
        response = self._connection.getresponse()
        self._last_used = time.monotonic()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {response.read()!r}")
        return response

    def call(self, method: str, path: str, body: Any = None) -> Any:
        return json.loads(self.open(method, path, body).read() or "null")

    def create(self, **options: Any) -> Sandbox:
        return Sandbox(self, "/v1/sandboxes/" + self.call("POST", "/v1/sandboxes", options)["sandbox_id"])

    def await_gauge(self, name: str, value: int) -> None:
        wait_until(lambda: f"\ncellblock_{name} {value}\n".encode() in self.open("GET", "/metrics").read())

    def await_pool(self, size: int) -> None:
        self.await_gauge("pool_sandboxes", size)


class Sandbox:
    def __init__(self, broker: Broker, path: str) -> None:
        self.broker, self.path = broker, path

    def post(self, route: str, **body: Any) -> Any:
        return self.broker.call("POST", f"{self.path}/{route}", body)

    def run(self, code: str, **options: Any) -> str:
        """Returns the last result: its PNG in base64, or else its text."""
        reply = self.post("run", code=code, **options)
        if reply["error"]:
            raise RuntimeError(reply["error"])
        result = reply["results"][-1] if reply["results"] else {}
        return str(result.get("png") or result.get("text", ""))

    def close(self) -> None:
        self.broker.call("DELETE", self.path)


@contextlib.contextmanager
def serve(python: str, config: dict[str, Any], state: Path | None = None, binary: str = BINARY) -> Iterator[Broker]:
    with tempfile.TemporaryDirectory(prefix="cellblock-bench-") as name:
        folder, key = Path(name), secrets.token_hex(20)
        folder.chmod(0o711)
        (folder / "config.json").write_text(json.dumps(config))
        command = [binary, "serve", "--listen", "127.0.0.1:0", "--python", python]
        command += ["--state-dir", str(state or folder / "state"), "--config", f"{folder}/config.json"]
        with open(folder / "log", "w") as log:
            process = subprocess.Popen(command, env=clean_environment(CELLBLOCK_API_KEY=key), stderr=log)

        def announced_port() -> int | None:
            said = (folder / "log").read_text()
            if process.poll() is not None:
                raise RuntimeError(f"the server did not start: {said}")
            found = re.search(r"listening on http://\S+:(\d+)\n", said)
            return int(found[1]) if found else None

        try:
            broker = Broker(process.pid, wait_until(announced_port), key)
            broker.process, broker.log = process, folder / "log"
            yield broker
        finally:
            process.terminate()
            process.wait()
