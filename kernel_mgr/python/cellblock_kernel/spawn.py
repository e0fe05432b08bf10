"""multiprocessing's `spawn` and `forkserver` for functions that were defined in cells.

Such a child imports the main script to find its function. There is no script, so one is written: it holds the
cells' definitions and the values of the globals that they mention, and none of their other statements.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import os
import pickle
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any

from .environment import SCRATCH
from .import_hooks import when_imported

MAX_VALUE_BYTES = 16 * 2**20

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

# Steps depend on each other in an order that is not known, so those that fail are tried again.
_SCRIPT = """\
def _rebuild(steps):
    while steps:
        failed = []
        for step in steps:
            try:
                exec(compile(step, "<cell>", "exec", dont_inherit=True), globals())
            except Exception:
                failed.append(step)
        steps = failed if len(failed) < len(steps) else []


_rebuild({steps!r})
"""


def install(shell: Any) -> None:
    when_imported("multiprocessing.spawn", functools.partial(_adjust, shell))
    when_imported("multiprocessing", _allow_choosing_again)
    # The threads that Python warns of are the kernel's own, and a child does not use them.
    warnings.filterwarnings("ignore", r"This process .* is multi-threaded", DeprecationWarning)


def _allow_choosing_again(multiprocessing: Any) -> None:
    """A process may choose its start method once, and an earlier call may have used that up."""
    choose = multiprocessing.set_start_method
    multiprocessing.set_start_method = functools.wraps(choose)(lambda method, force=False: choose(method, force=True))


def _adjust(shell: Any, spawn: Any) -> None:
    prepare = spawn.get_preparation_data

    @functools.wraps(prepare)
    def get_preparation_data(name: str) -> dict[str, Any]:
        data = prepare(name)
        if sys.modules["__main__"] is shell.user_module:
            data.pop("init_main_from_name", None)
            data["init_main_from_path"] = _write_script(shell.history_manager.input_hist_parsed, shell.user_ns)
        return data

    spawn.get_preparation_data = get_preparation_data


def _write_script(cells: list[str], namespace: dict[str, Any]) -> str:
    script = _SCRIPT.format(steps=list(_steps(cells, namespace))).encode()
    path = f"{SCRATCH}/main_{hashlib.sha256(script).hexdigest()[:16]}.py"
    if not os.path.exists(path):
        os.makedirs(SCRATCH, exist_ok=True)
        with open(partial := f"{path}.{os.getpid()}", "wb") as file:
            file.write(script)
        os.replace(partial, path)
    return path


def _steps(cells: list[str], namespace: dict[str, Any]) -> Iterator[str]:
    statements = {name: node for cell in cells for name, node in _bindings(cell) if name in namespace}
    wanted = [name for name, node in statements.items() if isinstance(node, _DEFINITIONS)]
    future = "from __future__ import annotations\n" * ("annotations" in namespace)
    for name in wanted:  # It grows on the way.
        node, value = statements.get(name), namespace[name]
        if isinstance(value, types.ModuleType):
            yield from _import_steps(name, value.__name__, cells)
        elif not isinstance(node, _DEFINITIONS) and (pickled := _pickled(value)):
            yield f"{name} = __import__('pickle').loads({pickled!r})"
        elif node is not None:
            yield future + ast.unparse(node)
            mentioned = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            wanted += sorted(mentioned.intersection(namespace).difference(wanted))


def _import_steps(name: str, module: str, cells: list[str]) -> Iterator[str]:
    yield f"{name} = __import__('importlib').import_module({module!r})"
    for submodule in list(sys.modules):
        if submodule.startswith(module + ".") and any(f"import {submodule}" in cell for cell in cells):
            yield f"__import__({submodule!r})"


def _pickled(value: Any) -> bytes | None:
    with contextlib.suppress(Exception):
        if sys.getsizeof(value) <= MAX_VALUE_BYTES and len(pickled := pickle.dumps(value)) <= MAX_VALUE_BYTES:
            # A class that an assignment made, such as a namedtuple, is pickled as no more than its name.
            return None if isinstance(value, type) and value.__module__ == "__main__" else pickled
    return None


def _bindings(cell: str) -> Iterator[tuple[str, ast.AST]]:
    """The statements that define or assign a global, in order."""
    try:
        pending: list[ast.AST] = list(reversed(ast.parse(cell).body))
    except (SyntaxError, ValueError):
        return
    while pending:
        node = pending.pop()
        if isinstance(node, _DEFINITIONS):
            yield node.name, node
        elif isinstance(node, ast.Assign):
            yield from ((target.id, node) for target in node.targets if isinstance(target, ast.Name))
        elif isinstance(node, (ast.stmt, ast.ExceptHandler)):
            pending += reversed(list(ast.iter_child_nodes(node)))
