"""The kernel of a bash context, in which a cell behaves like a script. Usage: bash_cells.py CONNECTION_FILE"""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
import time
from functools import partial
from typing import BinaryIO, NoReturn

from bash_displays import take_display
from bash_shell import Shell
from jupyter_wire import PROTOCOL_VERSION, Message, Wire, failure

HEX_WORD = re.compile(r"cellblock-hex:([0-9a-f]*)")
SAVE_REQUEST = re.compile(r"cellblock-(save|load) (\S+)")
SAVE_FORMAT = 1
PIPE_WAIT_S = 10


def decode_hex_words(code: str) -> str:
    """Turns the hex in which the broker sends a variable's name and value into quoted words."""
    return HEX_WORD.sub(lambda word: shlex.quote(bytes.fromhex(word[1]).decode()), code)


def open_pipe(path: str, flags: int) -> BinaryIO:
    """The broker makes the pipe while its request is on the way."""
    deadline = time.monotonic() + PIPE_WAIT_S
    while not os.path.exists(path) and time.monotonic() < deadline:
        time.sleep(0.002)
    fd = os.open(path, flags)
    os.unlink(path)
    return open(fd, "wb") if flags == os.O_WRONLY else open(fd, "rb")


class Kernel:
    def __init__(self, connection_file: str) -> None:
        self.shell = Shell()
        self.wire = Wire(connection_file)
        self.shell.set_up()
        self.given = self.describe_shell()
        self.version = self.shell.output_of('builtin printf %s "${BASH_VERSION%%[!0-9.]*}"')
        self.execution_count = 0

    def serve(self) -> NoReturn:
        shell = {
            "kernel_info_request": self.describe,
            "execute_request": self.execute,
            "complete_request": self.complete,
            "inspect_request": lambda _: {"found": False, "data": {}, "metadata": {}},
            "is_complete_request": lambda _: {"status": "unknown"},
            "history_request": lambda _: {"history": []},
            "comm_info_request": lambda _: {"comms": {}},
        }
        self.wire.serve(shell, {"kernel_info_request": self.describe, "interrupt_request": self.interrupt})

    def describe(self, _request: Message) -> Message:
        language = {"name": "bash", "codemirror_mode": "shell", "mimetype": "text/x-sh", "file_extension": ".sh"}
        return {
            "protocol_version": PROTOCOL_VERSION,
            "implementation": "cellblock",
            "implementation_version": "1",
            "language_info": language | {"version": self.version},
            "banner": f"GNU bash {self.version}",
            "help_links": [],
        }

    def interrupt(self, _request: Message) -> Message:
        self.shell.interrupt()
        return {}

    def complete(self, request: Message) -> Message:
        end = request["content"]["cursor_pos"]
        word = re.split(r"""[\s;=|&("'<>]""", request["content"]["code"][:end])[-1]
        if word.startswith("$"):
            searches = [f"-v -P '$' -- {shlex.quote(word[1:])}"]
        else:
            searches = [f"{kind} -- {shlex.quote(word)}" for kind in ("-d -S /", "-f", "-c")[: 2 if "/" in word else 3]]
        found = set(self.shell.output_of("; ".join(f"builtin compgen {search}" for search in searches)).splitlines())
        matches = sorted(name for name in found if f"{name}/" not in found)
        return {"matches": matches, "cursor_start": end - len(word), "cursor_end": end, "metadata": {}}

    def describe_shell(self) -> dict[str, str]:
        """The command that would make each variable, function and alias, or set the folder and the options."""
        words = self.shell.output_of("__cellblock_list").split("\0")
        return {words[index - 1]: words[index] for index in range(1, len(words), 2)}

    def save(self, path: str) -> None:
        """Only what cells have changed, so that a new sandbox's own environment holds."""
        with open_pipe(path, os.O_WRONLY) as pipe:
            now = self.describe_shell()
            removals = [f"builtin unset {name}" for name in self.given.keys() - now.keys() if name.startswith("-")]
            changes = [command for name, command in now.items() if self.given.get(name) != command]
            save = {"format": SAVE_FORMAT, "count": self.execution_count, "commands": removals + changes}
            blob = json.dumps(save).encode()
            pipe.write(b'{"event":"begun"}\n{"event":"blob","size":%d}\n%b{"event":"done"}\n' % (len(blob), blob))

    def load(self, path: str) -> None:
        with open_pipe(path, os.O_RDONLY) as pipe:
            save = json.load(pipe)
        if save["format"] != SAVE_FORMAT:
            raise ValueError(f"the save has format {save['format']}, and this version reads format {SAVE_FORMAT}")
        script = self.shell.write("saved", os.fsencode("\n".join(save["commands"])))
        self.shell.run(f"builtin source {script}")
        self.execution_count = save["count"]

    def show(self, request: Message, terminal_line: bytes) -> None:
        try:
            if display := take_display(terminal_line):
                self.wire.publish(request, "display_data", display)
        except (OSError, ValueError) as error:
            print(f"display: {error}", file=sys.stderr, flush=True)

    def run_silently(self, code: str) -> int:
        if saving := SAVE_REQUEST.fullmatch(code):
            (self.save if saving[1] == "save" else self.load)(saving[2])
            return 0
        return self.shell.run(decode_hex_words(code))

    def run_cell(self, request: Message) -> int:
        code = request["content"]["code"]
        self.execution_count += 1
        self.wire.publish(request, "execute_input", {"code": code, "execution_count": self.execution_count})
        code = code.removeprefix("\ufeff")
        if code.partition("\n")[0].endswith("\r"):
            code = code.replace("\r\n", "\n")
        stdin = request["metadata"].get("cellblock", {}).get("stdin") or ""
        return self.shell.run(code, stdin, partial(self.show, request))

    def execute(self, request: Message) -> Message:
        content = request["content"]
        try:
            status = self.run_silently(content["code"]) if content.get("silent") else self.run_cell(request)
            if status == 0:
                return {"execution_count": self.execution_count, "payload": [], "user_expressions": {}}
            error = {"ename": "ExitError", "evalue": f"exit status {status}", "traceback": []}
        except (OSError, ValueError) as cause:
            error = failure(cause)
        self.wire.publish(request, "error", error)
        return {"status": "error", "execution_count": self.execution_count, **error}


if __name__ == "__main__":
    Kernel(sys.argv[1]).serve()
