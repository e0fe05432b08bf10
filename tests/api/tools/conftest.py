import pytest


@pytest.fixture(scope="session")
def shared(server):
    """One sandbox for the cases that leave nothing in it."""
    with server.sandbox() as sandbox:
        yield sandbox
