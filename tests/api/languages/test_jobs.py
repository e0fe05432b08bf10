import base64
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

import harness

JOBS = "/v1/jobs"
C_HOG = """
#include <stdlib.h>
#include <string.h>
int main(int argc, char **argv) {
    size_t size = (size_t)atoi(argv[1]) << 20;
    char *volatile block = malloc(size);
    memset(block, 1, size);
    return block[size - 1] - 1;
}
"""


def test_a_job_answers_with_its_output_and_use(job):
    code = 'read -r line; echo "$line $1 $GREETING"; echo oops >&2; exit 3'
    reply = job("SH", code, stdin="in\n", args=["arg"], env={"GREETING": "héllo"})
    assert (reply.stdout, reply.stderr, reply.exit_code, reply.signal) == ("in arg héllo\n", "oops\n", 3, None)
    assert (reply.language, reply.compile, reply.limit) == ("bash", None, None)
    assert not reply.timed_out and not reply.truncated
    assert reply.run_id and reply.memory_mb > 0


def test_a_signal_is_named(job):
    reply = job("bash", "kill -SEGV $$")
    assert (reply.exit_code, reply.signal, reply.limit) == (None, "SIGSEGV", None)


def test_jobs_share_nothing_and_have_no_network(job):
    assert job("bash", "touch /tmp/mark mark; ls /tmp/mark mark").exit_code == 0
    assert job("bash", "ls /tmp/mark || ls mark").exit_code != 0
    assert job("bash", "tail -n +2 /proc/net/route").stdout == ""


def test_several_files_with_folders_and_encodings(job):
    files = [
        {
            "name": "app/main.py",
            "content": "import helper\nprint(helper.X, open('a.bin','rb').read(), open('b').read())",
        },
        {"name": "app/helper.py", "content": "X = 7"},
        {"name": "a.bin", "content": base64.b64encode(b"\xff\0").decode(), "encoding": "base64"},
        {"name": "b", "content": "6869", "encoding": "hex"},
    ]
    assert job(None, files=files).stdout == "7 b'\\xff\\x00' hi\n"


@pytest.mark.parametrize("name", ["$(touch pwned); `id` 'x\".sh", "-c.sh", "+x.sh", "日本語 file.sh", "{args}.sh"])
def test_names_and_arguments_stay_text(job, name):
    args = ["$(touch pwned)", "*", "a b", "", "--help", "{file}", "line\nbreak"]
    reply = job("bash", files=[{"name": name, "content": 'printf "%s\\0" "${0#./}" "$@" $(ls | wc -l)'}], args=args)
    assert reply.stdout.split("\0") == [name, *args, "1", ""]


def test_a_source_saved_on_windows_runs_but_data_is_left_alone(job):
    data = {"name": "data.txt", "content": "\ufeffa\r\n"}
    reply = job("bash", "\ufeffif true; then\r\n  wc -c <data.txt\r\nfi\r\n", files=[data])
    assert (reply.stdout, reply.stderr) == ("6\n", "")


def test_the_compile_stage_has_its_own_output(job):
    files = [
        {"name": "@main", "content": '#include "two.h"\n#warning careful\nint main(void) { return two(); }'},
        {"name": "two.h", "content": "int two(void);"},
        {"name": "lib/two.c", "content": "int two(void) { return 2; }"},
    ]
    reply = job("c", files=files)
    assert (reply.exit_code, reply.stderr, reply.compile["exit_code"]) == (2, "", 0)
    assert "careful" in reply.compile["stderr"]


def test_a_program_that_does_not_compile_never_runs(job):
    reply = job("c++", "int main() { return nonsense; }")
    assert (reply.exit_code, reply.signal, reply.compile["exit_code"]) == (None, None, 1)
    assert "nonsense" in reply.compile["stderr"]


def test_java_finds_its_main_class_under_any_name(job):
    code = """package demo.app;
        // public class Decoy
        class Helper { public static class Inner {} }
        public final class Greeter { public static void main(String[] a) { System.out.print(Util.twice(a[0])); } }"""
    util = {
        "name": "Util.java",
        "content": "package demo.app; class Util { static String twice(String s) { return s + s; } }",
    }
    assert job("java", code, files=[util], args=["é"]).stdout == "éé"


def test_wall_time_ends_the_job_and_keeps_its_output(job):
    reply = job("bash", "echo before; sleep 100 & wait", timeout_s=1.5)
    assert (reply.stdout, reply.timed_out, reply.limit, reply.signal) == ("before\n", True, "wall_time", "SIGKILL")


def test_cpu_time_counts_every_process_and_no_sleep(job):
    reply = job("bash", "for i in 1 2 3; do (while :; do :; done) & done; wait", limits={"cpu_s": 0.3})
    assert (reply.limit, reply.timed_out) == ("cpu_time", True)
    assert 300 <= reply.cpu_ms < 2500
    assert job("bash", "sleep 0.5", limits={"cpu_s": 0.3}).exit_code == 0


def test_the_memory_limit_binds_the_program_and_not_the_compiler(job):
    fits = job("c", C_HOG, args=["4"], limits={"memory_mb": 12})
    assert (fits.exit_code, fits.limit) == (0, None)
    assert 4 <= fits.memory_mb <= 12 < fits.compile["memory_mb"]
    too_much = job("c", C_HOG, args=["200"], limits={"memory_mb": 12})
    assert too_much.exit_code != 0
    assert too_much.limit == "memory" or too_much.signal == "SIGSEGV"


def test_the_compile_stage_has_its_own_limits(job):
    reply = job("c++", '#include <regex>\nint main() { std::regex r("a"); }', compile={"timeout_s": 0.05})
    assert (reply.compile["limit"], reply.limit, reply.timed_out) == ("wall_time", "wall_time", True)
    assert reply.exit_code is None


def test_a_flood_keeps_its_head_and_tail(job):
    reply = job("bash", "echo first; head -c 5000000 /dev/zero | tr '\\0' x; echo last")
    assert reply.truncated and reply.stdout.startswith("first\n") and reply.stdout.endswith("xlast\n")
    assert len(reply.stdout) < 1_100_000


def named(*names):
    return {"language": "bash", "files": [{"name": name, "content": "true"} for name in names]}


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"language": "pyhton", "code": ""}, 400, "did you mean python"),
        ({"language": "zzzzzzzz", "code": ""}, 400, "/v1/languages"),
        ({"code": ""}, 400, "language: required"),
        ({"language": "bash"}, 400, "needs `code`"),
        (named("../up.sh"), 400, '".."'),
        (named("/tmp/a.sh"), 400, "relative"),
        (named("a.sh", "dir/"), 400, "files[1]"),
        (named("a.sh", "./a.sh"), 400, "two files"),
        (named("a.sh", "a.sh/b"), 400, "a file and a folder"),
        (named("x" * 300), 400, "255 bytes"),
        ({"language": "bash", "files": [{"content": "?", "encoding": "hex"}]}, 400, "not valid hex"),
        ({"language": "bash", "code": "", "timeout_s": 1e6}, 400, "at most 600"),
        ({"language": "bash", "code": "", "limits": {"memory_mb": 10**6}}, 403, "memory_mb"),
        ({"language": "bash", "code": "", "args": ["a\0b"]}, 400, "args"),
        ({"language": "bash", "code": "x" * (2**20 + 1)}, 413, "code"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server, body, status, words):
    refusal = server.refusal("POST", JOBS, body)
    assert (refusal.status, words in refusal.message) == (status, True), refusal


def streamed(server, code):
    return server.open("POST", JOBS, {"language": "bash", "code": code}, {"Accept": "application/x-ndjson"})


def output_of(response):
    return (event["text"] for event in map(json.loads, response) if event["type"] == "stdout")


def test_jobs_wait_in_a_bounded_queue(serve):
    server = serve(config={"jobs": {"concurrency": 1, "queue": 1}})
    with ThreadPoolExecutor() as pool:
        with streamed(server, "echo held; sleep 100") as holder:
            assert next(output_of(holder)) == "held\n"
            rivals = [pool.submit(server.request, "POST", JOBS, {"language": "sh", "code": "echo ran"}) for _ in "ab"]
            answers = as_completed(rivals)
            status, refusal = next(answers).result()
            assert (status, json.loads(refusal)["error"]["code"]) == (503, "queue_full")
        # Hanging up ended the first job, which makes room.
        assert json.loads(next(answers).result()[1])["stdout"] == "ran\n"


def test_a_job_that_waits_too_long_never_runs(serve):
    server = serve(config={"jobs": {"concurrency": 1, "max_wait_s": 0.2}})
    with streamed(server, "echo held; sleep 100") as holder:
        assert next(output_of(holder)) == "held\n"
        assert server.refusal("POST", JOBS, {"language": "bash", "code": "true"}).code == "queue_timeout"
        with streamed(server, "true") as waiter:
            first, *_, last = map(json.loads, waiter)
        assert (waiter.status, first["type"], last["error"]["code"]) == (200, "keepalive", "queue_timeout")


def test_the_command_line_runs_a_file_with_no_server(tmp_path):
    (tmp_path / "sum.rb").write_bytes(
        'require_relative "lib/base"\r\nputs BASE + $stdin.read.to_i, ARGV\r\nexit 7'.encode("utf-16")
    )
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/base.rb").write_text("BASE = 40")
    done = harness.cellblock("job", tmp_path / "sum.rb", "-f", tmp_path / "lib/base.rb", "--", "-x", input="2")
    assert (done.stdout, done.stderr, done.returncode) == ("42\n-x\n", "", 7)


def test_the_command_line_explains_failures(server):
    env = {"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}
    broken = harness.cellblock("job", "-l", "c", "-c", "int main() { nonsense }", env=env)
    assert broken.returncode == 1 and "nonsense" in broken.stderr and "did not compile" in broken.stderr
    assert harness.cellblock("job", "-l", "sh", "-c", "sleep 99", "--timeout", "0.1", env=env).returncode == 124
    missing = harness.cellblock("job", "no-such-file.c", env=env)
    assert missing.returncode == 2 and "no-such-file.c" in missing.stderr
    assert (
        json.loads(harness.cellblock("job", "-l", "lua", "-c", "print(1)", "--json", env=env).stdout)["stdout"] == "1\n"
    )


def test_the_install_script_proves_a_handful_of_languages():
    command = [harness.ROOT / "scripts/install-languages", "--check", "c", "lua", "nasm", "perl", "rb"]
    done = subprocess.run(
        command, env=harness.clean_environment(CELLBLOCK_BIN=harness.BINARY), capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "5 passed, 0 failed"), done
