import base64
import hashlib
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
import websocket

from harness import Sandbox, wait_until


def node_in(sandbox_id):
    return sandbox_id.rsplit("-", 1)[0]


@pytest.fixture(scope="module")
def sandboxes(cluster):
    made = cluster.one_on_each_node()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: made[name].run(f"node = {name!r}"), made))
    return made


def test_new_sandboxes_spread_out_and_are_found_again(cluster):
    made = [cluster.create() for _ in range(6)]
    assert {node_in(sandbox.id) for sandbox in made} == set(cluster.nodes)
    for sandbox in made:
        sandbox.put("name", sandbox.id.encode() * 50_000)
        assert sandbox.exec("head -c 44 name").stdout == sandbox.id
        assert cluster.node_of("DELETE", sandbox.path) == node_in(sandbox.id)
    assert cluster.refusal("GET", "/v1/sandboxes/cellblock-9-abc").status == 404
    assert cluster.with_key("e2b_00").refusal("GET", made[0].path).status == 401


def test_a_keys_default_sandbox_and_workspaces_share_one_home(cluster):
    homes = set()
    for key in cluster.keys:
        client = cluster.with_key(key)
        home = node_in(Sandbox(client, "default").exec("true").sandbox_id)
        for expected in "1\n", "2\n":
            with client.sandbox(workspace="notes") as sandbox:
                assert (node_in(sandbox.id), sandbox.exec("echo >> visits; wc -l < visits").stdout) == (home, expected)
        assert [found["name"] for found in client.call("GET", "/v1/workspaces").workspaces] == ["notes"]
        homes.add(home)
    assert len(homes) > 1


def test_a_ports_host_leads_to_its_node_whatever_the_path(cluster, sandboxes):
    for sandbox in sandboxes.values():
        port = sandbox.post("ports", port=8000)
        assert port.url.startswith("https://")
        headers = {"Host": port.url.removeprefix("https://"), "X-Cellblock-Token": port.token}
        with cluster.open("GET", "/metrics", headers=headers) as response:
            assert json.load(response)["error"]["code"] == "port_not_listening"


def test_a_retried_creation_makes_one_sandbox(cluster):
    made = {cluster.call("POST", "/v1/sandboxes", {}, {"Idempotency-Key": "once"}).sandbox_id for _ in range(3)}
    assert len(made) == 1


def test_a_cancellation_follows_its_sandbox(cluster, sandboxes):
    for sandbox in sandboxes.values():
        cluster.call("DELETE", f"/v1/calls/unwanted?sandbox_id={sandbox.id}")
        refusal = cluster.refusal("POST", f"{sandbox.path}/run", {"code": "1"}, {"Idempotency-Key": "unwanted"})
        assert refusal.code == "cancelled"


def test_one_node_can_be_asked_for_what_it_alone_keeps(cluster, sandboxes):
    for name, sandbox in sandboxes.items():
        listed = [found["sandbox_id"] for found in cluster.call("GET", f"/nodes/{name}/v1/sandboxes").sandboxes]
        assert sandbox.id in listed and {node_in(found) for found in listed} == {name}
        assert cluster.call("GET", f"/nodes/{name}/v1/receipts/{sandbox.exec('true').run_id}").signature
        assert cluster.request("GET", f"/nodes/{name}/metrics")[0] == 404


def test_output_streams_and_a_hang_up_interrupts(sandboxes):
    sandbox = sandboxes["cellblock-1"]
    with sandbox.stream(code="print('on', flush=True)\nwhile True: pass", timeout_s=600) as events:
        assert next(event for event in events if event.type == "stdout")
    assert sandbox.run("node").text == "'cellblock-1'"


def test_mcp_calls_follow_the_sandbox_in_their_arguments_or_their_url(cluster, sandboxes):
    headers = {"Accept": "application/json, text/event-stream"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    with cluster.open(
        "POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}, headers
    ) as r:
        headers |= {"Mcp-Session-Id": r.getheader("Mcp-Session-Id"), "MCP-Protocol-Version": "2025-11-25"}
    for name, sandbox in sandboxes.items():
        for query, arguments in (
            ("", {"sandbox_id": sandbox.id}),
            (f"?sandbox={sandbox.id}", {}),
            (f"?sandbox={sandboxes['cellblock-0'].id}", {"sandbox_id": sandbox.id}),
        ):
            params = {"name": "run_code", "arguments": {"code": "print('on', node)"} | arguments}
            request = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}
            status, body = cluster.request("POST", f"/mcp{query}", request, headers)
            assert status == 200 and f"on {name}" in body.decode()


def test_a_frontend_reaches_a_context_on_any_node(cluster, sandboxes):
    token = {"Authorization": f"token {cluster.key}"}
    for name, sandbox in sandboxes.items():
        kernel = cluster.call("POST", "/jupyter/api/kernels", {"name": f"{sandbox.id}.python"}, token)
        assert cluster.node_of("GET", f"/jupyter/{sandbox.id}/api/kernelspecs", headers=token) == name
        address = f"{cluster.url.replace('https', 'wss')}/jupyter/api/kernels/{kernel.id}/channels?token={cluster.key}"
        channel = websocket.create_connection(
            address, sslopt={"context": cluster.tls}, suppress_origin=True, timeout=90
        )
        header = {"msg_id": str(uuid.uuid4()), "msg_type": "execute_request", "session": "s", "version": "5.3"}
        request = {"header": header, "parent_header": {}, "metadata": {}, "content": {"code": "node", "silent": False}}
        channel.send(json.dumps(request | {"channel": "shell"}))
        while (message := json.loads(channel.recv()))["header"]["msg_type"] != "execute_result":
            pass
        channel.close()
        assert message["content"]["data"]["text/plain"] == repr(name)


def test_e2b_calls_and_signed_urls_reach_their_node(cluster):
    anonymous, control, reached = cluster.with_key(None), {"X-API-KEY": cluster.key}, set()
    for _ in cluster.nodes:
        made = anonymous.call("POST", "/e2b/v2/sandboxes", {"templateID": "code-interpreter-v1"}, control)
        reached.add(anonymous.node_of("GET", f"/e2b/sandboxes/{made.sandboxID}", headers=control))
        plane = {"E2b-Sandbox-Id": made.sandboxID, "E2b-Sandbox-Port": "49999", "X-Access-Token": made.envdAccessToken}
        status, events = anonymous.request("POST", "/e2b/execute", {"code": "open('a', 'w').write('hi')"}, plane)
        assert status == 200 and b'"result"' in events
        digest = hashlib.sha256(f"a:read::{made.envdAccessToken}".encode()).digest()
        query = urlencode({"path": "a", "signature": "v1_" + base64.b64encode(digest).decode().rstrip("=")})
        assert anonymous.request("GET", f"/files?{query}") == (200, b"hi")
    assert reached == set(cluster.nodes)


def test_a_full_node_is_passed_over_until_all_are_full(small_cluster):
    small_cluster.nodes["cellblock-0"].create()
    small_cluster.nodes["cellblock-0"].create()
    assert sorted(node_in(small_cluster.create().id)[-1] for _ in range(4)) == ["1", "1", "2", "2"]
    refusal = small_cluster.refusal("POST", "/v1/sandboxes", {})
    assert (refusal.status, refusal.code) == (503, "broker_full")


def test_a_draining_node_keeps_its_sandboxes_and_gets_no_more(small_cluster):
    sandbox, node = small_cluster.one_on_each_node()["cellblock-1"], small_cluster.nodes["cellblock-1"]
    node.process.terminate()
    wait_until(lambda: node.request("GET", "/readyz")[0] == 503)
    assert {node_in(small_cluster.create().id) for _ in range(2)} == {"cellblock-0", "cellblock-2"}
    assert sandbox.exec("echo served").stdout == "served\n"
    small_cluster.call("DELETE", sandbox.path)
    assert node.process.wait(60) == 0


def test_a_killed_nodes_sandboxes_say_so_while_the_others_carry_on(small_cluster):
    sandboxes = small_cluster.one_on_each_node(durable=False)
    lost = sandboxes.pop("cellblock-2")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(small_cluster.refusal, "POST", f"{lost.path}/exec", {"command": "touch on; sleep 600"})
        wait_until(lambda: lost.get("on")[0] == 200)
        small_cluster.nodes["cellblock-2"].process.kill()
    assert (running.result().status, running.result().code) == (502, "node_lost")
    small_cluster.nodes["cellblock-2"].process.wait()
    later = small_cluster.refusal("POST", f"{lost.path}/exec", {"command": "true"})
    assert (later.status, later.code) == (503, "node_unavailable")
    assert [sandbox.exec("echo fine").stdout for sandbox in sandboxes.values()] == ["fine\n"] * 2
    assert {node_in(small_cluster.create().id) for _ in range(2)} == set(sandboxes)

    with small_cluster.restart("cellblock-2"):
        assert small_cluster.refusal("POST", f"{lost.path}/exec", {"command": "true"}).status == 410
        assert small_cluster.call("GET", lost.path).reason == "broker_died"
