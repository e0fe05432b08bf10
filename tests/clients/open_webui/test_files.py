"""The model's file tools and the person's file browser."""

import io
import time
import zipfile

FORM = {"Content-Type": "multipart/form-data; boundary=B"}


def upload(user, name, content):
    body = b'--B\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n%s\r\n--B--\r\n' % (
        name.encode(),
        content,
    )
    return user.send("POST", "/files/upload", body, FORM, directory=user.folder)


def test_text_is_read_whole_or_by_line_and_never_in_a_damaged_form(user):
    path = user.tool("write_file", path="new/語.txt", content="one\r\ntwo\r\nthree").path
    assert path == f"{user.folder}/new/語.txt"
    whole = user.tool("read_file", path=path.replace("/workspace", "~"))
    assert (whole.path, whole.total_lines, whole.content) == (path, 3, "one\r\ntwo\r\nthree")
    for lines, content in [((2, 2), "two\r\n"), ((3, 9), "three"), ((4, 9), ""), ((3, 1), "")]:
        assert (
            user.tool("read_file", path="./new/../new/語.txt", start_line=lines[0], end_line=lines[1]).content
            == content
        )
    upload(user, "latin", b"caf\xe9")
    upload(user, "large", b"line\n" * 2**20)
    statuses = {name: user.tool("read_file", path=name).http for name in ("latin", "large", "new", "absent")}
    assert statuses == {"latin": 415, "large": 413, "new": 404, "absent": 404}
    assert not user.tool("display_file", path="absent").exists


def test_replacements_apply_in_order_and_all_or_none(user):
    def replace(*replacements):
        reply = user.tool("replace_file_content", path="a.py", replacements=replacements)
        return reply.http, user.tool("read_file", path="a.py").content

    user.tool("write_file", path="a.py", content="x = 1\r\nx = 1\r\ny = x\r\n")
    second = {"target": "x = 1", "replacement": "x = 2", "start_line": 2, "end_line": 2}
    assert replace(second, {"target": "x", "replacement": "z"}) == (400, "x = 1\r\nx = 1\r\ny = x\r\n")
    assert replace(second, {"target": "x", "replacement": "z", "allow_multiple": True}) == (
        200,
        "z = 1\r\nz = 2\r\ny = z\r\n",
    )
    assert replace({"target": "y", "replacement": "w", "end_line": 2})[0] == 400


def test_files_are_found_by_content_and_by_name(user):
    user.shell("mkdir -p src/deep; printf 'a\\nNeedle (1)\\nneedle\\n' | tee top.py src/deep/b.py src/c.md src/d.txt")
    found = user.tool("grep_search", query="NEEDLE (", regex=False, case_insensitive=True, include=["b.py", "*.md"])
    assert found.matches == [
        {"file": f"{user.folder}/src/{name}", "line": 2, "content": "Needle (1)"} for name in ("c.md", "deep/b.py")
    ]
    names = user.tool("grep_search", query="eedle", match_per_line=False, max_results=3)
    assert len({match["file"] for match in names.matches}) == 3 and names.truncated
    assert user.tool("grep_search", query="(").http == 400

    def glob(pattern, **arguments):
        return [match["path"] for match in user.tool("glob_search", pattern=pattern, **arguments).matches]

    assert glob("*.py") == glob("**/*.py") == ["src/deep/b.py", "top.py"]
    for pattern in ("src/**/*.md", "./src/c.md", f"{user.folder}/**/c.md", "**/src/**/c.md"):
        assert glob(pattern) == ["src/c.md"], pattern
    assert glob("src/**/b.py") == glob("**/deep/**/b.py") == ["src/deep/b.py"] and glob("**/op.py") == []
    assert glob("*", path="src", type="file", exclude=["*.md", "deep/*"]) == ["d.txt"]
    assert user.tool("glob_search", pattern="*", max_results=1).truncated


def test_the_file_browser_uploads_moves_shows_packs_and_deletes(user):
    content = bytes(range(256)) * 9000
    assert upload(user, "../data.bin", content) == {
        "path": f"{user.folder}/data.bin",
        "size": len(content),
        "http": 200,
    }
    assert user.send("POST", "/files/upload", b"raw", directory=".").http == 400
    user.tool("write_file", path="site/index.html", content="<p>hello")
    user.tool("write_file", path="other", content="")
    assert [user.send("POST", "/files/mkdir", {"path": name}).http for name in ("site", "other")] == [200, 400]
    assert user.send("POST", "/files/cwd", {"path": "other"}).http == 404
    assert user.send("POST", "/files/move", {"source": "other", "destination": "data.bin"}).http == 409
    assert user.send("POST", "/files/move", {"source": "data.bin", "destination": "site/data.bin"}).http == 200
    entries = user.tool("list_files").entries
    assert [(entry["name"], entry["type"]) for entry in entries] == [("other", "file"), ("site", "directory")]
    assert abs(entries[0]["modified"] - time.time()) < 600

    assert user.send("GET", "/files/view", path="site/data.bin") == content
    with user.open("GET", f"/files/serve{user.folder}/site/index.html") as page:
        assert (page.read(), page.getheader("Content-Type")) == (b"<p>hello", "text/html; charset=utf-8")
        assert page.getheader("Content-Security-Policy").startswith("sandbox ")

    def packed(*paths):
        return zipfile.ZipFile(io.BytesIO(user.send("POST", "/files/archive", {"paths": paths}))).namelist()

    assert packed("site") == ["site/", "site/data.bin", "site/index.html"]
    assert packed("site/index.html", "other") == ["other", "site/index.html"]
    assert any(name.endswith("/other") for name in packed("/workspace"))
    assert user.send("POST", "/files/archive", {"paths": ["other", "absent"]}).http == 404
    assert user.send("DELETE", "/files/delete", path="site").type == "directory"
    assert user.send("DELETE", "/files/delete", path="site").http == 404
