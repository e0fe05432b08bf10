"""What a Python context holds after it has slept."""

import random

import pytest
from kernel.saving.kept_values import EVERYWHERE, NEWEST, WITH_LIBRARIES
from kernel.saving.save_steps import lost_names, sleep


@pytest.mark.parametrize(
    ("host", "cases"),
    [
        ("server", EVERYWHERE),
        pytest.param("kernel7_server", EVERYWHERE | NEWEST, marks=pytest.mark.conda("kernel7")),
        pytest.param("libraries_server", WITH_LIBRARIES, marks=pytest.mark.conda("libraries")),
    ],
    ids=["system", "newest", "libraries"],
)
def test_values_work_as_they_did(request, host, cases):
    with request.getfixturevalue(host).sandbox() as sandbox:
        assert {name: error for name, (code, _) in cases.items() if (error := sandbox.run(code).error)} == {}
        for _ in range(2):  # What was loaded must be fit to save again.
            sleep(sandbox)
            reply = sandbox.run("pass")
            assert (reply.restored, reply.state_lost, reply.notices) == ({"cause": "sleep", "lost": []}, False, [])
        # Backwards, so that the random state is looked at before another check draws from it.
        checks = reversed(cases.items())
        assert {name: error for name, (_, code) in checks if (error := sandbox.run(code).error)} == {}


def test_the_count_the_source_and_the_history_go_on(sandbox):
    sandbox.run("import os; os.mkdir('sub'); os.chdir('sub'); print('early')")
    sandbox.run("def fail():\n    return 1 / 0\n6 * 7")
    sleep(sandbox)
    reply = sandbox.run("print(_, os.getcwd()); fail()")
    assert (reply.execution_count, reply.stdout) == (3, "42 /workspace/sub\n")
    assert '"<cell 2>", line 2, in fail\n    return 1 / 0' in reply.error["traceback"]
    cells = sandbox.server.call("GET", f"{sandbox.path}/contexts/python/notebook")["cells"]
    assert [cell["execution_count"] for cell in cells] == [1, 2, 3]
    assert "".join(cells[0]["outputs"][0]["text"]) == "early\n"


def test_each_loss_is_named_with_its_type_and_reason(sandbox):
    sandbox.put("gone.py", b"class Thing: pass")
    sandbox.run("""
import gone, os, sqlite3
class Fussy:
    def __setstate__(self, state): raise ValueError('no way back')
good = [1]; fussy = Fussy(); fussy.x = good; thing = gone.Thing(); stream = (i for i in good)
both = {'good': good, 'db': sqlite3.connect(':memory:')}
def uses(default=fussy): pass
pipe = open(os.pipe()[0]); os.remove('gone.py')
""")
    sleep(sandbox)
    reply = sandbox.run("good, Fussy.__name__, 'fussy' in globals()")
    assert (reply.text, reply.state_lost, reply.notice_codes) == ("([1], 'Fussy', False)", True, ["not_restored"])
    assert {loss["name"]: (loss["type"], loss["reason"]) for loss in reply.restored["lost"]} == {
        "stream": ("generator", "a generator cannot be saved"),
        "both": ("dict", "TypeError: cannot pickle 'sqlite3.Connection' object"),
        "pipe": ("TextIOWrapper", "it is an open pipe, device or deleted file"),
        "gone": ("module", "ModuleNotFoundError: No module named 'gone'"),
        "thing": ("Thing", "ModuleNotFoundError: No module named 'gone'"),
        "fussy": ("Fussy", "ValueError: no way back"),
        "uses": ("function", "ValueError: no way back"),
    }


def test_a_package_that_has_changed_is_reported(sandbox):
    sandbox.put("tool.py", b"__version__ = '1.0'\nclass Thing: pass")
    sandbox.run("import tool; thing = tool.Thing()")
    sandbox.put("tool.py", b"__version__ = '2.0'\nclass Thing: pass")
    sleep(sandbox)
    reply = sandbox.run("type(thing) is tool.Thing")
    assert (reply.text, reply.notice_codes) == ("True", ["restored_with_changes"])
    assert "tool 1.0 (now 2.0)" in reply.notices[0]


def test_without_cloudpickle_only_classes_are_lost_and_the_reason_says_so(sandbox):
    folder = sandbox.run("import site; print(site.getusersitepackages(), end='')").stdout
    sandbox.put(f"{folder}/cloudpickle.py", b"raise ImportError")
    sandbox.post("contexts/python/restart")
    sandbox.run("class Row: pass\nrows = [1]\ndef count(): return len(rows)")
    sleep(sandbox)
    reply = sandbox.run("count()")
    assert (reply.text, lost_names(reply)) == ("1", ["Row"])
    assert "needs the cloudpickle package" in reply.restored["lost"][0]["reason"]


def test_large_data_is_mapped_and_a_write_reaches_no_other_copy(sandbox):
    sandbox.run("import numpy as np; one = np.ones(2**23); two = one.copy()")
    sleep(sandbox)
    private_kb = "int(open('/proc/self/status').read().split('RssAnon:')[1].split()[0])"
    assert sandbox.run(f"before = {private_kb}; one.sum(); {private_kb} - before < 2**13, one.flags.owndata").text == (
        "(True, False)"
    )
    sandbox.run("one[5] = 3")
    sleep(sandbox)
    assert sandbox.run("int(one.sum() - 2**23), int(two.sum() - 2**23)").text == "(2, 0)"


# `shape` writes out what each name holds, numbering the objects so that sharing shows.
PRELUDE = """
import numpy as np, threading, types
class Node:
    def __init__(self, *parts): self.parts = list(parts)
class Unloadable:
    def __reduce__(self): return int, ('x',)
def closure(held): return lambda: held
def shape(names):
    seen = {}
    def walk(x):
        if isinstance(x, (int, float, str, bytes)) or x is None: return repr(x)[:50]
        if id(x) in seen: return seen[id(x)][0]
        seen[id(x)] = len(seen), x
        if isinstance(x, np.ndarray):
            arrays = [a for _, a in seen.values() if isinstance(a, np.ndarray)]
            return x.shape, float(x.sum()), [bool(np.shares_memory(a, x)) for a in arrays]
        parts = x.parts if type(x) is Node else [x()] if callable(x) else x.values() if type(x) is dict else x
        return type(x).__name__, [walk(part) for part in parts]
    print([walk(globals()[name]) for name in names])
"""
ATOMS = ["None", "2**70", "-0.0", "'é\\ud800'", "b'x' * 300_000", "float('nan')"]
ARRAYS = ["np.arange(6.0)", "np.arange(40_000.0)", "np.arange(6).reshape(2, 3).T"]
SPOILERS = ["threading.Lock()", "(i for i in [])", "Unloadable()"]
HOLDERS = ["[{}, {}]", "({}, {})", "dict(a={}, b={})", "Node({}, {})", "closure([{}, {}])"]


def generate_namespace(seed):
    """Code that binds names, and the names from which no unsavable object can be reached."""
    chance, lines, holds, arrays, lists, spoiled = random.Random(seed), [], {}, [], [], set()
    for number in range(60):
        name, kind = f"v{seed}_{number}", chance.random()
        parts = chance.choices(list(holds), k=2) if kind > 0.4 and holds else []
        if parts:
            value = chance.choice(HOLDERS).format(*parts)
        elif kind < 0.2:
            value = f"{chance.choice(arrays)}[::-2]" if arrays and kind < 0.1 else chance.choice(ARRAYS)
            arrays.append(name)
        else:
            value = chance.choice(SPOILERS if kind < 0.25 else ATOMS)
        lines.append(f"{name} = {value}")
        holds[name] = set(parts)
        spoiled |= {name} if value in SPOILERS else set()
        lists += [name] * value.startswith("[")
        if lists and chance.random() < 0.1:  # This may close a cycle.
            lines.append(f"{(holder := chance.choice(lists))}.append({name})")
            holds[holder].add(name)
    for _ in holds:
        spoiled |= {name for name, parts in holds.items() if parts & spoiled}
    return "\n".join(lines), [name for name in holds if name not in spoiled], spoiled


@pytest.mark.parametrize("seeds", [range(0, 8), range(8, 16)])
def test_what_comes_back_equals_what_was_saved_and_the_rest_is_named(sandbox, seeds):
    codes, kept, spoiled = zip(*map(generate_namespace, seeds), strict=True)
    assert sandbox.run(PRELUDE + "\n".join(codes)).error is None
    before = sandbox.run(look := f"shape({sum(kept, [])})")
    sleep(sandbox)
    after = sandbox.run(look)
    assert (before.error, after.stdout) == (None, before.stdout)
    assert lost_names(after) == sorted(set().union(*spoiled)) != []
