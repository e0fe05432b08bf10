"""What the JavaScript SDK never sends: the Python SDK's requests, as its source makes them, and bad input."""

import base64
import gzip
import json
import re
import struct
from urllib.parse import quote, urlencode

import pytest

from harness import Reply, Sandbox, start_server, wait_until

RPC = {"Connect-Protocol-Version": "1"}
FORM = {"Content-Type": "multipart/form-data; boundary=B"}


class Client:
    def __init__(self, server, **options):
        self.owner = server
        status, data = server.request("POST", "/e2b/sandboxes", {"templateID": "code-interpreter-v1"} | options)
        assert status == 201, data
        self.sandbox = Reply(json.loads(data))
        self.headers = {"E2b-Sandbox-Id": self.sandbox.sandboxID, "X-Access-Token": self.sandbox.envdAccessToken}

    def send(self, method, path, body=None, headers=None):
        return self.owner.with_key(None).request(method, "/e2b" + path, body, self.headers | (headers or {}))

    def rpc(self, method, **body):
        status, data = self.send("POST", f"/filesystem.Filesystem/{method}", body, RPC)
        return Reply(json.loads(data), status=status)

    def stream(self, method, body):
        status, data = self.send("POST", f"/process.Process/{method}", body, RPC)
        assert status == 200
        return messages_in(data)

    def start(self, command):
        body = frame({"process": {"cmd": "sh", "args": ["-c", command]}})
        return self.owner.with_key(None).open("POST", "/e2b/process.Process/Start", body, self.headers | RPC)

    def execute(self, code):
        status, data = self.send(
            "POST", "/execute", {"code": code, "context_id": None, "language": None, "env_vars": None}
        )
        assert status == 200 and data.isascii(), data
        return [json.loads(line) for line in data.splitlines()]


def frame(message):
    data = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(data)) + data


def messages_in(data):
    messages, at = [], 0
    while at < len(data):
        (size,) = struct.unpack_from(">I", data, at + 1)
        messages.append(json.loads(data[at + 5 : at + 5 + size]))
        at += 5 + size
    return messages


def part(filename, content):
    return b'--B\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n%s\r\n' % (filename, content)


@pytest.fixture(scope="module")
def client(server):
    return Client(server, metadata={"k y": "a&b c"}, envVars={}, secure=True, allow_internet_access=True, mcp=None)


def test_replies_have_every_key_that_the_python_sdk_requires(server, client):
    (listed,) = json.loads(
        server.request(
            "GET", "/e2b/v2/sandboxes?" + urlencode({"metadata": urlencode({quote("k y"): quote("a&b c")})})
        )[1]
    )
    required = "sandboxID templateID clientID envdVersion startedAt endAt cpuCount memoryMB diskSizeMB state"
    assert set(required.split()) <= set(listed) and "envdAccessToken" not in listed

    events = {event["type"]: event for event in client.execute("print('é'); display({'x/y': 1}, raw=True); 1 / 0")}
    assert events["stdout"]["text"] == "é\n" and events["stdout"]["timestamp"]
    assert events["result"]["extra"] == {"x/y": 1}
    assert all(events["error"][key] for key in ("name", "value", "traceback"))
    assert list(events)[-1] == "end_of_execution"


def test_variables_that_were_lost_between_calls_are_named_on_stderr_once(server):
    client = Client(server)

    def stderr():
        return "".join(event["text"] for event in client.execute("1") if event["type"] == "stderr")

    client.execute("numbers = (n for n in range(3))")
    server.call("POST", f"/v1/sandboxes/{client.sandbox.sandboxID}/sleep", {})
    said = stderr()
    assert "variables and imports are gone" in said and "numbers" in said
    assert stderr() == ""
    server.call("DELETE", f"/v1/sandboxes/{client.sandbox.sandboxID}")


def test_the_end_of_a_sandbox_does_not_drift(server, client):
    url = f"/e2b/sandboxes/{client.sandbox.sandboxID}"
    assert len({server.call("GET", url).endAt for _ in range(5)}) == 1


def test_a_watcher_can_be_polled(client):
    client.rpc("MakeDir", path="polled")
    watcher = client.rpc("CreateWatcher", path="polled").watcherId
    assert client.rpc("GetWatcherEvents", watcherId=watcher).events == []
    client.send("POST", "/files?path=polled/a", b"x")
    events = client.rpc("GetWatcherEvents", watcherId=watcher).events
    assert events == [{"name": "a", "type": "EVENT_TYPE_CREATE"}, {"name": "a", "type": "EVENT_TYPE_WRITE"}]
    for _ in range(20):
        client.send("POST", "/files?path=polled/a", b"y")
        assert client.rpc("GetWatcherEvents", watcherId=watcher).events == [{"name": "a", "type": "EVENT_TYPE_WRITE"}]
    assert Client(client.owner).rpc("GetWatcherEvents", watcherId=watcher).code == "not_found"
    assert client.rpc("RemoveWatcher", watcherId=watcher).status == 200
    assert client.rpc("GetWatcherEvents", watcherId=watcher).code == "not_found"
    assert client.rpc("CreateWatcher", path="missing").code == "not_found"


def test_a_poll_waits_for_the_entries_of_its_changes(client):
    watcher = client.rpc("CreateWatcher", path="/var/tmp", includeEntry=True).watcherId
    for size in range(1, 10):
        client.send("POST", "/files?path=/var/tmp/a", b"x" * size)
        entry = client.rpc("GetWatcherEvents", watcherId=watcher).events[-1]["entry"]
        assert (entry["path"], entry["size"]) == ("/var/tmp/a", str(size))


def test_watchers_are_bounded_and_may_be_left_behind(server):
    client = Client(server)
    assert all(client.rpc("CreateWatcher", path="").status == 200 for _ in range(32))
    assert "32 watches" in client.rpc("CreateWatcher", path="").message


def test_a_token_opens_only_its_own_sandbox(server, client):
    other = Client(server)
    assert client.send("GET", "/contexts")[0] == 200
    for token in (other.sandbox.envdAccessToken, server.key, ""):
        assert client.send("GET", "/contexts", headers={"X-Access-Token": token})[0] == 401
    assert server.with_key(client.sandbox.envdAccessToken).request("GET", "/e2b/v2/sandboxes")[0] == 401


def test_policy_ownership_and_revocation_hold_behind_the_door(server, client):
    denied = {name: {"action": "deny"} for name in ("exec_command", "write_file")}
    key = server.call("POST", "/v1/keys", {"name": "e2b", "policy": {"default": "allow", "operations": denied}})
    limited = Client(server.with_key(key.key))
    assert any(event.get("text") == "2" for event in limited.execute("1 + 1"))
    assert limited.stream("Start", frame({"process": {"cmd": "true"}}))[0]["error"]["code"] == "permission_denied"
    assert limited.send("POST", "/files?path=x", b"x")[0] == 403
    for method, route in [("POST", "/connect"), ("GET", ""), ("DELETE", "")]:
        assert limited.owner.request(method, f"/e2b/sandboxes/{client.sandbox.sandboxID}{route}")[0] == 404
    server.call("DELETE", f"/v1/keys/{key.key_id}")
    assert limited.send("GET", "/contexts")[0] in (401, 502)


def test_code_and_commands_are_audited(server):
    client = Client(server)
    client.execute("1")
    client.stream("Start", frame({"process": {"cmd": "true"}}))

    def recorded():
        log = server.request("GET", "/v1/audit?order=newest&limit=2")[1].decode()
        return "run_code" in log and "start_process" in log and log.count(client.sandbox.sandboxID) >= 2

    wait_until(recorded)


def test_a_wrong_token_is_audited(profiled):
    def recorded():
        log = profiled.request("GET", "/v1/audit?order=newest")[1].decode()
        return re.search(r"status\W+401", log)

    client = Client(profiled)
    assert not recorded()
    assert client.send("GET", "/contexts", headers={"X-Access-Token": "wrong"})[0] == 401
    wait_until(recorded)


def test_streamed_input_waits_for_a_process_that_is_behind(server, client):
    sandbox = Sandbox(server, client.sandbox.sandboxID)
    pid = sandbox.post("processes", argv=["sh", "-c", "sleep 2; wc -c > count"], keep_stdin_open=True).pid
    piece = frame({"data": {"input": {"stdin": "AAAA" * 1_000_000}}})
    frames = [frame({"start": {"process": {"pid": pid}}}), frame({"keepalive": {}}), *[piece] * 7]
    assert client.stream("StreamInput", iter(frames)) == [{}, {}]
    sandbox.post(f"processes/{pid}/input", close=True)
    wait_until(lambda: sandbox.get("count") == (200, b"21000000\n"))


@pytest.fixture(scope="module")
def profiled():
    profiles = {"online": {"network": {"allow": ["example.invalid"]}}, "small": {"limits": {"disk_mb": 8}}}
    with start_server(config={"profiles": profiles}) as running:
        yield running


def test_a_profile_serves_as_a_template_and_its_network_can_only_be_given_up(profiled):
    online = Client(profiled, templateID="online").sandbox
    assert (online.templateID, online.allowInternetAccess) == ("online", True)
    assert not Client(profiled, templateID="online", allow_internet_access=False).sandbox.allowInternetAccess
    assert not Client(profiled, templateID="online", network={"denyOut": ["0.0.0.0/0"]}).sandbox.allowInternetAccess
    assert not Client(profiled, network={"allowOut": ["example.invalid"]}).sandbox.allowInternetAccess


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (part(b"kept", b"new" * 100), FORM, "middle of a file"),
        (b"no boundary here" * 2000, FORM, "boundary"),
        (b"--B\r\n" + b"X: y\r\n" * 5000, FORM, "16 KiB"),
        (b"--B--", FORM, "no part"),
        (b"x", {"Content-Type": "multipart/form-data"}, "boundary"),
        (gzip.compress(b"new" * 100)[:-5], {"Content-Encoding": "gzip"}, "middle of a file"),
        (b"not gzip at all", {"Content-Encoding": "gzip"}, "not valid gzip"),
        (b"x", {"Content-Encoding": "br"}, "not supported"),
    ],
    ids=range(8),
)
def test_a_broken_upload_is_refused_and_loses_nothing(client, body, headers, cause):
    client.send("POST", "/files?path=kept", b"old")
    status, data = client.send("POST", "/files?path=kept", body, headers)
    assert status == 400 and cause in json.loads(data)["message"]
    assert client.send("GET", "/files?path=kept") == (200, b"old")


def test_gzip_stops_at_the_disk_limit(profiled):
    client = Client(profiled, templateID="small")
    assert client.sandbox.diskSizeMB == 8
    zipped = {"Content-Encoding": "gzip"}
    assert client.send("POST", "/files?path=zeros", gzip.compress(bytes(1 << 20)) * 100, zipped)[0] == 507
    form = gzip.compress(part(b"a", b"1") + part(b"b", b"2") + b"--B--")
    assert client.send("POST", "/files", form, FORM | zipped)[0] == 200
    assert client.send("GET", "/files?path=b") == (200, b"2")


@pytest.mark.parametrize(
    "body",
    [b"", b"\0\0\0\0\x09{}", frame({}) * 2, frame([]), frame({}), frame({"process": {"cmd": 1, "args": 2, "envs": 3}})],
    ids=range(6),
)
def test_a_bad_frame_gets_an_error_frame(client, body):
    (last,) = client.stream("Start", body)
    assert last["error"]["code"] == "invalid_argument"


def test_values_of_the_wrong_type_never_break_the_door(server, client):
    names = "code context_id language env_vars cwd path source destination depth process input pty signal watcherId"
    routes = ["/execute", "/contexts"]
    routes += [f"/filesystem.Filesystem/{name}" for name in ("Stat", "ListDir", "MakeDir", "Move", "GetWatcherEvents")]
    routes += [f"/process.Process/{name}" for name in ("SendSignal", "SendInput", "CloseStdin", "Update")]
    for value in (-1, "a\0b", [], {"pid": "x", "size": 1}, True):
        body = dict.fromkeys(names.split(), value)
        for route in routes:
            assert client.send("POST", route, body, RPC)[0] < 500, (route, value)
        body = dict.fromkeys(("templateID", "timeout", "envVars", "metadata", "network"), value)
        for route in ("", f"/{client.sandbox.sandboxID}/timeout"):
            status, data = server.request("POST", f"/e2b/sandboxes{route}", body)
            assert status == json.loads(data)["code"] == 400, (route, value)


def test_a_dropped_message_is_admitted_on_stderr(client):
    events = client.execute("get_ipython().kernel.iopub_socket.socket.send(b'not a message'); print('after')")
    assert "A message from the kernel was dropped" in "".join(e["text"] for e in events if e["type"] == "stderr")


@pytest.fixture(scope="module")
def hasty():
    with start_server(config={"http": {"keepalive_s": 0.1, "stall_timeout_s": 0.5}}) as server:
        yield server


@pytest.fixture(scope="module")
def supervised(hasty):
    policy = {"operations": {"any_code": {"action": "approve", "timeout_s": 20}}, "default": "allow"}
    return Client(hasty.with_key(hasty.call("POST", "/v1/keys", {"policy": policy}).key))


def decide(server, verdict):
    (approval,) = wait_until(lambda: server.call("GET", "/v1/approvals").approvals)
    server.call("POST", f"/v1/approvals/{approval['approval_id']}/{verdict}", {})


def test_an_execution_that_waits_for_approval_is_kept_alive(hasty, supervised):
    with hasty.with_key(None).open("POST", "/e2b/execute", {"code": "6 * 7"}, supervised.headers) as response:
        assert (response.status, json.loads(response.readline())) == (200, {"type": "keepalive"})
        decide(hasty, "approve")
        assert "42" in [json.loads(line).get("text") for line in response]


@pytest.mark.parametrize("verdict", ["approve", "deny"])
def test_a_command_that_waits_for_approval_is_kept_alive_and_its_first_message_is_the_start(hasty, supervised, verdict):
    with supervised.start("sleep 0.3; exit 3") as response:
        early = response.read(7)
        assert early.endswith(b"  ")
        decide(hasty, verdict)
        first, *others, last = messages_in(early + response.read())
    if verdict == "approve":
        assert first["event"]["start"]["pid"] > 0 and others[-1]["event"]["end"]["exitCode"] == 3
    else:
        assert (first, others, last["error"]["code"]) == ({"event": {"start": {"pid": 0}}}, [], "permission_denied")


def test_a_background_command_runs_on_unread_and_its_output_waits_for_the_reader(hasty):
    client = Client(hasty)
    sandbox = Sandbox(hasty, client.sandbox.sandboxID)
    with client.start("head -c 12000000 /dev/zero; touch /tmp/done; exit 3") as late:
        assert sandbox.exec("until test -e /tmp/done; do sleep 0.05; done").exit_code == 0
        with client.start("head -c 64M /dev/zero; touch /tmp/flooded") as never:
            assert sandbox.exec("until test -e /tmp/flooded; do sleep 0.05; done").exit_code == 0
            with pytest.raises(ConnectionResetError):
                never.read()
        events = [message["event"] for message in messages_in(late.read())[:-1]]
    assert sum(len(base64.b64decode(event["data"]["stdout"])) for event in events if "data" in event) == 12000000
    assert events[-1]["end"]["exitCode"] == 3
