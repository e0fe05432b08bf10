"""One client: it makes mixed calls to one sandbox after another, and checks each answer against what must be true."""

from __future__ import annotations

import collections
import contextlib
import http.client
import json
import random
import socket
import struct
from collections.abc import Callable
from typing import Any


class Client:
    def __init__(self, port: int, key: str, seed: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
        self.key, self.chance = key, random.Random(seed)
        self.counts: collections.Counter[str] = collections.Counter()
        self.faults: list[str] = []
        self.path = ""
        self.generation = 1
        self.kept: str | None = None  # The context's variable `kept`.
        self.missed_a_reply = False

    def send(self, method: str, path: str, body: Any, **headers: str) -> None:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        self.connection.request(method, path, data, {"Authorization": f"Bearer {self.key}", **headers})
        self.counts["calls"] += 1

    def killed_at_start(self, answer: Any) -> bool:
        """Such an answer says that the cell never ran. The check of the second try shows whether that was true."""
        error = answer.get("error") or {}
        killed = error.get("code") == "kernel_failed" and "SIGKILL" in error["message"]
        self.counts["cells sent again, as their kernel was killed while starting"] += killed
        return killed

    def call(self, method: str, path: str, body: Any = None, **headers: str) -> Any:
        self.send(method, path, body, **headers)
        response = self.connection.getresponse()
        data = response.read()
        if response.status == 409 and self.killed_at_start(json.loads(data)):
            return self.call(method, path, body, **headers)
        assert response.status < 300, f"{method} {path}: {response.status} {data!r}"
        return json.loads(data) if "json" in response.getheader("Content-Type", "") else data

    def die_during(self, body: Any, **headers: str) -> None:
        """Resets the connection in mid-call, as the death of its process would."""
        self.send("POST", f"{self.path}/run", body, **headers)
        self.connection.sock.settimeout(self.chance.uniform(0.001, 0.1))
        with contextlib.suppress(TimeoutError):
            self.connection.sock.recv(1, socket.MSG_PEEK)
        self.connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.counts["clients killed"] += 1

    def check(self, reply: Any, expected: str, kept_if_run: str | None) -> bool:
        """Checks the reply of a cell that prints `expected`, then `kept`. Returns whether it ran to its end."""
        lost = reply["generation"] != self.generation
        assert reply["sandbox_id"] in self.path, reply
        assert reply["state_lost"] == lost or (lost and self.missed_a_reply), (self.generation, reply)
        died = (reply["error"] or {}).get("name") == "KernelDied"
        whole = [f"{expected} {kept}\n" for kept in ({self.kept, None} if died else {None if lost else self.kept})]
        assert reply["stdout"] in whole or (died and any(text.startswith(reply["stdout"]) for text in whole)), (
            whole,
            reply,
        )
        assert lost or not died, reply
        self.kept = None if died else kept_if_run or (None if lost else self.kept)
        self.generation, self.missed_a_reply = reply["generation"], False
        self.counts["cells that lost their kernel"] += died
        return not died

    def cell(self, word: str, then: str = "", **options: Any) -> dict[str, Any]:
        return {"code": f"print({word!r}, globals().get('kept'), flush=True)\n{then}", "timeout_s": 240, **options}

    def assign(self, word: str) -> None:
        reply = self.call("POST", f"{self.path}/run", self.cell(word, f"kept = {word!r}; kept"))
        if self.check(reply, word, word):
            assert reply["error"] is None and reply["results"][0]["text"] == repr(word), reply

    def fail(self, word: str) -> None:
        reply = self.call("POST", f"{self.path}/run", self.cell(word, f"raise ValueError({word!r})"))
        if self.check(reply, word, None):
            assert (reply["error"]["name"], reply["error"]["value"]) == ("ValueError", word), reply

    def crash(self, word: str) -> None:
        reply = self.call("POST", f"{self.path}/run", self.cell(word, "import os; os.abort()"))
        assert not self.check(reply, word, None), reply

    def in_background(self, word: str) -> None:
        task = self.call("POST", f"{self.path}/run", self.cell(word, f"kept = {word!r}", background=True))["task_id"]
        read = self.call("GET", f"{self.path}/tasks/{task}?wait_s=280&wait_for=end")
        if self.killed_at_start(read):
            return self.in_background(word)
        assert read["result"] and read["stdout"] == read["result"]["stdout"], read
        self.check(read["result"], word, word)

    def die_and_retry(self, word: str) -> None:
        """A second run of the cell would print the word twice."""
        body, key = self.cell(word, f"kept = {word!r}; import time; time.sleep(0.05)"), {"Idempotency-Key": word}
        self.die_during(body, **key)
        self.check(self.call("POST", f"{self.path}/run", body, **key), word, word)

    def die_and_leave(self, word: str) -> None:
        """Unless the cell is interrupted, the next call waits past its deadline."""
        self.die_during({"code": f"print({word!r}); import time; time.sleep(3000)", "timeout_s": 3000})
        self.missed_a_reply = True

    def command(self, word: str) -> None:
        reply = self.call("POST", f"{self.path}/exec", {"command": "cat; exit 3", "stdin": word, "timeout_s": 240})
        assert (reply["stdout"], reply["exit_code"]) == (word, 3), reply

    def overrun(self, word: str) -> None:
        reply = self.call("POST", f"{self.path}/exec", {"command": f"echo {word}; sleep 3000", "timeout_s": 0.05})
        assert reply["timed_out"] and reply["stdout"] in ("", f"{word}\n"), reply

    def file(self, word: str) -> None:
        self.call("PUT", f"{self.path}/files/{word}.bin", word.encode() * 1000)
        assert self.call("GET", f"{self.path}/files/{word}.bin") == word.encode() * 1000

    def use_a_sandbox(self, calls: int) -> None:
        weights: dict[Callable[[str], None], float] = {
            self.assign: 50,
            self.fail: 10,
            self.command: 12,
            self.file: 10,
            self.in_background: 8,
            self.die_and_retry: 3,
            self.die_and_leave: 3,
            self.overrun: 3,
            self.crash: 1,
        }
        last_call = self.counts["calls"] + calls - 1
        self.generation, self.kept, self.missed_a_reply = 1, None, False
        try:
            self.path = "/v1/sandboxes/" + self.call("POST", "/v1/sandboxes", {})["sandbox_id"]
            self.counts["sandboxes"] += 1
            try:
                while self.counts["calls"] < last_call:
                    (act,) = self.chance.choices(list(weights), list(weights.values()))
                    act(f"{self.chance.getrandbits(96):024x}")
            finally:
                self.call("DELETE", self.path)
        except (AssertionError, OSError, http.client.HTTPException) as fault:
            self.faults.append(f"{self.path}: {fault!r}"[:1500])
            self.connection.close()
