"""The stateful languages besides Python."""

import json

import pytest

import harness

needs_conda = pytest.mark.conda("kernels")
needs_ijava = pytest.mark.conda("ijava")
LANGUAGES = [
    pytest.param("javascript", marks=needs_conda),
    "bash",
    "r",
    pytest.param("java", marks=needs_ijava),
]

CELLS = {
    "javascript": {
        "set": "let kept = 41",
        "word": "console.log(given)",
        "show": "console.log(kept + 1)",
        "streams": 'process.stdout.write("out\\n"); console.error("err")',
        "child": 'void require("child_process").execSync("echo child", {stdio: "inherit"})',
        "fail": 'console.log("before"); throw new RangeError("bad"); console.log("after")',
        "error": ("RangeError", "bad"),
        "syntax": "let = = 3",
        "spin": 'console.log("spinning"); while (true) {}',
        "env": 'console.log(process.env.WORD ?? "unset")',
        "path": "console.log(process.env.PATH)",
        "input": "console.log(prompt())",
        "all_input": 'void process.stdout.write(require("fs").readFileSync(0))',
        "lines": "for (let i = 1; i <= 5000; i++) console.log(i)",
        "die": "Deno.kill(Deno.pid, 'SIGKILL')",
    },
    "bash": {
        "set": "kept=41",
        "word": 'echo "$given"',
        "show": "echo $((kept + 1))",
        "streams": "echo out; echo err >&2",
        "child": "sh -c 'echo child'",
        "fail": "set -e; echo before; (exit 3)\necho after",
        "error": ("ExitError", "exit status 3"),
        "syntax": 'echo "open',
        "spin": "echo spinning; while true; do sleep 100; done",
        "env": 'echo "${WORD-unset}"',
        "path": "echo $PATH",
        "input": "head -1",
        "all_input": "cat",
        "lines": "seq 5000",
        "die": "kill -KILL $$",
    },
    "r": {
        "set": "kept <- 41",
        "word": "writeLines(given)",
        "show": "writeLines(format(kept + 1))",
        "streams": 'cat("out\\n"); message("err")',
        "child": 'system("echo child")',
        "fail": 'cat("before\\n"); stop("bad"); cat("after\\n")',
        "error": ("Error", "bad"),
        "syntax": "1 +* 2",
        "spin": '{ cat("spinning\\n"); repeat {} }',
        "env": 'writeLines(Sys.getenv("WORD", "unset"))',
        "path": 'writeLines(Sys.getenv("PATH"))',
        "input": "writeLines(readline())",
        "all_input": 'writeLines(readLines("stdin"))',
        "lines": "for (i in 1:5000) writeLines(as.character(i))",
        "die": "tools::pskill(Sys.getpid(), tools::SIGKILL)",
    },
    "java": {
        "set": "int kept = 41;",
        "word": "System.out.println(given);",
        "show": "System.out.println(kept + 1);",
        "streams": 'System.out.println("out"); System.err.println("err");',
        "child": 'int status = new ProcessBuilder("/bin/echo", "child").inheritIO().start().waitFor();',
        "fail": 'System.out.println("before"); if (kept > 0) throw new Error("bad"); System.out.println("after");',
        "error": ("Error", "bad"),
        "syntax": "int = = 3;",
        "spin": '{ System.out.println("spinning"); while (true) {} }',
        "env": 'System.out.println(System.getenv().getOrDefault("WORD", "unset"));',
        "path": 'System.out.println(System.getenv("PATH"));',
        "input": "System.out.println(new Scanner(System.in).nextLine());",
        "all_input": "long copied = System.in.transferTo(System.out);",
        "lines": "for (int i = 1; i <= 5000; i++) System.out.println(i);",
        "die": "Runtime.getRuntime().halt(9);",
    },
}


@pytest.fixture(scope="module")
def shared_sandbox():
    prefixes = [harness.tools.TOOLS / name for name in ("kernels", "ijava")]
    config = {"languages": {"toolchains": [str(prefix) for prefix in prefixes if prefix.is_dir()]}}
    with harness.start_server(config=config) as server, server.sandbox() as sandbox:
        yield sandbox


@pytest.fixture(params=LANGUAGES)
def cell(request, shared_sandbox):
    """Runs one of a language's cells, in a context that holds the variable `kept`."""

    def run(name, **options):
        return shared_sandbox.run(CELLS[request.param][name], language=request.param, **options)

    run.language, run.cells = request.param, CELLS[request.param]
    assert run("set").error is None
    return run


def test_variables_last_and_the_count_rises_by_one(cell):
    first, second = cell("show"), cell("show", env={"A": "b"})
    assert (first.stdout, first.stderr, first.error, first.results) == ("42\n", "", None, [])
    assert second.execution_count == first.execution_count + 1


def test_output_arrives_whole_and_on_its_own_stream(cell):
    reply = cell("streams")
    assert (reply.stdout, reply.stderr) == ("out\n", "err\n")
    assert cell("child").stdout == "child\n"
    assert cell("lines").stdout.split() == [str(n) for n in range(1, 5001)]


def test_a_failure_is_reported_and_ends_the_cell(cell):
    reply = cell("fail")
    assert (reply.stdout, reply.error_name, reply.error["value"]) == ("before\n", *cell.cells["error"])
    assert cell("syntax").error_name.endswith("Error")
    after = cell("show")
    assert (after.stdout, after.error) == ("42\n", None)


def test_a_timeout_keeps_the_output_and_the_variables(cell):
    reply = cell("spin", timeout_s=2)
    assert (reply.timed_out, reply.error_name, reply.stdout, reply.state_lost) == (
        True,
        "TimeoutError",
        "spinning\n",
        False,
    )
    assert cell("show").stdout == "42\n"


def test_env_and_stdin_last_for_one_call(cell):
    word = 'it\'s "$(id)" `x` \\ 日本\n2'
    assert cell("env", env={"WORD": word}).stdout == word + "\n"
    assert cell("env", env={"WORD": ""}).stdout == "\n"
    assert cell("env").stdout == "unset\n"
    assert cell("input", stdin="typed\n").stdout.endswith("typed\n")
    without = cell("input")
    assert not without.timed_out and "typed" not in without.stdout


def test_stdin_is_a_stream_whose_rest_is_dropped(cell):
    text = "".join(f"línea {n}\n" for n in range(9000))
    assert cell("all_input", stdin=text, env={"A": "b"}).stdout == text
    cell("show", stdin="unread\n")
    assert cell("all_input").stdout == ""


def test_a_variable_of_the_sandbox_is_restored_after_a_call_replaced_it(cell):
    usual = cell("path").stdout
    assert cell("path", env={"PATH": "/bin"}).stdout == "/bin\n" != usual
    assert cell("path").stdout == usual


def test_a_notebooks_parameters_arrive_as_they_were_given(cell, shared_sandbox, tmp_path):
    text = 'it\'s "$(id)" \\u0041 \\ 日本\r\n2'
    sources = [(cell.cells["set"], ["parameters"]), (cell.cells["show"], []), (cell.cells["word"], [])]
    cells = [{"cell_type": "code", "source": source, "metadata": {"tags": tags}} for source, tags in sources]
    (tmp_path / "in.ipynb").write_text(json.dumps({"cells": cells}))
    env = {"CELLBLOCK_URL": shared_sandbox.server.url, "CELLBLOCK_API_KEY": shared_sandbox.server.key}
    flags = ["--sandbox", shared_sandbox.id, "-l", cell.language, "-p", "kept=-3", "-p", f"given={text}", "--no-save"]
    done = harness.cellblock("run", tmp_path / "in.ipynb", *flags, env=env, encoding=None, input=b"")
    assert done.stdout.decode() == f"-2\n{text}\n", done.stderr


def test_a_death_is_reported_and_the_context_goes_on(cell):
    reply = cell("die")
    assert (reply.error_name, reply.state_lost) == ("KernelDied", True)
    assert cell("streams").stdout == "out\n"


@needs_conda
def test_typescript_has_types_imports_await_and_a_result(shared_sandbox):
    shared_sandbox.put("twice.ts", b"export const twice = (n: number): number => 2 * n;")
    code = 'import { twice } from "./twice.ts"; import path from "path"; twice(await (path.sep.length + 20))'
    assert shared_sandbox.run(code, language="TS").text == "42"
    assert (
        shared_sandbox.post(
            "exec", language="ts", code='import { twice } from "./twice.ts"; console.log(twice(2))'
        ).stdout
        == "4\n"
    )


@needs_conda
def test_an_error_in_a_javascript_callback_fails_the_cell(shared_sandbox):
    code = 'setTimeout(() => { throw new TypeError("late") }); await new Promise((done) => setTimeout(done, 50))'
    assert shared_sandbox.run(code, language="js").error_name == "TypeError"
    assert shared_sandbox.run("await Promise.resolve(1)", language="node").text == "1"


@needs_conda
@pytest.mark.parametrize(
    "code",
    [
        "await new Response(Deno.stdin.readable).text()",
        "(await process.stdin.toArray()).join('')",
        "require('child_process').execSync('cat', {stdio: ['inherit']}).toString()",
    ],
)
def test_javascript_reads_each_calls_stdin_in_every_way(shared_sandbox, code):
    for word in ("first", "second"):
        assert shared_sandbox.run(code, language="js", stdin=word).text == f'"{word}"'


@needs_conda
def test_a_timeout_in_a_javascript_await_stops_the_code_and_keeps_the_variables(shared_sandbox):
    code = """var turns = 0, nap = (ms) => new Promise((done) => setTimeout(done, ms));
        async function main() { try { for (;;) { turns++; await nap(10) } } finally { console.log("tidied") } }"""
    shared_sandbox.run(code, language="js")
    for cell, output in {"await new Promise(() => {})": "", "await main()": "tidied\n"}.items():
        reply = shared_sandbox.run(cell, language="js", timeout_s=1)
        assert (reply.error_name, reply.state_lost, reply.stdout) == ("TimeoutError", False, output)
    after = shared_sandbox.run("const seen = turns; await nap(100); seen > 0 && seen === turns", language="js")
    assert (after.text, after.error) == ("true", None)


@needs_conda
def test_an_interrupt_stops_a_javascript_function_that_wakes_at_the_same_moment(shared_sandbox):
    code = """async function dozing() {
            let wake;
            try {
                await new Promise((done) => {
                    Deno.addSignalListener("SIGINT", wake = done);
                    Deno.kill(Deno.pid, "SIGINT");
                });
                await new Promise(() => {});
            } finally { Deno.removeSignalListener("SIGINT", wake); console.log("stopped") }
        }
        await dozing()"""
    reply = shared_sandbox.run(code, language="js")
    assert (reply.error_name, reply.stdout) == ("InterruptError", "stopped\n")


@needs_conda
@pytest.mark.parametrize(
    "code",
    [
        "for (;;);",
        "await new Promise(() => {})",
        "await Deno.stat('.'); for (;;);",
        "await new Promise(() => setInterval(() => { console.log('spinning'); for (;;); }))",
        "await new Promise(() => setImmediate(() => { for (;;); }))",
    ],
)
def test_one_interrupt_stops_javascript_that_runs_or_waits(shared_sandbox, code):
    task = shared_sandbox.start(language="js", code=f"var mine = 1; console.log('begun'); {code}")
    shared_sandbox.post("contexts/javascript/interrupt")
    assert shared_sandbox.finish(task).error_name == "InterruptError"
    after = shared_sandbox.run("await new Promise((done) => setTimeout(setImmediate, 1, done)); mine", language="js")
    assert (after.text, after.error) == ("1", None)


@needs_conda
def test_an_interrupt_that_finds_no_javascript_waiting_is_kept_for_the_next_await(shared_sandbox):
    code = """await { then(done) { Deno.kill(Deno.pid, "SIGINT"); setTimeout(done, 100) } };
        await new Promise((done) => globalThis.keeper = done)"""
    assert shared_sandbox.run(code, language="js").error_name == "InterruptError"


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("set -u\nbreak_off", ""),
        ("set -euo pipefail\nbreak_off", ""),
        (": ${absent:?}", ""),
        ("set -e; trap 'echo trapped' ERR\nfalse", "trapped\n"),
        ("set -e; trap 'echo trapped $?' EXIT\nfalse", "trapped 1\n"),
    ],
)
def test_what_ends_a_bash_script_fails_the_cell_and_keeps_the_state(shared_sandbox, code, output):
    before = """word='a "b"'; declare -A table=([k]=v); cd /tmp; sleep 100 & child=$!
        EPOCHS=10; unset seen; declare -A seen; break_off() { local word=inner; echo $absent; }"""
    shared_sandbox.run(before, language="bash")
    reply = shared_sandbox.run(f"{code}\necho after", language="bash")
    assert (reply.error_name, reply.stdout, reply.state_lost) == ("ExitError", output, False)
    check = """kill $child && echo "$word" ${table[k]} $PWD $(type -t break_off) $absent; cd /workspace
        echo $EPOCHS; declare -p seen"""
    after = shared_sandbox.run(check, language="bash")
    assert (after.stdout, after.stderr) == ('a "b" v /tmp function\n10\ndeclare -A seen\n', "")


def test_a_bash_cell_is_a_script_whose_exit_spares_the_shell(shared_sandbox):
    code = (
        "\ufeffcd /tmp; PS1=x; leave() { exit 5; }\r\ncat\r\ncat <<END\r\n\ttab!! "
        + "x" * 9000
        + "\r\nEND\r\nleave; echo no"
    )
    reply = shared_sandbox.run(code, language="sh")
    assert (reply.stdout, reply.error["value"]) == ("\ttab!! " + "x" * 9000 + "\n", "exit status 5")
    after = shared_sandbox.run("pwd; cd /workspace; exit", language="sh")
    assert (after.stdout, after.error, after.state_lost) == ("/tmp\n", None, False)


def test_a_bash_background_job_outlives_a_timeout_and_ends_quietly(shared_sandbox):
    shared_sandbox.run("sleep 100 & sleeper=$!", language="bash")
    assert shared_sandbox.run("sleep 100", language="bash", timeout_s=1).timed_out
    reply = shared_sandbox.run("kill -0 $sleeper && echo alive; true & sleep 0.2; /bin/true", language="bash")
    assert (reply.stdout, reply.stderr) == ("alive\n", "")


def test_bash_shows_rich_results_and_says_what_is_no_image(shared_sandbox):
    code = r"""printf '\x89PNG' | display; echo '<b>é</b>' | displayHTML; echo text | display; yes | head -n 1"""
    reply = shared_sandbox.run(code, language="bash")
    assert (reply.results[0]["png"], reply.results[1]["html"], len(reply.results)) == ("iVBORw==", "<b>é</b>\n", 2)
    assert (reply.stdout, reply.stderr) == ("y\n", "display: its input is not a PNG, JPEG, GIF or WebP image\n")
    offered = shared_sandbox.run("printenv NOTEBOOK_BASH_KERNEL_CAPABILITIES", language="bash")
    assert offered.stdout == "image,html,javascript\n"


@needs_conda
def test_a_toolchains_python_does_not_shadow_the_interpreter(shared_sandbox):
    assert shared_sandbox.exec("python -c 'import sys; print(sys.prefix)'").stdout == "/usr\n"


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("system('cat')", "given\n"),
        ("system2('cat')", "given\n"),
        ("writeLines(readLines(pipe('cat')))", "given\n"),
        ("system('cat', input = 'own'); system2('cat', input = 'own')", "own\nown\n"),
        ("sink <- pipe('cat', 'w'); writeLines('own', sink); close(sink); rm(sink)", "own\n"),
    ],
)
def test_a_child_of_r_reads_the_calls_stdin_unless_it_has_its_own(shared_sandbox, code, output):
    reply = shared_sandbox.run(code, language="r", stdin="given\n")
    assert (reply.error, reply.stdout) == (None, output)


def test_r_gives_plots_and_a_main_result(shared_sandbox):
    reply = shared_sandbox.run("plot(1:3); data.frame(a = 1:2)", language="R")
    assert [harness.png_size(image) for image in reply.images] == [(840, 840)]
    assert reply.text.split() == ["a", "1", "1", "2", "2"]
    assert shared_sandbox.run("quit(status = 2)", language="r").error_name == "SystemExit"


@needs_ijava
def test_java_has_classes_a_result_and_a_display(shared_sandbox):
    code = "record Point(int x, int y) { int sum() { return x + y; } }\nvar point = new Point(40, 2);"
    assert shared_sandbox.run(code, language="java").error is None
    assert shared_sandbox.run("point.sum()", language="java").text == "42"
    shown = shared_sandbox.run('display("<b>bold</b>", "text/html");', language="java")
    assert shown.results[0]["html"] == "<b>bold</b>"
    wrong = shared_sandbox.run('int number = "text";', language="java")
    assert wrong.error_name == "CompilationError" and "incompatible types" in wrong.error["value"]


@needs_ijava
def test_java_works_in_its_contexts_folder_and_its_children_get_the_calls_env(shared_sandbox):
    shared_sandbox.put("/tmp/java/note.txt", "日本".encode())
    shared_sandbox.post("contexts", context_id="elsewhere", language="java", cwd="/tmp/java")
    code = """System.out.println(java.nio.file.Files.readString(java.nio.file.Path.of("note.txt")));
        int status = new ProcessBuilder("sh", "-c", "echo $PWD ${WORD-unset}").inheritIO().start().waitFor();"""
    for env, word in (({"WORD": "é 1"}, "é 1"), ({}, "unset")):
        assert shared_sandbox.run(code, context_id="elsewhere", env=env).stdout == f"日本\n/tmp/java {word}\n"


@needs_conda
@needs_ijava
def test_the_kernels_are_listed_as_stateful_and_leave_the_workspace_clean(shared_sandbox):
    for name in [*CELLS, "typescript"]:
        assert shared_sandbox.server.call("GET", f"/v1/languages?language={name}").languages[0]["stateful"]
    assert set(shared_sandbox.exec("ls -A").stdout.split()) <= {"twice.ts", ".cache"}


def test_a_bash_context_that_sleeps_and_wakes_leaves_nothing_in_tmp(sandbox):
    sandbox.run("kept=42", language="bash")
    sandbox.post("sleep")
    assert sandbox.run("echo $kept; ls -A /tmp", language="bash").stdout == "42\n"
