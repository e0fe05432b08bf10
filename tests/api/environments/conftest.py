"""The settings that lead every build to an index of our own."""

import os

import pytest
from api.environments.building import SYSTEM_PACKAGES, Index, add_wheel, build

import harness


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    # The kernel's own packages are the distribution's, which keeps a build down to a second.
    add_wheel(folder, "ipykernel", "6.17.0", {"system.pth": SYSTEM_PACKAGES})
    add_wheel(folder, "cloudpickle", "2.2.0", {})
    for version in ("1.0", "2.0"):
        add_wheel(folder, "alpha", version, {"alpha.py": f"version = {version!r}"}, ["beta"])
    add_wheel(folder, "beta", "0.3", {"beta.py": ""})
    with Index(folder) as served:
        served.add_source("endless", "import time; time.sleep(140)")
        yield served
        served.shutdown()


@pytest.fixture(scope="session")
def build_env(index, tmp_path_factory):
    """The variables of an operator who has uv, and whose pip is set to the index."""
    path = f"{harness.conda_env('uv')}/bin:{os.environ['PATH']}"
    return {"PATH": path, "PIP_INDEX_URL": index.url, "HOME": str(tmp_path_factory.mktemp("home"))}


@pytest.fixture(scope="session")
def closed():
    """Builds reach only the hosts that the settings name."""
    return {"environments": {"network": {}}}


@pytest.fixture(scope="session")
def server(build_env, closed):
    with harness.start_server(env=build_env, config=closed | {"kernel": {"preload": []}}) as running:
        assert build(running, name="first", packages=["alpha==1.0"]).state == "ready"
        yield running
