"""Turns a fork of the template into what `python FILE ARGUMENT...` is just before the file's first line."""

from __future__ import annotations

import ctypes
import functools
import io
import os
import resource
import signal
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader, all_suffixes
from types import ModuleType
from typing import NamedTuple, NoReturn

from .. import settling, startup, template
from . import ending

# Most short programs import some of these, which takes longer than the rest of their run.
_COMMON_MODULES = (
    *("array", "base64", "bisect", "collections", "copy", "dataclasses", "datetime", "decimal", "fractions"),
    *("functools", "heapq", "itertools", "json", "math", "operator", "random", "re", "statistics", "string"),
    *("traceback", "typing"),
)
# Python or a preloaded library has looked for these in the home and working folder, and will not look again.
_SETTINGS_FILES = frozenset({".local", ".config", ".matplotlib", ".fonts", "matplotlibrc"})
_SETTINGS_VARIABLES = ("HOME", "TZ", "XDG_")
_MODULE_SUFFIXES = tuple(all_suffixes())
_SIZE_DIGITS = 10  # As in broker/sandboxes/command.c.
_NO_STDIN, _PIPE_STDIN, _FILE_STDIN = range(3)  # The same. The file comes on the broker's descriptor.
_FILE_INPUT = 257  # Py_file_input

_open_file = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)(("fopen", ctypes.CDLL(None)))
# What the interpreter itself calls, so that encodings and syntax errors are handled in its own way.
_run_file = ctypes.PYFUNCTYPE(
    ctypes.py_object,
    *(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int, ctypes.py_object, ctypes.py_object, ctypes.c_int),
    ctypes.c_void_p,
)(("PyRun_FileExFlags", ctypes.pythonapi))


class _Order(NamedTuple):
    argv: list[str]
    variables: list[bytes]  # NAME=value
    cpu_s: int
    stdin_kind: int


def await_program() -> Callable[[], object]:
    """Returns only in a job's sandbox, with the call that runs its program."""
    startup.check_version()
    del sys.path[0]
    pristine = {name: value for name, value in vars(sys.modules["__main__"]).items() if name.startswith("__")}
    own_variables = {b"%s=%s" % entry for entry in os.environb.items()}
    for name in (*_COMMON_MODULES, *sys.argv[1:]):
        template.preload(name)
    if "numpy" in sys.modules:
        template.preload("numpy.random")
    for name in [name for name in sys.modules if name.partition(".")[0] == "cellblock_kernel"]:
        del sys.modules[name]
    sys.stdout.flush()
    sys.stderr.flush()
    ending.note_template()

    template.serve_forks(startup.BROKER_FD)
    order = _read_order()
    if order.cpu_s:
        resource.setrlimit(resource.RLIMIT_CPU, (order.cpu_s, order.cpu_s + 1))
    _open_stdin(order.stdin_kind)
    os.close(startup.BROKER_FD)
    try:
        _check_files()
        _set_variables([entry for entry in order.variables if entry not in own_variables])
    except settling.NeedsColdStart:
        _start_cold(order)
    return _become_main(order.argv, pristine)


def _read_exactly(size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or os._exit(1)
    return data


def _read_order() -> _Order:
    """It comes on stdin, ahead of the program's input."""
    head, *words = _read_exactly(int(_read_exactly(_SIZE_DIGITS))).split(b"\0")[:-1]
    cpu_s, stdin_kind, count = map(int, head.split())
    return _Order([os.fsdecode(word) for word in words[:count]], words[count:], cpu_s, stdin_kind)


def _open_stdin(kind: int) -> None:
    if kind == _NO_STDIN:
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.close(null)
        return
    if kind == _FILE_STDIN:
        os.dup2(startup.BROKER_FD, 0)
    # The template's object remembers that /dev/null can seek.
    raw = io.FileIO(0, closefd=False)
    raw.name = "<stdin>"
    stdin = io.TextIOWrapper(io.BufferedReader(raw), sys.stdin.encoding, sys.stdin.errors, newline="\n")
    vars(stdin)["mode"] = "r"
    vars(sys).update(stdin=stdin, __stdin__=stdin)


def _check_files(folder: str = ".") -> None:
    for entry in list(os.scandir(folder)):
        is_folder = entry.is_dir(follow_symlinks=False)
        is_module = is_folder or entry.name.endswith(_MODULE_SUFFIXES)
        if entry.name in _SETTINGS_FILES or (is_module and entry.name.partition(".")[0] in sys.modules):
            raise settling.NeedsColdStart(f"the job has its own {entry.name}")
        # An operator's mount may be vast, and is none of the job's files.
        if is_folder and not os.path.ismount(entry.path):
            _check_files(entry.path)


def _set_variables(entries: list[bytes]) -> None:
    variables = dict(os.fsdecode(entry).split("=", 1) for entry in entries)
    if any(name.startswith(_SETTINGS_VARIABLES) for name in variables):
        raise settling.NeedsColdStart("a variable has been read already")
    if variables:
        settling.resettle(variables, None)


def _start_cold(order: _Order) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(order.argv[0], order.argv, dict(entry.partition(b"=")[::2] for entry in order.variables))


def _become_main(argv: list[str], pristine: dict[str, object]) -> Callable[[], object]:
    path = os.path.join(os.getcwd(), argv[1]) if sys.version_info >= (3, 9) else argv[1]
    vars(sys).update(argv=argv[1:], orig_argv=argv)
    sys.path.insert(0, os.path.dirname(os.path.normpath(os.path.abspath(path))))
    main = sys.modules["__main__"] = ModuleType("__main__")
    namespace = vars(main)
    namespace.update(pristine, __doc__=None, __file__=path, __loader__=SourceFileLoader("__main__", path))
    if "__annotations__" in namespace:
        namespace["__annotations__"] = {}
    name = os.fsencode(path)
    file = _open_file(name, b"rb")
    if not file:
        sys.exit(f"{argv[0]}: can't open file {path!r}")
    return functools.partial(_run_file, file, name, _FILE_INPUT, namespace, namespace, 1, None)
