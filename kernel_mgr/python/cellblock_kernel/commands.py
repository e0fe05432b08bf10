"""`!command` and `%%bash`. Children write straight to the kernel's pipes, with no terminal and no thread between."""

from __future__ import annotations

import argparse
import os
import shlex
import signal
import subprocess
import sys
from typing import Any

from IPython.core.error import UsageError
from IPython.utils.text import LSString, SList

from . import notices, packages
from .call import memory_file

# These get the script as a file. On standard input, any command in it could swallow the lines that follow.
_SHELLS = ("bash", "sh", "zsh")
_CANNOT_RUN = 127


def install(shell: Any) -> None:
    def run_script(line: str, cell: str) -> None:
        _run_script(line, cell, shell.user_ns)

    magics = shell.magics_manager
    shell.find_cell_magic("script")  # Loads it, where IPython does so lazily.
    magics.registry["ScriptMagics"].shebang = magics.magics["cell"]["script"] = run_script
    os.system = _system
    _system.__module__, _system.__qualname__ = "os", "system"  # The name under which it is pickled for a pool.


def _system(command: Any) -> int:
    """C's `system` ignores SIGINT while it waits, so an interrupted cell would carry on."""
    try:
        status = subprocess.call(os.fspath(command), shell=True, close_fds=False)
    except OSError:
        status = _CANNOT_RUN
    return status << 8 if status >= 0 else -status


def run(command: str) -> int:
    return _run_in_shell(command)[0]


def capture(command: str, split: bool) -> tuple[int, Any]:
    status, output = _run_in_shell(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return status, SList(output.splitlines()) if split else LSString(output)


def _run_in_shell(command: str, **pipes: int) -> tuple[int, str]:
    process = _start([_shell(), "-c", command], **_redirections() | pipes)
    output, errors = _finish(process)
    if not pipes:
        _pass_on(output, errors)
        packages.raise_failed_install(process)
    if process.returncode:
        notices.add("shell_command_failed", f"The command `{command[:80]}` {_ending(process.returncode)}.")
    return process.returncode, output


def _shell() -> str:
    """`shutil.which` would go through functions that the code may have patched."""
    places = (os.path.join(folder, "bash") for folder in os.get_exec_path())
    return next((place for place in places if os.access(place, os.X_OK)), "/bin/sh")


def _redirections() -> dict[str, int]:
    """Pipes for the streams that Python code has replaced, as `%%capture` does."""
    return {name: subprocess.PIPE for name, fd in (("stdout", 1), ("stderr", 2)) if _goes_elsewhere(name, fd)}


def _goes_elsewhere(name: str, fd: int) -> bool:
    try:
        return getattr(sys, name).fileno() != fd
    except (AttributeError, OSError, ValueError):
        return True


def _pass_on(output: str, errors: str) -> None:
    for stream, text in ((sys.stdout, output), (sys.stderr, errors)):
        if text:
            stream.write(text)


def _ending(status: int) -> str:
    if status > 0:
        return f"failed with exit code {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def _start(argv: list[str], **options: Any) -> subprocess.Popen[bytes]:
    sys.stdout.flush()
    sys.stderr.flush()
    return subprocess.Popen(argv, **options)


def _finish(process: subprocess.Popen[bytes]) -> list[str]:
    try:
        return [(output or b"").decode(errors="replace") for output in process.communicate()]
    except BaseException:
        process.kill()
        process.wait()
        raise


def _parse_script_line(line: str) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in ("--out", "--err", "--proc"):
        parser.add_argument(option)
    for flag in ("--bg", "--no-raise-error"):
        parser.add_argument(flag, action="store_true")
    options, argv = parser.parse_known_args(shlex.split(line))
    if not argv:
        raise UsageError("%%script needs the name of a program")
    return options, argv


def _run_script(line: str, cell: str, namespace: dict[str, Any]) -> None:
    options, argv = _parse_script_line(line)
    pipes: dict[str, Any] = {} if options.bg else _redirections()
    pipes.update(
        (stream, subprocess.PIPE) for stream, name in (("stdout", options.out), ("stderr", options.err)) if name
    )
    script = memory_file(cell)
    try:
        if len(argv) == 1 and os.path.basename(argv[0]) in _SHELLS:
            process = _start(
                [*argv, f"/proc/self/fd/{script}"], pass_fds=[script], start_new_session=options.bg, **pipes
            )
        else:
            process = _start(argv, stdin=script, start_new_session=options.bg, **pipes)
    finally:
        os.close(script)
    outputs: Any = (process.stdout, process.stderr) if options.bg else _finish(process)
    if not options.bg:
        _pass_on("" if options.out else outputs[0], "" if options.err else outputs[1])
    for name, value in zip((options.out, options.err, options.proc), (*outputs, process)):
        if name:
            namespace[name] = value
    if process.returncode and not options.no_raise_error:
        raise subprocess.CalledProcessError(process.returncode, shlex.join(argv))
