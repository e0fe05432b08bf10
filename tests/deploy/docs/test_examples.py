"""Runs the examples in the manual. A block may have a comment above it: `not run: REASON`, or `without a server`."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from api.access.support import run_record
from deploy.docs.test_pages import PAGES, REFERENCE

import harness
from harness import BINARY, ROOT

BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*) ?([\w-]*)\n(.*?)^```$", re.M | re.S)
USUAL_PORT = "8787"


def blocks(page, *languages):
    found = BLOCK.findall(page.read_text())
    return [block for block in found if block[1] in languages and not block[0].startswith("not run: ")]


def pages_with(*languages):
    chosen = [page for page in PAGES if blocks(page, *languages)]
    marks = [[pytest.mark.node] * bool(blocks(page, "js")) for page in chosen]
    return [pytest.param(page, id=page.stem, marks=mark) for page, mark in zip(chosen, marks)]


@pytest.fixture(scope="module")
def server():
    key = {"name": "piston", "key": "e2b_" + "0" * 40}
    with harness.start_server(config={"access": {"keys": [key]}, "jobs": {"piston_key": "piston"}}) as running:
        yield running


@contextlib.contextmanager
def reserved_port():
    """Bound but not listening, so that no other test is given it while a page's own server still can be."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def as_shell(language, packages, code):
    if language == "sh":
        return code
    ready = f"until curl -sf 127.0.0.1:{USUAL_PORT}/readyz; do sleep 0.1; done"
    return f"{ready}\n(cd {harness.client_folder(packages)} && node --input-type=module -e {shlex.quote(code)})\n"


def run_script(script, folder, env):
    for name in ("examples", "notebooks"):
        subprocess.run(["cp", "-r", ROOT / name, folder], check=True)
    (folder / "build").mkdir()
    (folder / "build/cellblock").symlink_to(BINARY)
    env = env | {"PATH": f"{Path(BINARY).parent}:{os.environ['PATH']}", "XDG_STATE_HOME": str(folder), "no_proxy": "*"}
    command = ["bash", "-euo", "pipefail", "-c", f"trap 'jobs -p | xargs -r kill || true; wait' EXIT\n{script}"]
    with open(folder / "stderr", "w+") as log:
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log, "start_new_session": True}
        with subprocess.Popen(command, cwd=folder, env=harness.clean_environment(**env), **options) as shell:
            try:
                printed = shell.communicate(timeout=150)[0].decode(errors="replace")
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, printed[-2000:] + (folder / "stderr").read_text()[-2000:]
    return printed


@pytest.mark.parametrize("page", pages_with("sh", "js"))
def test_a_pages_examples_run_and_print_what_they_show(page, server, tmp_path):
    chosen = blocks(page, "sh", "js")
    script = "".join(as_shell(*block[1:]) for block in chosen)
    is_alone = "cellblock serve" in script or any(block[0] == "without a server" for block in chosen)
    user = server.call("POST", "/v1/keys", {"admin": True})
    env = {} if is_alone else {"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": user.key}
    tmp_path.chmod(0o711)
    with reserved_port() as port:
        printed = run_script(script.replace(USUAL_PORT, str(port if is_alone else server.address[1])), tmp_path, env)
    for shown in re.findall(r"(?:^#|//)> (.*)", "".join(block[3] for block in chosen), re.M):
        found = re.search(rf"(?<!\w){re.escape(shown)}(?!\w)", printed)
        assert found, f"{shown!r} is not in {printed!r}"
        printed = printed[found.end() :]


@pytest.mark.parametrize("page", pages_with("json"))
def test_a_pages_json_is_accepted(page, server, tmp_path):
    for _, _, kind, text in blocks(page, "json"):
        value = json.loads(text)
        assert kind in ("", "config", "policy")
        if kind == "policy":
            server.call("POST", "/v1/keys", {"policy": value})
        if kind == "config":
            # The loader wants a mount's folder to exist.
            (tmp_path / "config.json").write_text(re.sub(r'"host": "/srv/\w+"', f'"host": "{tmp_path}"', text))
            subprocess.run([REFERENCE, "check", tmp_path / "config.json"], check=True)


def test_the_documented_hash_is_the_one_in_a_receipt(server):
    [block] = blocks(ROOT / "docs/guides/audit.md", "python")
    defined = {"hashlib": hashlib, "struct": struct}
    exec(block[3], defined)
    reply = server.call("POST", "/v1/sandboxes/default/run", {"code": "print('é'); 1.5"})
    assert defined["output_sha256"](reply) == run_record(server, reply.run_id).output_sha256


def test_the_documented_operation_compiles(tmp_path):
    handler, row = (block[3] for block in blocks(ROOT / "docs/architecture.md", "c"))
    source = f'#include "broker/ops/sandboxes.c"\n{handler}const struct operation added[] = {{ {row} }};\n'
    subprocess.run(
        ["gcc", "-fsyntax-only", "-Wall", "-Werror", "-D_GNU_SOURCE", "-I", ROOT, "-xc", "-"],
        input=source.encode(),
        check=True,
    )
