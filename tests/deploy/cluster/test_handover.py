"""Two brokers for one node, on one state folder, behind the real HAProxy."""

import contextlib
import hashlib
import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from deploy.cluster.conftest import ADMIN_KEY, start_proxy

import harness
from harness import wait_until

SHIPPED = json.loads((harness.ROOT / "deploy/cluster/cellblock.json").read_text())
CONFIG = SHIPPED | {"kernel": {"template": False}, "sandboxes": {"pool": 0}}


class Pair:
    """Its two ports stay bound, so that nobody else takes one while no broker listens there."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.addresses = folder, stack, []
        for _ in range(3):
            holder = stack.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            self.addresses.append("{}:{}".format(*holder.getsockname()))
        self.nowhere = self.addresses.pop()
        self.started = []

    def start(self, index, awaited, **settings):
        config, log = (self.folder / f"{len(self.started)}.{ending}" for ending in ("json", "log"))
        config.write_text(json.dumps(CONFIG | settings))
        command = [harness.BINARY, "serve", "--config", config, "--state-dir", self.folder / "shared"]
        env = harness.clean_environment(CELLBLOCK_NODE="cellblock-0", CELLBLOCK_API_KEY=ADMIN_KEY)
        with open(log, "w") as output:
            broker = subprocess.Popen([*command, "--listen", self.addresses[index]], env=env, stderr=output)
        self.stack.enter_context(broker)
        self.stack.callback(broker.kill)
        self.started.append(broker)
        broker.config, broker.log = config, log.read_text
        wait_until(lambda: awaited in broker.log() or broker.poll() is not None)
        assert awaited in broker.log()
        return broker

    def answers(self, index):
        with contextlib.suppress(ConnectionRefusedError):
            return harness.Server(f"http://{self.addresses[index]}", None).request("GET", "/healthz")[0] == 200


@pytest.fixture
def pair(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Pair(tmp_path, stack)


def test_a_conversation_goes_on_through_the_other_broker(pair, certificate):
    first, second = pair.start(0, "listening on"), pair.start(1, "standing_by")
    env = {f"{kind}_{index}": pair.nowhere for kind in ("NODE", "STANDBY") for index in range(3)}
    env |= {"NODE_0": pair.addresses[0], "STANDBY_0": pair.addresses[1], "HOMES": "1"}
    with start_proxy(certificate, env) as cluster, ThreadPoolExecutor() as pool:
        cluster = cluster.with_key(ADMIN_KEY)
        sandbox = cluster.create(workspace="notes")
        opening = sandbox.run("import os, time; turns = [1]; open('/tmp/kept', 'w').write('yes')")
        waits = "open('begun', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.01)\nturns.append(2)"
        running = pool.submit(sandbox.run, waits)
        wait_until(lambda: sandbox.get("begun")[0] == 200)

        # The running call finishes where it is. The next, too large for the proxy to send twice, is held.
        first.terminate()
        wait_until(lambda: "event=draining" in first.log() and not pair.answers(0))
        held = pool.submit(sandbox.run, "turns.append(3); turns, open('/tmp/kept').read() #" + "x" * 400_000)
        assert not pair.answers(1)
        next((pair.folder / "shared").rglob("begun")).with_name("go").touch()
        assert running.result().error is None and first.wait(60) == 0
        reply = held.result()
        assert (reply.text, reply.sandbox_id, reply.state_lost) == ("([1, 2, 3], 'yes')", sandbox.id, False), reply
        assert cluster.node_of("GET", f"/v1/receipts/{opening.run_id}") == "cellblock-0"
        assert "sandbox_woke" in second.log() and "sandbox_woke" not in first.log()

        # The replaced pod stands by in its turn, and takes over from one that is killed.
        third = pair.start(0, "standing_by")
        wait_until(lambda: cluster.call("GET", f"{sandbox.path}/contexts/python").saved_count == reply.execution_count)
        second.kill()
        second.wait()
        assert sandbox.run("turns").text == "[1, 2, 3]"
        wait_until(lambda: cluster.request("GET", "/readyz")[0] == 200)
        assert cluster.create().id.startswith("cellblock-0-")
        third.terminate()
        assert third.wait(60) == 0, third.log()


def test_one_that_stands_still_keeps_the_folder_and_gives_it_up_before_it_goes_on(pair):
    first, second = (
        pair.start(0, "listening on", handover={"enabled": True, "fence_s": 3}),
        pair.start(1, "standing_by"),
    )
    assert pair.answers(0)
    first.send_signal(signal.SIGSTOP)
    with pytest.raises(subprocess.TimeoutExpired):
        second.wait(3.5)
    assert "taking_over" not in second.log() and not pair.answers(1)
    first.send_signal(signal.SIGCONT)
    assert first.wait(60) == 70 and "unconfirmed" in first.log()
    wait_until(lambda: pair.answers(1))


def test_removing_the_lock_file_does_not_make_two_servers(pair):
    first, second = pair.start(0, "listening on"), pair.start(1, "standing_by")
    (pair.folder / "shared/lock").unlink()
    wait_until(lambda: "listening on" in second.log())
    assert first.poll() == 70 and "removed or replaced" in first.log()
    third = pair.start(0, "standing_by")
    third.terminate()
    assert third.wait(60) == 0 and pair.answers(1)


def test_one_that_takes_over_goes_by_the_config_file_as_it_is_then(pair):
    def declaring(secret):
        return {"access": {"keys": [{"name": "analyst", "key_sha256": hashlib.sha256(secret.encode()).hexdigest()}]}}

    old, new = "e2b_" + "1" * 40, "e2b_" + "2" * 40
    first, second = pair.start(0, "listening on"), pair.start(1, "standing_by", **declaring(old))
    second.config.write_text(json.dumps(CONFIG | declaring(new)))
    first.terminate()
    wait_until(lambda: pair.answers(1))
    clients = [harness.Server(f"http://{pair.addresses[1]}", key) for key in (old, new)]
    assert [each.request("GET", "/v1/sandboxes")[0] for each in clients] == [401, 200]

    third = pair.start(0, "standing_by")
    third.config.write_text(json.dumps(CONFIG | {"handover": {"enabled": False}}))
    second.terminate()
    assert third.wait(60) != 0 and "changed while this server stood by" in third.log()


def test_a_drain_that_no_request_could_reach_is_refused(pair):
    assert pair.start(0, 'must be "calls" with handover.enabled', drain_waits_for="sandboxes").wait(60) != 0
