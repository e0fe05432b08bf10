"""What a sandbox can see: files, the network and its neighbours."""

import ctypes
import os
import select
import socket
import subprocess
from functools import partial

import pytest
from confinement.jail.hosts import await_template, evaluate, output, python

import harness

WRITABLE = {"/workspace", "/home/user", "/tmp", "/var/tmp", "/dev/shm", "/run/cellblock"}
DEVICES = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"

TRY_CONNECT = """
import socket
def reaches(family, address):
    with socket.socket(family) as client:
        return client.connect_ex(address) == 0
"""


def has_logged(server, *words):
    return any(all(word in line for word in words) for line in server.log().splitlines())


def with_mounts(operator, *mounts):
    entries = [{"host": str(host), "inside": str(inside)} for host, inside in mounts]
    return operator.serve({"profiles": {"standard": {"mounts": entries}}})


def test_only_the_scratch_folders_are_writable(inside):
    mounts = evaluate(inside, "print(json.dumps([line.split() for line in open('/proc/self/mounts')]))")
    options = {point: set(flags.split(",")) for _, point, _, flags, *_ in mounts}
    assert {point for point in options if "rw" in options[point]} == WRITABLE | {"/proc", "/dev/pts"}
    assert all("nosuid" in flags for flags in options.values())
    assert all("nodev" in options[point] for point in options if not point.startswith(("/dev", "/proc/")))
    assert "ro" in options["/proc/sys"]


def test_writes_outside_them_fail(sandbox):
    for folder in WRITABLE:
        output(sandbox.exec(f"echo x >{folder}/probe"))
    for path in ("/probe", "/usr/probe", "/etc/probe", "/dev/probe", "/opt/cellblock/libexec/probe"):
        assert "Read-only file system" in sandbox.exec(f"touch {path}").stderr


def test_the_hosts_files_are_absent(operator, server, sandbox):
    canary = operator.new_folder(0o755) / "canary"
    canary.write_text("canary")
    hidden = [canary, server.state_dir, "/sys", "/etc/shadow", "/var/log", "/proc/1/root/etc/shadow"]
    assert all(map(os.path.exists, hidden[:-1]))
    source = f"import os; print([path for path in {[*map(str, hidden), '/usr/bin/env']} if os.path.exists(path)])"
    assert output(python(sandbox, source)) == "['/usr/bin/env']\n"
    assert output(sandbox.exec("find /home /root /run -mindepth 1 -maxdepth 1")) == "/home/user\n/run/cellblock\n"
    assert output(sandbox.exec("cut -d: -f1 /etc/passwd")) == "root\nuser\nnobody\n"
    assert output(sandbox.exec("ls /dev")).split() == DEVICES.split()
    assert output(sandbox.exec("ls /dev/pts; cat /proc/keys")) == "ptmx\n"


def test_a_mount_is_read_only_and_shows_nothing_around_it(operator):
    closed = operator.new_folder(0o700)
    shown = closed / "shown"
    shown.mkdir()
    shown.chmod(0o777)
    (shown / "data").write_text("data\n")
    (closed / "sibling").write_text("canary")
    (shown / "link").symlink_to("../sibling")
    places = [shown, "/workspace/input", "/home/user/venv", "/etc/toolchain", "/var/lib/toolchain"]
    mounts = [(shown, place) for place in places] + [(shown / "data", "/opt/file")]
    with with_mounts(operator, *mounts) as server, server.sandbox() as sandbox:
        for place in places:
            reply = sandbox.exec(f"cat {place}/data {place}/link; touch {place}/new")
            assert reply.stdout == "data\n" and "Read-only file system" in reply.stderr
        assert output(sandbox.exec(f"ls {closed}; cat /opt/file ~/input/data; id -un")) == "shown\ndata\ndata\nuser\n"
        assert output(sandbox.run(f"print(open('{shown}/data').read(), end='')")) == "data\n"
    assert (shown / "link").read_text() == "canary"


def test_file_calls_cannot_undo_a_mount(operator):
    shown = operator.new_folder(0o755)
    (shown / "data").write_text("data\n")
    mounts = [(shown, "/workspace/outer/folder"), (shown / "data", "/workspace/file")]
    with with_mounts(operator, *mounts) as server, server.sandbox() as sandbox:
        output(sandbox.exec("mkdir -p own/folder; touch spare"))
        for method, route, body in [
            ("DELETE", "files/outer/folder", None),
            ("DELETE", "files/outer", None),
            ("DELETE", "files/file", None),
            ("PUT", "files/file", b"new"),
            ("POST", "move", {"path": "file", "destination": "moved"}),
            ("POST", "move", {"path": "spare", "destination": "file"}),
        ]:
            assert "mount point" in server.refusal(method, f"{sandbox.path}/{route}", body).message
        server.call("DELETE", f"{sandbox.path}/files/own")
        assert output(sandbox.exec("ls; cat file outer/folder/data")) == "file\nouter\nspare\ndata\ndata\n"


def test_a_private_folder_of_the_operators_can_be_mounted(operator):
    private = operator.new_folder(0o700)
    (private / "data").write_text("data")
    os.chown(private / "data", operator.uid, -1)
    (private / "data").chmod(0o600)
    with with_mounts(operator, (private, "/data")) as server, server.sandbox() as sandbox:
        assert output(sandbox.exec("cat /data/data")) == "data"


@pytest.mark.root
def test_a_mounts_submounts_are_read_only_too(operator):
    outer = operator.new_folder(0o755)
    (outer / "inner").mkdir()

    def mount_in_a_namespace_of_its_own():
        libc = ctypes.CDLL(None)
        new_mount_namespace, recursively_private = 0x20000, 0x4000 | 0x40000
        assert libc.unshare(new_mount_namespace) == 0 and libc.mount(None, b"/", None, recursively_private, None) == 0
        assert libc.mount(b"tmpfs", bytes(outer / "inner"), b"tmpfs", 0, b"mode=777") == 0
        (outer / "inner/data").write_text("data")
        os.setgroups([])
        os.setgid(operator.uid)
        os.setuid(operator.uid)

    config = {"profiles": {"standard": {"mounts": [{"host": str(outer), "inside": "/data"}]}}}
    dropped_later = {"user": None, "group": None, "extra_groups": None, "preexec_fn": mount_in_a_namespace_of_its_own}
    with operator.serve(config, **dropped_later) as server, server.sandbox() as sandbox:
        reply = sandbox.exec("cat /data/inner/data; touch /data/inner/new")
    assert reply.stdout == "data" and "Read-only file system" in reply.stderr


def test_a_link_in_a_workspace_cannot_redirect_a_mount(operator):
    config = {"profiles": {"data": {"mounts": [{"host": str(operator.new_folder(0o755)), "inside": "/workspace/in"}]}}}
    with operator.serve(config) as server:
        with server.sandbox(workspace="plain", profile="data") as sandbox:
            assert "/workspace/in " in output(sandbox.exec("cat /proc/self/mounts"))
        with server.sandbox(workspace="linked") as sandbox:
            output(sandbox.exec("ln -s /opt/cellblock/libexec in"))
        refusal = server.refusal("POST", "/v1/sandboxes", {"workspace": "linked", "profile": "data"})
    assert "cannot mount at /workspace/in" in refusal.message


def test_a_workspace_stays_usable_by_later_sandboxes_and_brokers(operator):
    state_dir = operator.new_folder() / "state"
    canary = operator.new_folder(0o755) / "canary"
    canary.touch()
    owner = canary.stat().st_uid
    with operator.serve(state_dir=state_dir) as server, server.sandbox(workspace="kept") as sandbox:
        output(sandbox.exec(f"umask 077; mkdir -p a/b; echo one >a/b/file; ln -s {canary} link; chmod 000 ."))
    with operator.serve(state_dir=state_dir) as server, server.sandbox(), server.sandbox(workspace="kept") as sandbox:
        assert output(sandbox.exec("echo two >>a/b/file; cat a/b/file; stat -c %U a/b/file")) == "one\ntwo\nuser\n"
    assert canary.stat().st_uid == owner


def test_the_hosts_sockets_are_out_of_reach(inside):
    abstract = f"\0cellblock-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(abstract)
        unix.listen()
        source = TRY_CONNECT + (
            f"print([reaches(socket.AF_INET, {tcp.getsockname()}), reaches(socket.AF_UNIX, {abstract!r})])"
        )
        assert subprocess.check_output(["/usr/bin/python3", "-c", source], text=True) == "[True, True]\n"
        assert output(inside(source)) == "[False, False]\n"
    interfaces = "import socket; print(socket.if_nameindex()[0][1], len(open('/proc/net/route').readlines()[1:]))"
    assert output(inside(interfaces)) == "lo 0\n"


def test_the_proxy_reaches_only_what_is_allowed_and_logs_both(operator):
    with socket.create_server(("127.0.0.1", 0)) as allowed, socket.create_server(("127.0.0.1", 0)) as other:
        entries = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in (allowed, other)]
        source = (
            f"import socket\nfor entry in {entries}:\n"
            "    client = socket.create_connection(('127.0.0.1', 3128))\n"
            "    client.sendall(f'CONNECT {entry} HTTP/1.1\\r\\n\\r\\n'.encode())\n"
            "    print(client.recv(4096).split()[1].decode())"
        )
        config = {"profiles": {"standard": {"network": {"allow": entries[:1]}}}}
        with operator.serve(config) as server, server.sandbox() as sandbox:
            assert output(python(sandbox, source)) == "200\n403\n"
            for event, entry in zip(("egress_allowed", "egress_refused"), entries, strict=True):
                harness.wait_until(partial(has_logged, server, event, sandbox.id, entry))
        assert select.select([allowed, other], [], [], 0)[0] == [allowed]


def test_forks_of_one_template_draw_different_random_bytes(operator):
    """OpenSSL reseeds when the pid changes, and each sandbox counts its pids from 1."""
    folder = operator.new_folder(0o755)
    (folder / "drawn.py").write_text("import os, ssl\nssl.RAND_bytes(1)\npid = os.getpid()")
    profile = {"mounts": [{"host": str(folder), "inside": "/opt/lib"}], "env": {"PYTHONPATH": "/opt/lib"}}
    source = "import drawn, ssl; print(json.dumps([drawn.pid, ssl.RAND_bytes(16).hex()]))"
    with operator.serve({"profiles": {"standard": profile | {"preload": ["drawn"]}}}) as server:
        await_template(server)
        (template_pid, first), (_, second) = (evaluate(server.create().run, source) for _ in range(2))
    assert first != second
    assert template_pid > 30000, "no child of a kernel should come by the template's pid either"


def test_two_sandboxes_share_nothing(server, sandbox):
    leave_traces = (
        "import ctypes, socket, subprocess\n"
        f"for folder in {sorted(WRITABLE)}: open(folder + '/canary', 'w').close()\n"
        "listener = socket.create_server(('127.0.0.1', 4000))\n"
        "ctypes.CDLL(None).shmget(4000, 4096, 0o1666)\n"
        "child = subprocess.Popen(['sleep', '4000'])"
    )
    look = TRY_CONNECT + (
        "import glob, os\n"
        f"print([any(os.path.exists(folder + '/canary') for folder in {sorted(WRITABLE)}),\n"
        "    reaches(socket.AF_INET, ('127.0.0.1', 4000)), '4000' in open('/proc/sysvipc/shm').read(),\n"
        "    any(open(name).read() == 'sleep\\n' for name in glob.glob('/proc/[0-9]*/comm'))])"
    )
    output(sandbox.run(leave_traces))
    assert output(python(sandbox, look)) == "[True, True, True, True]\n"
    with server.sandbox() as other:
        assert output(other.run(look)) == "[False, False, False, False]\n"


def test_file_calls_do_not_follow_a_link_to_the_host(operator, sandbox):
    canary = operator.new_folder(0o777) / "canary"
    canary.write_text("canary")
    canary.chmod(0o666)
    output(
        sandbox.exec(f"echo own >real; ln -s real near; ln -s {canary} far; ln -s ../../../..{canary} up; mkfifo pipe")
    )
    assert sandbox.get("near") == (200, b"own\n")
    for name in ("far", "up", "pipe"):
        assert 400 <= sandbox.get(name)[0] < 500
    for name in ("far", "up", "pipe"):
        sandbox.server.request("PUT", f"{sandbox.path}/files/{name}", b"overwritten")
    assert canary.read_text() == "canary"


def test_very_long_paths_count_for_more_than_short_ones(sandbox):
    """Changes are sorted out on the event loop, so fewer are reported where each takes more work."""
    fill = (
        "import os\n"
        "os.mkdir('.draft'); os.chdir('.draft')\n"
        "for _ in range(50): os.mkdir('d' * %d); os.chdir('d' * %d)\n"
        "for i in range(100): open(str(i), 'w').close()\n"
        "os.rename('/workspace/.draft', '/workspace/%d')"
    )
    short, long = (len(python(sandbox, fill % (size, size, size)).files) for size in (1, 50))
    assert short == 100 and 0 < long < 100
