"""Commands, a person's terminal, and ports."""

import contextlib
import json

import pytest
import websocket
from clients.open_webui.conftest import User, text_of

from harness import ROOT, wait_until


def await_output(user, command, text):
    def status():
        reply = user.tool("get_process_status", process_id=command.id)
        return text in text_of(reply) and reply

    return wait_until(status)


def test_a_command_gives_its_output_and_exit_code(user):
    done = user.shell("pwd; echo $GREETING >&2; exit 3", env={"GREETING": "héllo"})
    assert (done.status, done.exit_code, done.truncated, text_of(done)) == ("done", 3, False, f"{user.folder}\nhéllo\n")
    assert [each["id"] for each in user.tool("list_processes")] == [done.id]
    assert user.in_chat("another").output("pwd") == "/workspace\n"
    last = user.send("POST", "/execute", {"command": "seq 100", "cwd": "/tmp", "env": None}, wait=60, tail=2)
    assert (text_of(last), last.truncated) == ("99\n100\n", True)
    flood = user.shell("seq 100000")
    assert flood.truncated and len(text_of(flood)) < 70000
    assert text_of(flood).startswith("1\n2\n") and text_of(flood).endswith("\n100000\n") and "omitted" in text_of(flood)
    assert "nowhere" in user.shell("true", cwd="nowhere").detail
    assert "command" in user.send("POST", "/execute", {}).detail
    assert user.send("POST", "/execute", b"[]").http == user.shell("true", wait="soon").http == 400


def test_what_a_command_starts_in_the_background_outlives_it(user):
    assert user.shell("mkfifo line; cat line >heard 2>&1 &").exit_code == 0
    assert user.shell("echo hello >line", wait=20).exit_code == 0
    wait_until(lambda: user.tool("read_file", path="heard").content == "hello\n")


def test_a_running_command_takes_input_and_gives_what_is_new(user):
    asking = user.shell('stty -echo; read -rp "name? " a; read -r b; echo "$a $b"; sleep 600', wait=None)
    seen = await_output(user, asking, "name?")
    for keys in (r"Zoë\n", "a\\tb\n"):
        assert user.tool("send_process_input", process_id=asking.id, input=keys).status == "ok"
    await_output(user, asking, "Zoë")
    user.tool("send_process_input", process_id=asking.id, input=r"\x03")
    rest = user.tool("get_process_status", process_id=asking.id, offset=seen.next_offset, wait=60)
    assert (text_of(rest), rest.status, rest.signal) == ("Zoë a\\tb\n", "done", "SIGINT")
    assert user.tool("send_process_input", process_id=asking.id, input="x").http == 400


@pytest.mark.parametrize(
    "trap, force, signal", [("-", False, "SIGTERM"), ("''", False, "SIGKILL"), ("-", True, "SIGKILL")]
)
def test_a_command_can_be_killed(user, trap, force, signal):
    command = user.shell(f"trap {trap} TERM; echo ready; sleep 600", wait=0)
    await_output(user, command, "ready")
    assert user.tool("kill_process", process_id=command.id, force=force).status == "killed"
    after = user.tool("get_process_status", process_id=command.id)
    assert (after.status, after.signal) == ("killed", signal)


@contextlib.contextmanager
def view(user, terminal_id, token=None):
    url = f"{user.server.url.replace('http', 'ws')}/terminal/api/terminals/{terminal_id}?user_id={user.id}"
    socket = websocket.create_connection(url, timeout=60, suppress_origin=True, http_no_proxy=["*"])
    socket.send(json.dumps({"type": "auth", "token": token or user.server.key}))
    yield socket
    socket.shutdown()


def read_until(socket, wanted):
    seen = bytearray()
    while wanted not in seen[-100000:]:
        opcode, data = socket.recv_data()
        assert opcode == websocket.ABNF.OPCODE_BINARY, data
        seen += data
    return seen


def close_code(socket):
    return next(int.from_bytes(data[:2], "big") for opcode, data in iter(socket.recv_data, None) if opcode == 8)


def test_a_terminal_is_its_users_alone_and_outlasts_its_socket(server, user):
    terminal = user.send("POST", "/api/terminals")
    with view(user, terminal.id, token="wrong") as socket:
        assert close_code(socket) == 4001
    with view(User(server), terminal.id) as socket:
        assert close_code(socket) == 4004
    with view(user, terminal.id) as socket:
        socket.send(json.dumps({"type": "resize", "cols": 132, "rows": 43}))
        socket.send(json.dumps({"type": "ping"}))
        for key in b"stty size\r":
            socket.send_binary(bytes([key]))
        read_until(socket, b"43 132")
    assert [each["id"] for each in user.send("GET", "/api/terminals")] == [terminal.id]
    with view(user, terminal.id) as socket:
        read_until(socket, b"43 132")
        socket.send_binary(b"head -c 12000000 /dev/zero; echo $((6 * 7))x\r")
        assert read_until(socket, b"42x").count(0) == 12000000
        assert user.send("DELETE", f"/api/terminals/{terminal.id}").status == "deleted"
        assert close_code(socket) == 1000
    assert user.send("GET", f"/api/terminals/{terminal.id}").http == 404


SERVER = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(307)
        for name in ("Location", "Set-Cookie", "Content-Security-Policy", "Content-Type"):
            self.send_header(name, "a=b")
        self.end_headers()
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(f"{self.path} {self.headers['Authorization']} ".encode() + body)
http.server.HTTPServer(("127.0.0.1", 8123), Handler).serve_forever()
"""


def test_a_port_is_listed_and_served_without_power_over_the_origin(user):
    assert user.send("GET", "/proxy/8123/").http == 502
    user.tool("write_file", path="app.py", content=SERVER)
    command = user.shell("python3 app.py", wait=0)
    wait_until(lambda: [each["port"] for each in user.send("GET", "/ports").ports] == [8123])
    with user.open("POST", "/proxy/8123/a%20b/c", b"sent", q=1) as response:
        assert (response.read(), response.getheader("Content-Type")) == (b"/a%20b/c?q=1 None sent", "a=b")
        assert response.getheader("Location") is response.getheader("Set-Cookie") is None
        assert response.getheader("Content-Security-Policy").startswith("sandbox ")
        assert "a=b" not in response.getheader("Content-Security-Policy")
    user.tool("kill_process", process_id=command.id)


def test_a_ports_websocket_opens(user):
    user.tool("write_file", path="app.py", content=(ROOT / "tests/api/ports/app.py").read_text())
    command = user.shell("python3 app.py 8124", wait=0)
    await_output(user, command, "ready")
    url = f"{user.server.url.replace('http', 'ws')}/terminal/proxy/8124/socket"
    headers = user.headers | {"Authorization": f"Bearer {user.server.key}"}
    socket = websocket.create_connection(url, header=headers, timeout=60, http_no_proxy=["*"])
    assert socket.recv() == "hello"
    socket.shutdown()
    user.tool("kill_process", process_id=command.id)
