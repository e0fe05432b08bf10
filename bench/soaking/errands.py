"""The calls that run no cell. Each sends a word of its own, which must come back."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from rig.broker import wait_until

from .cells import e2b_headers
from .subject import Subject
from .wire import HANG_S, Refused, Wire, expect

ONE_REQUEST_SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 8123))
print("ready", flush=True)
request = server.accept()[0].makefile("rwb")
word = request.readline().split()[1][1:]
while request.readline().strip(): pass
request.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%s" % (len(word), word))
request.close()
"""


def expect_output(stdout: str, wanted: str, has_failed: object, reply: Any) -> None:
    if has_failed and wanted.startswith(stdout):
        raise Refused(reply)
    expect(stdout == wanted, wanted, reply)


def write_file(wire: Wire, subject: Subject, word: str) -> None:
    subject.file = ""
    wire.rest("PUT", f"{subject.path}/files/kept", word.encode() * 100)
    subject.file = word


def expect_file(subject: Subject, content: bytes) -> None:
    expect(content == subject.file.encode() * 100, subject, content)


def read_file(wire: Wire, subject: Subject, word: str) -> None:
    if not subject.file:
        write_file(wire, subject, word)
    expect_file(subject, wire.rest("GET", f"{subject.path}/files/kept"))


def read_file_as_e2b(wire: Wire, subject: Subject, word: str) -> None:
    read_file(wire, subject, word)
    expect_file(subject, wire.call("E2B", "GET", "/e2b/files?path=kept", headers=e2b_headers(subject)))


def follow_link(wire: Wire, subject: Subject, word: str) -> None:
    read_file(wire, subject, word)
    link = wire.rest("POST", f"{subject.path}/links", {"path": "kept"})
    url = urlsplit(link["url"])
    expect_file(subject, wire.call("links", "GET", f"{url.path}?{url.query}"))


def command(wire: Wire, subject: Subject, word: str) -> None:
    if subject.user:
        body, user = {"command": f"echo {word}; exit 3", "wait": 2 * HANG_S}, {"X-User-Id": subject.user}
        reply = wire.call("Open WebUI", "POST", "/terminal/execute", body, user)
        stdout = "".join(piece["data"] for piece in reply["output"])
    else:
        reply = wire.rest("POST", f"{subject.path}/exec", {"command": "cat; exit 3", "stdin": f"{word}\n"})
        stdout = reply["stdout"]
    expect_output(stdout, f"{word}\n", reply["exit_code"] != 3, reply)


def overrun(wire: Wire, subject: Subject, word: str) -> None:
    reply = wire.rest("POST", f"{subject.path}/exec", {"command": f"echo {word}; sleep 3000", "timeout_s": 0.05})
    expect(reply["stdout"] in ("", f"{word}\n"), reply)
    if not reply["timed_out"]:
        raise Refused(reply)


def visit_port(wire: Wire, subject: Subject, word: str) -> None:
    server = {"command": "exec python3 -S -", "stdin": ONE_REQUEST_SERVER, "background": True}
    task = f"{subject.path}/tasks/{wire.rest('POST', f'{subject.path}/exec', server)['task_id']}"
    wire.rest("GET", f"{task}?wait_s=280")
    port = wire.rest("POST", f"{subject.path}/ports", {"port": 8123})
    visitor = {"Host": urlsplit(port["url"]).netloc, "X-Cellblock-Token": port["token"]}
    page = wire.call("ports", "GET", f"/{word}", headers=visitor)
    expect(page == word.encode(), word, page)
    wire.rest("GET", f"{task}?wait_s=280&wait_for=end")


def sleep(wire: Wire, subject: Subject, _word: str) -> None:
    def ask() -> Any:
        try:
            return wire.rest("POST", f"{subject.path}/sleep", {})
        except Refused as refusal:
            if subject.may_have_open_call and "sandbox_busy" in str(refusal):
                return None
            raise

    reply = wait_until(ask, HANG_S)
    expect((reply["sandbox_id"], reply["state"]) == (subject.id, "sleeping"), reply)
    wire.stage.count("Sandboxes", "put to sleep")


def job(wire: Wire, _subject: Subject, word: str) -> None:
    reply = wire.rest("POST", "/v1/jobs", {"language": "bash", "code": "cat", "stdin": word, "timeout_s": 60})
    expect_output(reply["stdout"], word, reply["exit_code"] != 0, reply)


def piston(wire: Wire, _subject: Subject, word: str) -> None:
    body = {"language": "bash", "version": "*", "files": [{"content": "cat"}], "stdin": word, "run_timeout": 60_000}
    run = wire.call("Piston", "POST", "/piston/api/v2/execute", body)["run"]
    expect_output(run["stdout"], f"{word}\n", run["code"] != 0, run)


def dify(wire: Wire, _subject: Subject, word: str) -> None:
    body = {"language": "python3", "code": f"print({word!r})"}
    reply = wire.call("Dify", "POST", "/dify/v1/sandbox/run", body, {"X-Api-Key": wire.key})
    run = reply["data"] or {"stdout": "", "error": reply["message"]}
    expect_output(run["stdout"], f"{word}\n", run["error"], reply)


def sandbox_fusion(wire: Wire, _subject: Subject, word: str) -> None:
    body = {"language": "python", "code": "print(input())", "stdin": word, "run_timeout": 60}
    reply = wire.call("SandboxFusion", "POST", "/sandbox-fusion/run_code", body)
    expect_output(reply["run_result"]["stdout"], f"{word}\n", reply["status"] != "Success", reply)
