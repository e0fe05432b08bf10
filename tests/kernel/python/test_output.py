"""Output arrives whole, once and in order, whatever its bytes and its size."""

import itertools
import re

import pytest

import harness

MIB = 2**20

PRINTED = {
    "many flushed lines": ("for n in range(8000): print(n, flush=True)", "".join(f"{n}\n" for n in range(8000))),
    "C's stdio": ("import ctypes; _ = ctypes.CDLL(None).printf(b'no newline')", "no newline"),
    "more than a pipe holds, under the GIL": (
        "import ctypes; _ = ctypes.PyDLL(None).write(1, b'q' * 250_000, 250_000)",
        "q" * 250_000,
    ),
    "characters across reads": ("import os; _ = os.write(1, ('界' * 40_000).encode())", "界" * 40_000),
    "every kind of writer in turn": (
        "import ctypes, os, subprocess, sys\nprint('a', end=''); os.system('printf b'); sys.stdout.buffer.write(b'c')\n"
        "ctypes.CDLL(None).printf(b'd'); subprocess.run(['printf', 'e'], stdout=sys.stdout); print('f')",
        "abcdef\n",
    ),
    "a thread's unfinished line": (
        "import threading; t = threading.Thread(target=print, args=['part'], kwargs={'end': ''}); t.start(); t.join()",
        "part",
    ),
    "a forked child that leaves the cell": (
        "import os\npid = os.fork()\nprint('child' if pid == 0 else os.waitpid(pid, 0)[1])",
        "child\n0\n",
    ),
    "a pipe made non-blocking": ("import os; os.set_blocking(1, False); print('n' * 400_000)", "n" * 400_000 + "\n"),
    "NUL": (r"print('a\0b')", "a\0b\n"),
    "lone surrogates": (r"print('a\ud83db\udcff')", "a\ufffdb\ufffd\n"),
    "invalid UTF-8": (r"import sys; _ = sys.stdout.buffer.write(b'a\xffb')", "a\ufffdb"),
    "text like a mark": (r"print('\x1b_not a mark\x1b\\')", "\x1b_not a mark\x1b\\\n"),
    "cleared output": ("from IPython.display import clear_output; print(1); clear_output(); print(2)", "2\n"),
}

SABOTAGE = [
    "import io, sys; sys.stdout = io.StringIO()",
    "import sys; sys.stdout.close()",
    "import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')",
    "import codecs, sys; sys.stdout = codecs.getwriter('utf-8')(sys.stdout.detach())",
    "import sys; sys.stdout.reconfigure(encoding='ascii')",
    "import os; os.close(1)",
    "import os; os.dup2(os.open('/dev/null', os.O_WRONLY), 1)",
]


@pytest.mark.parametrize("name", PRINTED)
def test_printed_text_arrives_exactly(shared_sandbox, name):
    code, expected = PRINTED[name]
    reply = shared_sandbox.run(code)
    assert (reply.error, reply.stdout) == (None, expected)
    assert shared_sandbox.run("pass").stdout == ""


def test_a_call_cannot_take_the_output_of_the_next(sandbox):
    for code in SABOTAGE:
        assert sandbox.run(code).error is None, code
        assert sandbox.run("print('é')").stdout == "é\n", code


@pytest.mark.parametrize("pool", ["ThreadPoolExecutor", "ProcessPoolExecutor"])
def test_lines_of_parallel_writers_stay_whole(shared_sandbox, pool):
    reply = shared_sandbox.run(
        f"from concurrent.futures import {pool} as Pool\n"
        "def say(who):\n    for n in range(300): print(who, n)\n"
        "with Pool(4) as pool: list(pool.map(say, 'abcd'))"
    )
    assert sorted(reply.stdout.splitlines()) == sorted(f"{who} {n}" for who in "abcd" for n in range(300))


def test_a_thread_that_leaves_its_line_open_does_not_hold_up_the_others(shared_sandbox):
    reply = shared_sandbox.run(
        "import threading\nfor _ in range(300):\n"
        "    thread = threading.Thread(target=print, args='.', kwargs={'end': ''}); thread.start(); thread.join()"
    )
    assert (reply.error, reply.stdout) == (None, "." * 300)


def test_a_signal_handler_can_print_while_other_threads_exist(sandbox):
    reply = sandbox.run(
        "import signal, threading; threading.Timer(600, int).start()\n"
        "signal.signal(signal.SIGALRM, lambda *_: print()); signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)\n"
        "for _ in range(5000): print('x')"
    )
    assert (reply.error, reply.stdout.count("x")) == (None, 5000)


@pytest.mark.parametrize(
    "before, crash",
    [
        ("pass", "os._exit(0)"),
        ("for _ in range(3000): print()", "os.abort()"),
        ("import threading; threading.Timer(600, int).start()", "ctypes.string_at(0)"),
    ],
)
def test_last_words_survive_a_crash(sandbox, before, crash):
    reply = sandbox.run(
        f"import ctypes, os\n{before}\nprint('Python ', end=''); ctypes.CDLL(None).printf(b'and C'); {crash}"
    )
    assert (reply.error_name, reply.stdout.lstrip()) == ("KernelDied", "Python and C")


def test_displays_survive_a_crash_that_follows_at_once(sandbox):
    reply = sandbox.run("import os\nfor n in 1, 2, 3_000_000: display({'text/html': 'x' * n}, raw=True)\nos.abort()")
    assert [len(result["html"]) for result in reply.results] == [1, 2, 3_000_000]


def test_output_between_calls_becomes_a_notice(sandbox):
    sandbox.run(
        "import os, threading, time\n"
        "def later():\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n"
        "    print('afterwards'); open('done', 'w').close()\n"
        "threading.Thread(target=later).start()"
    )
    sandbox.put("go", b"")
    harness.wait_until(lambda: sandbox.get("done")[0] == 200)
    reply = sandbox.run("print('now')")
    assert reply.stdout == "now\n" and "afterwards" in " ".join(reply.notices)


def test_text_and_results_are_streamed_in_order(shared_sandbox):
    with shared_sandbox.stream(code="for n in range(50): print(n); display(n)") as events:
        kinds = [event.type for event in events if event.type in ("stdout", "result")]
    assert [kind for kind, _ in itertools.groupby(kinds)] == ["stdout", "result"] * 50


def test_no_display_of_a_flood_is_dropped(shared_sandbox):
    reply = shared_sandbox.run(
        "shown = display(0, display_id=True)\nfor n in range(3000): shown.update(n)\ndisplay('end')"
    )
    assert [result["text"] for result in reply.results] == ["2999", "'end'"]


def test_output_before_an_error_is_kept(shared_sandbox):
    reply = shared_sandbox.run("print('first'); display('second'); [][0]")
    assert (reply.stdout, reply.results[0]["text"], reply.error_name) == ("first\n", "'second'", "IndexError")


def test_help_is_plain_text(shared_sandbox):
    text = shared_sandbox.run("sorted?").stdout
    assert "ascending order" in text and "\x1b" not in text


def test_values_that_json_lacks(shared_sandbox):
    reply = shared_sandbox.run(
        "import datetime, numpy\n"
        "value = {'nan': float('nan'), 'big': 2**70 + 1, (1, 2): numpy.arange(2), 'day': datetime.date(2020, 1, 2)}\n"
        "value['self'] = value\ndisplay({'application/json': value}, raw=True)"
    )
    value = reply.results[0]["json"]
    assert int(value.pop("big")) == 2**70 + 1 and reply.stderr == ""
    assert value == {"nan": None, "(1, 2)": [0, 1], "day": "2020-01-02", "self": "..."}


def test_surrogates_in_results_and_exceptions(shared_sandbox):
    assert shared_sandbox.run(r"display({'text/plain': 'a\ud800'}, raw=True)").results[0]["text"] == "a\ufffd"
    assert shared_sandbox.run(r"raise ValueError('a\ud800')").error["value"] == "a\ufffd"


@pytest.mark.parametrize(
    "code, part",
    [
        ("print(huge, end='')", lambda reply: reply.stdout),
        ("import sys; _ = sys.stderr.write(huge)", lambda reply: reply.stderr),
        ("huge", lambda reply: reply.text.strip("'")),
        ("raise ValueError(huge)", lambda reply: reply.error["value"]),
    ],
    ids=["stdout", "stderr", "result", "exception"],
)
def test_past_the_limit_both_ends_are_kept(shared_sandbox, code, part):
    reply = shared_sandbox.run(f"huge = 'HEAD' + '🙂' * 2_000_000 + 'TAIL'\n{code}")
    text = part(reply)
    assert reply.truncated and text.startswith("HEAD") and text.endswith("TAIL")
    assert len(text.encode()) < 1.1 * MIB and "\ufffd" not in text
    after = shared_sandbox.run("len(huge)")
    assert (after.text, after.truncated) == ("2000008", False)


def test_a_long_collection_keeps_both_ends(shared_sandbox):
    reply = shared_sandbox.run("{'rows': list(range(100_000))}")
    assert reply.truncated and "[... 99000 items cut ...]" in reply.text
    assert reply.text.startswith("{'rows': [0,") and reply.text.endswith(" 99999]}")
    assert not shared_sandbox.run("list(range(1000))").truncated


def test_a_result_of_half_the_memory_spares_the_context(server):
    with server.sandbox(limits={"memory_mb": 200}) as sandbox:
        reply = sandbox.run("huge = 'x' * 110_000_000; huge")
        head, cut, tail = re.fullmatch(r"'(x+)\n\[... (\d+) characters cut ...]\n(x+)'", reply.text).groups()
        assert reply.truncated and len(head) + int(cut) + len(tail) == 110_000_000


@pytest.mark.parametrize("code", ["{'data': bytes(50_000_000)}", "bytearray(50_000_000)"])
def test_bytes_whose_repr_would_not_fit_spare_the_context(server, code):
    with server.sandbox(limits={"memory_mb": 200}) as sandbox:
        reply = sandbox.run(code)
        assert (reply.error, reply.truncated) == (None, True) and "characters cut" in reply.text


def test_a_format_over_the_limit_is_left_out_with_a_notice(shared_sandbox):
    reply = shared_sandbox.run("display({'text/html': 'x' * 40_000_000, 'text/plain': 'table'}, raw=True)")
    assert reply.truncated and "text/html was left out" in " ".join(reply.notices)
    assert [(result["text"], result.get("html")) for result in reply.results] == [("table", None)]


def test_displays_end_when_they_have_filled_the_reply(shared_sandbox):
    flood = "for _ in range(1000): display({'text/html': 'x' * 1_000_000}, raw=True); display(1)\n"
    reply = shared_sandbox.run(flood + "import matplotlib.pyplot as plt; plt.plot([1]); plt.show(); 'the value'")
    assert reply.truncated and reply.text == "'the value'" and "displays_left_out" in reply.notice_codes
    assert "1933 later ones were left out" in " ".join(reply.notices) and len(reply.images) == 1
    cleared = shared_sandbox.run(flood + "from IPython.display import clear_output; clear_output(); display(2)")
    assert ([result["text"] for result in cleared.results], cleared.notices) == (["2"], [])


def test_a_reply_has_all_displays_that_fit_and_a_stream_has_more(serve):
    sandbox = serve(config={"kernel": {"results_bytes": 1 << 20, "preload": []}}).create()
    shape = {'語"\n': [[], {}, [None, True, 1.5, {"": "\0"}]]}
    show = f"lambda n: display({{'text/html': str(n).ljust(50_000, '\"'), 'application/json': {shape}}}, raw=True)"
    expected = [(str(n).ljust(50_000, '"'), shape) for n in range(40)]  # Escaping doubles them, which must not count.
    reply = sandbox.run(f"show = {show}\nfor n in range(20): show(n)")
    assert [(result["html"], result["json"]) for result in reply.results] == expected[:20] and not reply.truncated
    with sandbox.stream("run", {"Prefer": "lossless"}, code="for n in range(40): show(n)") as events:
        results = [event.result for event in events if event.type == "result"]
    assert [(result["html"], result["json"]) for result in results] == expected


def test_a_wide_table_keeps_its_columns(shared_sandbox):
    table = "import pandas; table = pandas.DataFrame({f'column_{n}': range(1000) for n in range(30)})\n"
    reply = shared_sandbox.run(table + "print(table); table")
    for text in reply.text, reply.stdout:
        assert text.splitlines()[0].split() == [f"column_{n}" for n in range(30)] and len(text) < 8000


@pytest.mark.conda("libraries")
def test_a_wide_polars_table_keeps_its_columns(libraries_sandbox):
    text = libraries_sandbox.run("import polars; polars.DataFrame({f'column_{n}': [1] for n in range(30)})").text
    assert re.findall(r"column_\d+", text) == [f"column_{n}" for n in range(30)]
