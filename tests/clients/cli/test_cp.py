import os
import stat

import pytest


def picture(top):
    """Each entry's kind, content and whether it can be run."""
    seen = {}
    for path in top.rglob("*"):
        mode = path.lstat().st_mode
        content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        seen[str(path.relative_to(top))] = (stat.S_IFMT(mode), content, bool(mode & stat.S_IXUSR))
    return seen


@pytest.fixture
def project(tmp_path):
    top = tmp_path / "project"
    (top / "src/empty").mkdir(parents=True)
    (top / ".git").mkdir()
    (top / ".git/HEAD").write_text("ref: refs/heads/main\n")
    (top / "src/名 a:b\n.bin").write_bytes(bytes(range(256)) * 5000)
    (top / os.fsdecode(b"caf\xe9.txt")).write_text("latin")
    (top / "test.sh").write_text("#!/bin/sh\ncat caf*\n")
    (top / "test.sh").chmod(0o755)
    (top / "src/again").symlink_to("../test.sh")
    return top


def test_a_folder_goes_in_and_comes_back_as_it_was(remote, sandbox, project, tmp_path):
    assert remote("cp", "project", f"{sandbox.id}:").stderr == ""
    assert sandbox.exec("cd project; src/again").stdout == "latin"
    done = remote("cp", f"{sandbox.id}:project", "back")
    assert (done.returncode, done.stderr) == (0, "")
    assert picture(tmp_path / "back") == picture(project)


def test_names_are_chosen_as_cp_chooses_them(remote, sandbox, tmp_path):
    (tmp_path / "d").mkdir()
    for name in "a", "b", "d/c":
        (tmp_path / name).write_text(name)
    for *sources, place in ["a", "renamed"], ["a", "b", "both"], ["d", "both"], ["d/.", "both"], ["./a", "/tmp/new/"]:
        assert remote("cp", *sources, f"{sandbox.id}:{place}").returncode == 0
    found = sandbox.exec("find . /tmp/new -type f | sort").stdout.split()
    assert found == ["./both/a", "./both/b", "./both/c", "./both/d/c", "./renamed", "/tmp/new/a"]
    assert remote("cp", f"{sandbox.id}:both/b", "a").returncode == 0
    assert remote("cp", f"{sandbox.id}:both/a", f"{sandbox.id}:renamed", "d").returncode == 0
    assert (tmp_path / "a").read_text() == "b" and sorted(os.listdir(tmp_path / "d")) == ["a", "c", "renamed"]


def test_nothing_lands_outside_the_destination(remote, sandbox, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "out/f").symlink_to("../mine")
    sandbox.exec("echo new > f; chmod 4755 f; ln -s . here; ln -s here/.. up; ln -s ../mine a; ln -s /tmp b; mkfifo p")
    done = remote("cp", f"{sandbox.id}:", "out")
    assert done.returncode == 1 and done.stderr.count("left out") == 4
    assert sorted(os.listdir(tmp_path / "out")) == ["f", "here"] and (tmp_path / "mine").read_text() == "mine"
    assert not (tmp_path / "out/f").lstat().st_mode & stat.S_ISUID
    sandbox.exec("rm here; mkdir here; echo > here/g")
    assert "where a folder is needed" in remote("cp", f"{sandbox.id}:", "out").stderr
    assert not (tmp_path / "out/g").exists()


def test_what_cannot_be_read_fails_the_copy_and_keeps_the_old_file(remote, sandbox, tmp_path):
    sandbox.exec("mkdir -p t/shut; echo new > f; chmod 0 f t/shut")
    (tmp_path / "f").write_text("old")
    for name, cause in ("f", "f"), ("t", "t/shut"), ("absent", "absent"):
        done = remote("cp", f"{sandbox.id}:{name}", ".")
        assert done.returncode == 2 and cause in done.stderr
    assert (tmp_path / "f").read_text() == "old" and sorted(os.listdir(tmp_path)) == ["f", "t"]


@pytest.mark.parametrize("words", [["a", "b"], [":a", ":b"], ["x:a", "y:b", "."], ["--workspace", "w", "a", "x:b"]])
def test_sides_that_make_no_sense_are_a_usage_error(local, words):
    done = local("cp", *words)
    assert done.returncode == 2 and "--help" in done.stderr


def test_a_named_workspace_is_filled_and_emptied_with_or_without_a_server(either, project, tmp_path):
    tmp_path.chmod(0o755)
    assert "no workspace named" in either("cp", "--workspace", "copied", ":", "back").stderr
    assert either("cp", "--workspace", "copied", "project/.", ":").returncode == 0
    assert either("cp", "--workspace", "copied", ":", "back").returncode == 0
    assert picture(tmp_path / "back") == picture(project)


def test_a_workspace_in_use_is_reached_through_its_sandbox(remote, server, tmp_path):
    with server.sandbox(workspace="held") as holder:
        holder.put("f", b"live")
        assert remote("cp", "--workspace", "held", ":f", ".").returncode == 0
        assert (tmp_path / "f").read_text() == "live" and holder.get("f")[0] == 200
