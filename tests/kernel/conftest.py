"""In this folder, `server` and `box` come once for the distribution's ipykernel and once for ipykernel 7."""

import pytest

import harness


def serve_conda(name):
    return harness.start_server("--python", harness.conda_env(name) / "bin/python")


@pytest.fixture(scope="session", params=["system", pytest.param("kernel7", marks=pytest.mark.conda("kernel7"))])
def server(request):
    with harness.start_server() if request.param == "system" else serve_conda(request.param) as running:
        yield running
        assert "does not fit" not in running.log()


@pytest.fixture(scope="session")
def libraries_server():
    """ipykernel 6.29, with the libraries that are hard to fork."""
    with serve_conda("libraries") as running:
        yield running


@pytest.fixture
def libraries_box(libraries_server):
    with libraries_server.sandbox() as fresh:
        yield fresh
