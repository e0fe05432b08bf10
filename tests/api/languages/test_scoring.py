"""Jobs with cases, compiler flags, files out and the background."""

import base64
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

import harness

JOBS = "/v1/jobs"
LEAN = {"sandboxes": {"pool": 0}, "kernel": {"preload": []}}
MOODY = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static int deep(int n) { volatile char pad[1024]; pad[0] = 1; return n ? deep(n - 1) + pad[0] : 0; }
int main(int argc, char **argv) {
    int n = 0;
    if (scanf("%d", &n) != 1) return 2;
    switch (argc > 1 ? argv[1][0] : 0) {
    case 's': for (;;) {}
    case 'w': pause();
    case 'f': for (;;) puts("flood");
    case 'e': for (int i = 0; i < 300000; i++) fputs("noise\n", stderr); break;
    case 'a': abort();
    case 'm': { char *volatile block = malloc(n << 20); memset(block, 1, n << 20); n *= block[n]; break; }
    case 'd': deep(n); break;
    }
    printf("%d\n", 2 * n);
}
"""


def verdicts(reply):
    return [case["verdict"] for case in reply.cases]


def unseen_source():
    return f"int main(void) {{ return STATUS; }} // {secrets.token_hex(8)}"


def test_each_case_gets_its_verdict_and_figures(job):
    cases = [
        {"stdin": "21", "expected_stdout": "42"},
        {"stdin": "20", "expected_stdout": "42"},
        {"stdin": ""},
        {"args": ["abort"]},
        {"args": ["spin"], "limits": {"cpu_s": 0.1}},
        {"args": ["wait"], "timeout_s": 0.1},
        {"stdin": "100", "args": ["memory"]},
        {"stdin": "100", "args": ["memory"], "limits": {"memory_mb": 128}},
        {"args": ["flood"]},
        {"args": ["errors"], "expected_stdout": "2"},
        {},
    ]
    reply = job("c", MOODY, cases=cases, stdin="1", limits={"memory_mb": 32})
    assert verdicts(reply) == [
        *("accepted", "wrong_answer", "runtime_error", "runtime_error", "time_limit", "time_limit"),
        *("memory_limit", "accepted", "output_limit", "accepted", "accepted"),
    ]
    assert (reply.verdict, reply.passed, reply.stdout) == ("wrong_answer", 4, "40\n")
    assert (reply.cases[2]["exit_code"], reply.cases[3]["signal"]) == (2, "SIGABRT")
    assert reply.cases[-1]["memory_mb"] < 16 < 100 <= reply.cases[7]["memory_mb"] == reply.memory_mb
    assert reply.cases[-1]["cpu_ms"] < 100 <= reply.cases[4]["cpu_ms"]
    assert reply.cpu_ms == sum(case["cpu_ms"] for case in reply.cases)


def test_only_space_at_the_ends_is_ignored(job):
    same = [("a\nb\n", "a \t\r\nb"), ("a  \n\n\n", "a"), ("", " \n"), ("é\n", "\ufeffé\r\n"), ("a\n \nb", "a\n\nb")]
    different = [
        (" a", "a"),
        ("a b", "a  b"),
        ("a\n\nb", "a\nb"),
        ("\na", "a"),
        ("a", ""),
        ("a", "a\nb"),
        ("a\0b", "a\0c"),
    ]
    cases = [{"stdin": printed, "expected_stdout": expected} for printed, expected in same + different]
    assert verdicts(job("bash", "cat", cases=cases)) == ["accepted"] * len(same) + ["wrong_answer"] * len(different)


MEASURES_STDIN = """
import mmap, os, sys
print(os.fstat(0).st_size, mmap.mmap(0, 0, access=mmap.ACCESS_READ)[:2], sorted(os.listdir('/proc/self/fd')))
print(len(os.read(0, os.fstat(0).st_size)), sys.stdin.seek(0), input(), len(open('/dev/stdin').read()))
for change in lambda: os.pwrite(0, b'x', 0), lambda: os.ftruncate(0, 1 << 30):
    try:
        change()
    except PermissionError:
        print('refused')
print('launch_jobs' in open('/proc/self/cmdline').read())
"""


@pytest.mark.parametrize("limits", [{}, {"stack_mb": 8}], ids=["forked", "cold"])
def test_a_cases_stdin_is_a_file_that_it_cannot_change(job, limits):
    inputs = ["12\n", "34\n" * 100_000]
    reply = job("python", MEASURES_STDIN, cases=[{"stdin": text} for text in inputs], limits=limits)
    assert [(case["stdout"], case["stderr"]) for case in reply.cases] == [
        (f"3 b'12' ['0', '1', '2', '3']\n3 0 12 3\nrefused\nrefused\n{not limits}\n", ""),
        (f"300000 b'34' ['0', '1', '2', '3']\n300000 0 34 300000\nrefused\nrefused\n{not limits}\n", ""),
    ]


def test_a_case_finds_nothing_of_the_one_before_or_of_its_answer(job):
    code = """
        cat data; ls . /tmp /var/tmp /dev/shm; grep -ls 'sleep' /proc/*/comm
        grep -rls 'answe[r]-' . /tmp /proc/$$/environ
        echo spoilt >data; touch mark /tmp/mark /var/tmp/mark /dev/shm/mark; setsid sleep 99 &"""
    reply = job(
        "bash", code, files=[{"name": "data", "content": "clean\n"}], cases=[{"expected_stdout": "answer-1"}] * 2
    )
    assert [case["stdout"] for case in reply.cases] == [
        "clean\n.:\ndata\nmain.sh\n\n/dev/shm:\n\n/tmp:\n\n/var/tmp:\n"
    ] * 2


def test_python_cases_are_forks_of_their_own(job):
    reply = job(
        "python",
        "import json\nprint(hasattr(json, 'mark'), input())\njson.mark = 1",
        cases=[{"stdin": n} for n in "12"],
    )
    assert [case["stdout"] for case in reply.cases] == ["False 1\n", "False 2\n"]


def test_no_case_passes_when_nothing_compiles(job):
    reply = job("c", "nonsense", cases=[{}, {"expected_stdout": ""}])
    assert (reply.verdict, verdicts(reply), reply.passed) == ("compile_error", ["compile_error"] * 2, 0)


def test_cases_can_stop_at_a_failure_and_are_streamed(server):
    body = {
        "language": "bash",
        "code": "echo x; exit $1",
        "cases": [{"args": [n]} for n in "010"],
        "stop_on_failure": True,
    }
    with server.open("POST", JOBS, body, {"Accept": "application/x-ndjson"}) as response:
        events = [event for event in map(json.loads, response) if event["type"] != "keepalive"]
    assert [(event["type"], event.get("index"), event["verdict"]) for event in events] == [
        ("case", 0, "accepted"),
        ("case", 1, "runtime_error"),
        ("done", None, "runtime_error"),
    ]


def test_the_output_of_many_cases_is_bounded_and_judged_whole(job):
    reply = job("bash", "head -c 1000000 /dev/zero | tr '\\0' x", cases=[{}] * 9 + [{"expected_stdout": "x" * 1000000}])
    assert (reply.passed, [case["truncated"] for case in reply.cases]) == (10, [False] * 8 + [True] * 2)
    assert len(reply.cases[-1]["stdout"]) < 2000


def test_the_stack_limit_can_be_raised_and_lowered(job):
    run = lambda depth, stack_mb: job("c", MOODY, args=["deep"], stdin=depth, limits={"stack_mb": stack_mb})  # noqa: E731
    assert (run("100000", 8).signal, run("100000", 256).exit_code) == ("SIGSEGV", 0)
    assert (run("3000", 8).exit_code, run("3000", 1).signal) == (0, "SIGSEGV")


def test_a_compile_is_used_again_only_when_nothing_differs(server, job):
    code = '#include "h.h"\n#warning careful\n' + unseen_source()
    body = {
        "language": "c",
        "code": code,
        "compile_args": ["-DSTATUS=1+MORE"],
        "files": [{"name": "h.h", "content": "#define MORE 1"}],
    }

    def run(client=server, **changes):
        reply = client.call("POST", JOBS, body | changes)
        assert "careful" in reply.compile["stderr"]
        return reply.exit_code, reply.compile["cached"]

    assert run() == (2, False)
    assert run(stdin="other", args=["too"], limits={"memory_mb": 64}) == (2, True)
    assert run(compile_args=["-DSTATUS=7"]) == (7, False)
    assert run(files=[{"name": "h.h", "content": "#define MORE 2"}]) == (3, False)
    assert run(env={"CPATH": "."}) == run(compile={"cache": False}) == (2, False)
    stranger = server.with_key(server.call("POST", "/v1/keys", {"name": secrets.token_hex(8)}).key)
    assert (run(stranger), run(stranger)) == ((2, False), (2, True))


def test_a_run_cannot_spoil_the_cached_program(job):
    code = (
        '#include <stdlib.h>\nint main(void) { return system("test ! -e mark && touch mark && rm /tmp/program") != 0; }'
    )
    assert [job("c", code).exit_code for _ in "12"] == [0, 0]


def test_jobs_that_come_together_compile_once(job):
    code = unseen_source()
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: job("c", code, compile_args=["-DSTATUS=5"]), range(6)))
        broken = list(pool.map(lambda _: job("c", code), range(4)))
    assert sorted((reply.exit_code, reply.compile["cached"]) for reply in replies) == [(5, False)] + [(5, True)] * 5
    assert [reply.compile["exit_code"] for reply in broken] == [1] * 4


@pytest.fixture(scope="module")
def small():
    settings = {"concurrency": 1, "max_wait_s": 0.05, "cache_mb": 1, "build_mb": 2, "keep_mb": 1, "fetch_bytes": 10}
    with harness.start_server(config={"jobs": settings, **LEAN}) as server:
        yield server


def test_each_keys_cache_and_a_program_have_bounds(small):
    def body(size):
        return {"language": "c", "code": f"char block[{size}] = {{1}}; int main(void) {{ return block[0]; }}"}

    sizes = [400_000, 400_001, 400_000, 400_002, 400_000, 400_001]
    assert [small.call("POST", JOBS, body(size)).compile["cached"] for size in sizes] == [0, 0, 1, 0, 1, 0]
    neighbour = small.with_key(small.call("POST", "/v1/keys", {"name": "neighbour"}).key)
    assert [neighbour.call("POST", JOBS, body(size)).compile["cached"] for size in (400_000, 400_003)] == [0, 0]
    assert [small.call("POST", JOBS, body(size)).compile["cached"] for size in sizes[-2:]] == [1, 1]
    refusal = small.refusal("POST", JOBS, body(3_000_000))
    assert (refusal.status, "jobs.build_mb" in refusal.message) == (413, True)


def test_a_header_is_precompiled_and_changes_no_result(serve, tmp_path):
    """With a smaller header than the shipped row's, whose use bench/scoring checks."""
    rows = json.loads((harness.ROOT / "broker/languages/languages.json").read_text())["languages"]
    row = next(row for row in rows if row.get("precompiled_header") == "bits/stdc++.h")
    table = tmp_path / "table.json"
    row = {name: row[name] for name in ("name", "file", "version", "compile", "run")}
    table.write_text(json.dumps({"version": 1, "languages": [row | {"precompiled_header": "sys/types.h"}]}))
    server = serve(config={"languages": {"files": [str(table)]}, **LEAN}, umask=0o077)

    def first_header(*flags, before=""):
        code = (
            before
            + "#include <sys/types.h>\n" * 2
            + f"int main() {{ return sizeof(pid_t); }} // {secrets.token_hex(8)}"
        )
        reply = server.call("POST", JOBS, {"language": "cpp", "code": code, "compile_args": ["-H", *flags]})
        assert reply.exit_code == 4, reply
        return reply.compile["stderr"][0]

    # GCC marks a header as read plainly (.), taken precompiled (!) or found not to fit (x).
    # The first compile gets what later ones get, so that none can tell from it what came before.
    made = [[], ["-std=c++17"], ["-std=gnu++23"], ["-DONLINE_JUDGE", "-O0", "-O2", "-std=gnu++20"]]
    with ThreadPoolExecutor(len(made)) as pool:
        assert list(pool.map(lambda flags: first_header(*flags), made * 2)) == ["!"] * 8
    assert [first_header("-std=c++11"), first_header("-O0"), first_header("-O0")] == ["."] * 3
    assert len(list((server.state_dir / "headers").iterdir())) == 3
    assert first_header(before="#define _FILE_OFFSET_BITS 64\n") == "x"


def test_files_come_back_as_text_or_base64(job):
    code = "mkdir d; echo é >d/text; printf '\\377\\0' >/tmp/bytes; mkfifo pipe; ln -s /etc/passwd link"
    reply = job("bash", code + "; exit 1", fetch_files=["d/text", "/tmp/bytes", "absent", "d", "pipe", "link"])
    assert reply.files == [
        {"name": "d/text", "content": "é\n", "encoding": "utf8"},
        {"name": "/tmp/bytes", "content": base64.b64encode(b"\xff\0").decode(), "encoding": "base64"},
    ]
    assert [entry["name"] for entry in reply.files_left_out] == ["absent", "d", "pipe", "link"]


def test_each_case_returns_its_own_files_within_one_bound(small):
    body = {"language": "bash", "code": "cat >out", "fetch_files": ["out"], "cases": [{"stdin": n * 4} for n in "abc"]}
    cases = small.call("POST", JOBS, body).cases
    assert [[file["content"] for file in case["files"]] for case in cases] == [["aaaa"], ["bbbb"], []]
    assert "room for 2" in cases[2]["files_left_out"][0]["reason"]


def in_background(server, code, **options):
    status, reply = server.request("POST", JOBS, {"language": "bash", "code": code, "background": True} | options)
    assert status == 202
    return f"{JOBS}/{json.loads(reply)['job_id']}"


def test_a_background_job_waits_its_turn_and_can_be_killed(small):
    first = in_background(small, "sleep $1", cases=[{"args": ["0"]}, {"args": ["99"]}])
    second, third = in_background(small, "echo ran"), in_background(small, "echo never")
    harness.wait_until(lambda: small.call("GET", first).cases_done == 1)
    assert small.refusal("POST", JOBS, {"language": "bash", "code": ""}).code == "queue_timeout"
    assert small.call("GET", second + "?wait_s=0.01").state == "running"
    stranger = small.with_key(small.call("POST", "/v1/keys", {"name": "stranger"}).key)
    assert stranger.refusal("DELETE", first).code == stranger.refusal("GET", first).code == "job_not_found"
    assert stranger.call("GET", JOBS).jobs == []
    for path in third, first:
        killed = small.call("DELETE", path)
        assert (killed.state, killed.result, killed.error["code"]) == ("killed", None, "cancelled")
    done = small.call("GET", second + "?wait_s=60")
    assert (done.state, done.result["stdout"]) == ("done", "ran\n")
    assert [job["state"] for job in small.call("GET", JOBS).jobs[-3:]] == ["killed", "done", "killed"]


def test_results_that_were_read_make_room_first(small):
    code = "head -c 400000 /dev/zero | tr '\\0' x"
    unread, read = in_background(small, code), in_background(small, code)
    assert small.call("GET", read + "?wait_s=60").state == "done"
    assert small.call("GET", in_background(small, code) + "?wait_s=60").state == "done"
    assert (small.call("GET", unread).state, small.call("GET", read).error["code"]) == ("done", "result_dropped")


def test_a_result_is_forgotten_in_time_and_a_stop_ends_the_rest(serve):
    server = serve(config={"jobs": {"keep_s": 0.01}, **LEAN})
    running, ended = in_background(server, "sleep 99"), in_background(server, "true")
    harness.wait_until(lambda: server.request("GET", ended)[0] == 404)
    assert server.call("GET", running).state == "running"


def test_a_job_keeps_the_settings_that_it_was_accepted_under(serve, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(LEAN | {"jobs": {"concurrency": 1}}))
    server = serve("--config", config)
    ahead = in_background(server, "sleep 99")
    cases = [{"expected_stdout": "x" * 300}, {"args": ["/dev/zero"]}]
    code = "head -c 300 /dev/zero | tr '\\0' x; [ -z $1 ] || head -c 200M $1 | tail -n 1"
    waiting = in_background(server, code, cases=cases, timeout_s=100, limits={"memory_mb": 32})
    config.write_text(json.dumps(LEAN | {"jobs": {"concurrency": 1, "max_timeout_s": 60, "output_bytes": 256}}))
    server.call("POST", "/v1/reload")
    server.call("DELETE", ahead)
    result = harness.Reply(server.call("GET", waiting + "?wait_s=60").result)
    assert verdicts(result) == ["accepted", "memory_limit"]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"cases": []}, 400, "cases"),
        ({"cases": [{}] * 1001}, 400, "1000"),
        ({"cases": [{}, {"expected": "x"}]}, 400, "expected"),
        ({"cases": [{}, {"timeout_s": 1e6}]}, 400, "cases[1]: timeout_s"),
        ({"cases": [{"limits": {"memory_mb": 10**6}}], "background": True}, 403, "cases[0]: limits.memory_mb"),
        ({"cases": [{"expected_stdout": "x" * (2**20 + 1)}]}, 413, "jobs.output_bytes"),
        ({"compile_args": ["-O2"]}, 400, "bash is not compiled"),
    ],
)
def test_a_bad_request_is_refused_before_anything_runs(server, options, status, words):
    refusal = server.refusal("POST", JOBS, {"language": "bash", "code": ""} | options)
    assert (refusal.status, words in refusal.message) == (status, True), refusal


def test_the_command_line_judges_a_folder_of_cases(server, tmp_path):
    files = {"2.in": "\ufeff3\r\n", "2.out": "9\r\n", "10.in": "4\n", "10.ans": "12\n"}
    files["a.c"] = '#include <stdio.h>\nint main(void) { printf("%d", (getchar() - 48) * N + getchar() - 10); }'
    for name, content in files.items():
        (tmp_path / name).write_bytes(content.encode())

    def judge(*flags):
        env = {"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}
        done = harness.cellblock("job", tmp_path / "a.c", "--cases", tmp_path, "--stack", "16", *flags, env=env)
        return done.returncode, [line.split()[:2] for line in done.stdout.splitlines()[1:]], done.stderr

    assert judge("--compile-arg", "-DN=3")[:2] == (0, [["2", "accepted"], ["10", "accepted"]])
    assert judge("--compile-arg=-DN=1")[:2] == (1, [["2", "wrong_answer"], ["10", "wrong_answer"]])
    status, _, said = judge()
    assert (status, "did not compile" in said) == (1, True)
    for stray in ("3.IN", "4.ans"):
        (tmp_path / stray).write_text("1")
        status, _, said = judge()
        assert (status, f"{stray} is in no case" in said) == (2, True)
        (tmp_path / stray).unlink()
    (tmp_path / "2.out").unlink()
    status, _, said = judge()
    assert (status, "2.in has no answer" in said) == (2, True)
