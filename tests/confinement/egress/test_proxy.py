import hashlib
import json
import os

import pytest

import harness

TOOLS = """
import hashlib, http.client, json, socket, ssl, urllib.request

def fetch(url, data=None, **options):
    return urllib.request.urlopen(url, data, timeout=60, **options).read()

def ask_proxy(request):
    connection = socket.create_connection(("127.0.0.1", 3128), 60)
    connection.sendall(request.encode("latin-1"))
    return connection

def tunnel(target):
    connection = ask_proxy(f"CONNECT {target} HTTP/1.1\\r\\n\\r\\n")
    return connection, connection.recv(4096).decode().splitlines()[0]
"""


def with_tools(sandbox):
    assert sandbox.run(TOOLS).error is None
    return sandbox


@pytest.fixture(scope="module")
def online(server):
    with server.sandbox(profile="online") as sandbox:
        yield with_tools(sandbox)


def test_the_default_is_no_network(sandbox, unlisted_site):
    reply = with_tools(sandbox).run(f"fetch('{unlisted_site.url}/hello')")
    assert reply.error_name == "URLError" and unlisted_site.connections == 0
    assert sandbox.run("tunnel('localhost:80')").error_name == "ConnectionRefusedError"


@pytest.mark.parametrize("profile, said", [("standard", "no network"), ("online", "through the proxy")])
def test_a_failure_for_want_of_a_route_is_explained(server, profile, said):
    with server.sandbox(profile=profile) as sandbox:
        assert sandbox.exec("echo other trouble >&2; false").notices == []
        for reply in [
            sandbox.run("raise OSError(101, 'Network is unreachable')"),
            sandbox.exec("echo EAI_AGAIN >&2; false"),
        ]:
            assert any(said in notice for notice in reply.notices), reply


def test_an_allowed_host_answers_over_http_and_tls(online, site, tls_site):
    assert online.run(f"fetch('{site.url}/hello')").text == "b'hello'"
    online.put("ca.pem", tls_site.certificate)
    code = f"fetch('{tls_site.url}/hello', context=ssl.create_default_context(cafile='ca.pem'))"
    assert online.run(code).text == "b'hello'"


def test_the_systems_certificate_authorities_are_there(online):
    assert int(online.run("ssl.create_default_context().cert_store_stats()['x509_ca']").text) > 10


def test_large_bodies_pass_intact_both_ways(online, site, content):
    expected = hashlib.sha256((content / "large").read_bytes()).hexdigest()
    reply = online.run(f"print(fetch('{site.url}/echo', fetch('{site.url}/large')).decode())")
    assert json.loads(reply.stdout)["sha256"] == expected


def test_an_unlisted_port_is_refused_with_an_error_and_a_notice(online, unlisted_site):
    for scheme in ("http", "https"):
        reply = online.run(f"fetch('{scheme}://{unlisted_site.entry}/hello')")
        assert f"do not allow {unlisted_site.entry}" in reply.error["value"]
        assert any(unlisted_site.entry in notice for notice in reply.notices), reply
    assert unlisted_site.connections == 0


def test_a_command_gets_the_notice_too(online, unlisted_site):
    reply = online.exec(f"git clone {unlisted_site.url}/project.git")
    assert reply.exit_code != 0 and "do not allow" in reply.stderr
    assert any(unlisted_site.entry in notice for notice in reply.notices), reply


def test_the_proxy_is_the_only_way_out(online, site):
    before = site.connections
    assert online.run(f"socket.create_connection(('127.0.0.1', {site.port}))").error_name == "ConnectionRefusedError"
    assert site.connections == before


def test_any_public_address_leaves_out_loopback_in_every_spelling(server, unlisted_site):
    with server.sandbox(profile="public") as sandbox:
        with_tools(sandbox)
        for host in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433", "0x7f.1"]:
            status_line = sandbox.run(f"tunnel('{host}:{unlisted_site.port}')[1]").text
            assert "403" in status_line and "private address" in status_line
        assert unlisted_site.connections == 0
        assert sandbox.run("import os; 'localhost' in os.environ['no_proxy']").text == "True"


def test_a_plain_connection_serves_one_request_for_the_checked_host(online, site, unlisted_site):
    head = "HTTP/1.1\\r\\nHost: elsewhere\\r\\nProxy-Authorization: secret\\r\\nContent-Length: 0\\r\\n\\r\\n"
    requests = f"POST {site.url}/echo {head}POST {unlisted_site.url}/echo {head}"
    reply = online.run(f"print(ask_proxy('{requests}').makefile().read())")
    assert reply.stdout.count("HTTP/1.1 200") == 1 and "Connection: close" in reply.stdout
    headers = json.loads(reply.stdout.split("\n\n")[1])["headers"]
    assert headers == {"Host": site.entry, "Content-Length": "0", "Connection": "close"}
    assert unlisted_site.connections == 0


def test_a_tunnel_passes_early_bytes_and_a_half_close(online, site):
    code = f"""connection = ask_proxy('CONNECT {site.entry} HTTP/1.1\\r\\n\\r\\nGET /hello HTTP/1.1\\r\\n\\r\\n')
connection.shutdown(socket.SHUT_WR)
connection.makefile().read()"""
    assert online.run(code).text.endswith("hello'")


def test_rubbish_and_dead_servers_get_a_clear_answer(online, closed_port):
    assert "502" in online.run(f"tunnel('127.0.0.1:{closed_port}')[1]").text
    for request in ["'\\x16\\x03\\x01'", "'GET / HTTP/1.1\\r\\n\\r\\n'", "'GET ' + 'a' * 40000"]:
        assert "400 cellblock: the proxy cannot read" in online.run(f"ask_proxy({request}).recv(4096)").text


def test_connections_and_transfer_are_capped(server, site):
    with server.sandbox(profile="capped") as sandbox:
        held = with_tools(sandbox).run(f"held = [tunnel('{site.entry}') for _ in range(2)]; [line for _, line in held]")
        assert held.text.count("200") == 2
        assert "already has 2 connections" in sandbox.run("ask_proxy('').recv(4096)").text
        sandbox.run("for connection, _ in held:\n    connection.shutdown(socket.SHUT_WR); connection.recv(1)")
        reply = sandbox.run(f"fetch('{site.url}/large')")
        assert reply.error and any("max_transfer_mb" in notice for notice in reply.notices)
        assert "max_transfer_mb" in sandbox.run(f"fetch('{site.url}/hello')").error["value"]


def test_stalled_connections_hold_up_no_other_and_end_with_the_sandbox(server, site):
    def sockets():
        folder = f"/proc/{server.process.pid}/fd"
        return sum(os.path.realpath(f"{folder}/{name}").count("socket:") for name in os.listdir(folder))

    with server.sandbox(profile="online") as sandbox:
        code = f"stalled = [ask_proxy('GET {site.url}/large HTTP/1.1\\r\\n\\r\\n') for _ in range(20)]"
        assert with_tools(sandbox).run(f"{code}\n[each.recv(1) for each in stalled]").error is None
        assert sandbox.run(f"fetch('{site.url}/hello')").text == "b'hello'"
        with_connections = sockets()
    harness.wait_until(lambda: sockets() <= with_connections - 40)


def test_run_takes_allow_host_with_no_server(site, tmp_path):
    code = f"{TOOLS}\nprint(fetch('{site.url}/hello'))"
    done = harness.cellblock("run", "--allow-host", site.entry, "-c", code, cwd=tmp_path)
    assert done.stdout == "b'hello'\n", done.stderr
    mistaken = harness.cellblock("run", "--allow-host", site.url, "-c", "1", cwd=tmp_path)
    assert mistaken.returncode == 2 and "not a URL" in mistaken.stderr
