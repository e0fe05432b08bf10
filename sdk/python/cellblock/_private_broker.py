"""A broker that lasts as long as this process, for a program that names no other."""

from __future__ import annotations

import atexit
import collections
import os
import secrets
import shutil
import subprocess
import tempfile
import threading
from typing import NamedTuple

from ._errors import CellblockError

ANNOUNCEMENT = "listening on "
# The shell's input ends when this process does, however it does. Of two signals, the second stops a broker at once.
KEEPER = """
"$0" serve --listen 127.0.0.1:0 --state-dir "$1" &
exec 2>/dev/null
read -r _
kill -TERM $! && kill -HUP $!
wait
chmod -R u+rwX "$1"
rm -rf "$1"
"""


class Address(NamedTuple):
    url: str
    api_key: str


_lock = threading.Lock()
_address: Address | None = None


def _stop(keeper: subprocess.Popen[str], owner: int) -> None:
    if os.getpid() == owner and keeper.stdin and keeper.poll() is None:
        # A line, because a forked child may still hold the pipe open.
        with keeper.stdin:
            keeper.stdin.write("\n")
        keeper.wait()


def _start() -> Address:
    program = shutil.which("cellblock")
    if not program:
        raise CellblockError("set CELLBLOCK_URL to a broker's address, or put the `cellblock` program on the PATH")
    api_key = secrets.token_hex(20)
    keeper = subprocess.Popen(
        ["/bin/sh", "-c", KEEPER, program, tempfile.mkdtemp(prefix="cellblock-")],
        env=os.environ | {"CELLBLOCK_API_KEY": api_key},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,  # Ctrl-C is for the cell, not for the broker.
    )
    atexit.register(_stop, keeper, os.getpid())
    assert keeper.stderr
    said = ""
    for line in keeper.stderr:
        if line.startswith(ANNOUNCEMENT):
            threading.Thread(target=collections.deque, args=(keeper.stderr, 0), daemon=True).start()
            return Address(line.removeprefix(ANNOUNCEMENT).strip(), api_key)
        said += line
    _stop(keeper, os.getpid())
    raise CellblockError(f"{program} did not start, and `cellblock doctor` may say why: {said.strip()}")


def private_broker() -> Address:
    """Starts it on first use."""
    global _address
    with _lock:
        _address = _address or _start()
        return _address
