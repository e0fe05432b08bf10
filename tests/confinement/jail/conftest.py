import functools
import os

import pytest
from confinement.jail.hosts import Operator, await_template, open_folder, python


@pytest.fixture(scope="session", params=["tester", "nobody"] if os.geteuid() == 0 else ["tester"])
def operator(request):
    """Root's tests run a second time as an ordinary user, who usually has no cgroup either."""
    with open_folder() as folder:
        yield Operator(folder, as_nobody=request.param == "nobody")


@pytest.fixture(scope="session")
def server(operator):
    with operator.serve() as running:
        yield running


@pytest.fixture(scope="session")
def template(server):
    await_template(server)


@pytest.fixture(params=["command", "kernel"])
def inside(request, sandbox, template):
    """Runs Python by each way into a sandbox: as a child of its pid 1, and as a fork of the template."""
    return sandbox.run if request.param == "kernel" else functools.partial(python, sandbox)
