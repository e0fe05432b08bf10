"""A workspace's limit, on a real file system with quotas.

Btrfs is used because its quotas are in every kernel that has it. CELLBLOCK_TEST_QUOTAS=xfs or ext4 picks another."""

import os
import subprocess

import pytest

import harness

pytestmark = [pytest.mark.root, pytest.mark.loop]

LEAN = {"sandboxes": {"pool": 0}, "kernel": {"preload": []}}
MIB = 1 << 20
FORMATS = {
    "btrfs": ("mkfs.btrfs -q -R quota", "loop"),
    "xfs": ("mkfs.xfs -q", "loop,prjquota"),
    "ext4": ("mkfs.ext4 -q -O quota,project", "loop,prjquota"),
}
FILL = "for n in {1..40}; do head -c 1M /dev/urandom > $n || exit 7; done"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """A server whose state is on such a disk, with the folder of the admin's workspaces in `workspaces`."""
    folder = tmp_path_factory.mktemp("quotas")
    make, options = FORMATS[os.environ.get("CELLBLOCK_TEST_QUOTAS", "btrfs")]
    subprocess.run(f"truncate -s 1G image && {make} image", shell=True, cwd=folder, check=True)
    with (
        harness.own_disk(folder, "-o", options, folder / "image") as (inside, outside, binary),
        harness.start_server(state_dir=inside / "state", binary=binary, config=LEAN) as server,
    ):
        server.workspaces = outside / "state/workspaces" / server.call("GET", "/v1/me").key_id
        yield server
    (folder / "image").unlink()


def opened(host, name, disk_mb):
    return host.sandbox(workspace=name, limits={"disk_mb": disk_mb})


def fill(sandbox, folder="."):
    """Writes until the file system refuses, and returns the MiB that the workspace then holds."""
    done = sandbox.exec(f"cd {folder}; {FILL}")
    assert done.exit_code == 7 and ("quota exceeded" in done.stderr or "No space left" in done.stderr), done
    return sum(map(int, sandbox.exec("find . -type f -printf '%s '").stdout.split())) / MIB


def test_a_write_past_the_limit_fails_and_nothing_is_killed(host):
    with opened(host, "full", 16) as sandbox, opened(host, "neighbour", 16) as neighbour:
        assert sandbox.description.enforced["disk_mb"] == "hard"
        sandbox.run("kept = 42")
        assert 12 < fill(sandbox) <= 16
        assert host.refusal("PUT", f"{sandbox.path}/files/more", bytes(5 * MIB)).code == "disk_full"
        assert neighbour.exec("head -c 8M /dev/urandom > f").exit_code == 0
        assert sandbox.exec("rm -- * && head -c 1M /dev/urandom > f").exit_code == 0
        assert sandbox.run("kept").text == "42"


def test_code_cannot_take_a_folder_out_of_the_quota(host):
    with opened(host, "held", 16) as sandbox:
        tried = sandbox.exec(
            "btrfs subvolume create d; btrfs subvolume snapshot . d; mkdir d; chattr -P d; chattr -p 0 d"
        )
        assert "not found" not in tried.stderr
        assert fill(sandbox, "d") <= 16


def test_the_limit_follows_the_sandbox_and_a_workspace_over_it_can_be_emptied(host):
    with opened(host, "resized", 8) as sandbox:
        assert fill(sandbox) <= 8
    with opened(host, "resized", 24) as sandbox:
        assert 16 < fill(sandbox) <= 24
    with opened(host, "resized", 8) as sandbox:
        assert sandbox.description.enforced["disk_mb"] == "hard"
        assert len(sandbox.get("1")[1]) == MIB
        assert sandbox.run("import os\nfor name in os.listdir(): name.isdigit() and os.remove(name)").error is None
        assert 4 < fill(sandbox) <= 8
    host.call("DELETE", "/v1/workspaces/resized")
    assert not (host.workspaces / "resized").exists() and not list(host.workspaces.parent.glob(".deleted*"))


def test_a_full_workspace_sleeps_and_wakes_with_its_variables_and_its_limit(host):
    with opened(host, "asleep", 8) as sandbox:
        sandbox.run("kept = 42")
        fill(sandbox)
        sandbox.post("sleep")
        assert sandbox.run("kept").text == "42"
        assert fill(sandbox) <= 8


def test_a_workspace_that_was_filled_without_a_quota_keeps_its_files_and_is_watched(host):
    (host.workspaces / "older/files").mkdir(parents=True)
    (host.workspaces / "older/files/f").write_text("kept")
    with opened(host, "older", 8) as sandbox:
        assert (sandbox.description.enforced["disk_mb"], sandbox.get("f")) == ("watched", (200, b"kept"))
