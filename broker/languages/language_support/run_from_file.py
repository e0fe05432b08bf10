"""Usage: run_from_file.py EXTENSION COMMAND...

Runs the program on descriptor 3 with an interpreter that needs a real file. The file is in the current folder, so that
relative imports work, and is removed when the program ends.
"""

import os
import signal
import subprocess
import sys
import tempfile

CODE_FD = 3


def main() -> int:
    extension, *command = sys.argv[1:]
    folder = "." if os.access(".", os.W_OK) else None
    with tempfile.NamedTemporaryFile(prefix=".code-", suffix=extension, dir=folder) as file:
        with open(CODE_FD, "rb") as code:
            file.write(code.read())
        file.flush()
        return subprocess.call([*command, file.name])


status = main()
if status < 0:
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
sys.exit(status)
