"""Files on their way out: ranges, archives, links, and names that are not UTF-8."""

import io
import tarfile
import zipfile
from urllib.parse import quote, urlsplit

import pytest

from harness import wait_until

DATA = bytes(range(256)) * 4096
TREE = "mkdir -p t/empty t/sub; printf hi > t/sub/名.txt; printf x > t/run; chmod 755 t/run; ln -s /etc/passwd t/out"


def fetch(server, path, method="GET", **headers):
    with server.open(method, path, None, {name.replace("_", "-"): value for name, value in headers.items()}) as reply:
        return reply.status, reply.headers, reply.read()


def link_to(sandbox, path, **options):
    url = sandbox.post("links", path=path, **options).url
    assert url.startswith(sandbox.server.url + "/")
    return "{0.path}?{0.query}".format(urlsplit(url))


def test_a_range_gives_those_bytes(sandbox):
    sandbox.put("data", DATA)
    path, size = f"{sandbox.path}/files/data", len(DATA)
    parts = {
        "0-9": (0, 10),
        "600000-": (600000, size),
        "-5": (size - 5, size),
        "7-99999999999999999999": (7, size),
        "-99999999": (0, size),
    }
    for asked, (start, end) in parts.items():
        status, headers, body = fetch(sandbox.server, path, Range=f"bytes={asked}")
        assert (status, headers["Content-Range"], body) == (206, f"bytes {start}-{end - 1}/{size}", DATA[start:end])
    for ignored in ["bytes=9-1", "bytes=0-1,4-5", "lines=1-2", "bytes=", "bytes=-"]:
        assert fetch(sandbox.server, path, Range=ignored)[::2] == (200, DATA)
    status, headers, _ = fetch(sandbox.server, path, Range=f"bytes={size}-")
    assert (status, headers["Content-Range"]) == (416, f"bytes */{size}")


def test_a_download_is_not_resumed_from_a_file_that_has_changed(sandbox):
    sandbox.put("data", b"first")
    path = f"{sandbox.path}/files/data"
    version = fetch(sandbox.server, path)[1]["ETag"]
    assert fetch(sandbox.server, path, Range="bytes=2-", If_Range=version)[::2] == (206, b"rst")
    sandbox.put("data", b"second")
    assert fetch(sandbox.server, path, Range="bytes=2-", If_Range=version)[::2] == (200, b"second")


@pytest.mark.parametrize("form", ["tar", "tar.gz"])
def test_a_tar_keeps_modes_links_and_empty_folders(sandbox, form):
    sandbox.exec(TREE + "; mkfifo t/pipe")
    sandbox.put("t/big", DATA)
    status, headers, body = fetch(sandbox.server, f"{sandbox.path}/archive/t?format={form}")
    assert status == 200 and headers["Content-Disposition"].endswith(f"t.{form}")
    with tarfile.open(fileobj=io.BytesIO(body), mode="r:" + form[4:]) as archive:
        assert archive.getnames() == ["big", "empty", "out", "run", "sub", "sub/名.txt"]
        assert (archive.getmember("run").mode, archive.getmember("out").linkname) == (0o755, "/etc/passwd")
        assert archive.extractfile("big").read() == DATA


def test_an_archive_that_would_lack_something_is_refused(sandbox):
    sandbox.exec(TREE + "; chmod 0 t/sub")
    assert "t/sub" in sandbox.server.refusal("GET", f"{sandbox.path}/archive/t").message
    assert sandbox.server.refusal("GET", f"{sandbox.path}/archive/none").status == 404
    assert sandbox.server.refusal("GET", f"{sandbox.path}/archive//usr").status == 403


def test_a_link_needs_no_key_and_comes_as_an_attachment(server, sandbox):
    sandbox.put('a "report"\n.html', b"<script>")
    stranger, link = server.with_key(None), link_to(sandbox, 'a "report"\n.html')
    status, headers, body = fetch(stranger, link)
    assert (status, body, headers["Content-Type"]) == (200, b"<script>", "application/octet-stream")
    assert headers["Content-Disposition"] == "attachment; filename*=UTF-8''a%20%22report%22%0A.html"
    assert fetch(stranger, link, Range="bytes=1-6")[::2] == (206, b"script")
    assert fetch(stranger, link, "HEAD")[1]["Content-Length"] == "8"
    assert link.rpartition("=")[2] not in server.log()
    assert server.refusal("POST", f"{sandbox.path}/links", {"path": "none"}).status == 404


def test_a_link_gives_only_what_it_was_signed_for(server, sandbox):
    sandbox.exec("mkdir d; printf given > d/f; printf secret > d/other")
    stranger, link, folder = server.with_key(None), link_to(sandbox, "d/f"), link_to(sandbox, "d")
    assert fetch(stranger, link)[::2] == (200, b"given")
    (fork,) = sandbox.post("fork").sandboxes
    changed = [link.replace("path=d%2Ff", f"path={path}") for path in ("d/other", "d", "d/f/../other", "", "d/f/")]
    changed += [
        link.replace("/f?", "/other?"),
        link.replace(sandbox.id, fork["sandbox_id"]),
        link.replace("expires=", "expires=9"),
        link[:-1],
        link + "&format=zip",
        folder.replace("path=d", "path=."),
        folder.replace("&format=zip", ""),
    ]
    assert {url: fetch(stranger, url)[0] for url in changed} == dict.fromkeys(changed, 401)
    for doubled in (
        link + "&path=d/other",
        link.replace("?", "?path=d/other&"),
        link.replace("%2Ff", "%2Ff%00/../other"),
    ):
        status, _, body = fetch(stranger, doubled)
        assert status in (400, 401) or body == b"given"
    server.call("DELETE", f"/v1/sandboxes/{fork['sandbox_id']}")

    sandbox.exec("ln -sf /etc/passwd d/f")
    assert fetch(stranger, link)[0] == 403
    sandbox.exec("rm d/f; mkdir d/f; touch d/f/inside")
    assert fetch(stranger, link)[0] == 409


@pytest.mark.parametrize("name", ["名 +%2F&?#;=.txt", "caf\ufffdE9", "...", "a\\b"])
def test_a_link_works_whatever_the_name(server, sandbox, name):
    sandbox.put(name, b"x")
    assert fetch(server.with_key(None), link_to(sandbox, name))[::2] == (200, b"x")


def test_a_link_ends_with_its_time_or_its_sandbox_and_outlasts_sleep(server):
    stranger = server.with_key(None)
    with server.sandbox() as sandbox:
        sandbox.put("f", b"x")
        brief, lasting = link_to(sandbox, "f", ttl_s=0.001), link_to(sandbox, "f")
        wait_until(lambda: fetch(stranger, brief)[0] == 410)
        sandbox.post("sleep")
        assert fetch(stranger, lasting)[::2] == (200, b"x")
    assert fetch(stranger, lasting)[0] in (404, 410)


def test_a_link_to_a_folder_gives_a_zip(server, sandbox):
    sandbox.exec(TREE)
    with zipfile.ZipFile(io.BytesIO(fetch(server.with_key(None), link_to(sandbox, "t"))[2])) as archive:
        assert archive.read("sub/名.txt") == b"hi" and archive.read("out") == b"/etc/passwd"


def test_a_name_that_is_not_utf8_is_fetched_as_it_is_listed(sandbox):
    made = sandbox.exec(r"printf latin > $'caf\xe9.txt'; printf alike > $'caf\xef\xbf\xbdE9.txt'").files
    listed = [entry["path"] for entry in sandbox.server.call("GET", f"{sandbox.path}/folders/").entries]
    assert made == listed and listed[0] == "caf\ufffdE9.txt"
    assert [sandbox.get(name) for name in listed] == [(200, b"latin"), (200, b"alike")]
    sandbox.server.call("DELETE", f"{sandbox.path}/files/{quote(listed[0])}")
    assert sandbox.exec("cat caf*").stdout == "alike"
