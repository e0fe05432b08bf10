"""What E2B's create asks of the network is honoured or refused. The bodies are those that its SDK sends."""

import json

import pytest

import harness


@pytest.fixture(scope="module")
def broker(site, tls_site, tmp_path_factory):
    roots = tmp_path_factory.mktemp("roots") / "roots.pem"
    roots.write_bytes(tls_site.certificate)
    profiles = {"standard": {"network": {"allow": [site.entry, tls_site.entry]}}}
    config = {
        "egress": {"ca_file": str(roots)},
        "profiles": profiles,
        "sandboxes": {"pool": 1},
        "kernel": {"preload": []},
    }
    with harness.start_server(config=config) as running:
        yield running


def create(broker, **body):
    return harness.Sandbox(broker, broker.call("POST", "/e2b/sandboxes", {"templateID": "base"} | body).sandboxID)


def reached(sandbox, *sites):
    return [sandbox.exec(f"curl -s {each.url}/hello").stdout == "hello" for each in sites]


@pytest.mark.parametrize(
    "network, expected",
    [
        ({"denyOut": ["0.0.0.0/0"], "allowOut": ["localhost"]}, [False, True]),
        ({"denyOut": ["0.0.0.0/0"], "allowOut": ["127.0.0.0/8"]}, [True, False]),
        ({"denyOut": ["127.0.0.0/8", "::1"]}, [False, False]),
        ({"denyOut": ["192.0.2.0/24", "::/0"], "dnsServers": [], "egressProxy": None}, [True, True]),
    ],
)
def test_allow_and_deny_narrow_the_profiles_network(broker, site, tls_site, unlisted_site, network, expected):
    assert reached(create(broker, network=network), site, tls_site, unlisted_site) == [*expected, False]


def test_a_rule_sets_its_headers_and_all_of_it_outlasts_sleep_and_a_fork(broker, site, tls_site):
    rules = {tls_site.entry: [{"transform": {"headers": {"X-Key": "first", "X-Team": "red"}}}]}
    rules[tls_site.entry].append({"transform": {"headers": {"x-key": "s3cret"}}})
    sandbox = create(broker, network={"rules": rules, "denyOut": ["0.0.0.0/0"], "allowOut": ["localhost"]})
    sandbox.post("sleep")
    fork = harness.Sandbox(broker, sandbox.post("fork").sandboxes[0]["sandbox_id"])
    done = fork.exec(f"curl -s -H 'X-Key: mine' {tls_site.url}/hello; env")
    assert done.stdout.startswith("hello") and "s3cret" not in done.stdout and reached(fork, site) == [False]
    for path in sandbox.path, f"/e2b/sandboxes/{sandbox.id}", "/e2b/v2/sandboxes", "/v1/audit/export":
        status, told = broker.request("GET", path)
        assert status == 200 and b"s3cret" not in told, path
    assert (tls_site.seen[-1].get_all("X-Key"), tls_site.seen[-1]["X-Team"]) == (["s3cret"], "red")


@pytest.mark.parametrize(
    "body, status, said",
    [
        ({"iam": {"tokens": {"aws": {"audience": "a", "tokenType": "JWT"}}}}, 501, "iam"),
        ({"network": {"egressProxy": {"address": "127.0.0.1:1"}}}, 501, "egress.proxy"),
        ({"network": {"dnsServers": ["127.0.0.1"]}}, 501, "dnsServers"),
        ({"network": {"httpsPorts": [8443]}}, 501, "httpsPorts"),
        ({"network": {"maskRequestHost": "localhost:${PORT}"}}, 501, "maskRequestHost"),
        ({"network": {"rules": {"*.a.test": [], "b.a.test": []}}}, 501, "overlap"),
        ({"network": {"rules": {"a.test": [{"transform": {"headers": {"A": "b"}}}]}}}, 403, "a.test"),
        ({"network": {"rules": {"a.test": [{"transform": {"body": "b"}}]}}}, 400, "body"),
        ({"network": {"denyOut": "0.0.0.0/0"}}, 400, "denyOut"),
        ({"network": {"denyout": ["0.0.0.0/0"]}}, 400, "denyOut"),
        ({"network": {"denyOut": ["10.0.0.0/33"]}}, 400, "range"),
    ],
)
def test_the_rest_is_refused(broker, body, status, said):
    answer = broker.request("POST", "/e2b/sandboxes", {"templateID": "base"} | body)
    assert answer[0] == status and said in json.loads(answer[1])["message"], answer
