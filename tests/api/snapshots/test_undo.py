"""Files in undo: rollback_files on a run, and checkpoints with files."""

import pytest

from harness import wait_until

SPOIL = "rows.append(2); open('keep', 'w').write('new'); open('extra', 'w').close(); "
LOOK = "rows, sorted(os.listdir()), open('keep').read()"


@pytest.fixture(params=[True, False], ids=["durable", "not durable"])
def prepared(server, request):
    with server.sandbox(durable=request.param) as sandbox:
        sandbox.run("import os; rows = [1]; _ = open('keep', 'w').write('old')")
        yield sandbox


def test_a_failed_cell_is_undone_and_the_one_behind_it_is_not(prepared):
    failing = prepared.start(
        code=SPOIL + "print(1, flush=True); os.system('sleep .2'); 1 / 0", rollback_on_error=True, rollback_files=True
    )
    assert prepared.run("open('later', 'w').close()", rollback_files=True).notice_codes == []
    assert prepared.run(LOOK).text == "([1], ['keep', 'later'], 'old')"
    assert prepared.finish(failing).notice_codes == ["rolled_back", "files_rolled_back"]
    assert "files_rolled_back" in prepared.run(SPOIL + "os._exit(1)", rollback_files=True).notice_codes
    assert prepared.get("keep") == (200, b"old")


def test_only_a_checkpoint_with_files_brings_them_back(prepared):
    with_files = prepared.post("contexts/python/checkpoints", files=True).checkpoint_id
    prepared.post("contexts/python/checkpoints")
    prepared.run(SPOIL)
    assert prepared.post("contexts/python/rollback").files is False
    assert prepared.run(LOOK).text == "([1], ['extra', 'keep'], 'new')"
    for _ in range(2):
        prepared.run(SPOIL)
        assert prepared.post("contexts/python/rollback", checkpoint_id=with_files).files is True
        assert prepared.run(LOOK).text == "([1], ['keep'], 'old')"


def test_without_room_for_the_copy_nothing_runs_and_no_copy_outlasts_its_use(serve):
    server = serve(config={"snapshots": {"key_disk_mb": 1}, "sandboxes": {"pool": 0, "durable": False}})
    with server.sandbox() as sandbox:
        sandbox.exec("head -c 2000000 /dev/urandom > f")
        refusal = server.refusal("POST", f"{sandbox.path}/run", {"code": "ran = 1", "rollback_files": True})
        assert refusal.code == "quota_exceeded" and "nothing ran" in refusal.message
        assert (
            server.refusal("POST", f"{sandbox.path}/contexts/python/checkpoints", {"files": True}).code == refusal.code
        )
        assert server.call("GET", f"{sandbox.path}/contexts/python/checkpoints").checkpoints == []
        sandbox.put("f", b"small")
        assert sandbox.run("ran", rollback_files=True).error_name == "NameError"
        sandbox.post("contexts/python/checkpoints", files=True)
        assert list(server.state_dir.glob("saved/*/blobs/*"))
        server.call("DELETE", f"{sandbox.path}/contexts/python")
        wait_until(lambda: not list(server.state_dir.glob("saved/*/blobs/*")))
