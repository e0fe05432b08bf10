"""One build from conda-forge itself. The host's package cache, which scripts/test has filled, spares the downloads."""

import pytest

import harness

pytestmark = pytest.mark.conda

EXPORTED = """name: someones-own\r
channels:\r
  - conda-forge\r
dependencies:\r
  - six  # für 数据\r
  - pip\r
  - pip:\r
      - alpha==1.0\r
prefix: C:\\Users\\someone\\envs\\own\r
"""


def test_an_environment_yml_as_conda_exports_it(index, tmp_path):
    (tmp_path / "environment.yml").write_bytes(EXPORTED.encode("utf-8-sig"))
    env = {"CELLBLOCK_STATE_DIR": str(tmp_path / "state"), "PIP_INDEX_URL": index.url}
    built = harness.cellblock("env", "create", "own", "--file", tmp_path / "environment.yml", env=env)
    assert built.returncode == 0, built.stderr
    code = "import alpha, cloudpickle, os, six, sys; print(alpha.version, os.environ['CONDA_PREFIX'] == sys.prefix)"
    assert harness.cellblock("run", "--environment", "own", "-c", code, env=env, cwd=tmp_path).stdout == "1.0 True\n"
    lock = harness.cellblock("env", "show", "own", "--lock", env=env).stdout
    assert "- six=1." in lock and "- alpha==1.0" in lock and "prefix:" not in lock
