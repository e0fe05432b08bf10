"""In this folder, `server` and `box` come once for the distribution's ipykernel and once for ipykernel 7."""

import contextlib

import pytest

import harness


@contextlib.contextmanager
def warm_server(environment):
    """Kernels start cold until the template is ready, so this waits for that."""

    def is_warm():
        with running.sandbox() as box:
            return box.run("import sys; 'pandas' in sys.modules").text == "True"

    flags = [] if environment == "system" else ["--python", harness.conda_env(environment) / "bin/python"]
    with harness.start_server(*flags) as running:
        harness.wait_until(is_warm, timeout_s=150)
        yield running


@pytest.fixture(scope="session", params=["system", pytest.param("kernel7", marks=pytest.mark.conda("kernel7"))])
def server(request):
    with warm_server(request.param) as running:
        yield running


@pytest.fixture(scope="session")
def libraries_server():
    """ipykernel 6.29, with the libraries that are hard to fork."""
    with warm_server("libraries") as running:
        yield running


@pytest.fixture
def libraries_box(libraries_server):
    with libraries_server.sandbox() as fresh:
        yield fresh
