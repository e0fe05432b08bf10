import base64
import gzip
import hashlib
import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import harness

VALUE = "sk-live/7f3a+%s 0:z"
BEARER = f"Bearer {VALUE}"
BASIC = "Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()
LEAN = {"sandboxes": {"pool": 0}, "kernel": {"preload": []}}
TOOLS = """
import hashlib, http.client, httpx, os, requests, socket, ssl, urllib.request
token = os.environ.get("TOKEN")
bearer = {"Authorization": f"Bearer {token}"}

def tunnel(entry):
    connection = socket.create_connection(("127.0.0.1", 3128), 60)
    connection.sendall(f"CONNECT {entry} HTTP/1.1\\r\\n\\r\\n".encode())
    assert b" 200 " in connection.recv(4096)
    return connection

def secure(entry):
    context = ssl.create_default_context()
    context.verify_flags |= ssl.VERIFY_X509_STRICT  # As from Python 3.13.
    return context.wrap_socket(tunnel(entry), server_hostname="localhost")

def exchange(connection, text):
    connection.sendall(text.encode())
    return connection.makefile("rb").read().decode()
"""


@pytest.fixture(scope="module")
def hosts(new_tls_site, site, tmp_path_factory):
    made = SimpleNamespace(
        api=new_tls_site(), other=new_tls_site(), misnamed=new_tls_site("elsewhere.test"), untrusted=new_tls_site()
    )
    made.plain, made.roots = site, tmp_path_factory.mktemp("roots") / "roots.pem"
    made.api.wanted = (BEARER, BASIC)
    made.roots.write_bytes(made.api.certificate + made.other.certificate + made.misnamed.certificate)
    made.secret = {
        "name": "TOKEN",
        "value": VALUE,
        "hosts": [each.entry for each in (made.api, made.misnamed, made.untrusted, made.plain)],
    }
    network = {"allow": ["localhost:*", "127.0.0.1:*"]}
    made.config = LEAN | {
        "log_level": "debug",
        "audit": {"transcripts": True},
        "egress": {"ca_file": str(made.roots)},
        "profiles": {"open": {"network": network}, "keyed": {"network": network, "secrets": [made.secret]}},
    }
    return made


@pytest.fixture(scope="module")
def broker(hosts):
    with harness.start_server(config=hosts.config) as running:
        yield running


def with_tools(sandbox):
    assert sandbox.run(TOOLS).error is None
    return sandbox


@pytest.fixture(scope="module")
def keyed(broker, hosts):
    with broker.sandbox(profile="open", secrets=[hosts.secret]) as sandbox:
        yield with_tools(sandbox)


def fetch_hello(sandbox, hosts):
    return sandbox.exec(f'curl -sS -w %{{http_code}} -H "Authorization: Bearer $TOKEN" {hosts.api.url}/hello').stdout


@pytest.mark.parametrize(
    "call, received",
    [
        ("requests.get(url, headers=bearer).text", BEARER),
        ("requests.get(url, auth=('me', token)).text", BASIC),
        ("httpx.get(url, headers=bearer).text", BEARER),
        ("httpx.get(url, auth=('me', token)).text", BASIC),
        ("urllib.request.urlopen(urllib.request.Request(url, headers=bearer)).read().decode()", BEARER),
    ],
)
def test_python_clients_send_the_value(keyed, hosts, call, received):
    reply = keyed.run(f"url = '{hosts.api.url}/hello'\n{call}")
    assert (reply.text, reply.notices) == ("'hello'", []), reply
    assert hosts.api.seen[-1]["Authorization"] == received


def test_curl_git_and_pip_send_the_value(keyed, hosts):
    assert fetch_hello(keyed, hosts) == "hello200"
    signed_in = f"https://me:$TOKEN@{hosts.api.entry}"
    done = keyed.exec(
        f'''set -e; curl -sS -u "me:$TOKEN" {hosts.api.url}/hello
        git clone -q "{signed_in}/project.git"; cat project/README
        pip install -q --index-url "{signed_in}/simple" alpha; alpha
        curl -s -w %{{http_code}} {hosts.api.url}/hello'''
    )
    assert done.stdout == "hellohello from git\nhello from alpha\n401", done


@pytest.mark.conda
def test_nodes_fetch_sends_the_value_over_tls_and_to_loopback(hosts):
    mounts = [{"host": str(harness.conda_env("node22")), "inside": "/opt/node"}]
    config = hosts.config | {"profiles": {"standard": hosts.config["profiles"]["keyed"] | {"mounts": mounts}}}
    script = """for (const url of process.argv.slice(1))
        for (const authorization of [`Basic ${btoa(`me:${process.env.TOKEN}`)}`, `Bearer ${process.env.TOKEN}`])
            console.log(await (await fetch(url, {headers: {authorization}})).text())"""
    with harness.start_server(config=config) as server, server.sandbox() as sandbox:
        urls = f"{hosts.api.url}/hello {hosts.plain.url}/hello"
        done = sandbox.exec(f"/opt/node/bin/node --input-type=module -e {shlex.quote(script)} {urls}")
    assert done.stdout == "hello\n" * 4, done
    for server in hosts.api, hosts.plain:
        assert [each["Authorization"] for each in server.seen[-2:]] == [BASIC, BEARER]


def test_a_profiles_secret_needs_no_request_and_the_model_is_told(broker, hosts):
    with broker.sandbox(profile="keyed") as sandbox:
        assert fetch_hello(sandbox, hosts) == "hello200"
        assert sandbox.description.secrets == [{"name": "TOKEN", "hosts": hosts.secret["hosts"]}]
    with broker.sandbox(profile="keyed", secrets=[hosts.secret | {"value": "my own"}]) as sandbox:
        assert fetch_hello(sandbox, hosts) == "401" and hosts.api.seen[-1]["Authorization"] == "Bearer my own"
    with broker.sandbox(profile="keyed", network=False) as sandbox:
        assert sandbox.exec("echo -n $TOKEN").stdout == "" and "secrets" not in sandbox.description


def test_another_host_keeps_its_own_certificate_and_gets_the_placeholder_even_by_redirect(keyed, hosts):
    issuer = "secure('{}').getpeercert()['issuer'][0][0][1]"
    assert "cellblock" in keyed.run(issuer.format(hosts.api.entry)).text
    assert keyed.run(issuer.format(hosts.other.entry)).text.startswith("'tls")
    redirect = f"{hosts.api.url}/go?{hosts.other.url}/hello"
    done = keyed.exec(f'curl -sS --location-trusted -H "Authorization: Bearer $TOKEN" {redirect}')
    assert done.stdout == "hello" and hosts.other.seen[-1]["Authorization"].startswith("Bearer cellblock-secret-")


@pytest.mark.parametrize("which, cause", [("misnamed", "hostname mismatch"), ("untrusted", "self-signed")])
def test_a_server_that_does_not_prove_its_name_gets_nothing(keyed, hosts, which, cause):
    server = getattr(hosts, which)
    reply = keyed.run(f"answer = requests.get('{server.url}/hello', headers=bearer); answer.status_code, answer.text")
    assert reply.text.startswith("(502") and cause in reply.text and cause in reply.notices[0], reply
    assert server.connections == 1 and server.seen == []


def test_a_program_that_distrusts_the_proxy_gets_a_notice(keyed, hosts):
    done = keyed.exec(f"curl -sS --cacert /etc/ssl/certs/ca-certificates.crt {hosts.api.url}/hello")
    notices = done.notices or harness.wait_until(lambda: keyed.exec("true").notices)
    assert done.exit_code == 60 and "$SSL_CERT_FILE" in notices[0]


def test_only_headers_are_filled_and_large_bodies_pass_intact(keyed, hosts, content):
    code = f"""large = requests.get('{hosts.api.url}/large', headers=bearer).content
for body in (large, iter([large[:70001], large[70001:]]), token):
    print(httpx.post('{hosts.api.url}/digest', content=body, headers=bearer, timeout=60).text)
print(hashlib.sha256(token.encode()).hexdigest())"""
    reply = keyed.run(code)
    assert reply.error is None
    whole, chunked, posted, placeholder = reply.stdout.split()
    assert whole == chunked == hashlib.sha256((content / "large").read_bytes()).hexdigest(), reply
    assert posted == placeholder


def test_a_connection_is_kept_until_a_request_has_a_body(keyed, hosts):
    code = f"""with httpx.Client(headers=bearer, base_url='{hosts.api.url}') as client:
    answers = [client.get('/hello'), client.get('/hello'), client.post('/digest', content=b'x'), client.get('/hello')]
[(each.status_code, each.headers.get('connection')) for each in answers]"""
    before = hosts.api.connections
    assert keyed.run(code).text == "[(200, None), (200, None), (200, 'close'), (200, None)]"
    assert hosts.api.connections == before + 2


@pytest.mark.parametrize(
    "head, said",
    [
        ("GET /hello HTTP/1.1\r\nHost: elsewhere.test", "Host header"),
        ("GET https://elsewhere.test/ HTTP/1.1\r\nHost: ENTRY", "must be a path"),
        ("TRACE / HTTP/1.1\r\nHost: ENTRY", "TRACE is not passed on"),
        ("POST / HTTP/1.1\r\nHost: ENTRY\r\nContent-Length: 1\r\nTransfer-Encoding: chunked", "Content-Length"),
    ],
)
def test_a_request_that_could_lead_elsewhere_is_refused(keyed, hosts, head, said):
    before = len(hosts.api.seen)
    request = head.replace("ENTRY", hosts.api.entry) + "\r\n\r\n"
    assert said in keyed.run(f"exchange(secure('{hosts.api.entry}'), {request!r})").text
    assert len(hosts.api.seen) == before


def test_the_proxy_speaks_tls_for_a_client_that_asks_it_for_an_https_url(keyed, hosts):
    def ask(server):
        request = f"GET {server.url}/hello HTTP/1.1\\r\\nAuthorization: Bearer {{token}}\\r\\n\\r\\n"
        return keyed.run(f"exchange(socket.create_connection(('127.0.0.1', 3128)), f'{request}')").text

    assert ask(hosts.api).endswith("hello'") and ask(hosts.other).endswith("hello'")
    assert VALUE not in hosts.other.seen[-1]["Authorization"]
    assert "502" in ask(hosts.untrusted) and hosts.untrusted.seen == []


def test_a_secret_can_be_tied_to_one_header_or_always_sent(broker, hosts):
    entry = {"value": VALUE, "hosts": [hosts.other.entry], "headers": ["X-Key"]}
    secrets = [entry | {"name": "TOKEN"}, entry | {"name": "FIXED", "headers": ["X-Fixed"], "always": True}]
    with broker.sandbox(profile="open", secrets=secrets) as sandbox:
        done = sandbox.exec(
            f'curl -H "x-key: $TOKEN" -H "Origin: $TOKEN" -H "x-fixed: $FIXED." {hosts.other.url}/hello'
        )
    seen = hosts.other.seen[-1]
    assert done.stdout == "hello" and seen["Origin"].startswith("cellblock-secret-")
    assert seen["X-Key"] == VALUE and seen.get_all("X-Fixed") == [VALUE]


@pytest.mark.parametrize(
    "change, options, status, said",
    [
        ({"value": VALUE + "\r\n"}, {}, 400, "line break"),
        ({"value": "\ufeff" + VALUE}, {}, 400, "byte order mark"),
        ({"value": VALUE * 600}, {}, 400, "8192"),
        ({"name": "my-token"}, {}, 400, "variable's name"),
        ({"hosts": ["*"]}, {}, 400, "* is not allowed"),
        ({"hosts": ["https://api.test"]}, {}, 400, "not a URL"),
        ({"headers": ["Host"]}, {}, 400, "cannot carry"),
        ({"always": True}, {}, 400, "exactly one"),
        ({"hosts": ["api.test"]}, {}, 403, "does not allow"),
        ({}, {"network": False}, 403, "does not allow"),
        ({}, {"env": {"TOKEN": "x"}}, 400, "in `env` too"),
    ],
)
def test_a_bad_secret_is_refused_without_being_repeated(broker, hosts, change, options, status, said):
    refusal = broker.refusal("POST", "/v1/sandboxes", {"profile": "open", "secrets": [hosts.secret | change]} | options)
    assert refusal.status == status and said in refusal.message and VALUE not in refusal.message, refusal


def test_an_approver_does_not_see_the_value(broker, hosts):
    policy = {"default": "allow", "operations": {"create_sandbox": {"action": "approve"}}}
    user = broker.with_key(broker.call("POST", "/v1/keys", {"name": "asks", "policy": policy}).key)
    with ThreadPoolExecutor() as pool:
        refusal = pool.submit(user.refusal, "POST", "/v1/sandboxes", {"secrets": [hosts.secret]})
        [approval] = harness.wait_until(lambda: refusal.done() or broker.call("GET", "/v1/approvals").approvals)
        broker.call("POST", f"/v1/approvals/{approval['approval_id']}/deny", {})
    assert approval["args"]["secrets"] == [{"name": "TOKEN", "hosts": hosts.secret["hosts"]}]


def test_the_value_is_nowhere_in_the_sandbox_nor_in_what_the_broker_tells(broker, keyed, hosts):
    assert fetch_hello(keyed, hosts) == "hello200"
    # Reversed, so that the search does not find itself. The placeholder shows that it finds what is there.
    search = f"""import pathlib, re
def holds(backwards):
    files = [*pathlib.Path('/proc').glob('[0-9]*/environ')]
    files += [each for top in ('/run', '/tmp', '/workspace') for each in pathlib.Path(top).rglob('*') if each.is_file()]
    return any(backwards.encode() in each.read_bytes()[::-1] for each in files if os.access(each, os.R_OK)) or any(
        backwards in value[::-1] for value in os.environ.values())
holds(token[::-1]), holds({VALUE[::-1]!r}), holds('PRIVATE KEY'[::-1])"""
    assert keyed.run(search).text == "(True, False, False)"
    snapshot = keyed.post("snapshots")
    status, exported = broker.request("GET", f"/v1/snapshots/{snapshot.snapshot_id}/export")
    exported = gzip.decompress(exported) if exported[:2] == b"\x1f\x8b" else exported
    assert status == 200 and b"cellblock-secret-" in exported
    paths = [keyed.path, "/v1/sandboxes", "/v1/profiles", "/v1/snapshots", "/v1/audit/export"]
    told = [broker.request("GET", path) for path in paths]
    assert [status for status, _ in told] == [200] * len(paths)
    database = [each.read_bytes() for each in broker.state_dir.glob("*.db*")]
    assert database and VALUE.encode() not in b"".join([exported, *database, *(body for _, body in told)])
    assert "egress_allowed" in broker.log() and VALUE not in broker.log()
    with broker.sandbox(snapshot_id=snapshot.snapshot_id) as copy:
        assert fetch_hello(copy, hosts) == "401"
    with broker.sandbox(snapshot_id=snapshot.snapshot_id, secrets=[hosts.secret]) as copy:
        assert copy.run(f"requests.get('{hosts.api.url}/hello', headers=bearer).text").text == "'hello'"


def test_the_value_is_in_no_receipt_transcript_or_remembered_reply(broker, hosts):
    body = {"profile": "open", "secrets": [hosts.secret]}
    made = broker.call("POST", "/v1/sandboxes", body, {"Idempotency-Key": "with a secret"})
    sandbox = harness.Sandbox(broker, made.sandbox_id)
    done = sandbox.exec(f'curl -v -H "Authorization: Bearer $TOKEN" {hosts.api.url}/hello')
    transcript = broker.call("GET", f"/v1/transcripts/{done.run_id}")
    assert transcript.stdout == "hello" and "Bearer cellblock-secret-" in transcript.stderr
    broker.call("DELETE", sandbox.path)

    policy = {"operations": {"create_sandbox": {"action": "deny"}}}
    user = broker.with_key(broker.call("POST", "/v1/keys", {"name": "denied", "policy": policy}).key)
    assert user.refusal("POST", "/v1/sandboxes", body).code == "policy_denied"
    told = [made, done, transcript, broker.call("GET", f"/v1/receipts/{done.run_id}"), user.call("GET", "/v1/audit")]
    assert "create_sandbox" in str(told[-1]) and VALUE not in str(told) + broker.log()
    assert not any(VALUE.encode() in each.read_bytes() for each in broker.state_dir.glob("*.db*"))


@pytest.mark.parametrize("written", ['"hunter2\\x"', '"hunter2\n"', "hunter2", '"a" "hunter2"', '["hunter2"]'])
def test_a_slip_in_the_json_around_a_value_does_not_repeat_it(broker, written, tmp_path):
    secrets = '{"secrets": [{"name": "TOKEN", "hosts": ["localhost"], "value": ' + written + "}]}"
    refusal = broker.refusal("POST", "/v1/sandboxes", secrets.encode())
    assert refusal.status == 400 and "hunter" not in refusal.message
    (tmp_path / "config.json").write_text('{"profiles": {"standard": ' + secrets + "}}")
    done = harness.cellblock("doctor", "--config", tmp_path / "config.json")
    assert "line 1" in done.stdout + done.stderr and "hunter" not in done.stdout + done.stderr


def test_secrets_outlast_sleep_a_fork_a_restart_and_a_kill_and_go_with_the_sandbox(hosts, tmp_path):
    def files_with_the_value():
        wanted = json.dumps(VALUE)[1:-1].encode()
        return [each for each in tmp_path.rglob("*") if each.is_file() and wanted in each.read_bytes()]

    def start():
        return harness.start_server(config=hosts.config, state_dir=tmp_path / "state")

    with start() as server:
        sandbox = server.create(profile="open", secrets=[hosts.secret])
        sandbox.post("sleep")
        assert fetch_hello(sandbox, hosts) == "hello200"
        fork = harness.Sandbox(server, sandbox.post("fork").sandboxes[0]["sandbox_id"])
        assert fetch_hello(fork, hosts) == "hello200"
    for ending in ("kill", "terminate"):
        with start() as server:
            sandbox.server = fork.server = server
            assert server.call("GET", sandbox.path).secrets[0]["name"] == "TOKEN"
            assert fetch_hello(sandbox, hosts) == fetch_hello(fork, hosts) == "hello200"
            if ending == "terminate":
                assert files_with_the_value()
                for each in (sandbox, fork):
                    server.call("DELETE", each.path)
            getattr(server.process, ending)()
            server.process.wait(60)
    assert files_with_the_value() == []
