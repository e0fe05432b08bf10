"""The list of sandboxes, and all that can be done in one."""

import io
import json
import zipfile

import pytest

import harness

pytestmark = pytest.mark.node

ANALYSIS = """import pandas as pd, matplotlib.pyplot as plt
print("looking up", flush=True)
sales = pd.DataFrame({"region": ["north", "south"], "total": [tools.total(region="north")[0], 5]})
plt.plot(sales.total); plt.show()
sales"""


def run_cell(page, code):
    page.getByLabel("New cell").fill(code)
    page.button("Run").click()


def test_a_sandbox_is_made_forked_saved_put_to_sleep_and_deleted(browser, server):
    page = browser.sign_in(server, "/sandboxes")
    page.button("New sandbox").click()
    page.getByLabel("Name").first().fill("études")
    page.getByLabel("Workspace").fill("not a name")
    page.dialog.button("Create").click()
    assert "workspace" in page.dialog.getByRole("alert").innerText().lower()
    page.getByLabel("Workspace").fill("")
    page.dialog.button("Create").click()
    run_cell(page, "kept = 'original'; kept")
    page.locator(".printed").shows("original")
    sandbox = harness.Sandbox(server, page.url().rpartition("/")[2])

    page.button("Snapshot").click()
    page.dialog.getByLabel("Name").fill("before")
    page.dialog.button("Save").click()
    page.shows("Saved the snapshot before")
    page.button("Fork").click()
    page.dialog.button("Fork").click()
    page.shows("Made 1 copy")
    (copy,) = [each for each in server.call("GET", "/v1/sandboxes").sandboxes if each["sandbox_id"] != sandbox.id]
    assert harness.Sandbox(server, copy["sandbox_id"]).run("kept").text == "'original'"

    sandbox.run("kept = 'changed'")
    page.link("Snapshots").click()
    exported = page.button("Export before").download()
    page.button("Restore before to its sandbox").click()
    page.dialog.button("Restore").click()
    page.shows("Restored.")
    assert sandbox.run("kept").text == "'original'"
    page.button("Delete before").click()
    page.dialog.button("Delete").click()
    page.shows("No snapshots yet")
    page.getByLabel("Import").setInputFiles(str(exported))
    page.getByRole("button", name="New sandbox from").click()
    page.dialog.button("Create").click()
    run_cell(page, "kept.upper()")
    page.locator(".printed").shows("ORIGINAL")
    page.button("Delete").click()
    page.dialog.button("Delete").click()
    page.locator("h1").shows("ended")

    page.getByRole("link", name="Sandboxes").click()
    row = page.locator("tr", hasText=sandbox.id)
    row.shows("MiB")
    row.button("Sleep").click()
    row.shows("sleeping")
    assert server.call("GET", sandbox.path).state == "sleeping"
    for _ in range(2):
        doomed = page.locator("tbody a").first().getAttribute("title")
        page.button("Delete").first().click()
        page.dialog.button("Delete").click()
        page.getByTitle(doomed).waitFor(state="detached")
    assert server.call("GET", "/v1/sandboxes").sandboxes == []


def test_an_agents_cell_fills_in_live_and_downloads_as_a_notebook(browser, server):
    agent = server.with_key(server.call("POST", "/v1/keys", {"name": "analyst"}).key)
    with agent.sandbox() as sandbox:
        page = browser.sign_in(server, f"/sandboxes/{sandbox.id}")
        page.shows("No cells yet")
        with sandbox.stream(code=ANALYSIS, tools=[{"name": "total"}], agent_id="planner", timeout_s=90) as events:
            asked = next(event for event in events if event.type == "tool_call")
            page.shows("waiting for the answer")
            page.locator(".printed").shows("looking up")
            assert page.locator(".author").innerText() == "analyst / planner"
            sandbox.post(f"tool_calls/{asked.call_id}", result=[1.08, 2**60, "1.0800000000000001"])
            list(events)
        page.locator(".tool-call").shows(f'[1.08, {2**60}, "1.0800000000000001"]')
        page.until("document.querySelector('.outputs img')?.naturalWidth > 100")
        page.frameLocator("iframe").getByRole("cell", name="south").waitFor()

        page.button("Variables").click()
        page.getByLabel("Variables").shows("DataFrame 2 × 2")
        notebook = json.loads(page.button("Download as .ipynb").download().read_text())
        assert "".join(notebook["cells"][0]["source"]) == ANALYSIS
        page.button("Open in JupyterLab").click()
        page.dialog.shows(f"cellblock attach {sandbox.id}.python --lab")
        page.keyboard.press("Escape")
        page.button("Snapshot").click()
        page.dialog.button("Save").click()
        page.shows("Saved the snapshot")
        page.getByTitle("Its receipt").click()
        page.dialog.locator(".printed").shows("looking up")
        page.keyboard.press("Escape")
        page.link("Snapshots").click()
        page.locator("tr", hasText=sandbox.id).shows("analyst")


def test_a_cell_is_interrupted_rolled_back_and_restarted(browser, server, sandbox):
    sandbox.run("step = 1")
    page = browser.sign_in(server, f"/sandboxes/{sandbox.id}")
    page.button("Take a checkpoint").click()
    page.shows("Took a checkpoint")
    run_cell(page, "import time; step = 2; print('stuck'); time.sleep(600)")
    page.locator(".printed").shows("stuck")
    run_cell(page, "step * 100")
    page.shows("1 queued")
    page.getByRole("link", name="Sandboxes").click()
    page.button("Busy 1").click()
    page.link(sandbox.id).click()
    page.button("Interrupt").click()
    page.locator(".badge").shows("KeyboardInterrupt")
    page.locator(".printed").getByText("200", exact=True).waitFor()

    page.button("Roll back").click()
    page.dialog.getByRole("combobox").waitFor()
    page.dialog.button("Roll back").click()
    page.shows("Rolled the variables back")
    assert sandbox.run("step").text == "1"
    page.button("Restart").click()
    page.dialog.button("Restart").click()
    page.dialog.waitFor(state="detached")
    assert sandbox.run("step").error_name == "NameError"

    page.button("New context").click()
    page.dialog.getByRole("textbox").fill("scratch")
    page.dialog.button("Start").click()
    page.shows("No cells yet")
    run_cell(page, "own = 6 * 7; own")
    page.locator(".printed").shows("42")
    assert page.url().endswith("?context=scratch")
    assert sandbox.run("own", context_id="scratch").text == "42"


def test_files_are_uploaded_browsed_previewed_and_downloaded(browser, server, sandbox, tmp_path):
    sent = tmp_path / "销售 #1 100%.csv"
    sent.write_bytes("\ufeffville,total\r\nZürich,7\r\n".encode())
    page = browser.sign_in(server, f"/sandboxes/{sandbox.id}/files")
    page.button("New folder").click()
    page.dialog.getByLabel("Name").fill("in")
    page.dialog.button("Create").click()
    page.link("in").click()
    page.shows("This folder is empty")
    page.getByLabel("Upload").setInputFiles(str(sent))
    page.link(sent.name).click()
    page.reload()
    page.getByLabel("Preview", exact=True).shows("Zürich,7")
    assert sandbox.get(f"in/{sent.name}") == (200, sent.read_bytes())
    assert page.button(f"Download {sent.name}").download().read_bytes() == sent.read_bytes()
    archive = zipfile.ZipFile(io.BytesIO(page.button("Download this folder").download().read_bytes()))
    assert any(name.endswith(sent.name) for name in archive.namelist())

    sandbox.run("from PIL import Image; Image.new('RGB', (31, 7)).save('in/dot.png')")
    page.link("dot.png").click()
    page.until("document.querySelector('.preview img')?.naturalWidth === 31")
    page.button("Delete dot.png").click()
    page.dialog.button("Delete").click()
    page.link("dot.png").waitFor(state="detached")
    assert sandbox.get("in/dot.png")[0] == 404


def test_a_server_started_in_the_terminal_opens_from_its_port(browser, server, sandbox):
    page = browser.sign_in(server, f"/sandboxes/{sandbox.id}/terminal")
    page.button("Open a terminal").click()
    page.locator(".xterm.focus").waitFor()
    page.keyboard.insertText(r"printf '\e[38;2;200;0;0m%s\e[m\n' RE''D; ")
    page.keyboard.insertText("echo page $((6 * 7)) > index.html; python3 -m http.server 8000")
    page.keyboard.press("Enter")
    page.locator(".xterm").shows("Serving HTTP")
    red = "[...document.querySelectorAll('.xterm-rows span')].find((each) => each.textContent === 'RED')"
    assert page.evaluate(f"getComputedStyle({red}).color") == "rgb(200, 0, 0)"

    page.link("Ports").click()
    page.button("Expose a port").click()
    page.dialog.getByRole("spinbutton").fill("8000")
    page.dialog.button("Expose").click()
    assert page.getByRole("link", name=f"8000-{sandbox.id}").popup() == "page 42"
    page.button("Close port 8000").click()
    page.dialog.button("Close it").click()
    page.shows("No port is exposed")

    page.link("Overview").click()
    harness.wait_until(lambda: sandbox.exec("grep -qs 'http[.]server' /proc/*/cmdline").exit_code != 0)
    assert sandbox.get(".bash_history")[0] == 404
