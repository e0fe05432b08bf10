import contextlib
import http.client
import socket
import ssl
import subprocess

import pytest

import harness

ADMIN_KEY = "e2b_" + "ad" * 20
KEYS = [f"e2b_{number:040x}" for number in range(8)]


class Cluster(harness.Server):
    """Three brokers behind the real HAProxy, with the configuration that we ship."""

    def connect(self):
        return http.client.HTTPSConnection(*self.address, context=self.tls, timeout=150)

    def node_of(self, method, path, body=None, headers=None):
        with self.open(method, path, body, headers) as response:
            assert response.status < 300, response.read()
            return response.getheader("X-Cellblock-Node")

    def restart(self, name):
        """A new broker with a dead one's address and state."""
        dead = self.nodes[name]
        return start_node(name, self.config, "--listen", "{}:{}".format(*dead.address), state_dir=dead.state_dir)

    def one_on_each_node(self, **options):
        return {
            name: harness.Sandbox(self, node.with_key(self.key).create(**options).id)
            for name, node in self.nodes.items()
        }


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "tls.crt"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test".split()
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", f"{path}.key", "-out", path]
    subprocess.run(command, check=True, capture_output=True)
    return path


def start_node(name, config, *flags, **options):
    env = {"CELLBLOCK_NODE": name, "CELLBLOCK_API_KEY": ADMIN_KEY}
    return harness.start_server(*flags, config=config, env=env, **options)


@contextlib.contextmanager
def start_cluster(certificate, **settings):
    config = {
        "kernel": {"template": False},
        "sandboxes": {"pool": 0} | settings,
        "drain_waits_for": "sandboxes",
        "drain_s": 600,
        "access": {"keys": [{"name": f"team{index}", "key": key} for index, key in enumerate(KEYS)]},
    }
    with contextlib.ExitStack() as stack:
        nodes = {}
        for name in "cellblock-0", "cellblock-1", "cellblock-2":
            nodes[name] = stack.enter_context(start_node(name, config))
            stack.callback(end_sandboxes, nodes[name])
        env = {f"NODE_{name[-1]}": "{}:{}".format(*node.address) for name, node in nodes.items()}
        cluster = stack.enter_context(start_proxy(certificate, env | {"HOLD_S": "1"}))
        cluster.nodes, cluster.keys, cluster.config = nodes, KEYS, config
        yield cluster


@contextlib.contextmanager
def start_proxy(certificate, env):
    command = ["/usr/sbin/haproxy", "-db", "-f", harness.ROOT / "deploy/cluster/haproxy.cfg"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        env = env | {"BIND": f"fd@{listener.fileno()}", "CERTIFICATE": str(certificate)}
        cluster = Cluster(f"https://127.0.0.1:{listener.getsockname()[1]}", KEYS[0])
        cluster.certificate, cluster.tls = certificate, ssl.create_default_context(cafile=certificate)
        proxy = subprocess.Popen(command, env=env, pass_fds=[listener.fileno()])
    with proxy:
        try:
            yield cluster
        finally:
            proxy.terminate()


def end_sandboxes(node):
    if node.process.poll() is None:
        for sandbox in node.call("GET", "/v1/sandboxes").sandboxes:
            node.call("DELETE", f"/v1/sandboxes/{sandbox['sandbox_id']}")


@pytest.fixture(scope="session")
def cluster(certificate):
    with start_cluster(certificate) as running:
        yield running


@pytest.fixture
def small_cluster(certificate):
    """One of the test's own, with room for two sandboxes a node."""
    with start_cluster(certificate, max=2) as running:
        yield running
