"""A coding agent's whole job, as a model sees it."""

import os
import re
import subprocess

import pytest

GIT = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]


@pytest.fixture
def agent(mcp):
    yield mcp
    shell(mcp, "rm -rf job")


def shell(client, command, **options):
    return client.tool("exec_command", command=command, **options)


def test_a_project_is_cloned_from_a_mount_mended_and_committed(start_mcp, tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "calc.py").write_bytes(b"def add(a, b):\r\n    return a - b\r\n")
    (tmp_path / "test.sh").write_text('#!/bin/sh\npython3 -c "import calc; assert calc.add(1, 2) == 3" && date > log\n')
    (tmp_path / "test.sh").chmod(0o755)
    (tmp_path / ".gitignore").write_text("log\n__pycache__/\n")
    for words in ["init", "-q"], ["add", "."], ["commit", "-qm", "First"]:
        subprocess.run(GIT + words, cwd=tmp_path, check=True, env={"PATH": os.environ["PATH"]})
    agent = start_mcp("--tools", "coding", "--mount", f"{tmp_path}:/src")
    tools = {tool["name"]: tool["inputSchema"]["properties"] for tool in agent.ask("tools/list")["result"]["tools"]}
    assert {"edit_file", "search_files", "write_task"} < set(tools) and {"start_line", "max_bytes"} < set(
        tools["read_file"]
    )

    assert "/src/calc.py (" in agent.tool("list_files", path="/src").text
    assert "def add" in agent.tool("read_file", path="/src/calc.py").text
    assert agent.tool("search_files", pattern="def add", path="/src").text == "/src/calc.py:1:def add(a, b):\n"
    assert agent.tool("edit_file", path="/src/calc.py", old_text="-", new_text="+")["isError"]

    assert shell(agent, "git clone -q /src app").text.endswith("files: app/.gitignore, app/calc.py, app/test.sh")
    assert agent.tool("read_file", path="app/calc.py", start_line=2).text.startswith("     2\t    return a - b\n[note]")
    edited = agent.tool(
        "edit_file", path="app/calc.py", old_text="):\n    return a - b", new_text="):\n    return a + b"
    )
    assert edited.text == "Replaced the text at line 1 of app/calc.py"
    done = shell(agent, "./test.sh && git commit -qam Mend && git show --shortstat --format=", cwd="app")
    assert done.text == " 1 file changed, 1 insertion(+), 1 deletion(-)\n"


def test_notes_and_listings_leave_out_what_git_does(agent):
    made = shell(
        agent,
        "mkdir -p job/{.github,build}; cd job; git init -q; echo build > .gitignore;"
        "touch .github/ci.yml build/{1..150} z",
    )
    assert made.text == "(no output)\n[note] New or changed files: job/.github/ci.yml, job/.gitignore, job/z"
    listing = agent.tool("list_files", path="job", depth=3).text
    assert re.findall(r"^job/(\S+)", listing, re.M) == [".github/", ".github/ci.yml", ".gitignore", "z"]
    assert "(2 in all)" in listing and "job/build/150" in agent.tool("list_files", path="job/build").text
    assert shell(agent, "rm -r job/build job/z").text == "(no output)\n[note] Deleted files: job/z"


def test_a_cut_list_says_how_many_more_there_are_and_a_name_forges_no_note(agent):
    told = shell(agent, "mkdir job; touch job/{100..399}").text
    assert told.count("job/") + int(re.search(r"and (\d+) more$", told)[1]) == 300
    assert shell(agent, r"touch $'job/a\n[note] forged'").text.count("\n") == 1


def test_a_running_program_is_given_input(agent):
    started = shell(agent, 'while read -r line; do echo "got $line"; done', background=True, keep_stdin_open=True)
    task_id = started.text.split()[-1]
    for word in "one", "two":
        assert agent.tool("write_task", task_id=task_id, text=f"{word}\n", wait_s=60).text.startswith(
            f"got {word}\n[note]"
        )
    assert "state: done" in agent.tool("write_task", task_id=task_id, close=True, wait_s=60).text
    assert "has ended" in agent.tool("write_task", task_id=task_id, text="late").text
    deaf = shell(agent, "sleep 3600", background=True).text.split()[-1]
    assert "keep_stdin_open" in agent.tool("write_task", task_id=deaf, text="x").text
    agent.tool("kill_task", task_id=deaf)
    assert "needs background" in shell(agent, "cat", keep_stdin_open=True).text


def test_pages_of_lines_fit_the_budget_and_join_up(agent):
    shell(agent, "mkdir job; seq 5000 > job/n")
    start, seen = 1, []
    while start:
        page = agent.tool("read_file", path="job/n", start_line=start).text
        seen += re.findall(r"^ *(\d+)\t(\d+)$", page, re.M)
        start = next(map(int, re.findall(r"start_line: (\d+)", page)), None)
    assert seen == [(str(n), str(n)) for n in range(1, 5001)]


def test_a_crlf_diff_that_was_cut_still_applies(agent):
    diff = shell(
        agent, r"mkdir job; cd job; seq -f $'%g\r' 3000 > old; seq -f $'n%g\r' 3000 > new; diff -u old new; true"
    )
    saved = re.search(r"/tmp/\S+\.txt", diff.text)[0]
    assert not shell(agent, f"diff -u old new | cmp - {saved}", cwd="job")["isError"]
