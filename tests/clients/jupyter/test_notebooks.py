"""A context's history as a notebook, and `cellblock run FILE.ipynb`."""

import base64
import json

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from harness import ROOT, cellblock, png_size, wait_until


def valid(text):
    nbformat.validate(json.loads(text))
    return nbformat.reads(text, as_version=4)


def export(sandbox, context_id="python"):
    status, body = sandbox.server.request("GET", f"{sandbox.path}/contexts/{context_id}/notebook")
    assert status == 200, body
    return valid(body.decode())


def kinds(cell):
    return [output.get("name", output.output_type) for output in cell.outputs]


@pytest.fixture
def run_notebook(server, tmp_path):
    """Returns the finished command, and the executed copy if there is one."""

    def run(content, *flags):
        (tmp_path / "in é.ipynb").write_bytes(content)
        environment = {"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}
        done = cellblock("run", "--save-notebook", "out.ipynb", *flags, "in é.ipynb", env=environment, cwd=tmp_path)
        copy = tmp_path / "out.ipynb"
        return done, valid(copy.read_text()) if copy.exists() else None

    return run


def saved(*cells):
    return nbformat.writes(new_notebook(cells=list(cells))).encode()


def test_the_export_holds_every_cell_with_its_outputs_in_order(sandbox, person):
    sandbox.run(
        "import matplotlib.pyplot as plt\nprint('a'); plt.plot([1, 2]); plt.show(); print('b'); 7", env={"T": "s3cret"}
    )
    person.run("1 / 0")
    person.run("'hidden'", silent=True)
    # On a busy machine the time can run out before the cell starts, which is a 409.
    late = {"code": "import time; time.sleep(600)", "timeout_s": 0.5}
    wait_until(lambda: sandbox.server.request("POST", f"{sandbox.path}/run", late)[0] == 200)
    sandbox.server.call("GET", f"{sandbox.path}/contexts/python/variables")

    notebook = export(sandbox)
    plot, failure, late = notebook.cells
    assert kinds(plot) == ["stdout", "display_data", "stdout", "execute_result"] and plot.execution_count == 1
    assert min(png_size(base64.b64decode(plot.outputs[1].data["image/png"]))) > 100
    assert (failure.outputs[0].ename, failure.metadata.cellblock.source) == ("ZeroDivisionError", "frontend")
    assert late.outputs[-1].ename == "TimeoutError"
    assert notebook.metadata.language_info.name == "python" and not notebook.metadata.cellblock.truncated
    assert "s3cret" not in str(notebook)


def test_a_fork_inherits_the_history_and_a_restart_is_marked(sandbox):
    sandbox.run("shared = 1")
    sandbox.post("contexts/python/fork", context_id="copy")
    sandbox.run("only_in_copy = 1", context_id="copy")
    sandbox.post("contexts/python/restart")
    assert [cell.source for cell in export(sandbox, "copy").cells if cell.cell_type == "code"] == [
        "shared = 1",
        "only_in_copy = 1",
    ]
    assert [cell.cell_type for cell in export(sandbox).cells] == ["code", "markdown"]


def test_a_history_past_its_limit_says_so_and_odd_outputs_still_validate(sandbox):
    for number in range(5):
        sandbox.run(f"display({{'text/html': '{number}' * 2**20}}, raw=True)")
    sandbox.run("display({'text/plain': 5, 'a/b': {}, 'application/x+json': [1], 'text/html': ['a', 'b']}, raw=True)")
    notebook = export(sandbox)
    assert notebook.metadata.cellblock.truncated and "was cut" in notebook.cells[0].source
    assert [len(cell.outputs) for cell in notebook.cells[1:]] == [0, 0, 1, 1, 1, 1]
    assert notebook.cells[-1].outputs[0].data == {"application/x+json": [1], "text/html": "ab"}


def test_an_export_replays_to_the_state_of_its_context(sandbox, run_notebook):
    def assert_replays(expected):
        assert sandbox.run("print(steps)").stdout == f"{expected}\n"
        done, _ = run_notebook(json.dumps(export(sandbox)).encode())
        assert (done.returncode, done.stdout.splitlines()[-1]) == (0, expected), done.stderr
        return done.stderr

    sandbox.run("steps = 'a'")
    sandbox.post("contexts/python/checkpoints")
    sandbox.run("steps += 'b'")
    sandbox.post("contexts/python/rollback", checkpoint_id="checkpoint-1")
    sandbox.run("steps += 'c'; 1 / 0")
    sandbox.run("steps += 'x'; 1 / 0", rollback_on_error=True)
    sandbox.run("import sys; steps += sys.stdin.read()", stdin="d", env={"A": "b"})
    assert sandbox.run("import time; steps += 'e'; time.sleep(600); steps += 'x'", timeout_s=1).timed_out
    assert "first ran with `env`" in assert_replays("acde")

    sandbox.post("contexts/python/restart")
    sandbox.run("steps = globals().get('steps', '') + 'new'")
    sandbox.post("sleep")
    assert sandbox.run("steps += 'x'; import os; os._exit(1)").error_name == "KernelDied"
    assert_replays("new")


def test_a_rollback_to_an_abandoned_branch_brings_its_cells_back(sandbox):
    for code in ("first = 1", "second = 2"):
        sandbox.run(code)
        sandbox.post("contexts/python/checkpoints")
    sandbox.post("contexts/python/rollback", checkpoint_id="checkpoint-1")
    sandbox.run("third = 3")
    sandbox.post("contexts/python/rollback", checkpoint_id="checkpoint-2")
    tags = [cell.metadata.get("tags") for cell in export(sandbox).cells if cell.cell_type == "code"]
    assert tags == [None, None, ["skip-execution"]]


def test_parameters_follow_their_cell_and_stay_data(run_notebook, tmp_path):
    text = 'it\'s "a"\\ \n%magic 日本 {x}'
    values = {"year": 1, "nested": {"a": [0.1, None, True, text]}}
    (tmp_path / "values.json").write_text(json.dumps(values), encoding="utf-8-sig")
    notebook = saved(
        new_code_cell("year = 0; nested = code = rate = on = text = None", metadata={"tags": ["parameters"]}),
        new_code_cell("import json; print(json.dumps([year, nested, code, rate, on, text]))"),
    )
    flags = ["-f", "values.json", "-p", "year", "-5", "-r", "code=007", "-p", "rate=1e3", "--param=on=False"]
    done, copy = run_notebook(notebook, *flags, "-p", f"text={text}", "-p", "yaer=1")
    assert done.stdout == json.dumps([-5, values["nested"], "007", 1000.0, False, text]) + "\n"
    assert "has no yaer" in done.stderr and "has no year" not in done.stderr
    assert copy.cells[1].metadata.tags == ["injected-parameters"] and copy.metadata.papermill.parameters.year == -5
    again, second = run_notebook(nbformat.writes(copy).encode(), "-p", "year=2")
    assert (json.loads(again.stdout)[:2], len(second.cells)) == ([2, None], 3)


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["-p", "a;b=1"], "not a variable's name"),
        (["-p", "a=" + "9" * 30], "too large"),
        (["-f", "in é.ipynb", "-l", "bash"], "bash takes no lists"),
        (["-f", "/dev/null"], "must be JSON"),
        (["-p", "a=1", "-l", "lua"], "not in lua"),
    ],
)
def test_a_bad_parameter_is_refused_before_anything_runs(run_notebook, flags, cause):
    done, copy = run_notebook(saved(new_code_cell("1")), *flags)
    assert (done.returncode, copy) == (2, None) and cause in done.stderr


def test_errors_can_be_allowed_and_a_later_cell_updates_a_display(run_notebook):
    cells = ["shown = display('old', display_id=True)", "1 / 0", "shown.update('new'); print('went on')"]
    done, copy = run_notebook(saved(*map(new_code_cell, cells)), "--allow-errors")
    assert done.returncode == 0 and [kinds(cell) for cell in copy.cells] == [["display_data"], ["error"], ["stdout"]]
    assert copy.cells[0].outputs[0].data == {"text/plain": "'new'"}


def test_saved_outputs_may_hold_any_number_of_values_but_the_rest_may_not(run_notebook):
    many = {"application/json": {"outputs": [0] * 600_000, "text": '"]}\\'}}
    cell = {"cell_type": "code", "metadata": {}, "source": "6 * 7"}
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [cell | {"outputs": [{"data": many}]}]}
    assert run_notebook(json.dumps(notebook).encode())[0].stdout == "42\n"
    done, _ = run_notebook(json.dumps(notebook | {"metadata": many}).encode())
    assert done.returncode == 2 and "more than 500000 JSON values" in done.stderr


def test_a_notebook_runs_until_its_first_unexpected_failure(run_notebook):
    stale = nbformat.v4.new_output("stream", text="stale")
    done, copy = run_notebook(
        saved(
            new_markdown_cell("# Title"),
            new_code_cell("n = 6\nprint('a'); display('b'); print('c'); n * 7"),
            new_code_cell("skipped()", metadata={"tags": ["skip-execution"]}),
            new_code_cell("[][0]", metadata={"tags": ["raises-exception"]}),
            new_code_cell(
                "from IPython.display import clear_output\nprint('old'); clear_output(); print('new'); 1 / 0"
            ),
            new_code_cell("print('never')", outputs=[stale], execution_count=9),
        )
    )
    assert done.returncode == 1 and "[1/4] n = 6" in done.stderr and "[4/4]" not in done.stderr
    assert "42" in done.stdout and "ZeroDivisionError" in done.stderr
    title, first, skipped, expected, failed, unreached = copy.cells
    assert title.source == "# Title" and kinds(first) == ["stdout", "display_data", "stdout", "execute_result"]
    assert kinds(expected) == ["error"] and kinds(failed) == ["stdout", "error"] and failed.outputs[0].text == "new\n"
    assert skipped.outputs == unreached.outputs == [] and unreached.execution_count is None


def test_a_timeout_ends_the_notebook_even_in_a_cell_that_may_raise(run_notebook, sandbox):
    sandbox.run("'a kernel that is slow to start would use up the time'")
    endless = new_code_cell("while True: pass", metadata={"tags": ["raises-exception"]})
    done, copy = run_notebook(saved(endless), "--timeout", "3", "--sandbox", sandbox.id)
    assert done.returncode == 124 and copy.cells[0].outputs[-1].ename == "TimeoutError"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_notebook_saved_on_windows_runs(run_notebook, encoding):
    text = saved(new_code_cell("word = '売上'\r\nprint(word)")).decode().replace("\n", "\r\n")
    done, copy = run_notebook(text.encode(encoding))
    assert (done.returncode, done.stdout, copy.cells[0].outputs[0].text) == (0, "売上\n", "売上\n")


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "not a notebook"),
        (b'{"cells": [\n<<<<<<< HEAD\n', "line 2"),
        (b'{"nbformat": 3, "worksheets": []}', "nbconvert"),
        (b'{"cells": [{"cell_type": "code", "source": 1}]}', "cell 1"),
    ],
)
def test_a_broken_notebook_is_refused_with_its_cause(run_notebook, content, cause):
    done, copy = run_notebook(content)
    assert done.returncode == 2 and cause in done.stderr and copy is None


def test_the_executed_copy_goes_through_a_link_and_into_a_new_folder(run_notebook, tmp_path):
    (tmp_path / "real.ipynb").write_text("old")
    (tmp_path / "out.ipynb").symlink_to("real.ipynb")
    assert run_notebook(saved(new_code_cell("1")))[1].cells[0].execution_count == 1
    assert (tmp_path / "out.ipynb").is_symlink()
    run_notebook(saved(new_code_cell("1")), "--save-notebook", "new/folder/copy.ipynb")
    assert valid((tmp_path / "new/folder/copy.ipynb").read_text()).cells[0].execution_count == 1


def test_the_analysis_example_makes_its_table_and_plots(run_notebook):
    done, copy = run_notebook((ROOT / "notebooks/analysis.ipynb").read_bytes())
    assert done.returncode == 0, done.stderr
    types = [kind for cell in copy.cells for output in cell.get("outputs", []) for kind in output.get("data", {})]
    assert types.count("image/png") == 2 and "text/html" in types
