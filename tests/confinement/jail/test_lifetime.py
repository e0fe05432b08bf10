"""Nothing outlives its sandbox or its broker."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
from confinement.jail.hosts import cgroup_folders, descendants, is_alive, named, output, python, read_proc, start_kernel

import harness

ON_DISK = {"memory_mb": 64, "disk_mb": 128}
DAEMON = "(setsid sleep 600 >/dev/null 2>&1 &); touch file"


def with_temp_folder(operator, folder=None):
    folder = folder or operator.new_folder()
    return folder, operator.serve({"confinement": {"temp_folder": str(folder)}})


def populate(server):
    """Returns the broker's processes and cgroups, with a daemon and a paused sandbox among them."""
    busy, paused = server.create(), server.create(limits=ON_DISK)
    for sandbox in (busy, paused):
        output(sandbox.exec(DAEMON))
    harness.wait_until(lambda: len(named(server, "sleep")) == 2)
    paused.post("pause")
    groups = [folder.parent for folder in cgroup_folders(named(server, "sleep")[0])]
    return descendants(server.process.pid), groups


def kill_at_once(server, others):
    """The broker is stopped first and dies last, since it would clear up after the others, and they after it."""
    server.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
    for handle in [os.pidfd_open(pid) for pid in others]:
        with contextlib.suppress(ProcessLookupError):  # One's death brings the next one's.
            signal.pidfd_send_signal(handle, signal.SIGKILL)
        os.close(handle)
    server.process.kill()
    server.process.wait()


# In the order of named(): the keeper comes before the spawner's pid 1.
@pytest.mark.parametrize(
    "spawners", [slice(0), slice(1), slice(1, 2), slice(2)], ids=["none", "keeper", "pid1", "both"]
)
def test_a_killed_broker_leaves_nothing_whatever_dies_with_it(operator, spawners):
    folder, serving = with_temp_folder(operator)
    with serving as server:
        if not spawners.stop:
            start_kernel(server.create())
        processes, groups = populate(server)
        assert list(folder.glob("*/*/file"))
        kill_at_once(server, named(server, "cellblock-spawner")[spawners])
        harness.wait_until(lambda: not any(map(is_alive, processes)))
    assert not list(folder.iterdir()) and not any(map(Path.exists, groups))


def test_the_next_start_sweeps_up_after_the_dead_and_spares_the_living(operator):
    folder, serving = with_temp_folder(operator)
    with serving as living, living.sandbox(limits=ON_DISK) as sandbox:
        output(sandbox.exec("echo kept >kept"))
        with with_temp_folder(operator, folder)[1] as doomed:
            processes, groups = populate(doomed)
            helpers = named(doomed, "jail-sweeper") + named(doomed, "cellblock-spawner")
            wardens = named(doomed, "cellblock-ward")
            kill_at_once(doomed, helpers[:2])
            harness.wait_until(lambda: not any(map(is_alive, helpers[:2] + wardens)))
        assert list(folder.glob("*/*/file"))
        with with_temp_folder(operator, folder)[1]:
            assert not list(folder.glob("*/*/file"))
            harness.wait_until(lambda: not any(map(is_alive, processes)) and not any(map(Path.exists, groups)))
        assert output(sandbox.exec("cat kept")) == "kept\n"


def test_a_dead_spawner_ends_its_sandboxes_with_the_cause(operator):
    with operator.serve() as server:
        sandbox = server.create()
        with sandbox.stream("exec", command="echo up; exec sleep 600") as events:
            assert next(events).type == "stdout"
            processes = descendants(server.process.pid)
            os.kill(named(server, "cellblock-spawner")[1], signal.SIGKILL)
            assert list(events)[-1].type in ("done", "error")
        harness.wait_until(lambda: not any(map(is_alive, processes)))
        assert server.process.wait(60) != 0
        assert "spawner" in server.log()
        server.process.returncode = 0  # Checked above; the harness expects a clean stop.


def test_sandboxes_give_back_all_that_they_took(operator):
    folder, serving = with_temp_folder(operator)
    with serving as server:
        with server.sandbox() as sandbox:
            start_kernel(sandbox)
            trees = [group.parent for group in cgroup_folders(named(server, "cellblock-init")[0])]
        harness.wait_until(lambda: not named(server, "cellblock-init") and len(named(server, "cellblock-ward")) == 1)
        spawner = named(server, "cellblock-spawner")[1]

        def levels():
            return {
                "processes": len(descendants(server.process.pid)),
                "descriptors": len(os.listdir(f"/proc/{server.process.pid}/fd")),
                "mounts": len(read_proc(spawner, "mounts").splitlines()),
                "cgroups": sum(entry.is_dir() for tree in trees for entry in tree.iterdir()),
                "folders": len(list(folder.glob("*/*"))),
            }

        start = levels()
        for i in range(10):
            with server.sandbox(limits=ON_DISK if i % 2 else {}) as sandbox:
                output(sandbox.exec(DAEMON))
                assert levels()["processes"] > start["processes"]
        with server.sandbox(limits=ON_DISK) as sandbox:
            output(python(sandbox, "import os\nfor _ in range(1000): os.mkdir('deep'); os.chdir('deep')"))
            output(sandbox.exec("chmod 0 deep/deep deep ."))
        harness.wait_until(lambda: all(level <= start[name] for name, level in levels().items()))


def test_brokers_side_by_side_use_different_uids(operator, server, sandbox):
    with operator.serve() as second, second.sandbox() as other:
        for each in (sandbox, other):
            output(each.exec("true"))
        uids = [
            int(read_proc(named(broker, "cellblock-init")[-1], "status").split("Uid:")[1].split()[0])
            for broker in (server, second)
        ]
    assert uids[0] // 16384 != uids[1] // 16384 if operator.uid == 0 else uids == [operator.uid] * 2
