import os
import subprocess

import pytest

import harness

SYSTEM_PYTHON = "/usr/bin/python3"


def make_venv(path, *flags, base=SYSTEM_PYTHON):
    subprocess.run([base, "-m", "venv", "--without-pip", *flags, path], check=True)
    return path


def seen_by(python, *paths, **options):
    """The sandbox's sys.prefix, then whether it sees each path."""
    code = "import os, sys, ipykernel; print(sys.prefix, *map(os.path.exists, sys.argv[1:]), sep='\\n')"
    flags = ["--python", python] if python else []
    done = harness.cellblock("job", *flags, "-l", "python", "-c", code, *paths, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_a_venv_is_shown_with_nothing_around_it(open_folder):
    venv = make_venv(open_folder / "my vénv", "--system-site-packages")
    (canary := open_folder / "canary").touch()
    (control := venv / "control").touch()
    assert seen_by("my vénv/bin/python", control, canary, cwd=open_folder) == [str(venv), "True", "False"]
    assert seen_by(venv) == [str(venv)]


def test_a_venv_that_is_also_a_project_shows_only_its_programs(open_folder):
    make_venv(open_folder, "--system-site-packages")
    (canary := open_folder / ".env").touch()
    assert seen_by(open_folder, open_folder / "lib", canary) == [str(open_folder), "True", "False"]


def test_a_shim_leads_to_its_interpreter(open_folder):
    venv = make_venv(open_folder / "venv", "--system-site-packages")
    shim = write_script(open_folder / "shim", f'echo chatter >&2; exec {venv}/bin/python "$@"')
    assert seen_by(shim, shim) == [str(venv), "False"]


@pytest.mark.conda("kernels")
def test_a_venv_brings_its_base_and_a_link_leads_to_its_prefix(open_folder):
    conda = harness.conda_env("kernels")
    venv = make_venv(open_folder / "venv", "--system-site-packages", base=conda / "bin/python")
    (open_folder / "python").symlink_to(conda / "bin/python")
    assert seen_by(venv / "bin/python", conda / "lib", conda.parent / "lint") == [str(venv), "True", "False"]
    assert seen_by(open_folder / "python", open_folder) == [str(conda), "False"]


def test_the_default_passes_over_a_python_without_ipykernel(open_folder):
    bare = make_venv(open_folder / "bare")
    assert seen_by(None, env={"PATH": f"{bare}/bin:{os.environ['PATH']}"}) == ["/usr"]


def test_an_unfit_interpreter_is_explained(open_folder):
    unfit = {
        make_venv(open_folder / "bare"): "has no ipykernel",
        open_folder / "absent": "no Python interpreter at",
        write_script(open_folder / "other", "echo no such version; exit 1"): "not a working Python 3: no such version",
    }
    for python, words in unfit.items():
        done = harness.cellblock("run", "--python", python, "-c", "1")
        assert done.returncode != 0 and words in done.stderr, done.stderr
