import json
import os
import shutil
import subprocess

import pytest
from clients.sdk.programs import documented, output_of

import harness
from cellblock import Client, Sandbox
from harness import ROOT

UNBUILT = shutil.ignore_patterns("node_modules", "dist", "__pycache__")
NPM_QUIETLY = ["--no-audit", "--no-fund", "--prefer-offline", "--loglevel=error"]


@pytest.fixture(scope="session", autouse=True)
def no_proxy():
    os.environ["no_proxy"] = "*"


@pytest.fixture(scope="session")
def client(server):
    with Client(server.url, server.key) as connected:
        yield connected


@pytest.fixture(scope="session")
def box(client):
    with Sandbox(client=client) as shared:
        yield shared


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """What installing reads of the working tree, as a git repository outside the checkout."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "sdk", folder / "sdk", ignore=UNBUILT)
    for name in ("package.json", ".gitignore", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
        subprocess.run(git + command, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def npm_install():
    def install(project, source):
        (project / "package.json").write_text("{}")
        output_of(["npm", "install", *NPM_QUIETLY, source], cwd=project)
        for name in ("ai", "zod"):
            (project / "node_modules" / name).symlink_to(harness.client_folder("sdk") / "node_modules" / name)

    return install


@pytest.fixture(scope="session")
def node_project(repository, npm_install, tmp_path_factory):
    """A user's project: the tarball installed, and the examples, the manual's code and the tests compiled beside it."""
    tools = harness.client_folder("sdk") / "node_modules/.bin"
    project = tmp_path_factory.mktemp("project")
    pack = ["npm", "pack", "--json", "--pack-destination", project]
    packed = output_of(pack, cwd=repository / "sdk/typescript", PATH=f"{tools}:{os.environ['PATH']}")
    npm_install(project, project / json.loads(packed[packed.index("[\n") :])[0]["filename"])
    for folder in ("examples", "tests/clients/sdk/typescript"):
        shutil.copytree(ROOT / folder, project / folder)
    (project / "manual.mts").write_text(documented("ts"))
    sources = [*project.glob("*.mts"), *project.glob("examples/*.mts"), *project.glob("tests/**/*.mts")]
    tsc = [tools / "tsc", "--module", "nodenext", "--target", "es2022", "--skipLibCheck"]
    output_of([*tsc, "--strict", "--noEmit", "--typeRoots", "none", "manual.mts"], cwd=project)
    # The linter has checked the types of the rest.
    output_of([*tsc, "--noCheck", "--noResolve", "--lib", "es5", "--typeRoots", "none", *sources], cwd=project)
    return project
