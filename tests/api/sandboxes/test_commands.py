import base64
import os

import pytest

from harness import wait_until

# Three ways to slip out of a process group.
STRAYS = "sleep 601 & setsid sleep 602 & (setsid sleep 603 &) ; echo on; wait"


def sleepers(sandbox):
    return sandbox.exec("cat /proc/[0-9]*/comm | grep -cx sleep").stdout.strip()


def test_a_command_gives_its_streams_status_and_new_files(sandbox):
    reply = sandbox.exec("echo out; echo err >/dev/stderr; mkdir d; touch d/made; exit 3")
    assert (reply.stdout, reply.stderr, reply.exit_code, reply.signal) == ("out\n", "err\n", 3, None)
    assert (reply.files, reply.timed_out, reply.truncated) == (["d/made"], False, False)
    killed = sandbox.exec("kill -SEGV $$")
    assert (killed.exit_code, killed.signal) == (None, "SIGSEGV")


def test_stdin_env_and_cwd_last_for_one_command(sandbox):
    sandbox.exec("mkdir 'a b'")
    assert sandbox.exec('pwd; printf %s "$V"; cat', cwd="a b", env={"V": "$(x)'"}, stdin="\0語").stdout == (
        "/workspace/a b\n$(x)'\0語"
    )
    assert sandbox.exec('pwd; printf %s "$V"; cat').stdout == "/workspace\n"


def test_large_input_is_fed_whether_or_not_it_is_read(sandbox):
    assert sandbox.exec("wc -c", stdin="x" * 3_000_000).stdout == "3000000\n"
    assert sandbox.exec("true", stdin="x" * 3_000_000).exit_code == 0


@pytest.mark.parametrize(
    "language, code",
    [
        ("python", "print(input() * 2)"),
        ("bash", 'read -r word; echo "$word$word"'),
        pytest.param("node", "console.log(require('fs').readFileSync(0, 'utf8').repeat(2))", marks=pytest.mark.node),
    ],
)
def test_code_runs_in_a_fresh_process_with_its_own_stdin(sandbox, language, code):
    assert sandbox.post("exec", language=language, code=code, stdin="ab").stdout == "abab\n"


def test_a_command_longer_than_one_argument_runs(sandbox):
    assert sandbox.exec("#" + "x" * 500_000 + "\necho end").stdout == "end\n"


def test_any_bytes_and_any_size_come_back_as_text(sandbox):
    assert sandbox.exec(r"printf 'a\377b\342\202'").stdout == "a\ufffdb\ufffd"
    flood = sandbox.exec("echo first; yes 語 | head -c 20000000; echo last")
    assert flood.truncated and len(flood.stdout.encode()) < 2**20 + 100
    assert flood.stdout.startswith("first\n語") and flood.stdout.endswith("last\n") and "\ufffd" not in flood.stdout


def test_a_timeout_keeps_the_output_and_kills_the_whole_tree(sandbox):
    reply = sandbox.exec(STRAYS, timeout_s=3)
    assert (reply.stdout, reply.timed_out, reply.signal) == ("on\n", True, "SIGKILL")
    wait_until(lambda: sleepers(sandbox) == "0")


def test_killing_a_task_ends_its_whole_tree(sandbox):
    task = sandbox.start("exec", command=STRAYS)
    wait_until(lambda: sleepers(sandbox) == "3")
    killed = sandbox.server.call("DELETE", task)
    assert (killed.state, killed.result["signal"], killed.result["timed_out"]) == ("killed", "SIGKILL", False)
    wait_until(lambda: sleepers(sandbox) == "0")


def test_killing_a_cell_ends_its_children_and_keeps_its_variables(sandbox):
    task = sandbox.start(code=f"import subprocess\nkept = 1\nsubprocess.run(['bash', '-c', {STRAYS!r}])")
    wait_until(lambda: sleepers(sandbox) == "3")
    assert sandbox.server.call("DELETE", task).state == "killed"
    wait_until(lambda: sleepers(sandbox) == "0")
    assert sandbox.run("kept").text == "1"


def test_a_server_left_in_the_background_neither_holds_the_call_nor_dies_of_printing(sandbox):
    sandbox.exec("mkfifo go done")
    assert sandbox.exec("(cat go; seq 100000 && echo alive > done) & echo started").stdout == "started\n"
    assert sandbox.exec("echo > go; cat done").stdout == "alive\n"


def test_the_memory_limit_is_named(server):
    with server.sandbox(limits={"memory_mb": 100}) as sandbox:
        reply = sandbox.post("exec", language="python", code="hog = [b'x' * 2**20 for _ in range(300)]")
        assert reply.exit_code != 0 and ("100 MB" in str(reply.notices) or "MemoryError" in reply.stderr)


@pytest.mark.parametrize(
    "body, named",
    [
        ({}, "either"),
        ({"command": "true", "code": "1"}, "either"),
        ({"code": "1"}, "either"),
        ({"command": "true", "cwd": "nowhere"}, "nowhere"),
        ({"command": "a\0b"}, "NUL"),
    ],
)
def test_a_bad_command_names_its_fault(sandbox, body, named):
    refusal = sandbox.server.refusal("POST", f"{sandbox.path}/exec", body)
    assert refusal.status == 400 and named in refusal.message


def test_every_kind_of_child_caps_math_threads_alike(serve):
    cores = os.sysconf("SC_NPROCESSORS_ONLN")
    server = serve(config={"limits": {"cpus": cores + 3}, "sandboxes": {"pool": 0}})
    code = "import os; print(*(os.environ[f'{name}_NUM_THREADS'] for name in ['OMP', 'OPENBLAS', 'MKL']))"
    for limits, threads in [({}, cores), ({"cpus": 0.5}, 1)]:
        with server.sandbox(limits=limits) as sandbox:
            with sandbox.stream("processes", argv=["python3", "-c", code]) as events:
                process = b"".join(base64.b64decode(event["base64"]) for event in events if event["type"] == "output")
            seen = {
                "kernel": sandbox.run(code).stdout,
                "command": sandbox.post("exec", language="python", code=code).stdout,
                "process": process.decode(),
            }
        assert seen == dict.fromkeys(seen, f"{threads} {threads} {threads}\n")
    job = server.call("POST", "/v1/jobs", {"language": "python", "code": code})
    assert job.stdout == f"{cores} {cores} {cores}\n"
