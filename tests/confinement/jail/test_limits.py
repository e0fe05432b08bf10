"""Each limit stops what passes it, and lets through what does not. scripts/test-cgroup-v2 runs these on cgroup v2."""

import os
import resource
import time

from confinement.jail.hosts import cgroup_folders, is_alive, named, output, python, read_proc, start_kernel

import harness

HOLD_MEMORY = "import time; block = b'x' * (%d << 20); time.sleep(%d); print('held')"
COUNT_FORKS = """
import os, signal
count = 0
try:
    while count < 64:
        if os.fork() == 0:
            signal.pause()
        count += 1
except BlockingIOError:
    pass
print(count, flush=True)
"""
SPIN = """
import time
start, used = time.monotonic(), time.process_time()
while time.process_time() - used < 0.3: pass
print((time.process_time() - used) / (time.monotonic() - start))
"""


def test_what_is_enforced_is_reported_truly(server, sandbox):
    output(sandbox.exec("true"))
    folders = cgroup_folders(named(server, "cellblock-init")[-1])
    files = {file.name for folder in folders for file in folder.iterdir()}
    assert sandbox.description.enforced == {
        "memory_mb": "hard" if files & {"memory.max", "memory.limit_in_bytes"} else "watched",
        "cpus": "hard" if files & {"cpu.max", "cpu.cfs_quota_us"} else "none",
        "processes": "hard",
        "disk_mb": "hard",
    }
    # A host without swap would not show these by its behaviour.
    no_swap = {"memory.swap.max": 0, "memory.memsw.limit_in_bytes": sandbox.description.limits["memory_mb"] << 20}
    for file in (file for folder in folders for file in folder.iterdir() if file.name in no_swap):
        assert int(file.read_text()) == no_swap[file.name]
    if os.environ.get("CELLBLOCK_TEST_EXPECT_CGROUP_V2"):
        assert {"memory.max", "cpu.max", "pids.max"} <= files


def test_hard_limits_can_be_demanded(operator):
    config = {"confinement": {"cgroups": "off"}, "profiles": {"strict": {"require_hard_limits": True}}}
    with operator.serve(config) as server:
        assert server.create().description.enforced["memory_mb"] == "watched"
        refusal = server.refusal("POST", "/v1/sandboxes", {"profile": "strict"})
    assert refusal.code == "limits_not_enforced" and "confinement.cgroups" in refusal.message


def test_memory_past_the_limit_kills_the_command_and_not_the_sandbox(server):
    with server.sandbox(limits={"memory_mb": 64, "disk_mb": 16}) as sandbox:
        assert output(python(sandbox, HOLD_MEMORY % (32, 0))) == "held\n"
        reply = python(sandbox, HOLD_MEMORY % (96, 80))
        assert reply.signal and not reply.timed_out and not reply.stdout
        assert output(sandbox.exec("echo alive")) == "alive\n"


def test_memory_is_counted_across_processes_and_files(server):
    with server.sandbox(limits={"memory_mb": 64, "disk_mb": 48}) as sandbox:
        output(sandbox.exec("head -c 40M /dev/zero >/dev/shm/ballast"))
        reply = python(sandbox, HOLD_MEMORY % (32, 80))
        assert reply.signal and not reply.timed_out


def test_a_kernel_past_the_memory_limit_is_named_so(server):
    with server.sandbox(limits={"memory_mb": 128, "disk_mb": 16}) as sandbox:
        start_kernel(sandbox)
        assert output(sandbox.run(HOLD_MEMORY % (16, 0))) == "held\n"
        assert sandbox.run(HOLD_MEMORY % (192, 80)).error_name == "OutOfMemory"
        assert sandbox.run("1 + 1").text == "2"


def test_processes_are_limited_for_each_sandbox(server):
    with server.sandbox(limits={"processes": 12}) as first, server.sandbox(limits={"processes": 24}) as second:
        task = first.start("exec", command='exec /usr/bin/python3 -ISc "$S"', env={"S": COUNT_FORKS + "signal.pause()"})
        assert server.call("GET", task).stdout == "11\n"
        assert server.refusal("POST", f"{first.path}/exec", {"command": "true"}).code == "process_limit"
        assert 12 < int(output(second.run(COUNT_FORKS))) < 24
        server.call("DELETE", task)
        harness.wait_until(lambda: server.request("POST", f"{first.path}/exec", {"command": "true"})[0] == 200)


def test_descriptors_held_in_flight_do_not_stop_other_sandboxes(operator):
    """Linux counts them for each host user. The broker's limit is low, so that other tests of that user are spared."""
    hold = """
import errno, resource, signal, socket
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
pair = socket.socketpair()
try:
    for _ in range(100): socket.send_fds(pair[0], [b'x'], [0] * 16)
except OSError as error:
    print(errno.errorcode[error.errno], flush=True)
    signal.pause()
"""
    with operator.serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))) as server:
        task = server.create().start("exec", command='exec /usr/bin/python3 -ISc "$S"', env={"S": hold})
        assert server.call("GET", task).stdout == "ETOOMANYREFS\n"
        assert output(server.create().exec("echo alive")) == "alive\n"


def test_cpu_time_is_limited_where_it_is_said_to_be(server):
    with server.sandbox(limits={"cpus": 0.2}) as sandbox:
        share = float(output(python(sandbox, SPIN)))
        folders = cgroup_folders(named(server, "cellblock-init")[-1])
        # Load can only lower the share, so the quota is also read back.
        quotas = [
            file.read_text().split()[0]
            for folder in folders
            for file in folder.iterdir()
            if file.name in ("cpu.max", "cpu.cfs_quota_us")
        ]
    hard = sandbox.description.enforced["cpus"] == "hard"
    assert quotas == ["20000"] * hard
    assert share < 0.3 or not hard


def test_scratch_space_is_capped_in_bytes_and_in_files(server):
    with server.sandbox(limits={"disk_mb": 8}) as sandbox:
        output(sandbox.exec("head -c 5M /dev/zero >first"))
        for folder in ("/workspace", "/tmp", "/var/tmp", "/dev/shm"):
            assert "No space left" in sandbox.exec(f"head -c 5M /dev/zero >{folder}/second; rm {folder}/second").stderr
        reply = python(sandbox, "for i in range(5000): open(f'/tmp/{i}', 'w').close()")
        assert "No space left" in reply.stderr and "/tmp/30" in reply.stderr


def test_a_workspace_on_disk_is_watched(server):
    with server.sandbox(limits={"memory_mb": 32, "disk_mb": 40}) as sandbox:
        assert sandbox.description.enforced["disk_mb"] == "watched"
        output(sandbox.exec("head -c 35M /dev/zero >first"))
        reply = sandbox.exec("mkdir hidden; head -c 20M /dev/zero >hidden/second; chmod 0 hidden; exec sleep 80")
        assert reply.signal and not reply.timed_out
        output(sandbox.exec("chmod 700 hidden; rm -r hidden first"))
        assert sandbox.exec("truncate -s 41M huge").exit_code != 0


def test_a_deleted_file_counts_while_it_is_open(server):
    with server.sandbox(limits={"memory_mb": 32, "disk_mb": 40}) as sandbox:
        output(sandbox.exec("exec 3>a 4>b; rm a b; head -c 15M /dev/zero | tee /dev/fd/3 >&4; sleep 0.5 & sleep 0.5"))
        reply = sandbox.exec(
            "exec 3>a 4>b; rm a b; head -c 25M /dev/zero >&3; head -c 25M /dev/zero >&4; exec sleep 80"
        )
        assert reply.signal and not reply.timed_out


def test_a_workspace_that_keeps_growing_ends_its_sandbox(server):
    with server.sandbox(limits={"memory_mb": 32, "disk_mb": 40}) as sandbox:

        def grow():
            command = "for i in 1 2; do fallocate -l 25M $(mktemp -p .); done; exec sleep 5"
            return server.request("POST", f"{sandbox.path}/exec", {"command": command})[0] == 410

        harness.wait_until(grow)
        assert "disk limit" in server.call("GET", sandbox.path).message


def cpu_ticks(pid):
    return int(read_proc(pid, "stat").rpartition(") ")[2].split()[11])


def test_a_paused_sandbox_stands_still_and_can_be_deleted(server, sandbox):
    sandbox.start("exec", command="echo up; exec yes >/dev/null")
    (spinner,) = harness.wait_until(lambda: named(server, "yes"))

    def stands_still():
        before = read_proc(spinner, "schedstat"), cpu_ticks(spinner)
        time.sleep(0.3)
        return (read_proc(spinner, "schedstat"), cpu_ticks(spinner)) == before

    for action, still in [("pause", True), ("resume", False), ("pause", True)]:
        sandbox.post(action)
        harness.wait_until(lambda still=still: stands_still() == still)
    server.call("DELETE", sandbox.path)
    harness.wait_until(lambda: not is_alive(spinner))
