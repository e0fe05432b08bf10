"""Keys, approvals, the audit log and environments."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from api.environments.conftest import build_env, index  # noqa: F401

import harness

pytestmark = pytest.mark.node

RUN = "/v1/sandboxes/default/run"


def test_a_key_that_asks_first_has_its_whole_code_judged_and_recorded(browser, server, tmp_path):
    page = browser.sign_in(server, "/keys")
    page.button("New key").click()
    page.dialog.getByLabel("Name").fill("careful")
    page.button("Ask before code runs").click()
    page.dialog.button("Create").click()
    agent = server.with_key(page.dialog.locator(".snippet pre").first().innerText())
    page.keyboard.press("Escape")

    code = "".join(f"line_{number} = {number}\n" for number in range(400)) + "line_399 # \u202eevil"
    with ThreadPoolExecutor() as pool:
        approved = pool.submit(agent.call, "POST", RUN, {"code": code})
        page.until("document.title.startsWith('(1)')")
        page.getByRole("link", name="Approvals").click()
        assert page.locator(".approval .code").innerText() == code.replace("\u202e", "⟨U+202E⟩")
        page.button("Approve").click()
        assert approved.result().text == "399"
        page.shows("Nothing is waiting")
        denied = pool.submit(agent.refusal, "POST", RUN, {"code": "2"})
        page.getByLabel("Reason for denying").fill("not today")
        page.button("Deny").click()
        assert "not today" in denied.result().message

    page.link("Audit log").click()
    page.getByLabel("Key", exact=True).selectOption({"label": "careful"})
    page.getByLabel("Outcome").selectOption("refused")
    page.until("document.querySelectorAll('tbody tr').length === 1")
    page.locator("tbody").shows("approval_denied")
    page.getByLabel("Outcome").selectOption("ok")
    page.locator("tr", hasText="run_code", hasNotText="refused").link("run_code").click()
    page.dialog.locator(".printed").shows("399")
    page.keyboard.press("Escape")
    page.button("Clear").click()
    page.button("Verify").click()
    page.shows("intact")
    (tmp_path / "key.pem").write_bytes(server.request("GET", "/v1/audit/public-key")[1])
    checked = harness.cellblock("verify", page.button("Export").download(), "--public-key", tmp_path / "key.pem")
    assert checked.returncode == 0, checked.stderr

    page.link("Keys").click()
    page.button("Change careful").click()
    page.button("Run no code").click()
    page.dialog.button("Save").click()
    page.locator("tr", hasText="careful").shows("Run no code")
    assert agent.refusal("POST", RUN, {"code": "3"}).code == "policy_denied"
    page.button("Rotate careful").click()
    page.dialog.button("Rotate").click()
    rotated = server.with_key(page.dialog.locator(".snippet pre").first().innerText())
    assert [each.request("GET", "/v1/me")[0] for each in (agent, rotated)] == [401, 200]
    page.keyboard.press("Escape")
    page.button("Revoke careful").click()
    page.dialog.button("Revoke").click()
    page.locator("tr", hasText="careful").waitFor(state="detached")
    assert rotated.refusal("GET", "/v1/me").status == 401


def test_a_jobs_files_are_shown_as_code_and_a_denied_cell_returns_to_the_editor(browser, server):
    policy = {"operations": {"any_code": {"action": "approve"}}}
    agent = server.with_key(server.call("POST", "/v1/keys", {"policy": policy}).key)
    page = browser.sign_in(server, "/approvals")
    job = {"language": "python", "files": [{"name": "main.py", "content": "import os\nprint(os.name)"}]}
    with ThreadPoolExecutor() as pool:
        denied = pool.submit(agent.refusal, "POST", "/v1/jobs", job)
        assert page.locator(".approval .code").innerText() == job["files"][0]["content"]
        page.button("Deny").click()
        assert denied.result().code == "approval_denied"

    with agent.sandbox() as sandbox:
        page = browser.sign_in(agent, f"/sandboxes/{sandbox.id}")
        page.getByLabel("New cell").fill("6 * 7")
        page.button("Run").click()
        page.shows("once an admin approves it")
        (waiting,) = server.call("GET", "/v1/approvals").approvals
        server.call("POST", f"/v1/approvals/{waiting['approval_id']}/deny", {"reason": "too soon"})
        page.getByRole("alert").shows("too soon")
        assert page.getByLabel("New cell").innerText() == "6 * 7"


@pytest.mark.conda("uv")
def test_an_environment_is_built_with_its_log_in_view(browser, serve, build_env):  # noqa: F811
    config = {"environments": {"network": {}}, "kernel": {"preload": []}, "sandboxes": {"pool": 0}}
    server = serve(env=build_env, config=config)
    page = browser.sign_in(server, "/environments")
    for name, package, state in ("broken", "missing", "failed"), ("letters", "alpha==1.0", "ready"):
        page.link("Environments").click()
        page.button("New environment").click()
        page.dialog.getByLabel("Name").first().fill(name)
        page.getByLabel("Packages").fill(package)
        page.dialog.button("Build").click()
        page.locator("h1").shows(state)
        page.getByRole("log").shows(package)
    page.locator(".packages").shows("beta 0.3")
    page.button("Delete").click()
    page.dialog.button("Delete").click()
    page.link("broken").waitFor()
    assert [each["name"] for each in server.call("GET", "/v1/environments").environments] == ["broken"]
