import pytest

import harness


def serve(environment):
    flags = ["--python", harness.conda_env(environment) / "bin/python"]
    with harness.start_server(*flags, config={"sandboxes": {"pool": 0}}) as running:
        yield running


@pytest.fixture(scope="session")
def kernel7_server():
    """The newest Python and pandas."""
    yield from serve("kernel7")


@pytest.fixture(scope="session")
def libraries_server():
    yield from serve("libraries")
