import pytest

import harness


@pytest.fixture
def local(tmp_path):
    """Runs a command in a folder of its own, with no server."""

    def command(*arguments, env=None, **options):
        state = {"CELLBLOCK_STATE_DIR": str(tmp_path / "state")}
        return harness.cellblock(*arguments, cwd=tmp_path, env=state | (env or {}), **options)

    return command


@pytest.fixture
def server_env(server):
    return {"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}


@pytest.fixture
def remote(local, server_env):
    """The same, on the shared server."""
    return lambda *arguments, env=None, **options: local(*arguments, env=server_env | (env or {}), **options)


@pytest.fixture(params=["local", "remote"])
def either(request):
    return request.getfixturevalue(request.param)
