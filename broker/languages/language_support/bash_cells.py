"""bash_kernel, changed so that a cell behaves like a script.

bash_kernel types a cell into a terminal line by line. That merges stderr into stdout, lets a command that reads stdin
eat the lines after it, and turns tabs into completion. Here the cell is a file that the same shell sources.
"""

import os
import re
import shlex
import signal
import tempfile
import uuid
from pathlib import Path
from typing import Any

import pexpect
from bash_kernel.display import build_cmds, extract_contents
from bash_kernel.kernel import BashKernel
from ipykernel.kernelapp import IPKernelApp

SETUP = Path(__file__).with_suffix(".sh")
HEX_WORD = re.compile(r"cellblock-hex:([0-9a-f]*)")
REPORT_RETRY_S = 1


def decode_hex_words(code: str) -> str:
    """Turns the hex in which the broker sends a variable's name and value into quoted words."""
    return HEX_WORD.sub(lambda word: shlex.quote(bytes.fromhex(word[1]).decode()), code)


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
