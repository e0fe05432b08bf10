"""How `cellblock languages install` gets the kernels. A stand-in plays npm."""

import runpy

import pytest

import harness

INSTALLER = harness.ROOT / "broker/languages/installer/install_languages.py"
NPM = """#!/bin/sh
for spec; do :; done
mkdir -p "$3/node_modules/${spec%@*}" && echo "$spec" >"$3/node_modules/${spec%@*}/deno"
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs into tmp_path, with a PATH that has these programs and no conda."""

    def run(programs):
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/mkdir").symlink_to("/bin/mkdir")
        for name, text in programs.items():
            (tmp_path / "bin" / name).write_text(text)
            (tmp_path / "bin" / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        install_kernels = runpy.run_path(INSTALLER)["install_kernels"]
        install_kernels.__globals__["kernels_prefix"] = lambda: tmp_path
        install_kernels({"deno", "ijava"})

    return run


def test_npm_supplies_deno_and_what_only_conda_has_is_named(install, tmp_path, capsys):
    install({"npm": NPM})
    assert (tmp_path / "bin/deno").read_text().endswith("-glibc@2.8\n")
    complaints = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Could not")]
    assert complaints == [
        "Could not install ijava, so stateful Java will not work. Install micromamba, and run this again."
    ]


@pytest.mark.conda("ijava")
def test_conda_supplies_javas_kernel_and_nothing_beside_it(tmp_path):
    install_kernels = runpy.run_path(INSTALLER)["install_kernels"]
    install_kernels.__globals__["kernels_prefix"] = lambda: tmp_path
    install_kernels({"ijava"})
    (jar,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert jar.read_bytes() == (harness.conda_env("ijava") / jar.relative_to(tmp_path)).read_bytes()


def test_an_unknown_name_is_refused_with_the_list():
    done = harness.cellblock("languages", "install", "--check", "lua", "--", "--klingon")
    assert done.returncode == 1 and done.stderr.startswith("Unknown: --klingon. The languages are: python, ")
