"""Identity, capabilities and the system call filter."""

import ctypes
import errno
import json
import os
import platform
import resource
import socket
import subprocess
import termios

import pytest
from confinement.jail.hosts import PYTHON, evaluate, named, output, python, read_proc

CLONE_FS, CLONE_NEWUSER = 0x200, 0x10000000
KEEP_SIZE, PUNCH_HOLE = 1, 2
RESERVE_SPACE = [0x40305828, 0x4030582A, 0x40305839]
SUBVOLUMES = [0x5000940E, 0x50009418, 0x50009401, 0x50009417, 0x4008941A]
BAD, BAD_STREAM = -1, socket.SOCK_STREAM | 0x100

# The arguments are invalid, so a call that gets past the filter does nothing and answers with another error.
FILTERED = [
    ("unshare", [1], errno.EPERM),
    ("setns", [BAD, 0], errno.EPERM),
    ("clone", [CLONE_NEWUSER | CLONE_FS], errno.EPERM),
    ("clone3", [0, 0], errno.ENOSYS),
    ("chroot", [0], errno.EPERM),
    ("mount", [1, 1, 1], errno.EPERM),
    ("umount2", [0, BAD], errno.EPERM),
    ("open_tree", [BAD, 0, 0], errno.EPERM),
    ("fsconfig", [BAD], errno.EPERM),
    ("mount_setattr", [BAD, 0, BAD], errno.EPERM),
    ("add_key", [0], errno.EPERM),
    ("request_key", [0], errno.EPERM),
    ("keyctl", [9999], errno.EPERM),
    ("bpf", [9999, 0, 1 << 20], errno.EPERM),
    ("perf_event_open", [0, 0, 0, 0, BAD], errno.EPERM),
    ("userfaultfd", [BAD], errno.EPERM),
    ("io_uring_enter", [BAD], errno.EPERM),
    ("ptrace", [3, BAD], errno.EPERM),
    ("process_vm_readv", [0, 0, 0, 0, 0, 1], errno.EPERM),
    ("process_vm_writev", [0, 0, 0, 0, 0, 1], errno.EPERM),
    ("kcmp", [BAD, BAD], errno.EPERM),
    ("quotactl", [0xFF], errno.EPERM),
    ("name_to_handle_at", [BAD, 0, 0, 0, BAD], errno.ENOSYS),
    ("pidfd_getfd", [BAD], errno.EPERM),
    ("ioctl", [BAD, termios.TIOCSTI], errno.EPERM),
    ("ioctl", [BAD, 1 << 32 | termios.TIOCSTI], errno.EPERM),
    ("ioctl", [BAD, termios.TIOCLINUX], errno.EPERM),
    *[("ioctl", [BAD, request], errno.EPERM) for request in RESERVE_SPACE + SUBVOLUMES],
    ("socket", [socket.AF_VSOCK, BAD], errno.EAFNOSUPPORT),
    ("socket", [socket.AF_ALG, BAD], errno.EAFNOSUPPORT),
    ("socket", [socket.AF_PACKET, BAD], errno.EAFNOSUPPORT),
    ("socket", [1 << 32 | socket.AF_VSOCK, BAD], errno.EAFNOSUPPORT),
    ("socket", [socket.AF_NETLINK, BAD, 9], errno.EPROTONOSUPPORT),
    ("socket", [socket.AF_INET, BAD_STREAM, socket.IPPROTO_SCTP], errno.EPROTONOSUPPORT),
    ("socket", [socket.AF_INET6, socket.SOCK_SEQPACKET | 0x100], errno.ENOSYS),
    ("fallocate", [BAD, KEEP_SIZE], errno.EOPNOTSUPP),
]
FAMILIES = [socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK]
ALLOWED = [
    *[("ioctl", [BAD, RESERVE_SPACE[2] ^ 1 << bit], errno.EBADF) for bit in range(32)],
    *[("ioctl", [BAD, request], errno.EBADF) for request in (termios.TIOCSTI - 1, termios.TIOCSTI + 1, 0xC0000000)],
    *[("socket", [family, BAD_STREAM], errno.EINVAL) for family in FAMILIES],
    *[("fallocate", [BAD, mode], errno.EBADF) for mode in (0, KEEP_SIZE | PUNCH_HOLE)],
]

STATUS = "status = dict(line.split(':', 1) for line in open('/proc/%s/status'))\n"
FIELDS = ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb", "NoNewPrivs", "Seccomp"]


def outside(source):
    return subprocess.run([*PYTHON.split(), "-c", source], capture_output=True, text=True)


def syscall_probe(cases):
    resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
    calls = [[resolve(name.encode()), *map(int, arguments), 0, 0, 0, 0, 0][:7] for name, arguments, _ in cases]
    return (
        "import ctypes, json\n"
        "libc = ctypes.CDLL(None, use_errno=True)\n"
        f"print(json.dumps([libc.syscall(*map(ctypes.c_long, call)) and ctypes.get_errno() for call in {calls}]))"
    )


def test_the_filter_refuses_dangerous_calls_and_passes_their_neighbours(inside):
    cases = FILTERED + ALLOWED
    answers = evaluate(inside, syscall_probe(cases))
    assert [(name, arguments, answer) for (name, arguments, _), answer in zip(cases, answers, strict=True)] == cases


def test_the_same_calls_answer_otherwise_outside():
    answers = json.loads(outside(syscall_probe(FILTERED)).stdout)
    alike = [name for (name, _, refusal), answer in zip(FILTERED, answers, strict=True) if answer == refusal]
    # Hosts commonly keep these two from ordinary users themselves.
    assert set(alike) <= (set() if os.geteuid() == 0 else {"userfaultfd", "bpf"})


if platform.machine() == "x86_64":

    def test_the_32_bit_system_call_entry_is_closed(sandbox):
        getpid_by_int_0x80 = (
            "import ctypes, mmap\n"
            "page = mmap.mmap(-1, 4096, prot=7)\n"
            "page.write(bytes.fromhex('b814000000 cd80 c3'))\n"
            "print(ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))())"
        )
        control, confined = outside(getpid_by_int_0x80), python(sandbox, getpid_by_int_0x80)
        if control.returncode == 0:
            assert int(control.stdout) > 0
            assert int(output(confined)) == -errno.ENOSYS
        else:
            assert confined.signal, "the host has no such entry, so neither has the sandbox"


@pytest.mark.parametrize("process", ["self", "1"])
def test_no_process_has_a_capability_or_can_gain_one(inside, process):
    status = evaluate(inside, STATUS % process + f"print(json.dumps([int(status[name], 16) for name in {FIELDS}]))")
    assert status == [0, 0, 0, 0, 0, 1, 2]
    assert "CapBnd:\t0000000000000000" not in read_proc("self", "status")


def test_code_runs_as_the_sandboxs_user_in_a_session_of_its_own(inside):
    facts = evaluate(
        inside,
        "import os, pwd, resource, socket\n"
        "print(json.dumps([os.getresuid(), os.getresgid(), pwd.getpwuid(1000).pw_name, socket.gethostname(),\n"
        "    os.getsid(0) == os.getpgid(0) == os.getpid(), os.getppid(), open('/proc/self/stat').read().split()[6],\n"
        "    open('/proc/self/oom_score_adj').read(), resource.getrlimit(resource.RLIMIT_CORE)[1] <= 1]))",
    )
    assert facts == [[1000] * 3, [1000] * 3, "user", "sandbox", True, 1, "0", "1000\n", True]


def test_every_namespace_is_the_sandboxs_own(server, sandbox, inside):
    kinds = ["user", "pid", "mnt", "net", "ipc", "uts", "cgroup"]
    source = f"import json, os; print(json.dumps([os.readlink('/proc/self/ns/' + kind) for kind in {kinds}]))"
    with server.sandbox() as other:
        own, by_command, others = evaluate(inside, source), python(sandbox, source), python(other, source)
    assert own == json.loads(output(by_command))
    assert len({*own, *json.loads(output(others)), *json.loads(outside(source).stdout)}) == 3 * len(kinds)


def test_nested_user_namespaces_are_off_beneath_the_filter_too(sandbox):
    assert output(sandbox.exec("cat /proc/sys/user/max_user_namespaces")) == "0\n"
    with open("/proc/sys/user/max_user_namespaces") as host:
        assert int(host.read()) > 0


def test_sandboxes_run_under_unprivileged_host_ids(operator, server):
    with server.sandbox() as first, server.sandbox() as second:
        for sandbox in (first, second):
            sandbox.start("exec", command="echo up; exec sleep 600")
        statuses = [
            dict(line.split(":", 1) for line in read_proc(pid, "status").splitlines())
            for pid in named(server, "cellblock-init")[-2:]
        ]
    uids = {int(uid) for status in statuses for uid in status["Uid"].split()}
    if operator.uid == 0:
        assert len(uids) == 2 and min(uids) > 65535
        assert [status["Groups"].strip() for status in statuses] == ["", ""]
    else:
        assert uids == {operator.uid}


def test_pid_1_cannot_be_read_or_stopped(sandbox):
    reply = sandbox.exec(
        "cat /proc/self/environ >/dev/null && echo own; cat /proc/1/environ /proc/1/mem; ls /proc/1/fd/3/"
    )
    assert reply.stdout == "own\n" and reply.stderr.count("Permission denied") == 3
    sandbox.exec("for signal in STOP TERM INT KILL; do kill -$signal 1; done")
    assert output(sandbox.exec("echo alive")) == "alive\n"


def test_where_programs_are_forbidden_no_process_can_write_to_another(operator):
    """A cold kernel locks itself, and must be out of reach of its neighbours until it has."""
    source = """
import os, pathlib
def outcome(action, *arguments):
    try: action(*arguments)
    except OSError as error: return error.strerror
    return 'done'
print(json.dumps([outcome(os.open, '/proc/self/mem', os.O_WRONLY), outcome(os.posix_spawn, '/bin/true', ['true'], {}),
    pathlib.Path('/proc/self/oom_score_adj').read_text()]))
"""
    config = {"kernel": {"template": False}, "profiles": {"locked": {"forbid_programs": True}}}
    with operator.serve(config) as server:
        control, locked = (evaluate(server.create(profile=name).run, source) for name in ("standard", "locked"))
    assert control == ["done", "done", "1000\n"]
    assert locked == [os.strerror(errno.EROFS), os.strerror(errno.EPERM), "1000\n"]


def test_resource_limits_are_set(inside):
    source = "from resource import *; print(json.dumps([getrlimit(RLIMIT_NOFILE), getrlimit(RLIMIT_MEMLOCK)]))"
    files = min(16384, resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 2)
    locked = min(8 << 20, resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] % 2**64)
    assert evaluate(inside, source) == [[min(4096, files), files], [locked, locked]]


def test_nothing_of_the_brokers_is_inherited(operator):
    secret = operator.new_folder(0o755)
    held = os.open(secret, os.O_RDONLY)
    with operator.serve(env={"BROKER_CANARY": "canary"}, pass_fds=[held]) as server, server.sandbox() as sandbox:
        os.close(held)
        assert "BROKER_CANARY" in read_proc(server.process.pid, "environ")
        assert os.readlink(f"/proc/{server.process.pid}/fd/{held}") == str(secret)
        sandbox.run("1")
        environments = sandbox.exec("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline").stdout
        descriptors = sandbox.exec("readlink /proc/[0-9]*/fd/*").stdout
        signals = output(sandbox.exec("exec grep -E 'SigBlk|SigIgn' /proc/self/status"))
    assert "PATH=" in environments and "BROKER_CANARY" not in environments and server.key not in environments
    assert "socket:" in descriptors and secret.name not in descriptors and "pidfd" not in descriptors
    assert signals.split()[1::2] == ["0" * 16] * 2


def test_what_python_needs_still_works(inside):
    source = """
import asyncio, fcntl, multiprocessing, os, pty, socket, sqlite3, ssl, subprocess, threading
from multiprocessing import shared_memory
thread = threading.Thread(target=asyncio.run, args=(asyncio.sleep(0),)); thread.start(); thread.join()
with multiprocessing.get_context('fork').Pool(1) as pool: assert pool.map(abs, [-1]) == [1]
memory = shared_memory.SharedMemory(create=True, size=10); memory.close(); memory.unlink()
database = sqlite3.connect('data.db')
database.execute('pragma journal_mode=wal'); database.execute('create table t(x)')
fcntl.flock(open('lock', 'w'), fcntl.LOCK_EX)
assert os.isatty(pty.openpty()[1])
listener = socket.create_server(('localhost', 80)); socket.create_connection(('localhost', 80))
assert socket.gethostbyname(socket.gethostname()).startswith('127.')
assert ssl.create_default_context().get_ca_certs()
assert subprocess.check_output(['awk', 'BEGIN { print 6 * 7 }']) == b'42\\n'
print('all work')
"""
    assert output(inside(source)) == "all work\n"
