"""Snapshots as things that a key owns: moving them, hostile tars, damage, quotas and removal."""

import contextlib
import gzip
import hashlib
import http.client
import io
import os
import re
import tarfile

import pytest

from harness import wait_until

IMPORT = "/v1/snapshots/import"


def pack(members):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, data, *kind in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            if kind:
                info.type, info.linkname = kind[0], "manifest"
            tar.addfile(info, io.BytesIO(data))
    return out.getvalue()


def new_key(server):
    made = server.call("POST", "/v1/keys", {})
    return server.with_key(made.key), server.state_dir / "saved" / made.key_id


@pytest.fixture(scope="module")
def members(server):
    with server.sandbox() as sandbox:
        sandbox.run("import os; rows = [1]; _ = open('f', 'wb').write(os.urandom(3_000_000))")
        sandbox.post("snapshots", name="exported")
    status, data = server.request("GET", "/v1/snapshots/exported/export")
    assert status == 200
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return [(info.name, tar.extractfile(info).read()) for info in tar]


def test_a_tar_moves_work_to_another_key_even_when_packed_again(server, members):
    other, folder = new_key(server)
    assert other.refusal("GET", "/v1/snapshots/exported").code == "snapshot_not_found"
    again = [(".", b"", tarfile.DIRTYPE), *((f"./{name}", data) for name, data in reversed(members))]
    made = other.call("POST", f"{IMPORT}?name=moved", gzip.compress(pack(again), 1))
    assert other.call("GET", "/v1/snapshots/moved") == made
    assert [each["snapshot_id"] for each in other.call("GET", "/v1/snapshots").snapshots] == [made.snapshot_id]
    assert other.refusal("POST", f"{IMPORT}?name=moved", b"x").code == "snapshot_exists"
    with other.sandbox(snapshot_id="moved") as sandbox:
        other.call("DELETE", "/v1/snapshots/moved")
        assert sandbox.run("rows, os.path.getsize('f')").text == "([1], 3000000)"
    wait_until(lambda: not list(folder.glob("*/*")))


def test_a_hostile_tar_is_refused_and_leaves_nothing(server, members):
    other, folder = new_key(server)
    manifest, (blob, content) = members[0], min(members[1:], key=lambda member: len(member[1]))
    cases = [
        ("neither the manifest nor a blob", pack([manifest, ("../outside", b"x")])),
        ("not a plain file", pack([(blob, b"", tarfile.SYMTYPE)])),
        ("not a plain file", pack([manifest, (blob, b"", tarfile.LNKTYPE)])),
        ("not a plain file", pack([(blob, b"", tarfile.CHRTYPE)])),
        ("does not match its hash", pack([manifest, (blob, bytes(len(content)))])),
        ("comes twice", pack([manifest, (blob, content), (blob, content)])),
        ("not a blob of that size", pack([manifest, (f"blobs/{hashlib.sha256(b'x').hexdigest()}", b"x")])),
        ("not those that its manifest names", pack([manifest])),
        ("checksum", pack([("manifest", manifest[1] + b" ")])),
        ("newer cellblock", pack([("manifest", manifest[1].replace(b"save 1", b"save 2", 1))])),
        ("not a whole tar", pack(members)[:1_000_000]),
        ("not a whole tar", b"plain text" * 200),
    ]
    for fault, tar in cases:
        assert fault in other.refusal("POST", IMPORT, tar).message
    assert not list(folder.glob("*/*"))


def test_damage_is_reported_and_revoking_removes_all(server, members):
    other, folder = new_key(server)
    other.call("POST", f"{IMPORT}?name=hurt", pack(members))
    blob = max(folder.glob("blobs/*"), key=lambda path: path.stat().st_size)
    blob.chmod(0o600)
    blob.write_bytes(bytes(blob.stat().st_size))
    assert other.refusal("POST", "/v1/sandboxes", {"snapshot_id": "hurt"}).code == "snapshot_damaged"
    assert other.refusal("GET", "/v1/snapshots/hurt/export").code == "snapshot_damaged"
    with other.sandbox(snapshot_id=other.call("POST", IMPORT, pack(members)).snapshot_id) as sandbox:
        assert sandbox.get("f")[1].strip(b"\0")
    server.call("DELETE", f"/v1/keys/{folder.name}")
    wait_until(lambda: [path.name for path in folder.parent.iterdir() if path == folder or path.name[0] == "."] == [])


def test_a_quota_fails_the_save_and_keeps_the_last_one(serve):
    server = serve(config={"snapshots": {"key_disk_mb": 2}, "sandboxes": {"pool": 0}})
    with server.sandbox() as sandbox:
        sandbox.put("f", b"good")
        sandbox.post("snapshots", name="good")
        sandbox.exec("head -c 3000000 /dev/urandom > f")
        assert "snapshots.key_disk_mb" in server.refusal("POST", f"{sandbox.path}/snapshots", {}).message
        assert len(sandbox.get("f")[1]) == 3_000_000
        sandbox.post("restore", snapshot_id="good")
        assert sandbox.get("f") == (200, b"good")


def test_transfers_that_stall_are_limited_and_those_that_are_dropped_leave_nothing(server):
    other, folder = new_key(server)
    with other.sandbox() as sandbox:
        sandbox.exec("head -c 30000000 /dev/urandom > f")
        path = f"/v1/snapshots/{sandbox.post('snapshots').snapshot_id}/export"
    tar = other.request("GET", path)[1]
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            assert stack.enter_context(other.open("GET", path)).status == 200
        upload = stack.enter_context(contextlib.closing(other.connect()))
        upload.request("POST", IMPORT, tar[:9999], {"Authorization": f"Bearer {other.key}", "Content-Length": len(tar)})
        wait_until(lambda: list(folder.glob("work/*")))
        assert other.refusal("GET", path).code == "rate_limited"
    wait_until(lambda: not list(folder.glob("work/*")))
    wait_until(lambda: other.request("GET", path) == (200, tar))


def test_rot_that_keeps_the_date_is_found_on_reading(server, members):
    other, folder = new_key(server)
    other.call("POST", f"{IMPORT}?name=rotten", pack(members))
    blob = max(folder.glob("blobs/*"), key=lambda path: path.stat().st_size)

    def rot():
        blob.chmod(0o600)
        blob.write_bytes(bytes(sealed.st_size))
        os.utime(blob, ns=(sealed.st_atime_ns, sealed.st_mtime_ns))

    sealed = blob.stat()
    rot()
    assert other.refusal("POST", "/v1/sandboxes", {"snapshot_id": "rotten"}).code == "snapshot_damaged"
    rot()
    with pytest.raises(http.client.IncompleteRead):
        other.request("GET", "/v1/snapshots/rotten/export")


def test_moving_and_deleting_are_audited(server, members):
    other, _ = new_key(server)
    made = other.call("POST", IMPORT, pack(members)).snapshot_id
    other.request("GET", f"/v1/snapshots/{made}/export")
    other.call("DELETE", f"/v1/snapshots/{made}")

    def operations():
        lines = server.request("GET", "/v1/audit/export")[1].decode().splitlines()
        return [re.search(r"\w+_snapshot", line)[0] for line in lines if made in line]

    wait_until(lambda: operations() == ["import_snapshot", "export_snapshot", "delete_snapshot"])
