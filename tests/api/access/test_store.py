"""The state folder under a killed broker, a full disk and a damaged or foreign database."""

import base64
import contextlib
import http.client
import json
import os
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from api.access.support import failed_start, kill, new_key, records, run_record, verify_log

import harness

FORMAT_1 = Path(__file__).parent / "format_1"


def test_a_run_that_the_broker_died_under_shows_as_cut_short(serve, tmp_path):
    first = serve(state_dir=tmp_path / "state")
    deleted, sandbox = first.create(), first.create(durable=False)
    first.call("DELETE", deleted.path)
    answered = sandbox.exec("true").run_id
    with sandbox.stream("exec", command="echo started; sleep 600") as events:
        next(event for event in events if event.type == "stdout")
        kill(first)
    second = serve(state_dir=tmp_path / "state")
    assert run_record(second, answered).outcome == "ok"
    [cut] = records(second, outcome="cut_short")
    assert cut.sandbox_id == sandbox.id and cut.code_sha256 and cut.output_sha256 is None
    assert run_record(second, cut.run_id) == cut
    assert second.call("GET", sandbox.path).reason == "broker_died"
    assert second.call("GET", deleted.path).reason != "broker_died"
    assert second.refusal("POST", f"{sandbox.path}/run", {"code": "1"}).status == 410


def test_every_answered_call_survives_kills_in_mid_write(serve, tmp_path):
    run_ids, keys = [], []

    def until_killed(step):
        with contextlib.suppress(OSError, http.client.HTTPException):
            while True:
                step()

    def one_life(server):
        sandbox, goal = server.create(), len(run_ids) + 40
        steps = [lambda: run_ids.append(sandbox.exec("true").run_id)] * 5 + [lambda: keys.append(new_key(server).key)]
        with ThreadPoolExecutor(len(steps)) as pool:
            workers = [pool.submit(until_killed, step) for step in steps]
            try:
                harness.wait_until(lambda: len(run_ids) >= goal)
            finally:
                kill(server)
        for worker in workers:
            worker.result()

    for _ in range(4):
        one_life(serve(state_dir=tmp_path / "state"))
    last = serve(state_dir=tmp_path / "state")
    assert set(run_ids) <= {record.run_id for record in records(last, outcome="ok")}
    assert {last.with_key(key).request("GET", "/v1/sandboxes")[0] for key in keys} == {200}
    assert verify_log(last, tmp_path).returncode == 0


def fill(path):
    with pytest.raises(OSError, match="No space"), open(path, "ab", buffering=0) as filler:
        for _ in range(4096):
            filler.write(bytes(4096))


def run_until_refused(sandbox):
    """The database has some room inside its files. Returns the ids of the runs that fitted."""
    run_ids = []
    for attempt in range(1000):
        status, data = sandbox.server.request("POST", f"{sandbox.path}/exec", {"command": f"touch ran-{attempt}"})
        if status != 200:
            break
        run_ids.append(json.loads(data)["run_id"])
    assert status == 507 and b"not run" in data and b"full" in data
    assert sandbox.get(f"ran-{attempt}")[0] == 404
    return run_ids


@pytest.mark.root
def test_a_full_disk_refuses_new_code_finishes_the_old_and_loses_nothing(small_disk, serve, tmp_path):
    inside, outside, binary = small_disk
    server = serve(state_dir=inside, binary=binary)
    kept, revoked, sandbox = new_key(server), new_key(server), server.create()
    task = sandbox.start("exec", command="echo started; until [ -e go ]; do sleep 0.02; done")
    fill(outside / "filler")

    run_ids = run_until_refused(sandbox)
    assert server.refusal("POST", "/v1/keys", {}).status == 507
    sandbox.put("go", b"")
    run_ids.append(sandbox.finish(task).run_id)
    server.call("DELETE", f"/v1/keys/{revoked.about.key_id}")
    kill(server)

    server = serve(state_dir=inside, binary=binary)
    assert {run_record(server, run_id).outcome for run_id in run_ids} == {"ok"}
    assert [server.with_key(user.key).request("GET", "/v1/sandboxes")[0] for user in (kept, revoked)] == [200, 401]
    fill(outside / "filler")
    assert server.refusal("POST", "/v1/sandboxes", {"workspace": "new"}).status == 507
    run_until_refused(harness.Sandbox(server, "default"))
    (outside / "filler").unlink()
    assert server.call("POST", "/v1/sandboxes/default/exec", {"command": "echo again"}).stdout == "again\n"
    assert verify_log(server, tmp_path).returncode == 0


def restore_format_1(folder):
    """A state folder as the first release wrote it. Every later release must open it."""
    for source in filter(Path.is_file, (FORMAT_1 / "state").rglob("*")):
        target = folder / source.relative_to(FORMAT_1 / "state")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes())
    run_sql(folder, (FORMAT_1 / "state.sql").read_text())
    # The fixture's signing key is derived from 32 zero bytes, so that no private key lies in the tree.
    der = bytes.fromhex("302e020100300506032b657004220420") + bytes(32)
    subprocess.run(["openssl", "pkey", "-inform", "DER", "-out", folder / "audit-key.pem"], input=der, check=True)


def run_sql(folder, script):
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as database:
        database.executescript(script)


@pytest.fixture
def state(tmp_path):
    restore_format_1(tmp_path / "state")
    return tmp_path / "state"


def test_a_state_folder_of_format_1_opens(serve, state, tmp_path):
    server = serve(state_dir=state, config={"audit": {"retention_days": 0}})
    user = server.with_key("e2b_" + "1" * 40)
    assert server.with_key("e2b_" + "2" * 40).refusal("GET", "/v1/sandboxes").status == 401
    assert user.refusal("POST", "/v1/jobs", {"language": "bash", "code": "true"}).message.endswith("no jobs")
    runs = records(user, type="run")
    assert [run.outcome for run in runs] == ["ok", "cut_short"]
    assert len(server.call("GET", f"/v1/audit?key_id=analyst&outcome=ok&sandbox_id={runs[0].sandbox_id}").records) == 1
    assert user.call("GET", f"/v1/sandboxes/{runs[0].sandbox_id}").reason == "broker_died"
    with user.sandbox(workspace="notes") as sandbox:
        assert sandbox.exec("cat note.txt").stdout == "kept\n"
    assert user.call("GET", "/v1/audit/usage").usage[0]["runs"] == 3
    assert verify_log(server, tmp_path).returncode == 0
    sleeper = user.create()
    sleeper.put("later", b"kept too")
    server.process.terminate()
    server.process.wait(60)
    assert serve(state_dir=state).with_key(user.key).request("GET", f"{sleeper.path}/files/later") == (200, b"kept too")


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def test_a_log_goes_on_only_with_the_key_that_signed_it(state):
    (state / "audit-key.pem").unlink()
    assert "audit-key.pem" in failed_start(state) and not (state / "audit-key.pem").exists()
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", state / "audit-key.pem"], check=True)
    assert "not the key that signed" in failed_start(state)


def lose_main_file(folder):
    (folder / "state.db").write_bytes(b"")
    (folder / "state.db-wal").write_bytes(b"the only copy")


HARM = {
    "newer": (lambda folder: run_sql(folder, "PRAGMA user_version = 99"), "newer cellblock"),
    "foreign": (lambda folder: run_sql(folder, "PRAGMA application_id = 7"), "not a cellblock database"),
    "header": (lambda folder: overwrite(folder / "state.db", 0, b"rubbish"), "damaged"),
    "page": (lambda folder: overwrite(folder / "state.db", 3 * 4096, b"\xff" * 4096), "damaged"),
    "truncated": (lambda folder: os.truncate(folder / "state.db", 10000), "damaged"),
    "only the log": (lose_main_file, "damaged"),
}


@pytest.mark.parametrize("harm", HARM)
def test_a_harmed_state_folder_is_refused_and_left_as_it_is(state, harm):
    do_harm, said = HARM[harm]
    do_harm(state)
    before = {path: path.read_bytes() for path in state.iterdir() if path.is_file()}
    assert said in failed_start(state)
    assert {path: path.read_bytes() for path in before} == before


def spoil_a_page(folder):
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as database:
        [(page,)] = database.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'sandboxes'")
        # Another connection's change makes the server drop the pages that it has cached.
        database.executescript("INSERT INTO facts VALUES ('note', ''); PRAGMA wal_checkpoint(TRUNCATE)")
    overwrite(folder / "state.db", (page - 1) * 4096, b"\xff" * 4096)


def spoil_a_row(folder):
    run_sql(folder, "UPDATE sandboxes SET description = 'rubbish'")


@pytest.mark.parametrize("spoil", [spoil_a_page, spoil_a_row])
def test_damage_found_while_serving_stops_code_and_every_write(serve, state, spoil):
    def stored():
        return [(state / name).read_bytes() for name in ("state.db", "state.db-wal")]

    server = serve(state_dir=state, config={"audit": {"retention_days": 0}})
    user, sandbox = new_key(server), server.create()
    earlier = records(server, type="run")[0]
    spoil(state)
    found = server.refusal("GET", f"/v1/sandboxes/{earlier.sandbox_id}")
    assert (found.status, found.code) == (503, "database_damaged") and "backup" in found.message
    before = stored()

    assert "not run" in server.refusal("POST", f"{sandbox.path}/exec", {"command": "touch ran"}).message
    assert sandbox.get("ran")[0] == 404
    assert server.refusal("POST", "/v1/keys", {}).code == "database_damaged"
    assert "until the server restarts" in server.refusal("DELETE", f"/v1/keys/{user.about.key_id}").message
    assert user.refusal("GET", "/v1/sandboxes").status == 401
    assert run_record(server, earlier.run_id) == earlier
    server.process.terminate()
    assert server.process.wait(60) == 0 and stored() == before


def test_a_workspace_of_a_newer_format_is_neither_opened_nor_deleted(state):
    folder = state / "workspaces/admin/later"
    (folder / "layers").mkdir(parents=True)
    (folder / "format").write_text("2\n")
    for command in (["run", "--workspace", "later", "-c", "1"], ["workspaces", "delete", "later"]):
        done = harness.cellblock(*command, "--state-dir", state, cwd=state)
        assert done.returncode != 0 and "newer cellblock" in done.stderr
        assert sorted(path.name for path in folder.iterdir()) == ["format", "layers"]


@pytest.mark.parametrize("members", [{"seq": 1, "type": "run"}, {"type": "seal", "complete": True}])
def test_verify_refuses_a_receipt_or_an_export_of_a_newer_format(state, members):
    record = json.dumps({"format": 2} | members)
    (state / "record").write_text(record)
    sign = ["openssl", "pkeyutl", "-sign", "-rawin", "-inkey", state / "audit-key.pem", "-in", state / "record"]
    signature = base64.b64encode(subprocess.check_output(sign)).decode()
    line = json.dumps({"record": record, "signature": signature})
    done = harness.cellblock("verify", "-", "--state-dir", state, input=line)
    assert done.returncode == 1 and "newer cellblock" in done.stderr


def test_a_second_server_is_refused_while_run_works_beside_the_first(server, tmp_path):
    assert "another cellblock server" in failed_start(server.state_dir)
    done = harness.cellblock("run", "--state-dir", server.state_dir, "-c", "print(1)", cwd=tmp_path)
    assert done.stdout == "1\n"


def test_run_makes_no_state_folder(tmp_path):
    assert harness.cellblock("run", "--state-dir", tmp_path / "state", "-c", "1", cwd=tmp_path).returncode == 0
    assert not (tmp_path / "state").exists()
