"""In this folder, `server` and `sandbox` come once for the distribution's Python and once for the newest."""

import pytest

import harness


def warm_server(environment=None):
    """Kernels start cold until the template is ready, so this waits for that."""
    flags = ["--python", harness.conda_env(environment) / "bin/python"] if environment else []
    with harness.start_server(*flags, config={"sandboxes": {"pool": 1}}) as running:
        harness.wait_until(lambda: "event=template_ready" in running.log(), timeout_s=150)
        yield running


@pytest.fixture(scope="session")
def system_server():
    yield from warm_server()


@pytest.fixture(scope="session")
def kernel7_server():
    yield from warm_server("kernel7")


@pytest.fixture(scope="session")
def libraries_server():
    """ipykernel 6.29, with the libraries that are hard to fork."""
    yield from warm_server("libraries")


@pytest.fixture(params=["system", pytest.param("kernel7", marks=pytest.mark.conda("kernel7"))])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def shared_sandbox(server):
    """For cells that leave nothing behind that another test could mind."""
    return harness.Sandbox(server, "default")


@pytest.fixture
def libraries_sandbox(libraries_server):
    with libraries_server.sandbox() as fresh:
        yield fresh
