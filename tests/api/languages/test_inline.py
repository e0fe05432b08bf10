"""`exec` with `language` and `code`."""

import pytest

PADDING = 1_000_000


def run(sandbox, language, code, **options):
    return sandbox.post("exec", language=language, code=code, **options)


@pytest.mark.parametrize(
    ("language", "code", "comment"),
    [
        ("py", "import sys; print(input(), __name__ == '__main__' or ''); sys.exit(4)", "#"),
        ("node", 'console.log(require("fs").readFileSync(0, "utf8").trim(), "True"); process.exitCode = 4', "//"),
        ("Bash", 'read -r word; echo "$word True"; exit 4', "#"),
        ("ruby", 'puts "#{gets.chomp} True"; exit 4', "#"),
    ],
)
def test_a_megabyte_of_code_runs_and_stdin_is_the_programs(sandbox, language, code, comment):
    reply = run(sandbox, language, f"{comment}{'x' * PADDING}\n{code}", stdin="wörd\n")
    assert (reply.stdout, reply.stderr, reply.exit_code) == ("wörd True\n", "", 4)
    assert sandbox.exec("ls -A").stdout == ""


def test_python_imports_from_the_workspace_and_shows_only_the_users_frames(sandbox):
    sandbox.put("mine.py", b"X = 0")
    reply = run(sandbox, "python", "import mine\n1 / mine.X")
    assert reply.exit_code == 1 and "1 / mine.X" in reply.stderr and "run_inline" not in reply.stderr


def test_javascript_may_be_a_module(sandbox):
    sandbox.put("mine.mjs", b"export const x = 41;")
    reply = run(
        sandbox, "js", 'import { x } from "./mine.mjs"; console.log(x + await Promise.resolve(1)); throw Error("no")'
    )
    assert (reply.stdout, reply.exit_code) == ("42\n", 1) and "Error: no" in reply.stderr


@pytest.mark.parametrize("language", ["bash", "python", "ruby"])
def test_code_saved_on_windows_runs(sandbox, language):
    reply = run(sandbox, language, "\ufeff# note\r\nexit(3)\r\n".replace("(3)", " 3" if language == "bash" else "(3)"))
    assert (reply.exit_code, reply.stderr) == (3, "")


def test_a_compiled_language_points_to_jobs(sandbox):
    for route in ("exec", "run"):
        refusal = sandbox.server.refusal("POST", f"{sandbox.path}/{route}", {"language": "c", "code": ""})
        assert (refusal.status, refusal.code) == (400, "language_unsupported") and "/v1/jobs" in refusal.message
