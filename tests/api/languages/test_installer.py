"""How scripts/install-languages gets the kernels without conda. Stand-ins play npm and pip, so nothing is fetched."""

import runpy

import pytest

import harness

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
        install_kernels = runpy.run_path(harness.ROOT / "scripts/install-languages")["install_kernels"]
        install_kernels.__globals__["kernels_prefix"] = lambda: tmp_path
        install_kernels({"deno", "bash_kernel"})

    return run


def test_npm_supplies_deno_and_what_pip_cannot_is_named(install, tmp_path, capsys):
    install({"npm": NPM, "pip": "#!/bin/sh\nexit 1"})
    assert (tmp_path / "bin/deno").read_text().endswith("-glibc@2.8\n")
    complaints = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Could not")]
    assert complaints == [
        "Could not install bash_kernel, so stateful bash will not work. Install micromamba, and run this again."
    ]
