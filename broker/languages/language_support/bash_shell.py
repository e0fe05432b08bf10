"""One long-lived bash on a terminal, which sources each cell from a file.

Typing a cell into the terminal would merge stderr into stdout, let a command that reads stdin eat the lines after it,
and turn tabs into completion.
"""

from __future__ import annotations

import os
import re
import shlex
import signal
from collections.abc import Callable

import pexpect

SUPPORT = os.path.dirname(__file__)
REPORT_RETRY_S = 1
START_UP = """
[[ ! -f /etc/bashrc ]] || source /etc/bashrc
[[ ! -f ~/.bashrc ]] || source ~/.bashrc
unset PROMPT_COMMAND
export PAGER=cat
"""


def restore_signals() -> None:
    """Python ignores these, and the shell would pass that on to every command."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)


class Shell:
    def __init__(self) -> None:
        self.folder = f"/run/cellblock/bash-{os.urandom(8).hex()}"  # /tmp would be saved, and gain one at each wake.
        mark = os.urandom(8).hex()
        self._prompt = re.compile(f"{mark}>".encode())
        self._prompt_or_line = [self._prompt, re.compile(rb"\n")]
        # The brackets are not shown, so a cell that prints $PS1 to the terminal does not seem to have ended.
        start_up = self.write("start", f"{START_UP}PS1='{mark}\\[\\]>' PS2=$PS1\n".encode())
        self._bash = pexpect.spawn("bash", ["--rcfile", start_up], echo=False, timeout=None, preexec_fn=restore_signals)
        self._bash.delaybeforesend = self._bash.delayafterread = None
        self._is_in_cell = False
        signal.signal(signal.SIGINT, lambda *_: self.interrupt())

    def set_up(self) -> None:
        self._bash.expect(self._prompt)
        places = f"__cellblock_folder={self.folder} __cellblock_stderr=/proc/{os.getpid()}/fd/2"
        scripts = (shlex.quote(f"{SUPPORT}/{name}") for name in ("bash_cells.sh", "bash_displays.sh"))
        self.run("\n".join([places, *(f"builtin source {script}" for script in scripts)]))

    def write(self, name: str, data: bytes) -> str:
        os.makedirs(self.folder, 0o700, exist_ok=True)
        with open(f"{self.folder}/{name}", "wb") as file:
            file.write(data)
        return file.name

    def interrupt(self) -> None:
        if self._is_in_cell:
            self._bash.sendintr()

    def run(self, code: str, stdin: str = "", on_terminal_line: Callable[[bytes], None] | None = None) -> int:
        # An interactive shell answers a failed expansion by dropping one command and going on, so the cell is made one
        # command. The empty function lets it hold nothing else, and leaves no trace under `set -x`.
        cell = self.write("cell", f"{{ __cellblock_begin() {{ :; }}; {code}\n\n}}\n".encode())
        given, ours = self.write("stdin", stdin.encode()), f"/proc/{os.getpid()}/fd"
        try:
            self._bash.sendline(f"builtin source {cell} <{given} >>{ours}/1 2>>{ours}/2")
            self._is_in_cell = True
            while self._bash.expect_list(self._prompt_or_line) != 0:
                if on_terminal_line:
                    on_terminal_line(self._bash.before.rstrip(b"\r"))
            self._is_in_cell = False
            return self._read_status()
        except pexpect.EOF:
            # The variables went with the shell. Dying tells the broker so; a quiet restart would hide it.
            self._bash.close()
            os._exit(self._bash.exitstatus or 1)

    def output_of(self, command: str) -> str:
        """Without its stderr, where a cell's `set -x` would trace it."""
        self.run(f"{{ {command}; }} >|{self.folder}/output 2>/dev/null")
        with open(f"{self.folder}/output", "rb") as file:
            return os.fsdecode(file.read())

    def _read_status(self) -> int:
        """Also passes over the extra prompts that repeated interrupts leave. One of those can swallow the question."""
        while True:
            token = os.urandom(8).hex()
            self._bash.sendline(f"__cellblock_report {token}")
            if self._bash.expect_exact([f"{token}:", pexpect.TIMEOUT], timeout=REPORT_RETRY_S) == 0:
                self._bash.expect_exact(";")
                status = int(self._bash.before)
                self._bash.expect(self._prompt)
                return status
