"""Files over REST: bytes both ways, listings, and the paths that are refused."""

import hashlib
import http.client
import json
import os
import random
from urllib.parse import quote

import pytest

from harness import wait_until

MIB = 1 << 20


def listing(sandbox, path="", **query):
    return sandbox.server.call(
        "GET", f"{sandbox.path}/folders/{quote(path)}?" + "&".join(f"{k}={v}" for k, v in query.items())
    )


def paths(reply):
    return [entry["path"] for entry in reply.entries]


def begin_upload(sandbox, name, size, first_bytes):
    connection = http.client.HTTPConnection(*sandbox.server.address, timeout=60)
    connection.putrequest("PUT", f"{sandbox.path}/files/{name}")
    connection.putheader("Authorization", f"Bearer {sandbox.server.key}")
    connection.putheader("Content-Length", size)
    connection.endheaders(first_bytes)
    return connection


@pytest.mark.parametrize("name", ["a.bin", "new/deep/b.bin", 'données/日本 語 "%20?#&+.csv', "/tmp/c", "/home/user/d"])
def test_any_bytes_under_any_name_reach_the_sandbox_and_come_back(sandbox, name):
    data = bytes(range(256)) * 3
    assert sandbox.put(name, data) == {"path": name, "size": len(data)}
    assert sandbox.get(name) == (200, data)
    seen = sandbox.exec('stat -c "%U %a %s" "$NAME"', env={"NAME": name})
    assert seen.stdout == "user 644 768\n"


def test_an_empty_file_is_a_file(sandbox):
    assert sandbox.put("empty", b"").size == 0
    assert sandbox.get("empty") == (200, b"")


def test_a_large_file_streams_both_ways(sandbox):
    block = random.Random(1).randbytes(MIB + 17)
    expected = hashlib.sha256(block * 12).hexdigest()
    assert sandbox.put("big", iter([block] * 12)).size == len(block) * 12
    assert sandbox.exec("sha256sum big").stdout.split()[0] == expected
    assert hashlib.sha256(sandbox.get("big")[1]).hexdigest() == expected


def test_part_of_a_file_can_be_read(sandbox):
    sandbox.put("digits", b"0123456789" * 10)
    assert sandbox.server.request("GET", f"{sandbox.path}/files/digits?offset=95") == (200, b"56789")
    assert sandbox.server.request("GET", f"{sandbox.path}/files/digits?offset=1&max_bytes=16")[1] == b"1234567890123456"


def test_an_upload_that_is_cut_short_leaves_the_old_file_and_no_litter(sandbox):
    sandbox.put("report", b"old")
    used = lambda: sandbox.server.call("GET", f"{sandbox.path}/metrics").disk_bytes  # noqa: E731
    connection = begin_upload(sandbox, "report", 10 * MIB, b"x" * 3 * MIB)
    wait_until(lambda: used() > MIB)
    assert sandbox.get("report") == (200, b"old")
    connection.close()
    wait_until(lambda: used() < MIB)
    assert sandbox.get("report") == (200, b"old")
    assert "cellblock" not in sandbox.exec("ls -A").stdout


@pytest.mark.parametrize("body", [b"x" * 9 * MIB, [b"x" * MIB] * 9], ids=["announced", "chunked"])
def test_an_upload_past_the_disk_limit_is_refused_and_loses_nothing(server, body):
    with server.sandbox(limits={"disk_mb": 8}) as sandbox:
        sandbox.put("data", b"old")
        refusal = server.refusal("PUT", f"{sandbox.path}/files/data", body)
        assert (refusal.status, refusal.code) == (413, "disk_full")
        assert sandbox.get("data") == (200, b"old")
        assert sandbox.put("data", b"x" * 6 * MIB).size == 6 * MIB


def test_the_room_of_an_upload_that_was_refused_or_dropped_is_free_for_the_very_next(server):
    """Large, so that freeing it takes longer than sending the next request does."""
    content = b"x" * 60 * MIB
    with server.sandbox(limits={"disk_mb": 64}) as sandbox:

        def used():
            return server.call("GET", f"{sandbox.path}/metrics").disk_bytes

        assert server.refusal("PUT", f"{sandbox.path}/files/data", iter([content, content[: 5 * MIB]])).status == 413
        assert sandbox.put("data", content).size == len(content)
        server.call("DELETE", f"{sandbox.path}/files/data")

        dropped = begin_upload(sandbox, "data", len(content) + 1, content)
        wait_until(lambda: used() >= len(content))
        dropped.close()
        assert sandbox.put("data", content).size == len(content)


def test_transfers_end_when_their_sandbox_does(sandbox):
    sandbox.exec("truncate -s 900M sparse")
    upload = begin_upload(sandbox, "late", 10 * MIB, b"x" * MIB)
    # With all that was sent on disk, no further byte will prompt the refusal.
    wait_until(lambda: sandbox.server.call("GET", f"{sandbox.path}/metrics").disk_bytes >= MIB)
    with sandbox.server.open("GET", f"{sandbox.path}/files/sparse") as download:
        download.read(1)
        sandbox.server.call("DELETE", sandbox.path)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            download.read()
    assert upload.getresponse().status == 410
    upload.close()


def test_replacing_a_file_keeps_its_mode_and_writes_through_a_link(sandbox):
    sandbox.exec("echo old > tool; chmod 750 tool; ln -s /workspace/tool link")
    sandbox.put("link", b"#!/bin/sh\necho new\n")
    assert sandbox.exec("./tool; stat -c %a tool; readlink link").stdout == "new\n750\n/workspace/tool\n"


def test_no_path_reaches_a_file_of_the_host(sandbox, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("secret")
    sandbox.exec(f"ln -s {canary} link; ln -s {tmp_path} folder; ln -s /proc/self/root root; echo fine > control")
    attempts = ["link", "folder/canary", f"root{canary}", f"../../../..{canary}", str(canary)]
    for path in attempts:
        status, data = sandbox.get(path)
        assert 400 <= status < 500 and b"secret" not in data, path
        status, data = sandbox.server.request(
            "GET", f"{sandbox.path}/files/{quote(path, safe='')}?read_only_folders=true"
        )
        assert 400 <= status < 500 and b"secret" not in data, path
    for path in attempts:  # Some of these succeed, in the sandbox's own /tmp.
        sandbox.server.request("PUT", f"{sandbox.path}/files/{quote(path, safe='')}", b"overwritten")
        sandbox.server.request("DELETE", f"{sandbox.path}/files/{quote(path, safe='')}")
    assert canary.read_text() == "secret"
    assert sandbox.get("control") == (200, b"fine\n")


@pytest.mark.root
def test_the_brokers_groups_open_no_file_that_the_sandbox_cannot_read(serve, tmp_path):
    group = 4242
    tmp_path.chmod(0o755)
    for name, mode in [("private", 0o640), ("public", 0o644)]:
        (tmp_path / name).write_text(name)
        os.chown(tmp_path / name, 0, group)
        (tmp_path / name).chmod(mode)
    own_groups = os.getgroups()
    os.setgroups([group])
    try:
        server = serve(config={"profiles": {"standard": {"mounts": [{"host": str(tmp_path), "inside": "/data"}]}}})
    finally:
        os.setgroups(own_groups)
    sandbox = server.create()
    assert sandbox.exec("cat /data/public /data/private").stdout == "public"
    url = f"{sandbox.path}/files//data/%s?read_only_folders=true"
    assert server.request("GET", url % "public") == (200, b"public")
    assert "permission denied" in server.refusal("GET", url % "private").message


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("GET", "../etc/passwd", 400, "outside the workspace"),
        ("PUT", "a/../../x", 400, "outside the workspace"),
        ("GET", "/etc/passwd", 403, "writable folders"),
        ("GET", "/proc/1/environ", 403, "writable folders"),
        ("PUT", "/usr/new/x", 403, "writable folders"),
        ("GET", "missing", 404, "does not exist"),
        ("DELETE", "missing", 404, "does not exist"),
        ("GET", "pipe", 400, "not a regular file"),
        ("GET", "loop", 400, "link"),
        ("PUT", "loop", 400, "link"),
        ("PUT", "folder", 400, "is a folder"),
        ("PUT", "new/", 400, "lacks a file name"),
        ("PUT", "file/below", 400, "folder is needed"),
        ("PUT", "n" * 300, 400, "too long"),
        ("DELETE", "/workspace", 403, "writable folders"),
    ],
)
def test_a_bad_path_is_refused_with_its_cause(odd_sandbox, method, path, status, cause):
    url = f"{odd_sandbox.path}/files/{quote(path, safe='')}"
    refusal = odd_sandbox.server.refusal(method, url, b"x" if method == "PUT" else None)
    assert refusal.status == status and cause in refusal.message, refusal


@pytest.fixture(scope="module")
def odd_sandbox(server):
    with server.sandbox() as sandbox:
        sandbox.exec("mkfifo pipe; ln -s loop loop; mkdir folder; touch file")
        yield sandbox


def test_a_folder_is_listed_depth_first_in_pages(sandbox):
    sandbox.exec("mkdir -p t/a/z t/b; touch t/a.txt t/a/z/deep; printf 123 > t/a/x; ln -s a t/link")
    everything = ["t/a", "t/a/x", "t/a/z", "t/a/z/deep", "t/a.txt", "t/b", "t/link"]
    assert paths(listing(sandbox, "t", depth=9)) == everything
    assert [entry["name"] for entry in json.loads(sandbox.get("t/")[1])["entries"]] == ["a", "a.txt", "b", "link"]

    page = listing(sandbox, "t", depth=9, limit=2)
    paged = paths(page)
    while page.next_cursor:
        page = listing(sandbox, "t", depth=9, limit=2, cursor=page.next_cursor)
        paged += paths(page)
    assert paged == everything

    described = sandbox.server.call("GET", f"{sandbox.path}/stat/t/a/x")
    assert (described.type, described.size, described.mode) == ("file", 3, 0o644)
    link = sandbox.server.call("GET", f"{sandbox.path}/stat/t/link")
    assert (link.type, link.link_target, link.leads_to_folder) == ("symlink", "a", True)


def test_a_name_that_is_not_utf8_does_not_break_a_listing(sandbox):
    sandbox.exec(r"mkdir odd; touch odd/$'caf\xe9'")
    assert paths(listing(sandbox, "odd")) == ["odd/caf\ufffdE9"]


def test_folders_are_made_and_files_move_across_mounts(sandbox):
    assert sandbox.server.call("PUT", f"{sandbox.path}/folders/a/b").type == "folder"
    assert sandbox.server.refusal("PUT", f"{sandbox.path}/folders/a/b").code == "already_exists"
    sandbox.put("a/b/f", b"content")
    assert sandbox.post("move", path="a", destination="/home/user/new/a").path == "/home/user/new/a"
    sandbox.post("move", path="new/a/b/f", destination="/tmp/moved/f")
    assert sandbox.get("/tmp/moved/f") == (200, b"content")
    assert sandbox.get("new/a/b/f")[0] == 404


def test_delete_removes_a_tree_of_any_depth_or_mode_and_follows_no_link(sandbox):
    sandbox.put("kept/file", b"safe")
    made = sandbox.exec(
        "mkdir -p tree/locked/in; ln -s ../kept tree/link; chmod 0 tree/locked; cd tree;"
        "for i in 1 2 3; do p=$(printf 'd/%.0s' $(seq 200)); mkdir -p $p; cd $p; done; touch bottom"
    )
    assert made.exit_code == 0
    assert sandbox.server.request("DELETE", f"{sandbox.path}/files/tree")[0] == 204
    assert sandbox.get("tree")[0] == 404
    assert sandbox.get("kept/file") == (200, b"safe")
