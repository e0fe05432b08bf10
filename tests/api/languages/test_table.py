import json
import re

import pytest

import harness

PROGRAMS = harness.ROOT / "broker/languages/installer/programs"
ROWS = json.loads((harness.ROOT / "broker/languages/languages.json").read_text())["languages"]


def test_each_row_has_its_own_names_a_program_and_a_place_in_the_docs():
    names = [name for row in ROWS for name in [row["name"], *row.get("aliases", [])]]
    assert len(names) == len(set(names))
    programs = {path.name.split(".")[0] for path in PROGRAMS.iterdir() if path.is_file()}
    assert programs == {row["name"] for row in ROWS}
    documented = set(re.findall(r"`([\w-]+)`", (harness.ROOT / "docs/guides/languages.md").read_text()))
    assert {row["name"] for row in ROWS} <= documented


def test_the_list_holds_only_what_runs_and_a_refusal_names_the_package(serve, few_languages):
    server = serve(config={"languages": few_languages})
    listed = {entry["name"]: entry for entry in server.call("GET", "/v1/languages").languages}
    assert set(listed) == {"python", "bash", "c", "lua", "javascript"}
    assert listed["lua"]["version"].startswith("5.4.")
    assert listed["python"]["stateful"] and "py" in listed["python"]["aliases"]
    assert listed["c"]["compiled"] and not listed["c"]["stateful"]
    assert [entry["name"] for entry in server.call("GET", "/v1/languages?language=SH").languages] == ["bash"]
    table = harness.cellblock("languages", env={"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}).stdout
    assert {line.split()[0] for line in table.splitlines()} == {"NAME", *listed}
    missing = server.refusal("POST", "/v1/jobs", {"language": "golang", "code": ""})
    assert (missing.status, missing.code) == (400, "language_not_installed") and "golang-go" in missing.message


def test_an_operator_adds_a_language_with_its_own_toolchain(serve, open_folder):
    (open_folder / "bin").mkdir()
    tool = open_folder / "bin/shout"
    tool.write_text('#!/bin/sh\n[ "$1" = -V ] && echo "shout v2, release 2.5.1" || tr a-z A-Z <"$1"')
    tool.chmod(0o755)
    row = {
        "name": "shout",
        "aliases": ["Loud!"],
        "file": "a.txt",
        "version": ["shout", "-V"],
        "run": ["shout", "{file}"],
    }
    kernel = {"argv": ["no-such-kernel", "{connection_file}"], "package": "shout-kernel"}
    table = open_folder.parent / "more.json"
    table.write_text(
        json.dumps({"version": 1, "languages": [row | {"kernel": kernel, "plain_names": True}]}, indent=1),
        "utf-8-sig",
        newline="\r\n",
    )
    server = serve(config={"languages": {"files": [str(table)], "toolchains": [str(open_folder)]}})
    assert server.call("POST", "/v1/jobs", {"language": "loud!", "code": "hey"}).stdout == "HEY"
    assert server.call("GET", "/v1/languages?language=shout").languages[0]["version"] == "2.5.1"
    assert (
        "no arguments" in server.refusal("POST", "/v1/jobs", {"language": "shout", "code": "", "args": ["a"]}).message
    )
    odd = {"files": [{"name": "$(id).txt", "content": ""}]}
    assert "only letters" in server.refusal("POST", "/v1/jobs", odd).message
    assert (
        "shout-kernel" in server.refusal("POST", "/v1/sandboxes/default/run", {"language": "shout", "code": ""}).message
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"version": 1,\n"languages": [}', "more.json:2"),
        ('{"version": 2, "languages": []}', "version"),
        ('{"version": 1, "languages": [{"name": "x", "file": "a.x", "version": ["x"], "rnu": ["x"]}]}', "rnu"),
    ],
)
def test_a_faulty_table_stops_the_start_and_says_where(tmp_path, text, words):
    (tmp_path / "more.json").write_text(text)
    (tmp_path / "config.json").write_text(json.dumps({"languages": {"files": [str(tmp_path / "more.json")]}}))
    done = harness.cellblock("job", "--config", tmp_path / "config.json", "-l", "bash", "-c", "echo ran")
    assert done.returncode != 0 and words in done.stderr and not done.stdout
