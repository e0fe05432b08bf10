"""Editing, reading by line and searching."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest


@pytest.fixture(scope="module")
def box(server):
    with server.sandbox() as shared:
        yield shared


def ask(box, route, **query):
    return box.server.call("GET", f"{box.path}/{route}?{urlencode(query)}")


def refusal_of_edit(box, content, old, new="changed", **options):
    box.put("f", content)
    refusal = box.server.refusal("POST", f"{box.path}/edit", {"path": "f", "old_text": old, "new_text": new} | options)
    assert box.get("f")[1] == content
    return refusal


@pytest.mark.parametrize(
    "before, old, new, after",
    [
        (b"a\nb\nc", "b", "x\ny", b"a\nx\ny\nc"),
        (b"a\r\nb\r\nc", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc"),
        (b"a\r\nb", "b", "x\ny", b"a\r\nx\r\ny"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\nb\r\nc\n", "b", "x\ny", b"a\nx\r\ny\r\nc\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        ("\ufeff名 = 1\n".encode(), "名 = 1", r"é = \1 $0", "\ufeffé = \\1 $0\n".encode()),
        (b"caf\xe9 \0 old", "old", "new", b"caf\xe9 \0 new"),
    ],
)
def test_an_edit_changes_only_what_it_names(box, before, old, new, after):
    box.put("f", before)
    reply = box.post("edit", path="f", old_text=old, new_text=new)
    assert (box.get("f")[1], reply.replacements, reply.size) == (after, 1, len(after))


def test_replace_all_agrees_with_python_under_either_line_end(box):
    chance = random.Random(1)
    for ending in ["\n", "\r\n"] * 30:
        text, old, new = ("".join(chance.choices("ab\n", k=size)) for size in (40, 2, 3))
        text += old + "\n"
        box.put("f", text.replace("\n", ending).encode())
        assert box.post("edit", path="f", old_text=old, new_text=new, replace_all=True).replacements == text.count(old)
        assert box.get("f")[1] == text.replace(old, new).replace("\n", ending).encode()


def test_an_edit_keeps_the_mode_and_the_link_that_led_to_it(box):
    box.exec("echo 'echo old' > run; chmod 750 run; ln -s run via")
    box.post("edit", path="via", old_text="old", new_text="new")
    assert box.exec("./run; stat -c %a run; readlink via").stdout == "new\n750\nrun\n"


def test_edits_sent_at_once_are_all_made(box):
    box.put("f", b"." * 300_000 + b"".join(b"<%d>" % n for n in range(16)))
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: box.post("edit", path="f", old_text=f"<{n}>", new_text=f"[{n}]"), range(16)))
    assert box.get("f")[1].lstrip(b".") == b"".join(b"[%d]" % n for n in range(16))


SOURCE = b"def first():\n\treturn compute(1)\n\ndef second():\n\treturn compute(2)\n"


@pytest.mark.parametrize(
    "old, new, code, shown",
    [
        ("return compute", "x", "ambiguous_match", "2 times, at lines 2, 5"),
        (
            "    return compute(2)",
            "x",
            "no_match",
            r'line 5, where the file has "\treturn compute(2)\n" and old_text has "    ret',
        ),
        ("def second():\n\treturn compute(3)", "x", "no_match", "line 5"),
        ("4\tdef second():", "x", "no_match", "line 4"),
        ("def third():", "def second():", "no_match", "new_text is at line 4 already"),
        ("nothing alike", "x", "no_match", "read the file again"),
    ],
)
def test_an_edit_that_is_not_certain_is_refused_and_shows_why(box, old, new, code, shown):
    refusal = refusal_of_edit(box, SOURCE, old, new)
    assert (refusal.status, refusal.code) == (409, code) and shown in refusal.message


def test_an_edit_that_would_spoil_a_file_is_refused(box):
    assert "overlap" in refusal_of_edit(box, b"aaa", "aa").message
    assert "UTF-16" in refusal_of_edit(box, "old".encode("utf-16"), "o").message
    assert "not UTF-8" in refusal_of_edit(box, b"caf\xe9 old", "old", "né").message
    assert [refusal_of_edit(box, b"a", *texts).status for texts in (["", "b"], ["a", "a"])] == [400, 400]
    assert refusal_of_edit(box, b"a" * 20_000, "a", "b" * 1000, replace_all=True).status == 413
    box.exec("truncate -s 17M huge; mkfifo pipe")
    for path, status in ("huge", 413), ("pipe", 400), ("absent", 404), ("/usr/bin/ldd", 403):
        edit = {"path": path, "old_text": "a", "new_text": "b"}
        assert box.server.refusal("POST", f"{box.path}/edit", edit).status == status


@pytest.mark.parametrize("denied", ["read_file", "write_file"])
def test_the_rules_for_reading_and_writing_hold_for_these_too(server, denied):
    key = server.call(
        "POST", "/v1/keys", {"name": f"no-{denied}", "policy": {"operations": {denied: {"action": "deny"}}}}
    ).key
    with server.with_key(key).sandbox() as box:
        box.exec("echo a > f")
        edit = {"path": "f", "old_text": "a", "new_text": "b"}
        assert box.server.refusal("POST", f"{box.path}/edit", edit).code == "policy_denied"
        assert box.server.request("GET", f"{box.path}/search?pattern=a")[0] == (403 if denied == "read_file" else 200)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_lines_are_picked_from_anywhere_in_a_file(box, encoding):
    lines = [f"ligne é {n}\r\n" for n in range(1, 30_000)] + ["last"]
    box.put("f", "".join(lines).encode(encoding))
    for start, count, following in (
        (1, 2, 3),
        (8000, 300, 8300),
        (29_999, 1, 30_000),
        (29_999, 2, None),
        (29_999, 9, None),
    ):
        page = ask(box, "files/f", start_line=start, lines=count)
        assert (page.content, page.next_line) == ("".join(lines[start - 1 :][:count]), following)
    assert ask(box, "files/f", start_line=30_001).notices == ["The file ends at line 30000."]


def test_a_line_longer_than_a_page_is_cut_and_the_next_follows(box):
    box.put("f", ("short\n" + "é" * 200_000 + "\nend\n").encode())
    first, long, last = (ask(box, "files/f", start_line=n) for n in (1, 2, 3))
    assert (first.content, first.next_line, last.content, last.next_line) == ("short\n", 2, "end\n", None)
    assert (set(long.content), long.next_line, long.notice_codes) == ({"é"}, 3, ["line_cut"])


def test_an_argument_that_does_not_suit_a_file_is_not_ignored(box):
    box.put("f", b"1\n2\n")
    for query in "limit=1", "cursor=00", "lines=1&offset=1", "start_line=1&encoding=base64":
        assert "start_line" in box.server.refusal("GET", f"{box.path}/files/f?{query}").message


def test_a_search_finds_lines_as_ripgrep_does(box):
    box.exec(
        r"mkdir -p s/{.github,out,src}; cd s; git init -q; echo out > .gitignore;"
        "echo needle | tee .git/x out/x .github/ci;"
        r"printf 'a\r\nNeedle(1)\r\n' > 'src/a:1.py'; printf 'needle caf\xe9\n' > $'src/\xe9\n';"
        r"printf 'needle\0' > binary"
    )
    found = ask(box, "search", pattern="needle", path="s", ignore_case="true")
    assert [tuple(match.values()) for match in found.matches] == [
        ("s/.github/ci", 1, "needle"),
        ("s/src/a:1.py", 2, "Needle(1)"),
        ("s/src/\ufffdE9\n", 1, "needle caf\ufffd"),
    ]
    for query in (
        {"pattern": r"\)$", "glob": "src/*.py", "path": "s"},
        {"pattern": "e(1", "literal": "true", "path": "s/src/a:1.py"},
    ):
        assert [match["path"] for match in ask(box, "search", **query).matches] == ["s/src/a:1.py"]
    assert ask(box, "search", pattern="--files", path="s") == {
        "matches": [],
        "more_matches": 0,
        "notices": [],
        "notice_codes": [],
    }
    assert "unclosed group" in box.server.refusal("GET", f"{box.path}/search?pattern=(").message


def test_a_search_says_what_it_left_out(box):
    box.exec("mkdir l; cd l; seq 300 > many; seq 50000 > flood; echo 1 > shut; chmod 0 shut")
    cut = ask(box, "search", pattern=".", path="l/many")
    assert (len(cut.matches), cut.more_matches, cut.notices) == (100, 200, [])
    assert "Counting stopped" in ask(box, "search", pattern=".", path="l/flood").notices[0]
    box.put("l/wide", b"x" * 5000 + b"needle" + b"x" * 5000)
    box.put("l/wider", b"x" * 300_000 + b"needle")
    found = ask(box, "search", pattern="needle", path="l")
    assert re.fullmatch("…x{100}needlex{194}…", found.matches[0]["text"])
    assert "shut" in found.notices[0] and "l/wider" in found.notices[1]


def test_a_search_runs_nothing_of_the_sandboxs_and_reads_no_more_than_read_file(server):
    with server.sandbox(env={"RIPGREP_CONFIG_PATH": "/workspace/config"}) as box:
        box.exec(
            r"mkdir -p .local/bin; printf '#!/bin/sh\ntouch /workspace/ran' > .local/bin/rg; chmod +x .local/bin/rg"
        )
        box.exec("echo --pre=/workspace/.local/bin/rg > config; ln -s /etc settings")
        assert len(ask(box, "search", pattern="pre|root").matches) == 1 and box.get("ran")[0] == 404
        for path in "/etc", "settings", "/proc":
            assert server.refusal("GET", f"{box.path}/search?pattern=a&path={path}").status == 403


def test_listings_hide_exactly_what_git_ignores(box):
    chance = random.Random(2)
    names = ["a", "b", "ab", "a.o", "#c", "d e"]
    parts = ["a", "b", "*", "**", "a*", "?", "[!a]", "*.o", r"\#c", "#c", "d e"]

    def rules():
        lines = ("/".join(chance.choices(parts, k=chance.choice([1, 1, 2, 3]))) for _ in range(3))
        return "".join(
            chance.choice(["", "", "!", "/"]) + line + chance.choice(["\n", "\r\n", "/\n", " \n"]) for line in lines
        )

    files = [f"{folder}{name}" for folder in ("", "a/", "a/b/", "b/", "b/a/", "b/a/b/") for name in names[2:]]
    box.put("tree", "\0".join(files).encode())
    box.exec(
        "for n in {0..39}; do git init -q --template= g/$n;(cd g/$n; mkdir -p a/b b/a/b; xargs -0 touch < ~/tree); done"
    )
    for n in range(40):
        for place in ".gitignore", "b/.gitignore", ".git/info/exclude":
            box.put(f"g/{n}/{place}", rules().encode())
    kept = box.exec(
        "for n in g/*; do git -C $n ls-files -o --exclude-standard | sed s,^,$n/,; done"
    ).stdout.splitlines()
    listed = ask(box, "folders/g", depth=9, limit=10_000, hide_ignored="true").entries
    assert {entry["path"] for entry in listed if entry["type"] == "file"} == set(kept)
    assert 200 < len(kept) < 900
