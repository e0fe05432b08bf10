"""The manifests, checked by a real API server. It has no nodes, so no pod is started."""

import contextlib
import json
import socket
import subprocess

import pytest

from harness import ROOT, conda_env, wait_until

pytestmark = pytest.mark.conda("kubernetes")
MANIFESTS = ROOT / "deploy/cluster"
STANDBY = ROOT / "deploy/cluster-standby"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def background(log, *command):
    with open(log, "w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory, certificate):
    folder, tools, port = tmp_path_factory.mktemp("kubernetes"), conda_env("kubernetes") / "bin", free_port()
    (folder / "tokens").write_text("secret,admin,1,system:masters\n")
    store, key = f"http://127.0.0.1:{free_port()}", f"{certificate}.key"
    etcd = [f"--data-dir={folder}/etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += ["--listen-peer-urls=http://127.0.0.1:0", "--unsafe-no-fsync"]
    api = [f"--etcd-servers={store}", "--bind-address=127.0.0.1", f"--secure-port={port}"]
    api += ["--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", f"--token-auth-file={folder}/tokens"]
    api += [f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}", "--service-account-issuer=test"]
    api += [f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"]
    # No controller runs to make each namespace's service account.
    api += ["--disable-admission-plugins=ServiceAccount"]

    def run(*arguments, **options):
        login = [f"--server=https://127.0.0.1:{port}", f"--certificate-authority={certificate}", "--token=secret"]
        command = [tools / "kubectl", *login, *arguments]
        return subprocess.run(command, env={"HOME": str(folder)}, capture_output=True, text=True, **options)

    with (
        background(folder / "etcd.log", tools / "etcd", *etcd),
        background(folder / "api.log", tools / "kube-apiserver", *api) as server,
    ):

        def ready():
            assert server.poll() is None, (folder / "api.log").read_text()[-3000:]
            return "Serving securely" in (folder / "api.log").read_text() and run("get", "--raw=/readyz").stdout == "ok"

        wait_until(ready, 150)
        yield run


@pytest.mark.parametrize("folder", [MANIFESTS, STANDBY], ids=lambda folder: folder.name)
def test_the_api_server_takes_the_manifests_and_the_pods_they_would_make(kubectl, folder):
    kubectl("delete", "-n", "cellblock", "statefulset/cellblock", "--wait=false")  # Its volumes cannot change.
    applied = kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", folder)
    assert applied.returncode == 0, applied.stderr
    for workload in "statefulset/cellblock", "deployment/proxy":
        spec = json.loads(kubectl("get", workload, "-n", "cellblock", "-o", "json").stdout)["spec"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec["template"]["spec"]}
        for claim in spec.get("volumeClaimTemplates", []):
            pod["spec"]["volumes"].append({"name": claim["metadata"]["name"], "emptyDir": {}})
        created = kubectl("create", "-n", "cellblock", "--dry-run=server", "-f", "-", input=json.dumps(pod))
        assert created.returncode == 0, created.stderr

    misspelt = (MANIFESTS / "brokers.yaml").read_text().replace("hostUsers", "hostUser")
    assert "hostUser" in kubectl("apply", "--validate=strict", "--dry-run=server", "-f", "-", input=misspelt).stderr


def test_a_standby_pod_is_the_node_that_the_proxy_takes_it_for_and_passes_its_probe(kubectl, serve, tmp_path):
    rendered = kubectl(
        "create", "--dry-run=client", "-k", STANDBY, "-o", "jsonpath={.spec.template.spec.containers[0]}\n"
    )
    containers = {each["name"]: each for each in map(json.loads, filter(None, rendered.stdout.splitlines()))}
    (tmp_path / "cellblock").write_text('#!/bin/sh\necho "$CELLBLOCK_NODE $5"')
    (tmp_path / "cellblock").chmod(0o755)
    assert len(containers["haproxy"]["env"]) == 6
    for variable in containers["haproxy"]["env"]:
        env = {"POD_NAME": variable["value"].split(".")[0], "PATH": f"{tmp_path}:/usr/bin:/bin"}
        node = f"cellblock-{variable['name'][-1]}"
        assert subprocess.check_output(containers["broker"]["command"], env=env, text=True).split() == [
            node,
            f"/var/lib/cellblock/{node}",
        ]

    probe = containers["broker"]["livenessProbe"]["exec"]["command"][:-1]
    with socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        for address in (serve().address, other.getsockname()):
            subprocess.run([*probe, "{}:{}".format(*address)], check=True)
        other.listen()
        with subprocess.Popen([*probe, "{}:{}".format(*other.getsockname())], stderr=subprocess.DEVNULL) as failing:
            other.accept()[0].close()
        assert failing.returncode == 1


def test_the_brokers_config_file_is_valid(serve):
    assert serve("--config", MANIFESTS / "cellblock.json").request("GET", "/readyz")[0] == 200
