import contextlib
import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import termios
from pathlib import Path

import pytest

import harness

ANALYSIS = """\
import os, sys
from PIL import Image
print(sys.argv, os.path.basename(__file__), sys.stdin.read(), os.environ["SET"], os.environ["PASSED"])
print(open("data/deep/a b.csv").read(), os.path.getsize("big.bin"), file=sys.stderr)
display(Image.new("RGB", (7, 5)))
os.mkdir("out")
_ = open("out/report.bin", "wb").write(bytes(range(256)) * 9000)
"""


@pytest.fixture(params=["local", "remote"])
def start(request, tmp_path, server_env):
    """Starts `cellblock run`, with a stdin that is never written or closed."""
    env = harness.clean_environment(**(server_env if request.param == "remote" else {}))
    pipes = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
    with contextlib.ExitStack() as stack:

        def started(code, *flags):
            command = [harness.BINARY, "run", "--timeout", "3600", "-c", code, *flags]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield started


def unread_bytes(pipe):
    return struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]


def test_a_script_gets_its_inputs_and_its_images_and_files_come_back(either, tmp_path):
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "data/deep/a b.csv").write_text("x,y")
    (tmp_path / "data/link").symlink_to(tmp_path / "big.bin")
    (tmp_path / "big.bin").write_bytes(bytes(5_000_000))
    (tmp_path / "analysis.py").write_text(ANALYSIS)
    flags = ["-i", "data", "--input", tmp_path / "big.bin", "-e", "SET=a=b", "--env=PASSED"]
    done = either("run", "analysis.py", "één", *flags, "--", "--json", input="piped", env={"PASSED": "on"})

    assert (done.returncode, done.stdout) == (0, "['analysis.py', 'één', '--json'] analysis.py piped a=b on\n")
    assert done.stderr.splitlines() == [
        f"cellblock: data/link is copied as a link, without what it points to: {tmp_path}/big.bin",
        "x,y 5000000",
        "cellblock: saved cellblock-output/image.png",
        "cellblock: saved cellblock-output/out/report.bin",
    ]
    assert harness.png_size((tmp_path / "cellblock-output/image.png").read_bytes()) == (7, 5)
    assert (tmp_path / "cellblock-output/out/report.bin").read_bytes() == bytes(range(256)) * 9000


def test_a_git_tree_arrives_clean_and_untouched_inputs_are_not_saved(either, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/test.sh").write_text("#!/bin/sh\necho passed\n")
    (tmp_path / "app/test.sh").chmod(0o755)
    (tmp_path / "app/check").symlink_to("test.sh")
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm First"
    subprocess.run(commit, shell=True, cwd=tmp_path / "app", check=True, env={"PATH": os.environ["PATH"]})
    done = either("run", "-l", "bash", "-i", "app", "-c", "cd app; ./check; git status --short; echo > new")
    assert (done.stdout, done.stderr) == ("passed\n", "cellblock: saved cellblock-output/app/new\n")


def test_code_can_be_piped_in_and_nothing_is_made_when_nothing_is_saved(local, tmp_path):
    done = local("run", input="print('one')\n1 + 1")
    assert (done.returncode, done.stdout, done.stderr) == (0, "one\n2\n", "")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "flags, status, said",
    [
        (["-c", "1 / 0"], 1, "ZeroDivisionError"),
        (["-c", "raise SystemExit(0)"], 0, ""),
        (["-c", "raise SystemExit(3)"], 1, ""),
        (["-c", "raise SystemExit('no data')"], 1, "no data\n"),
        (["-c", "import os; os.abort()"], 1, "SIGABRT"),
        (["-c", "import time; time.sleep(3600)", "-t", "3"], 124, "--timeout"),
        (["-c", "echo why >&2; exit 7", "-l", "bash"], 1, "why\n"),
        (["-c", "1", "-l", "pyton"], 2, "python"),
        (["-c", "1", "-e", "1A=b"], 2, "1A"),
        (["-c", "1", "--sandbox", "absent"], 2, "absent"),
        (["-c", "1", "--allow-host", "pages.example"], 2, "profiles"),
    ],
)
def test_the_exit_status_and_stderr_say_what_happened(remote, flags, status, said):
    done = remote("run", *flags)
    assert done.returncode == status and (said in done.stderr if said else done.stderr == "")


def test_json_is_the_reply_alone(remote):
    done = remote("run", "-c", "print('a'); open('f', 'w').close(); 1 / 0", "--json")
    reply = harness.Reply(json.loads(done.stdout))
    assert (done.returncode, done.stderr) == (1, "")
    assert (reply.stdout, reply.error_name, reply.saved) == ("a\n", "ZeroDivisionError", ["cellblock-output/f"])


@pytest.mark.parametrize(
    "saved",
    [
        "print(repr('''é\r\n'''))\r\n".encode("utf-8-sig"),
        "print(repr('''é\r\n'''))\r\n".encode("utf-16"),
        "#!/usr/bin/python3\n# -*- coding: latin-1 -*-\nprint(repr('''é\n'''))".encode("latin-1"),
        "print(repr('''é\r'''))\r".encode(),
    ],
    ids=["BOM and CRLF", "UTF-16", "coding line", "CR"],
)
def test_a_script_works_however_it_was_saved(remote, tmp_path, saved):
    (tmp_path / "s.py").write_bytes(saved)
    assert remote("run", "s.py").stdout == "'é\\n'\n"


@pytest.mark.parametrize("start", ["x = 1\n", "x = 1\r", "#\n#\n", "\n", "# x\r\n", "# -*- coding: utf-8 -*-\n"])
def test_a_coding_line_counts_only_where_python_counts_it(remote, tmp_path, start):
    saved = f"{start}# transcoding, coding: latin-1\nprint(len('é'))\n".encode()
    (tmp_path / "s.py").write_bytes(saved)
    expected = 2 if start in ("\n", "# x\r\n") else 1
    assert remote("run", "s.py").stdout == f"{expected}\n"


def test_a_newline_in_a_name_forges_no_line(remote, tmp_path):
    done = remote("run", "-c", r"open('a\ncellblock: saved b', 'w').close()")
    assert done.stderr == "cellblock: saved cellblock-output/a\\x0acellblock: saved b\n"
    assert (tmp_path / "cellblock-output/a\ncellblock: saved b").exists()


def test_a_name_that_is_not_utf8_goes_in_and_is_saved_as_it_is(remote, tmp_path):
    (tmp_path / os.fsdecode(b"\xfcber")).write_text("in")
    code = r"_ = open(b'caf\xe9.txt', 'w').write(open(b'\xfcber').read())"
    done = remote("run", "-i", os.fsdecode(b"\xfcber"), "-c", code)
    assert (done.returncode, done.stderr) == (0, "cellblock: saved cellblock-output/caf\ufffdE9.txt\n")
    assert (tmp_path / "cellblock-output" / os.fsdecode(b"caf\xe9.txt")).read_text() == "in"


def test_a_cell_of_an_unknown_type_is_not_skipped_in_silence(remote, tmp_path):
    cells = [{"cell_type": kind, "source": f"print('{kind}')"} for kind in ("markdown", "Code", "raw", "code")]
    (tmp_path / "n.ipynb").write_text(json.dumps({"cells": cells}))
    done = remote("run", "n.ipynb")
    assert (done.returncode, done.stdout) == (0, "code\n")
    assert done.stderr.count("is not run") == 1 and 'cell 2 is not run: its cell_type is "Code"' in done.stderr


def test_a_shell_script_with_windows_line_ends_runs_by_its_name(remote, tmp_path):
    (tmp_path / "s.sh").write_bytes(b'read word\r\necho "$word" > kept\r\necho "got $word"\r\n')
    assert remote("run", "s.sh", input="it\n").stdout == "got it\n"
    assert (tmp_path / "cellblock-output/kept").read_text() == "it\n"


@pytest.mark.parametrize(
    "saved, cause", [(b"1\n'\xe9'", "line 2 is not UTF-8"), (b"\x7fELF\0", "NUL"), (b"# coding: klingon\n", "klingon")]
)
def test_a_file_that_is_no_script_is_refused_with_the_cause(local, tmp_path, saved, cause):
    (tmp_path / "s.py").write_bytes(saved)
    done = local("run", "s.py")
    assert done.returncode == 2 and "s.py" in done.stderr and cause in done.stderr


def test_saving_replaces_nothing_and_follows_no_link(remote, tmp_path):
    for folder in ("out", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "out/a.txt").write_text("mine")
    (tmp_path / "out/b.txt").symlink_to(tmp_path / "elsewhere/b.txt")
    (tmp_path / "out/sub").symlink_to(tmp_path / "elsewhere")
    done = remote("run", "-o", "out", "-l", "bash", "-c", "mkdir sub; echo new | tee a.txt b.txt sub/c; chmod +x a.txt")

    assert done.returncode == 125 and "could not save sub/c" in done.stderr
    assert [(tmp_path / "out" / name).read_text() for name in ("a.txt", "a-2.txt", "b-2.txt")] == [
        "mine",
        "new\n",
        "new\n",
    ]
    assert not (tmp_path / "out/a-2.txt").stat().st_mode & 0o111
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_more_files_than_a_reply_names_are_all_saved(remote, tmp_path):
    (tmp_path / "z-input").touch()
    (tmp_path / "z-changed").touch()
    script = "mkdir -p deep .cache; touch .cache/a deep/{1..150}; echo > z-changed"
    assert remote("run", "-i", "z-input", "-i", "z-changed", "-l", "bash", "-c", script).returncode == 0
    assert sorted(os.listdir(tmp_path / "cellblock-output")) == ["deep", "z-changed"]
    assert len(list((tmp_path / "cellblock-output/deep").iterdir())) == 150


def test_a_terminal_gets_colours_but_no_other_commands_and_a_pipe_gets_everything(remote):
    printed = "\x1b[31mred\x1b[0m\x1b]52;c;aGk=\x07\x9b2J"
    code = f"print({printed!r}, end='')"
    assert remote("run", "-c", code).stdout == printed
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        remote("run", "-c", code, capture_output=False, stdout=terminal)
        assert screen.read(1000) == b"\x1b[31mred\x1b[0m]52;c;aGk=2J"


def test_output_streams_and_ctrl_c_lets_the_code_tidy_up(start):
    process = start("import time\ntry:\n    print('ready'); time.sleep(3600)\nfinally:\n    print('tidied')")
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert process.stdout.read() == "tidied\n"
    assert process.wait(60) == 130 and "KeyboardInterrupt" in process.stderr.read()


def test_input_that_comes_late_is_waited_for_or_reported(start):
    waiting = start("wc -c", "-l", "bash", "--wait-stdin")
    hasty = start("import time; print('ready'); time.sleep(3600)")
    assert hasty.stdout.readline() == "ready\n"
    print("late", file=hasty.stdin, flush=True)
    hasty.terminate()
    assert "--wait-stdin" in hasty.stderr.read()
    assert waiting.communicate("late") == ("4\n", "")


def test_a_slow_producer_in_a_pipeline_is_waited_for_whatever_the_code_says(server_env):
    pipeline = ["sh", "-c", '(sleep 2; echo late) | "$0" run -l bash -c "wc -c"', harness.BINARY]
    done = subprocess.run(pipeline, env=harness.clean_environment(**server_env), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "5\n")


def test_a_flood_arrives_whole_though_its_reader_starts_late(start, sandbox):
    process = start("for _ in range(512): print('0' * 65535)")
    harness.wait_until(lambda: unread_bytes(process.stdout) > 30_000)
    sandbox.exec("yes | head -c 32M")
    assert (len(process.stdout.read()), process.wait(60)) == (32 << 20, 0)


@pytest.mark.parametrize("start", ["local"], indirect=True)
def test_the_death_of_the_spawner_is_our_fault_and_not_the_scripts(start):
    process = start("import time; print('ready'); time.sleep(3600)")
    assert process.stdout.readline() == "ready\n"
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    (spawner,) = [pid for pid in children if "spawn" in Path(f"/proc/{pid}/comm").read_text()]
    os.kill(int(spawner), signal.SIGKILL)
    assert process.wait(60) == 125 and "has died" in process.stderr.read()


def test_a_closed_reader_ends_an_endless_script_quietly(start, server):
    before = server.call("GET", "/v1/sandboxes").sandboxes
    process = start("while True: print('y')")
    assert process.stdout.readline() == "y\n"
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (128 + signal.SIGPIPE, "")
    assert server.call("GET", "/v1/sandboxes").sandboxes == before


def test_output_that_cannot_be_written_is_a_failure(remote):
    with open("/dev/full", "w") as full:
        done = remote("run", "-c", "print(1)", capture_output=False, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 125 and "No space left" in done.stderr


def test_sigterm_ends_a_run_whose_reader_has_stalled(start):
    process = start("while True: print('y' * 99999)")
    harness.wait_until(lambda: unread_bytes(process.stdout) > 30_000)
    process.terminate()
    assert process.wait(60) == 128 + signal.SIGTERM


def test_a_named_context_keeps_its_variables_and_an_unnamed_run_has_none(remote, sandbox):
    remote("run", "--context", "mine", "-c", "x = 5")
    assert remote("run", "--context", "mine", "-c", "x").stdout == "5\n"
    assert "NameError" in remote("run", "-c", "x").stderr
    sandbox.run("x = 6")
    assert remote("run", "--sandbox", sandbox.id, "-c", "x").stdout == "6\n"


def test_a_mount_and_a_workspace_need_no_server(local, tmp_path):
    os.chmod(tmp_path, 0o755)
    (tmp_path / "shown").mkdir()
    (tmp_path / "shown/note").write_text("from the host")
    common = ["--workspace", "kept", "--no-save", "-l", "bash"]
    assert local("run", *common, "--mount", "shown:/data", "-c", "cp /data/note .").returncode == 0
    assert local("run", *common, "-c", "cat note").stdout == "from the host"
    assert not (tmp_path / "cellblock-output").exists()
