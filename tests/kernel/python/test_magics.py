"""IPython's syntax and magics change no text, lose no output and hide no error."""

import pytest

TEXTS = ["session\nIn [4]: price * 2\n   ...: more\n", "a\n>>> 1\n... 2\n", "a\n... b\n   \n%%time\n!ls\n"]

PATCHED = [
    *("time.time", "time.monotonic", "time.sleep", "time.perf_counter", "datetime.datetime", "uuid.uuid4"),
    *("builtins.open", "builtins.print", "json.dumps", "json.loads", "random.random"),
    *("os.getcwd", "os.stat", "os.listdir", "os.getpid", "os.write", "os.path.exists", "os.path.isfile"),
    *("subprocess.Popen", "shutil.which"),
]


@pytest.mark.parametrize("text", TEXTS)
def test_text_that_looks_like_a_prompt_is_kept(shared_sandbox, text):
    for after in ("", "\n!true"):
        assert shared_sandbox.run(f"print('''{text}''', end=''){after}").stdout == text
    for body in (text, text.partition("\n")[2]):
        shared_sandbox.run(f"%%writefile kept.txt\n{body}")
        assert shared_sandbox.get("kept.txt") == (200, body.encode())


@pytest.mark.parametrize(
    "code", [">>> for n in [7]:\n...     print(n)", "# pasted\nIn [1]: if 1:\n   ...:     print(7)"]
)
def test_a_pasted_session_still_runs(shared_sandbox, code):
    assert shared_sandbox.run(code).stdout == "7\n"


@pytest.mark.parametrize("command", ["!echo out; echo err >&2", "%%bash\necho out; echo err >&2"])
def test_capture_takes_a_commands_output(shared_sandbox, command):
    reply = shared_sandbox.run(f"%%capture kept\n{command}")
    assert (reply.stdout, reply.stderr) == ("", "")
    assert shared_sandbox.run("kept.stdout, kept.stderr").text == r"('out\n', 'err\n')"


def test_an_error_under_a_magic_ends_the_cell(sandbox):
    for name in ("bad.py", "bad.ipy"):
        sandbox.put(name, b"raise ValueError")
    sandbox.put("leave.py", b"raise SystemExit(2)")
    for magic, name in {
        "%run bad.py": "ValueError",
        "%run -m bad": "ValueError",
        "%run bad.ipy": "ValueError",
        "%run leave.py": "SystemExit",
        "%time 1 / 0": "ZeroDivisionError",
        "%cd nowhere": "FileNotFoundError",
        "for _ in 1, 2:\n    %run bad.py\n    print('in the loop')": "ValueError",
    }.items():
        reply = sandbox.run(f"{magic}\nprint('went on')")
        assert reply.error_name == name and "went on" not in reply.stdout and "loop" not in reply.stdout, magic
    reply = sandbox.run("try:\n    %run bad.py\nexcept ValueError: print('caught')")
    assert (reply.error, reply.stdout) == (None, "caught\n")


def test_a_cell_magic_may_follow_comments_but_not_code(shared_sandbox):
    shared_sandbox.run("# a helper\n\n%%writefile rates.py\n# kept\nVAT = 0.2")
    assert shared_sandbox.get("rates.py") == (200, b"# kept\nVAT = 0.2\n")
    reply = shared_sandbox.run("print('ran')\n%%bash\necho hello")
    assert reply.stdout == "" and "first line" in reply.error["value"]


def test_patches_of_the_standard_library_are_the_users_alone(sandbox):
    sandbox.run("from unittest import mock")
    calls = {}
    for name in PATCHED:
        replies = [
            sandbox.run(code)
            for code in (
                f"patch = mock.patch('{name}', side_effect=AssertionError); fake = patch.start()",
                "import sys\n!true\n[1]",
                "{}['key']",
                "patch.stop(); fake.call_count",
            )
        ]
        calls[name] = [(reply.error_name, reply.text, reply.stdout) for reply in replies]
    expected = [(None, None, ""), (None, "[1]", ""), ("KeyError", None, ""), (None, "0", "")]
    assert {name: got for name, got in calls.items() if got != expected} == {}


def test_the_source_of_a_class(sandbox):
    first = "class Crate:\n    class Lid: size = 1\n"
    sandbox.run(first + "Old = Crate")
    second = "@dataclasses.dataclass\nclass Crate:\n    weight: int\n"
    sandbox.run(
        "import dataclasses, inspect\n"
        + second
        + "def make():\n    class Made:\n        def f(self): pass\n    return Made"
    )
    for name, source in {
        "Old": first,
        "Old.Lid": "    class Lid: size = 1\n",
        "Crate": second,
        "make()": "    class Made:\n        def f(self): pass\n",
    }.items():
        assert sandbox.run(f"print(inspect.getsource({name}), end='')").stdout == source, name
