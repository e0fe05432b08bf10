"""An installation does the main job with no checkout in reach."""

import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import ROOT, clean_environment, png_size

BUILD = ROOT / "build"
JOB = "import pandas as pd\nsales = pd.read_csv('sales.csv')\nprint(sales.units.sum())\nsales.units.plot();\n"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def folder():
    """Unlike pytest's own, an ordinary user can enter it."""
    with tempfile.TemporaryDirectory(prefix="cellblock-test-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def job_folder(path, user=None):
    path.mkdir()
    shutil.copy(ROOT / "examples/sales.csv", path)
    (path / "job.py").write_text(JOB)
    if user:
        shutil.chown(path, user)
    return path


def assert_job_done(output, path):
    (plot,) = path.glob("**/*.png")
    assert "1179" in output and min(png_size(plot.read_bytes())) > 100


def test_an_installation_still_works_after_it_is_moved(folder):
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    prefix = (folder / "first").rename(folder / "moved 語")
    run(ROOT / "scripts/allow-namespaces", prefix / "libexec/cellblock")
    (folder / "link").symlink_to(prefix / "bin/cellblock")
    work = job_folder(folder / "work")
    assert_job_done(
        run(folder / "link", "run", "--input", "sales.csv", "job.py", cwd=work, env=clean_environment()), work
    )
    proof = run(folder / "link", "languages", "install", "--check", "perl", cwd=work, env=clean_environment())
    assert proof.endswith("1 passed, 0 failed\n")
    for shipped in "share/man/man1/cellblock.1", "share/bash-completion/completions/cellblock":
        assert (prefix / shipped).is_file()
    assert "Delegate=yes" in (prefix / "lib/systemd/system/cellblock.service").read_text()


# The package goes into overlays in a mount namespace, so that the machine itself stays as it is. There, a script
# stands in for systemctl. scripts/test-cgroup-v2 makes the same upgrade under the real one.
INSTALL_AND_USE = """
set -e
mount -t tmpfs tmpfs layers
for name in usr etc var; do
    mkdir layers/$name layers/$name.work
    mount -t overlay overlay -o "lowerdir=/$name,upperdir=layers/$name,workdir=layers/$name.work" /$name
done
mount -t tmpfs tmpfs /run
cp --remove-destination "$1/tests/deploy/install/systemctl" /usr/bin
cp "$1/tests/deploy/install/try-upgrade" .
mount -t tmpfs tmpfs "$1"
ip link set lo up
dpkg="dpkg --no-triggers --force-unsafe-io"  # Indexing every man page and syncing take most of the time.
mkdir -p /run/systemd/system
$dpkg -i cellblock_*.deb >&2
echo "The installation asked for: $(</run/systemctl.log)."
./try-upgrade cellblock_*.deb
dpkg -L cellblock | grep -x /usr/share/doc/cellblock/copyright
dpkg -L cellblock | grep -x /usr/share/cellblock/console/main.js
job="/usr/bin/cellblock run --input sales.csv job.py"
(cd root && $job > output)
(cd user && HOME=$PWD setpriv --reuid nobody --regid "$2" --clear-groups $job > output)
$dpkg -r cellblock >&2
test ! -e /usr/bin/cellblock
test ! -e /run/cellblock.pid
"""


@pytest.mark.root
@pytest.mark.node
def test_the_debian_package_works_for_root_and_for_an_ordinary_user_and_its_upgrade_loses_nothing(folder):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder, umask=0o077)
    (folder / "layers").mkdir()
    places = job_folder(folder / "root"), job_folder(folder / "user", "nobody")
    group = str(pwd.getpwnam("nobody").pw_gid)
    apart = "unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc"
    said = run(*apart, "bash", "-c", INSTALL_AND_USE, "-", ROOT, group, cwd=folder, env=clean_environment())
    for place in places:
        assert_job_done((place / "output").read_text(), place)
    assert "The installation asked for: daemon-reload." in said and "The upgrade lost nothing" in said
