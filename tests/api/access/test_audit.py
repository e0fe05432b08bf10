import base64
import hashlib
import json
import sqlite3
import subprocess

import pytest
from api.access.support import (
    canonical,
    cli,
    new_key,
    output_sha256,
    record_of,
    records,
    rules,
    run_record,
    sha256,
    verify_log,
)

import harness


@pytest.fixture(scope="module")
def public_key(server, tmp_path_factory):
    path = tmp_path_factory.mktemp("audit") / "public.pem"
    path.write_text(cli(server, "audit", "public-key").stdout)
    return path


@pytest.fixture(scope="module")
def verify(public_key):
    return lambda text, *flags: harness.cellblock("verify", "-", "--public-key", public_key, *flags, input=text)


@pytest.fixture(scope="module")
def sandbox(server):
    with server.sandbox() as shared:
        yield shared


def test_a_receipt_binds_the_code_and_the_output(server, sandbox):
    code = """import sys, IPython.display
print('naïve 数据 🎉\\0'); print('warned', file=sys.stderr); sum(range(10**6))
IPython.display.JSON({'é': [1, 0.1, -0.0, 1e300, 2**53, None, True], 'a': {}, '😀': '', '\\uffff': 1})"""
    reply = sandbox.run(code, agent_id="agent «7»")
    record = run_record(server, reply.run_id)
    assert reply.results[0]["json"] and (record.code_sha256, record.output_sha256) == (
        sha256(code),
        output_sha256(reply),
    )
    assert (record.key_id, record.agent_id, record.sandbox_id) == ("admin", "agent «7»", sandbox.id)
    assert (record.operation, record.context_id, record.outcome) == ("run_code", "python", "ok")
    assert record.started_at <= record.at and record.cpu_ms > 0 and record.memory_bytes > 1 << 20


def test_commands_jobs_tasks_and_failures_have_receipts(server, sandbox):
    files = [{"name": "main.sh", "content": "echo hi", "encoding": "utf8"}]
    job = server.call("POST", "/v1/jobs", {"language": "bash", "files": files})
    assert run_record(server, job.run_id).code_sha256 == hashlib.sha256(canonical(files)).hexdigest()
    for reply, outcome in [
        (job, "ok"),
        (sandbox.exec("exit 3"), "error"),
        (sandbox.exec("kill -9 $$"), "killed"),
        (sandbox.exec("sleep 600", timeout_s=0.2), "timed_out"),
        (sandbox.finish(sandbox.start("exec", command="echo later")), "ok"),
        (sandbox.run("1 / 0"), "error"),
        (sandbox.run("import os; os._exit(1)"), "killed"),
    ]:
        record = run_record(server, reply.run_id)
        assert (record.outcome, record.output_sha256) == (outcome, output_sha256(reply)), reply


def test_a_jobs_receipt_binds_the_files_beside_its_code(server):
    files = [{"name": "library.sh", "content": "echo sourced"}]
    reply = server.call("POST", "/v1/jobs", {"language": "bash", "code": ". library.sh", "files": files})
    record = run_record(server, reply.run_id)
    assert (reply.stdout, record.code_sha256) == ("sourced\n", sha256(". library.sh"))
    assert record.files_sha256 == hashlib.sha256(canonical(files)).hexdigest()


def test_openssl_alone_checks_a_receipt(server, sandbox, public_key, tmp_path):
    receipt = server.call("GET", f"/v1/receipts/{sandbox.exec('true', agent_id='é').run_id}")
    (tmp_path / "signature").write_bytes(base64.b64decode(receipt.signature))
    command = f"openssl pkeyutl -verify -pubin -inkey {public_key} -rawin -in record -sigfile signature".split()
    for record, status in [(receipt.record, 0), (receipt.record.replace('"ok"', '"no"'), 1)]:
        (tmp_path / "record").write_text(record)
        assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == status


def test_verify_checks_a_receipt_against_code_and_reply(server, sandbox, verify, tmp_path):
    reply = sandbox.exec("echo 1")
    receipt = cli(server, "audit", "receipt", reply.run_id).stdout
    (tmp_path / "code").write_text("echo 1", "utf-8-sig")
    (tmp_path / "reply").write_text(json.dumps(reply, indent=2))
    flags = ["--code", tmp_path / "code", "--reply", tmp_path / "reply"]
    assert reply.run_id in verify(receipt, *flags).stdout
    assert harness.cellblock("verify", "-", "--state-dir", server.state_dir, input=receipt).returncode == 0
    assert "altered" in verify(receipt.replace("exec_command", "run_code")).stderr
    (tmp_path / "reply").write_text(json.dumps(reply | {"stdout": "2\n"}))
    assert "output_sha256" in verify(receipt, *flags).stderr
    (tmp_path / "code").write_text("echo 2")
    assert "code_sha256" in verify(receipt, *flags).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_verify_reads_files_as_windows_saves_them(server, public_key, tmp_path, encoding):
    new_key(server, name="ü")
    for name, text in [("log", cli(server, "audit", "export").stdout), ("key", public_key.read_text())]:
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert harness.cellblock("verify", tmp_path / "log", "--public-key", tmp_path / "key").returncode == 0


TAMPERING = {
    "altered": (lambda lines: [lines[0], lines[1].replace("policy_denied", "policy_ok"), *lines[2:]], "line 2"),
    "first removed": (lambda lines: lines[1:], "removed"),
    "middle removed": (lambda lines: lines[:2] + lines[3:], "removed"),
    "last removed": (lambda lines: lines[:-2] + lines[-1:], "removed"),
    "swapped": (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], "reordered"),
    "repeated": (lambda lines: lines[:2] + lines[1:], "repeated"),
    "tail cut": (lambda lines: lines[:-2], "cut short"),
    "cut within a line": (lambda lines: [*lines[:-1], lines[-1][:40]], "cut short"),
    "only the seal": (lambda lines: lines[-1:], "removed"),
    "emptied": (lambda lines: [], "not JSON"),
}


@pytest.fixture(scope="module")
def exports(server):
    """The same five records, in an export of the whole log and in their key's own, where others lie between them."""
    user, other = (new_key(server, policy=rules(list_keys={}, list_sandboxes={"action": "deny"})) for _ in range(2))
    after = str(records(server)[-1].seq)
    for _ in range(5):
        for each in (other, user):
            each.refusal("GET", "/v1/sandboxes")
    whole = cli(server, "audit", "export", "--after", after).stdout
    return {"whole": (whole, ["--after", after]), "own": (cli(user, "audit", "export").stdout, [])}


@pytest.mark.parametrize("scope", ["whole", "own"])
def test_verify_finds_every_kind_of_tampering(exports, verify, scope):
    text, flags = exports[scope]
    assert verify(text, *flags).stdout.startswith("valid: an export of")
    for name, (tamper, said) in TAMPERING.items():
        done = verify("".join(tamper(text.splitlines(keepends=True))), *flags)
        assert done.returncode == 1 and said in done.stderr, (name, done)


def test_pages_of_an_export_verify_only_all_together(server, verify):
    user = new_key(server)
    for _ in range(6):
        user.refusal("GET", "/v1/keys")
    pages, cursor = [], 0
    for _ in range(3):
        pages.append(user.request("GET", f"/v1/audit/export?limit=2&cursor={cursor}")[1].decode())
        cursor = record_of(json.loads(pages[-1].splitlines()[-1])).through_seq
    assert "6 records" in verify("".join(pages)).stdout
    for left_out in range(3):
        assert verify("".join(pages[:left_out] + pages[left_out + 1 :])).returncode == 1


def test_the_command_line_follows_pages(serve, tmp_path):
    server = serve()
    for _ in range(11):
        user = new_key(server)
        for _ in range(99):
            user.refusal("GET", "/v1/keys")
    assert "1100 records (1 to 1100)" in verify_log(server, tmp_path).stdout
    latest = json.loads(cli(server, "audit", "--json", "--limit", "1050").stdout)
    assert [record["seq"] for record in latest] == list(range(51, 1101))


@pytest.mark.parametrize("removed, said", [(1, "record 1 was removed"), (3, "record 3 was removed"), (5, "lacks")])
def test_verify_finds_a_record_removed_from_the_database(serve, tmp_path, removed, said):
    server = serve()
    for _ in range(5):
        new_key(server)
    (tmp_path / "held.json").write_text(json.dumps(server.call("GET", "/v1/audit?order=newest").records[0]))
    assert verify_log(server, tmp_path, "--expect", tmp_path / "held.json").returncode == 0
    with sqlite3.connect(server.state_dir / "state.db") as database:
        database.execute("DELETE FROM records WHERE seq = ?", [removed])
    database.close()
    assert said in verify_log(server, tmp_path, "--expect", tmp_path / "held.json").stderr


@pytest.mark.parametrize("retention, left", [({"max_records": 5}, 5), ({"retention_days": 1e-9}, 1)])
def test_retention_keeps_the_chain_verifiable_and_the_totals(serve, tmp_path, retention, left):
    with harness.start_server(state_dir=tmp_path / "state") as first:
        user = new_key(first)
        for _ in range(12):
            user.refusal("GET", "/v1/keys")
    second = serve(state_dir=tmp_path / "state", config={"audit": retention})
    kept = records(second)
    assert len(kept) == left and (kept[-1].type, kept[-1].through_seq) == ("retention", kept[0].seq - 1)
    assert "retention removed older ones" in verify_log(second, tmp_path).stdout
    assert second.with_key(user.key).call("GET", "/v1/audit/usage").usage[0]["refusals"] == 12


def test_a_flood_of_refusals_is_counted_in_few_records(serve, tmp_path):
    with harness.start_server(state_dir=tmp_path) as first:
        user = new_key(first)
        for _ in range(400):
            user.refusal("GET", "/v1/keys")
    refusals = records(serve(state_dir=tmp_path), type="refusal")
    assert len(refusals) < 400 == sum(record.get("count", 1) for record in refusals)


def test_the_command_line_lists_records_and_totals(server):
    user = new_key(server, name="totals")
    with user.sandbox() as sandbox:
        run_ids = [sandbox.exec("true", agent_id="\x1b]0;title\x07").run_id for _ in range(3)]
    listing = cli(server, "audit", "--key", user.about.key_id, "-n", "2").stdout
    assert [line.split()[-1] for line in listing.splitlines()[1:]] == run_ids[1:] and "\x1b" not in listing
    [totals] = json.loads(cli(user, "audit", "usage", "--json").stdout)
    assert (totals["key_name"], totals["runs"], totals["refusals"]) == ("totals", 3, 0)
    assert totals["cpu_ms"] == sum(record.cpu_ms for record in records(user))


def test_keys_env_values_code_and_output_are_never_written_down(serve):
    server = serve(config={"log_level": "debug"})
    user = new_key(server, policy=rules(run_code={"action": "approve", "timeout_s": 0.01}))
    with user.sandbox(env={"A": "sandbox-secret"}) as sandbox:
        assert sandbox.exec("echo $A $B code-secret", env={"B": "call-secret"}).stdout.count("secret") == 3
        user.refusal("POST", f"{sandbox.path}/run", {"code": "'code-secret'", "env": {"B": "call-secret"}})
        user.refusal("POST", f"{sandbox.path}/exec", {"command": "true", "env": {"B": ["call-secret"]}})
    assert len(records(user)) == 3
    written = server.log().encode() + b"".join(path.read_bytes() for path in server.state_dir.glob("state.db*"))
    assert user.about.key_id.encode() in written
    for secret in ["sandbox-secret", "call-secret", "code-secret", user.key, server.key]:
        assert secret.encode() not in written
