"""The unmodified ipykernel, with no sandbox: over bare ZeroMQ, and behind Jupyter Server."""

from __future__ import annotations

import contextlib
import hmac
import http.client
import json
import secrets
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import websocket
import zmq

from .broker import clean_environment, wait_until

Message = dict[str, Any]
PARTS = ("header", "parent_header", "metadata", "content")
TIMEOUT_S = 300


def request(kind: str, content: Message) -> Message:
    header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": "bench", "username": "", "version": "5.3"}
    return {"header": header, "parent_header": {}, "metadata": {}, "content": content}


class Kernel:
    def send(self, message: Message) -> None:
        raise NotImplementedError

    def receive(self) -> Message:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def run(self, code: str) -> str:
        """Waits for the reply and the idle status. Returns the last result: its PNG in base64, or else its text."""
        sent = request("execute_request", {"code": code, "silent": False, "allow_stdin": False})
        self.send(sent)
        awaited, result = {"execute_reply", "idle"}, ""
        while awaited:
            message = self.receive()
            if message["parent_header"].get("msg_id") != sent["header"]["msg_id"]:
                continue
            content = message["content"]
            if "ename" in content:
                raise RuntimeError(f"{content['ename']}: {content['evalue']}")
            if data := content.get("data"):
                result = data.get("image/png") or data["text/plain"]
            awaited.discard(content.get("execution_state") or message["header"]["msg_type"])
        return result


class BareKernel(Kernel):
    """The least that a client can do: Unix sockets, dialled every millisecond, and no library in between."""

    def __init__(self, python: str, home: Path) -> None:
        prefix, self._key = home / secrets.token_hex(4), secrets.token_hex(16)
        ports = {f"{name}_port": n for n, name in enumerate(("shell", "iopub", "stdin", "control", "hb"), 1)}
        file = prefix.with_suffix(".json")
        file.write_text(json.dumps({"transport": "ipc", "ip": str(prefix), "key": self._key, **ports}))
        self._process = subprocess.Popen(
            [python, "-m", "ipykernel_launcher", "-f", str(file)],
            cwd=home,
            env=clean_environment(HOME=str(home)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._poller = zmq.Poller()
        self._shell = self._connect(zmq.DEALER, f"ipc://{prefix}-1")
        self._iopub = self._connect(zmq.SUB, f"ipc://{prefix}-2")
        self._iopub.subscribe(b"")
        self._await_subscription()

    def _connect(self, kind: int, address: str) -> Any:
        socket = zmq.Context.instance().socket(kind)
        socket.linger, socket.reconnect_ivl = 0, 1
        socket.connect(address)
        self._poller.register(socket, zmq.POLLIN)
        return socket

    def _await_subscription(self) -> None:
        while not self._iopub.poll(0):
            self.send(request("kernel_info_request", {}))
            if not self._shell.poll(TIMEOUT_S * 1000):
                raise TimeoutError("the stock kernel did not start")
            self._shell.recv_multipart()

    def send(self, message: Message) -> None:
        parts = [json.dumps(message[part]).encode() for part in PARTS]
        signature = hmac.new(self._key.encode(), b"".join(parts), "sha256").hexdigest()
        self._shell.send_multipart([b"<IDS|MSG>", signature.encode(), *parts])

    def receive(self) -> Message:
        socket, _ = self._poller.poll(TIMEOUT_S * 1000)[0]
        frames = socket.recv_multipart()
        start = frames.index(b"<IDS|MSG>") + 2
        return {part: json.loads(frames[start + i]) for i, part in enumerate(PARTS)}

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._shell.close()
        self._iopub.close()


class JupyterServer:
    def __init__(self, port: int, token: str) -> None:
        self.port, self.authorization = port, {"Authorization": f"token {token}"}

    def call(self, method: str, path: str, body: str | None = None) -> Any:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_S)) as connection:
            connection.request(method, path, body, self.authorization)
            return json.loads(connection.getresponse().read() or "null")


class ServedKernel(Kernel):
    def __init__(self, server: JupyterServer) -> None:
        self._server = server
        self._path = "/api/kernels/" + server.call("POST", "/api/kernels", '{"name": "bench"}')["id"]
        self._socket = websocket.create_connection(
            f"ws://127.0.0.1:{server.port}{self._path}/channels",
            header=server.authorization,
            timeout=TIMEOUT_S,
            skip_utf8_validation=True,
            http_no_proxy=["127.0.0.1"],
        )

    def send(self, message: Message) -> None:
        self._socket.send(json.dumps(message | {"channel": "shell"}))

    def receive(self) -> Message:
        return dict(json.loads(self._socket.recv()))

    def close(self) -> None:
        self._socket.close()
        self._server.call("DELETE", self._path)


@contextlib.contextmanager
def serve_jupyter(server_python: str, kernel_python: str, home: Path) -> Iterator[JupyterServer]:
    spec = home / "jupyter/kernels/bench/kernel.json"
    spec.parent.mkdir(parents=True)
    argv = [kernel_python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": argv, "display_name": "bench", "language": "python"}))
    token = secrets.token_hex(16)
    process = subprocess.Popen(
        [server_python, "-m", "jupyter_server", "--allow-root", "--no-browser", "--ip=127.0.0.1", "--port=0"],
        cwd=home,
        env=clean_environment(
            HOME=str(home), JUPYTER_TOKEN=token, JUPYTER_PATH=f"{home}/jupyter", JUPYTER_RUNTIME_DIR=f"{home}/run"
        ),
        stderr=subprocess.DEVNULL,
    )
    try:
        yield JupyterServer(wait_until(lambda: listening_port(process.pid)), token)
    finally:
        process.terminate()
        process.wait()


def listening_port(pid: int) -> int | None:
    """Not every version of Jupyter Server records the port that the system picked."""
    with contextlib.suppress(FileNotFoundError):
        sockets = {str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir()}
        for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
            fields = line.split()
            if fields[3] == "0A" and f"socket:[{fields[9]}]" in sockets:
                return int(fields[1].split(":")[1], 16)
    return None
