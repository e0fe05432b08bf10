import base64
import contextlib
import itertools
import json
import subprocess
import tempfile

import pytest

import harness
from harness.process import SANITIZER_REPORT


class Result(dict):
    @property
    def text(self):
        return "\n".join(block["text"] for block in self["content"] if block["type"] == "text")

    @property
    def images(self):
        blocks = [block for block in self["content"] if block["type"] == "image"]
        return [(block["mimeType"], base64.b64decode(block["data"], validate=True)) for block in blocks]


class Stdio:
    """`cellblock mcp`, spoken to line by line."""

    def __init__(self, process):
        self.process, self.ids = process, itertools.count(1000)

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, method, id=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params} | ({} if id is None else {"id": id})
        self.write(json.dumps(message).encode() + b"\n")

    def receive(self):
        self.last_line = self.process.stdout.readline()
        return json.loads(self.last_line)

    def ask(self, method, **params):
        id = next(self.ids)
        self.send(method, id, **params)
        response = self.receive()
        assert response["id"] == id
        return response

    def tool(self, name, **arguments):
        return Result(self.ask("tools/call", name=name, arguments=arguments)["result"])

    def run(self, code, **arguments):
        return self.tool("run_code", code=code, **{"timeout_s": 120} | arguments)


@contextlib.contextmanager
def start_stdio(*flags, env=None):
    with tempfile.TemporaryFile("w+") as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        command = [harness.BINARY, "mcp", *map(str, flags)]
        with subprocess.Popen(command, env=harness.clean_environment(**(env or {})), **pipes) as process:
            try:
                yield Stdio(process)
                process.stdin.close()
                process.wait(60)
            finally:
                process.kill()
        log.seek(0)
        said = log.read()
        assert process.returncode == 0 and not SANITIZER_REPORT.search(said), said


@pytest.fixture(scope="session")
def mcp():
    """One `cellblock mcp --tools all` for the suite."""
    with start_stdio("--tools", "all") as client:
        yield client


@pytest.fixture
def start_mcp():
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(start_stdio(*flags, **options))
