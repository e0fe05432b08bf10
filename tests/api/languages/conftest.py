import json

import pytest

import harness


@pytest.fixture
def job(server):
    return lambda language, code=None, **options: server.call(
        "POST", "/v1/jobs", {"language": language, "code": code} | options
    )


@pytest.fixture
def open_folder(tmp_path):
    """A folder that sandboxes, which are other users under root, could read if they were shown it."""
    folder = tmp_path / "open"
    folder.mkdir()
    folder.chmod(0o755)
    return folder


@pytest.fixture(scope="session")
def few_languages(tmp_path_factory):
    """Settings under which only a few cheap languages are installed, whatever the host has: a listing tries each."""
    rows = json.loads((harness.ROOT / "broker/languages/languages.json").read_text())["languages"]
    kept = {"python", "bash", "c", "lua", "javascript"}
    overrides = [row | {"requires": ["/absent"] * (row["name"] not in kept)} for row in rows]
    for row in overrides:
        row.pop("kernel", None)
        row.pop("kernel_of", None)
    broken = {"name": "broken", "file": "main.broken", "version": ["false"], "run": ["cat", "{file}"]}
    path = tmp_path_factory.mktemp("table") / "few.json"
    path.write_text(json.dumps({"version": 1, "languages": [*overrides, broken]}))
    return {"files": [str(path)], "kernelspec_folders": []}
