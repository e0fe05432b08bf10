"""Backups, a full disk, what a crash leaves, forged snapshots, and a broker that runs as an ordinary user."""

import hashlib
import json
import os
import struct
import subprocess
import tarfile
import zlib

from api.lasting.support import LEAN, on, stop
from api.snapshots.test_keeping import IMPORT, pack
from confinement.jail.hosts import Operator, open_folder

from harness import start_server, wait_until


def test_a_backup_brings_back_sleepers_and_snapshots_and_a_sweep_takes_only_leftovers(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    with start_server(state_dir=first, config=LEAN) as server:
        sandbox = server.create()
        sandbox.run("rows = [1]; _ = open('f', 'w').write('a')")
        sandbox.post("snapshots", name="kept")
        sandbox.run("rows.append(2)")
        stop(server, "terminate")
    second.mkdir()
    subprocess.run(["tar", "-C", first, "-cf", tmp_path / "backup.tar", "."], check=True)
    subprocess.run(["tar", "-C", second, "-xf", tmp_path / "backup.tar"], check=True)
    [key] = (second / "saved").iterdir()
    leftovers = [key / "work/half/new-1", key / "sandboxes/never-committed/new-1", key / "blobs" / ("0" * 64)]
    for path in leftovers:
        path.parent.mkdir(exist_ok=True)
        path.write_text("left")
    with start_server(state_dir=second, config=LEAN) as server:
        wait_until(lambda: not any(path.exists() for path in leftovers))
        wait_until(lambda: b"cellblock_saved_bytes 0\n" not in server.request("GET", "/metrics")[1])
        assert on(server, sandbox).run("rows, open('f').read()").text == "([1, 2], 'a')"
        assert server.create(snapshot_id="kept").run("rows").text == "[1]"


def test_a_full_disk_fails_the_save_and_keeps_the_last_one(small_disk):
    inside, _, binary = small_disk
    with start_server(state_dir=inside / "state", binary=binary, config=LEAN) as server:
        sandbox = server.create()
        sandbox.put("f", b"good")
        sandbox.post("sleep")
        sandbox.exec("head -c 9000000 /dev/urandom > f")
        refusal = server.refusal("POST", f"{sandbox.path}/sleep", {})
        assert refusal.code == "no_space" and "disk" in refusal.message
        assert len(sandbox.get("f")[1]) == 9_000_000
        stop(server, "kill")
    with start_server(state_dir=inside / "state", binary=binary, config=LEAN) as server:
        assert on(server, sandbox).get("f") == (200, b"good")


def forged(entries=(), settings=None):
    """A tar whose hashes are all true. An entry is (kind, path, text), as sandbox/files/tree_index.c has them."""
    plain = b"".join(
        f"{path}\0{text}\0".encode() + struct.pack("<6q", kind, 0o755, 0, 0, 0, 0) for kind, path, text in entries
    )
    index = struct.pack("<q", len(plain)) + zlib.compress(plain)
    name = hashlib.sha256(index).hexdigest()
    files = {"record": {"blobs": [], "index": {"name": name, "size": len(index)}}}
    body = json.dumps({"sandbox": settings or {}, "saved_us": 1, "files": files, "contexts": {}}).encode()
    manifest = f"cellblock-save 1 {hashlib.sha256(body).hexdigest()}\n".encode() + body
    return pack([("manifest", manifest), (f"blobs/{name}", index)])


def test_a_forged_snapshot_gets_no_further_than_a_request_could(server):
    other = server.with_key(server.call("POST", "/v1/keys", {}).key)
    top = (1, "/workspace", "")
    with other.sandbox(
        snapshot_id=other.call("POST", IMPORT, forged([top, (2, "/workspace/f", "")])).snapshot_id
    ) as made:
        assert made.get("f") == (200, b"")
    for entries in (
        [(1, "/run", "")],
        [top, (1, "/workspace/..", ""), (2, "/workspace/../f", "")],
        [top, (3, "/workspace/link", "/tmp"), (2, "/workspace/link/f", "")],
        [top, (4, "/workspace/twin", "/etc/passwd")],
    ):
        assert "list of files" in other.refusal("POST", IMPORT, forged(entries)).message
    for settings, code in (({"limits": {"memory_mb": 999_999}}, "limit_too_high"), ({"profile": "none"}, "profile")):
        imported = other.call("POST", IMPORT, forged(settings=settings))
        assert code in other.refusal("POST", "/v1/sandboxes", {"snapshot_id": imported.snapshot_id}).code


def test_a_tar_that_claims_a_vast_blob_is_refused_unread(server):
    header = tarfile.TarInfo("blobs/" + "0" * 64)
    header.size = 1 << 50
    assert server.refusal("POST", IMPORT, header.tobuf(tarfile.GNU_FORMAT) + bytes(4096)).code == "quota_exceeded"


# The kernel closes a blob once it is mapped, but code can come first.
KEEP_BLOBS_OPEN = b"""
import os
os.close = lambda fd, close=os.close: os.fstat(fd).st_size >= 8_000_000 or close(fd)
"""
ALTER_MAPPED_BLOBS = """
import errno, os
def attempt(action):
    try:
        action()
    except OSError as error:
        return errno.errorcode[error.errno]
held = [f"/proc/self/fd/{n}" for n in os.listdir("/proc/self/fd")]
blobs = [path for path in held if os.path.exists(path) and os.stat(path).st_size >= 8_000_000]
{(attempt(lambda: os.chmod(path, 0o600)), attempt(lambda: os.utime(path))) for path in blobs}
"""


def test_a_sandbox_cannot_change_a_blob_even_as_the_brokers_own_user():
    config = {"kernel": {"template": False}}
    with open_folder() as folder, Operator(folder, as_nobody=os.geteuid() == 0).serve(config) as server:
        sandbox = server.create(env={"PYTHONPATH": "/workspace"})
        sandbox.put("sitecustomize.py", KEEP_BLOBS_OPEN)
        sandbox.run("import numpy; large = numpy.ones(1_000_000)")
        sandbox.exec("mkdir shut; echo kept > shut/f; chmod 0 shut/f shut")
        sandbox.post("sleep")
        assert sandbox.run(ALTER_MAPPED_BLOBS).text == "{('EROFS', 'EROFS')}"
        assert sandbox.exec("chmod 700 shut && chmod 600 shut/f && cat shut/f").stdout == "kept\n"
