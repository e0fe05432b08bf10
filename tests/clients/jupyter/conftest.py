import contextlib
import os

import pytest
from clients.jupyter.frontend import Frontend, start_kernel

import harness


@pytest.fixture
def attach():
    """Connects a new Frontend to a context of a sandbox, making the default one if need be."""
    with contextlib.ExitStack() as stack:

        def connect(sandbox, context_id="python", **options):
            sandbox.server.request("POST", f"{sandbox.path}/contexts", {"context_id": context_id})
            frontend = Frontend(sandbox.server, start_kernel(sandbox, context_id), **options)
            return stack.enter_context(contextlib.closing(frontend))

        yield connect


@pytest.fixture
def person(sandbox, attach):
    return attach(sandbox)


@pytest.fixture(scope="session")
def modern_server():
    """Its kernels are ipykernel 7, with the ipywidgets that JupyterLab 4 shows."""
    with harness.start_server("--python", harness.conda_env("kernel7") / "bin/python") as running:
        yield running


@pytest.fixture(params=["server", pytest.param("modern_server", marks=pytest.mark.conda("kernel7"))])
def any_sandbox(request):
    with request.getfixturevalue(request.param).sandbox() as fresh:
        yield fresh


@pytest.fixture
def desktop(tmp_path):
    """Gives the environment of someone who has Jupyter's frontends, and a key to a server."""

    def environment(server):
        return {
            "PATH": f"{harness.conda_env('jupyter')}/bin:{os.environ['PATH']}",
            "HOME": str(tmp_path),
            "CELLBLOCK_URL": server.url,
            "CELLBLOCK_API_KEY": server.key,
        }

    return environment
