"""bash_kernel, changed so that a cell behaves like a script.

bash_kernel types a cell into a terminal line by line. That merges stderr into stdout, lets a command that reads stdin
eat the lines after it, and turns tabs into completion. Here the cell is a file that the same shell sources.
"""

import json
import os
import re
import shlex
import signal
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any, BinaryIO

import pexpect
from bash_kernel.display import build_cmds, extract_contents
from bash_kernel.kernel import BashKernel
from ipykernel.kernelapp import IPKernelApp

SETUP = Path(__file__).with_suffix(".sh")
HEX_WORD = re.compile(r"cellblock-hex:([0-9a-f]*)")
SAVE_REQUEST = re.compile(r"cellblock-(save|load) (\S+)")
SAVE_FORMAT = 1
REPORT_RETRY_S = 1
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


class ScriptKernel(BashKernel):  # type: ignore[misc]
    silent = True

    def __init__(self, **kwargs: Any) -> None:
        self.folder = Path(os.environ.pop("IPYTHONDIR"))
        super().__init__(**kwargs)
        self.bashwrapper.child.delaybeforesend = None
        places = f"__cellblock_folder={shlex.quote(str(self.folder))} __cellblock_stderr=/proc/{os.getpid()}/fd/2"
        # The display helpers announce a file on stderr, which no longer passes through this process.
        helpers = build_cmds().replace(">&2", ">/dev/tty")
        self.run_script(f"{places}; source {shlex.quote(str(SETUP))}\n{helpers}", "")
        self.given = self.describe_shell()

    def describe_shell(self) -> dict[str, str]:
        """The command that would make each variable, function and alias, or set the folder and the options."""
        self.run_script('__cellblock_list >|"$__cellblock_folder/list"', "")
        words = os.fsdecode((self.folder / "list").read_bytes()).split("\0")
        return dict(zip(words[::2], words[1::2], strict=False))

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
        (self.folder / "saved").write_bytes(os.fsencode("\n".join(save["commands"])))
        self.run_script('builtin source "$__cellblock_folder/saved"', "")
        self.execution_count = save["count"]

    def save_or_load(self, action: str, path: str) -> dict[str, Any]:
        try:
            (self.save if action == "save" else self.load)(path)
        except (OSError, ValueError) as error:
            return {"status": "error", "ename": type(error).__name__, "evalue": str(error), "traceback": []}
        return {"status": "ok", "execution_count": self.execution_count, "payload": [], "user_expressions": {}}

    def process_output(self, output: str) -> None:
        """Takes the rich results from the terminal. The rest of its text is the shell's notes on jobs."""
        if not self.silent:
            for content in extract_contents(output)[1]:
                self.send_response(self.iopub_socket, "display_data", content)

    def read_status(self) -> int:
        """Also passes over the extra prompts that repeated interrupts leave. One of those can swallow the question."""
        shell = self.bashwrapper.child
        while True:
            token = uuid.uuid4().hex
            shell.sendline(f"__cellblock_report {token}")
            if shell.expect([rf"{token}:(\d+);", pexpect.TIMEOUT], timeout=REPORT_RETRY_S) == 0:
                status = int(shell.match[1])
                shell.expect(self.bashwrapper.ps1_re, timeout=None)
                return status

    def run_script(self, code: str, stdin: str) -> int:
        self.folder.mkdir(exist_ok=True)
        # An interactive shell answers a failed expansion by dropping one command and going on, so the cell is made one
        # command. The empty function lets it hold nothing else, and leaves no trace under `set -x`.
        (self.folder / "cell").write_bytes(f"{{ __cellblock_begin() {{ :; }}; {code}\n\n}}\n".encode())
        (self.folder / "stdin").write_bytes(stdin.encode())
        folder, ours = shlex.quote(str(self.folder)), f"/proc/{os.getpid()}/fd"
        usual = signal.signal(signal.SIGINT, lambda *_: self.bashwrapper.child.sendintr())
        try:
            command = f"builtin source {folder}/cell <{folder}/stdin >>{ours}/1 2>>{ours}/2"
            self.bashwrapper.run_command(command, timeout=None)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            return self.read_status()
        except pexpect.EOF:
            # The variables went with the shell. Dying tells the broker so; a quiet restart would hide it.
            self.bashwrapper.child.close()
            os._exit(self.bashwrapper.child.exitstatus or 1)
        finally:
            signal.signal(signal.SIGINT, usual)

    def do_execute(
        self,
        code: str,
        silent: bool,
        store_history: bool = True,
        user_expressions: object = None,
        allow_stdin: bool = False,
    ) -> dict[str, Any]:
        self.silent = silent
        if silent and (request := SAVE_REQUEST.fullmatch(code)):
            return self.save_or_load(request[1], request[2])
        code = code.removeprefix("\ufeff")
        if code.partition("\n")[0].endswith("\r"):
            code = code.replace("\r\n", "\n")
        options = self.get_parent("shell").get("metadata", {}).get("cellblock", {})
        status = self.run_script(decode_hex_words(code) if silent else code, options.get("stdin") or "")
        if status == 0:
            return {"status": "ok", "execution_count": self.execution_count, "payload": [], "user_expressions": {}}
        error = {"ename": "ExitError", "evalue": f"exit status {status}", "traceback": []}
        self.send_response(self.iopub_socket, "error", error)
        return {"status": "error", "execution_count": self.execution_count, **error}


# IPython would otherwise put a profile in the workspace.
os.environ["IPYTHONDIR"] = tempfile.mkdtemp(prefix="cellblock-bash-")
IPKernelApp.launch_instance(kernel_class=ScriptKernel, capture_fd_output=False)
