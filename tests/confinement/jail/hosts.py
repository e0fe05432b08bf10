"""Brokers under either identity, and a view of what they leave on the host."""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

import harness

NOBODY = 65534
PYTHON = "/usr/bin/python3 -I -S"
# No pool and no preloads, so that a test pays only for the sandboxes and imports that it uses.
LEAN = {"sandboxes": {"pool": 0}, "kernel": {"preload": [], "start_timeout_s": 600}}


@contextlib.contextmanager
def open_folder():
    """A temporary folder that any user can enter."""
    with tempfile.TemporaryDirectory(prefix="cellblock-test-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


class Operator:
    """Runs cellblock as the tester, or as nobody from a copy that nobody can reach."""

    def __init__(self, folder, as_nobody):
        self.folder = folder
        self.uid = NOBODY if as_nobody else os.geteuid()
        self.binary = harness.BINARY
        self.identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if as_nobody else {}
        if as_nobody:
            built = Path(harness.BINARY).parent
            for part in ("libexec", "share"):
                shutil.copytree(built / part, folder / part)
            self.binary = shutil.copy(harness.BINARY, folder)

    def new_folder(self, mode=0o700):
        path = Path(tempfile.mkdtemp(dir=self.folder))
        path.chmod(mode)
        os.chown(path, self.uid, -1)
        return path

    def serve(self, config=None, env=None, state_dir=None, **options):
        home = self.new_folder()
        # scripts/test-cgroup-v2 names a command that gives each broker a delegated group.
        binary = os.environ.get("CELLBLOCK_TEST_LAUNCHER", self.binary)
        environment = {"HOME": str(home), "XDG_CACHE_HOME": None, "XDG_RUNTIME_DIR": None} | (env or {})
        return harness.start_server(
            config=LEAN | (config or {}),
            state_dir=state_dir or home / "state",
            env=environment,
            binary=binary,
            cwd=home,
            **(self.identity | options),
        )


def python(sandbox, source, **options):
    """Runs `source` as a child of the sandbox's pid 1."""
    return sandbox.exec(f'exec {PYTHON} -c "$SOURCE"', env={"SOURCE": source}, **options)


def start_kernel(sandbox):
    """Waits for as long as an emulated CPU takes."""
    task = f"{sandbox.path}/tasks/{sandbox.post('run', code='1', background=True).task_id}"
    result = harness.wait_until(lambda: sandbox.server.call("GET", f"{task}?wait_s=60&wait_for=end").result, 600)
    assert not result["error"], result


def await_template(server):
    """From now on kernels are forks. Until then they start cold."""
    with server.sandbox() as sandbox:
        start_kernel(sandbox)
    harness.wait_until(lambda: "event=template_ready" in server.log(), 600)


def output(reply):
    assert not reply.get("error") and reply.get("exit_code", 0) == 0, reply
    return reply.stdout


def evaluate(run, source):
    """The JSON that `source` prints."""
    return json.loads(output(run("import json\n" + source)))


def descendants(pid):
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, children.read_text().split()):
                found += [child, *descendants(child)]
    return found


def read_proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def named(server, name):
    """The host pids of the broker's descendants with this name, oldest ancestor first."""
    return [pid for pid in descendants(server.process.pid) if read_proc(pid, "comm") == name[:15] + "\n"]


def is_alive(pid):
    return read_proc(pid, "stat").rpartition(") ")[2][:1] not in ("", "Z")


def cgroup_folders(pid):
    """The folders of the groups that cellblock made for a process."""
    groups = [line.split(":", 2)[2] for line in read_proc(pid, "cgroup").splitlines() if "/cellblock-spawner-" in line]
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    points = [fields[1] for fields in mounts if fields[2] in ("cgroup", "cgroup2")]
    return sorted({Path(point + group) for point in points for group in groups if Path(point + group).is_dir()})
