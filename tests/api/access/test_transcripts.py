"""What ran, and why it failed: the causes in records, transcripts, and the log's filters."""

import json
from pathlib import Path
from urllib.parse import urlencode

import pytest
from api.access.support import cli, kill, new_key, record_of, records, rules, run_record

import harness

RELEASED = Path(__file__).parent / "released_audit"


@pytest.fixture(scope="module")
def keeping():
    with harness.start_server(config={"audit": {"transcripts": True, "transcript_bytes": 200_000}}) as running:
        yield running


@pytest.fixture(scope="module")
def sandbox(keeping):
    with keeping.sandbox() as shared:
        yield shared


def transcript_of(server, run_id):
    return server.call("GET", f"/v1/transcripts/{run_id}")


@pytest.fixture
def verify(keeping, tmp_path):
    def run(run_id, transcript):
        (tmp_path / "transcript.json").write_text(json.dumps(transcript))
        receipt = json.dumps(keeping.call("GET", f"/v1/receipts/{run_id}"))
        flags = ["--state-dir", keeping.state_dir, "--transcript", tmp_path / "transcript.json"]
        return harness.cellblock("verify", "-", *flags, input=receipt)

    return run


def test_each_kind_of_failure_has_its_own_record_and_a_transcript_that_verifies(keeping, sandbox, verify):
    broken = {"language": "c", "files": [{"name": "main.c", "content": "int main( {"}]}
    with_files = {"language": "bash", "code": ". more.sh", "files": [{"name": "more.sh", "content": "exit 4"}]}
    for reply, cause in [
        (sandbox.run("print('naïve 数据\\0'); display(0.1); 1 / 0"), {"error_name": "ZeroDivisionError"}),
        (sandbox.run("raise type('é' * 60, (Exception,), {})()"), {"error_name": "é" * 40}),
        (sandbox.exec("echo bad >&2; exit 3"), {"exit_code": 3}),
        (sandbox.exec("kill -SEGV $$"), {"signal": "SIGSEGV"}),
        (keeping.call("POST", "/v1/jobs", broken), {"stage": "compile", "exit_code": 1}),
        (keeping.call("POST", "/v1/jobs", with_files), {"exit_code": 4}),
    ]:
        record, transcript = run_record(keeping, reply.run_id), transcript_of(keeping, reply.run_id)
        assert {name: record[name] for name in record.keys() & {"error_name", "exit_code", "signal", "stage"}} == cause
        assert (transcript.stdout, transcript.stderr) == (reply.stdout, reply.stderr)
        assert transcript.error == reply.get("error")
        assert verify(reply.run_id, transcript).returncode == 0
    listing = cli(keeping, "audit", "-n", "6").stdout
    assert all(cause in listing for cause in ["ZeroDivisionError", "exit 3", "SIGSEGV", "compile exit 1"]), listing


def test_a_changed_transcript_does_not_verify(keeping, sandbox, verify):
    run_id, other = (sandbox.exec("echo 1").run_id for _ in range(2))
    transcript = json.loads(cli(keeping, "audit", "transcript", run_id, "--json").stdout)
    assert transcript["code"] == "echo 1" and verify(run_id, transcript).returncode == 0
    for change, said in [
        ({"code": "echo 2"}, "code_sha256"),
        ({"code": None}, "code_sha256"),
        ({"files": []}, "files_sha256"),
        ({"stdout": "2\n"}, "output_sha256"),
        ({"error": {"name": "MadeUp"}}, "does not cover its `error`"),
        ({"output_members": []}, "does not cover"),
        ({"run_id": other}, "not the transcript of"),
    ]:
        done = verify(run_id, transcript | change)
        assert done.returncode == 1 and said in done.stderr, (change, done)


def test_a_transcript_is_printed_without_driving_the_terminal(keeping, sandbox):
    shown = cli(keeping, "audit", "transcript", sandbox.run("print('\\x1b]0;title\\x07')\n1 / 0").run_id).stdout
    assert "  | 1 / 0\n" in shown and "  | division by zero\n" in shown and "title" in shown and "\x1b" not in shown


def test_a_denied_call_is_kept_without_its_secrets_and_only_for_its_key(keeping, verify):
    user = new_key(keeping, policy=rules(any_code={"action": "deny", "reason": "not today"}))
    body = {"command": "rm -r data", "env": {"TOKEN": "env-secret"}, "stdin": "stdin-secret"}
    user.refusal("POST", "/v1/sandboxes/default/exec", body)
    [record] = records(user, outcome="refused")
    transcript = transcript_of(user, record.run_id)
    assert (transcript.code, transcript.error["name"]) == ("rm -r data", "policy_denied")
    assert "not today" in transcript.error["value"] and verify(record.run_id, transcript).returncode == 0
    assert not any(b"-secret" in path.read_bytes() for path in keeping.state_dir.glob("state.db*"))
    assert new_key(keeping).refusal("GET", f"/v1/transcripts/{record.run_id}").code == "transcript_not_found"


def test_output_past_the_limit_keeps_its_ends_and_says_so(keeping, sandbox, verify):
    run_id = sandbox.exec("echo first; seq 50000; echo last").run_id
    transcript = transcript_of(keeping, run_id)
    assert transcript.truncated and transcript.stdout.startswith("first") and transcript.stdout.endswith("last\n")
    assert "cannot be checked" in verify(run_id, transcript).stderr


def test_transcripts_are_off_by_default(server):
    reply = server.call("POST", "/v1/jobs", {"language": "bash", "code": "true"})
    refusal = server.refusal("GET", f"/v1/transcripts/{reply.run_id}")
    assert (refusal.status, refusal.code) == (404, "transcripts_off")


def test_transcripts_outlive_a_crash_but_not_their_time_or_room(serve, tmp_path):
    first = serve(state_dir=tmp_path, config={"audit": {"transcripts": True, "transcripts_mb": 1}})
    sandbox = first.create(durable=False)
    flooder = new_key(first, policy=rules("deny", list_audit={}, get_transcript={}))
    with sandbox.stream("exec", command="echo started; sleep 600") as events:
        next(event for event in events if event.type == "stdout")
        for _ in range(12):
            flooder.refusal("POST", "/v1/jobs", {"language": "bash", "code": "#" * 200_000})
        flood = [f"/v1/transcripts/{record.run_id}" for record in records(flooder)]
        harness.wait_until(lambda: [flooder.request("GET", path)[0] for path in flood] == [404] * 7 + [200] * 5)
        kill(first)
    with harness.start_server(state_dir=tmp_path) as second:
        [cut] = records(second, outcome="cut_short")
        transcript = transcript_of(second, cut.run_id)
        assert (transcript.code, transcript.finished) == ("echo started; sleep 600", False)
    with harness.start_server(state_dir=tmp_path, config={"audit": {"transcript_days": 1e-6}}) as third:
        assert third.refusal("GET", f"/v1/transcripts/{cut.run_id}").status == 404
    assert not any(b"sleep 600" in path.read_bytes() for path in tmp_path.glob("state.db*"))


def test_filters_combine_and_page(keeping, sandbox):
    user = new_key(keeping, name="Zoë & co")
    with user.sandbox() as own:
        calls = [
            (own, "true", "a"),
            (own, "false", "a"),
            (sandbox, "false", "a"),
            (own, "false", "🤖"),
            (own, ":", "a"),
        ]
        runs = [run_record(keeping, where.exec(command, agent_id=agent).run_id) for where, command, agent in calls]

    def found(**filters):
        query, seen = {"since": runs[0].at, "limit": 1} | filters, []
        while query.get("cursor", "") is not None:
            page = keeping.call("GET", f"/v1/audit?{urlencode(query)}")
            seen += [runs.index(record_of(receipt)) for receipt in page.records]
            query["cursor"] = page.next_cursor
        return seen

    assert found(key_id="Zoë & co") == found(key_id=user.about.key_id) == found(sandbox_id=own.id) == [0, 1, 3, 4]
    assert found(outcome="error", order="newest") == [3, 2, 1]
    assert found(agent_id="🤖") == [3] and found(agent_id="a", outcome="error", key_id="admin") == [2]
    assert found(since=runs[1].at, until=runs[3].at) == [1, 2] and found(until="1970-01-01") == []
    assert found(since=runs[4].at.replace("Z", "-01:00")) == []
    flags = ["--key", "Zoë & co", "--sandbox", own.id, "--agent", "a", "--outcome", "error", "--since", "1h"]
    assert json.loads(cli(keeping, "audit", "--json", *flags).stdout) == [runs[1]]
    assert json.loads(cli(user, "audit", "--json", *flags, "--until", "0.5h").stdout) == []


def test_a_filter_that_cannot_be_meant_is_refused(keeping):
    twins = [new_key(keeping, name="twin").about.key_id for _ in range(2)]
    for command, said in [
        (["audit", "--key", "nobody"], "no key with the id or name"),
        (["audit", "usage", "--key", "nobody"], "no key"),
        (["audit", "export", "--key", "nobody"], "no key"),
        (["approvals", "--key", "nobody"], "no key"),
        (["workspaces", "--key", "nobody"], "no key"),
        (["snapshots", "--key", "nobody"], "no key"),
        (["audit", "--key", "twin"], ", ".join(twins)),
        (["audit", "--outcome", "bad"], "timed_out"),
        (["audit", "--since", "2026-02-31"], "since"),
        (["audit", "--until", "2026-02-01T10:00:00"], "with its zone"),
        (["audit", "--sandbox", "default"], "give the id"),
    ]:
        done = cli(keeping, *command)
        assert done.returncode == 2 and said in done.stderr, (command, done)


@pytest.mark.parametrize(
    "saved",
    [
        "echo é\r\necho 2\r\n".encode("utf-8-sig"),
        "echo é\r\necho 2\r\n".encode("utf-16"),
        b"echo 1\recho 2\r",
        "# coding: cp1252\r\necho é\r\n".encode("cp1252"),
    ],
)
def test_verify_reads_a_script_as_run_does(keeping, sandbox, tmp_path, saved):
    script = tmp_path / "script.sh"
    script.write_bytes(saved)
    run_id = json.loads(cli(keeping, "run", "--json", "--sandbox", sandbox.id, script, check=True).stdout)["run_id"]
    receipt = json.dumps(keeping.call("GET", f"/v1/receipts/{run_id}"))
    command = ["verify", "-", "--state-dir", keeping.state_dir, "--code", script]
    assert harness.cellblock(*command, input=receipt).returncode == 0
    script.write_bytes(saved.replace(b"e", b"E"))
    assert "code_sha256" in harness.cellblock(*command, input=receipt).stderr


@pytest.mark.parametrize("encoding, others", [("utf-8", []), ("utf-8-sig", ["data"]), ("utf-16", [])])
def test_verify_reads_a_program_as_job_does(keeping, tmp_path, encoding, others):
    program = tmp_path / "main.py"
    program.write_bytes("print('é')\r\n".encode(encoding))
    (tmp_path / "data").write_bytes(b"\xff")
    files = [word for name in others for word in ("--file", tmp_path / name)]
    run_id = json.loads(cli(keeping, "job", "--json", *files, program, check=True).stdout)["run_id"]
    receipt = json.dumps(keeping.call("GET", f"/v1/receipts/{run_id}"))
    command = ["verify", "-", "--state-dir", keeping.state_dir, "--code", program, *files]
    assert harness.cellblock(*command, input=receipt).returncode == 0
    assert harness.cellblock(*command, "--file", program, input=receipt).returncode == 1
    program.write_bytes("print('e')\r\n".encode(encoding))
    assert "code_sha256" in harness.cellblock(*command, input=receipt).stderr


def test_what_the_first_release_signed_still_verifies(tmp_path):
    """released_audit/ holds the output of that release's own commands."""
    (tmp_path / "code").write_text("echo out; exit 3")
    key = ["--public-key", RELEASED / "public.pem"]
    receipt = [RELEASED / "receipt.json", "--code", tmp_path / "code", "--reply", RELEASED / "reply.json"]
    assert "outcome=error" in harness.cellblock("verify", *receipt, *key).stdout
    log = [RELEASED / "log.jsonl", "--expect", RELEASED / "receipt.json"]
    assert "valid: an export of 3 records" in harness.cellblock("verify", *log, *key).stdout
