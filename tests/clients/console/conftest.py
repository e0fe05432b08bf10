from urllib.parse import urlsplit

import pytest
from clients.console.browser import start_browser

import harness


@pytest.fixture(scope="session")
def server():
    with harness.start_server(config={"sandboxes": {"pool": 1}, "audit": {"transcripts": True}}) as running:
        yield running


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    with start_browser(tmp_path_factory.mktemp("downloads")) as running:
        yield running


@pytest.fixture
def browser(chromium, contract):
    """Whatever a test does, the page has no fault, and asks only its broker, for its files and the public API."""
    yield chromium
    assert chromium.faults == []
    home, *others = [urlsplit(url) for url in chromium.requests if not url.startswith(("data:", "blob:"))]
    for url in others:
        is_public = any(route.fullmatch(url.path) for _, route, _ in contract.routes)
        assert url.netloc == home.netloc and (is_public or url.path.startswith("/console")), url
