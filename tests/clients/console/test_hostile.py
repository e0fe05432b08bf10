"""What a sandbox sends must not run, fetch or take over. bench/console times the floods."""

import pytest
from api.environments.building import Index
from clients.console.loads import FIGURES, add_sleepers

import harness

pytestmark = pytest.mark.node

MARKUP = "<img src=x onerror=alert(1)><b id=planted>"
FLOOD = "for _ in range(1000): print(('x' * 99 + '\\n') * 1000, end='')\nprint('the last', 'line')"
MOST_ELEMENTS = 2000
ELEMENTS = "document.querySelectorAll('*').length"


@pytest.fixture
def canary(tmp_path):
    with Index(tmp_path) as served:
        yield served
        served.shutdown()


def test_names_and_output_stay_text(browser, server):
    agent = server.with_key(server.call("POST", "/v1/keys", {"name": MARKUP}).key)
    with agent.sandbox(metadata={"name": MARKUP, MARKUP: MARKUP}) as sandbox:
        code = (
            f"text = {MARKUP!r}; print(text); open(text, 'w').write(text); raise type(text, (Exception,), {{}})(text)"
        )
        sandbox.run(code, agent_id=MARKUP)
        page = browser.sign_in(server)
        here = f"/sandboxes/{sandbox.id}"
        for path, part in {
            "/sandboxes": "td a",
            here: ".printed",
            f"{here}?variables=1": ".variables",
            f"{here}/files": "td a",
            f"{here}/details": "dt",
            "/keys": "td b",
            "/audit": "td bdi",
        }.items():
            page.evaluate(f"history.pushState(null, '', '/console{path}'); dispatchEvent(new Event('popstate'))")
            page.locator(part).shows(MARKUP)
            assert page.locator("#planted, img[onerror]").count() == 0, path


def test_markup_runs_nothing_fetches_nothing_and_stays_in_its_frame(browser, server, sandbox, canary):
    url = canary.url
    script = f"document.body.append('ran'); fetch('{url}script'); top.location = '{url}top'"
    html = f"""<p>inert</p><script>{script}</script><img src="{url}img" onerror="{script}">
        <meta http-equiv="refresh" content="0;url={url}refresh"><link rel="prefetch" href="{url}link">
        <style>@import "{url}import"; p {{ background: url({url}css) }}</style><iframe src="{url}frame"></iframe>
        <a href="{url}anchor">follow</a><form action="{url}form"><button>send</button></form>"""
    svg = f"""<svg xmlns="http://www.w3.org/2000/svg" height="40" onload="{script}"><script>{script}</script>
        <image href="{url}image" /><text y="20">inert</text></svg>"""
    markdown = f"# inert\n![picture]({url}markdown) [script](javascript:alert(1))"
    bundles = [{"text/html": html}, {"image/svg+xml": svg}, {"text/markdown": markdown}]
    bundles.append({"application/javascript": script, "text/plain": "only text"})
    sandbox.put("bundles.py", repr(bundles).encode())
    sandbox.put("page.html", html.encode())
    sandbox.run("for bundle in eval(open('bundles.py').read()): display(bundle, raw=True)")

    page = browser.sign_in(server, f"/sandboxes/{sandbox.id}")
    page.shows("only text")
    frames = [page.locator(".markup").nth(number).frameLocator("iframe") for number in range(3)]
    for frame in frames:
        frame.shows("inert")
        assert frame.locator("body").evaluate("origin") == "null"
        assert "ran" not in frame.locator("body").innerText()
    frames[0].getByText("follow").click()
    frames[0].button("send").click()
    frames[0].shows("inert")
    page.link("Files").click()
    page.link("page.html").click()
    page.frameLocator("iframe").shows("inert")
    assert canary.requests == browser.faults == []

    # Were markup ever to reach the page itself, its policy would stop it.
    assert "TrustedHTML" in page.evaluate("try { document.body.innerHTML = '<p>' } catch (error) { error.message }")
    assert (
        page.evaluate(f"fetch('{url}page', {{ mode: 'no-cors' }}).then(() => 'fetched', () => 'stopped')") == "stopped"
    )
    harness.wait_until(lambda: len(browser.faults) == 2)
    browser.new_page().goto(url)
    assert canary.requests[0] == "/", "the browser could have reached it"


def test_a_malformed_output_spoils_no_other(browser, server, sandbox):
    sandbox.run(
        """kernel = get_ipython().kernel
for kind, content in [
    ("display_data", {"data": {"image/png": ["x"], "text/html": 7, "text/plain": {"a": 1}}, "metadata": {}}),
    ("display_data", {"data": {"image/png": '" onerror="alert(1)'}, "metadata": {}}),
    ("display_data", {"data": None}),
    ("error", {"ename": 7, "evalue": None, "traceback": "text"}),
    ("stream", {"name": "stdout", "text": "\\x1b]8;;javascript:alert(1)\\x07link\\x1b[999999999m"}),
]:
    kernel.send_response(kernel.iopub_socket, kind, content)"""
    )
    sandbox.run("'un' + 'spoilt'")
    page = browser.sign_in(server, f"/sandboxes/{sandbox.id}")
    page.shows("unspoilt")
    assert page.locator(".cell").count() == 2
    assert page.locator(".outputs a").count() == 0


def test_a_flood_and_500_figures_leave_the_page_small_and_in_command(browser, server, sandbox):
    page = browser.sign_in(server, f"/sandboxes/{sandbox.id}")
    sandbox.post("run", code=FLOOD + "\nimport time; time.sleep(600)", background=True)
    page.locator(".printed").shows("the last line")
    page.shows("did not fit")
    assert page.evaluate("document.body.textContent.length") < 20_000
    page.button("Interrupt").click()
    page.locator(".badge").shows("KeyboardInterrupt")

    sandbox.run(FIGURES)
    page.getByAltText("figure 500").waitFor()
    shown = page.locator(".outputs img").count()
    assert shown <= 20 and page.evaluate(ELEMENTS) < MOST_ELEMENTS
    page.getByRole("button", name="Show earlier outputs").click()
    page.locator(".outputs img").nth(shown).waitFor()


def test_5000_sandboxes_scroll_and_filter_with_few_rows_drawn(browser, tmp_path):
    options = {"state_dir": tmp_path / "state", "config": {"sandboxes": {"pool": 0}, "kernel": {"preload": []}}}
    with harness.start_server(**options) as server:
        model = server.create().post("sleep").sandbox_id
    ids = add_sleepers(options["state_dir"], model, 4999)
    with harness.start_server(**options) as server:
        page = browser.sign_in(server, "/sandboxes?sort=Sandbox")
        page.button("All 5,000").waitFor()
        page.locator(".scrolls").evaluate("document.querySelector('.scrolls').scrollTo(0, 1e9)")
        page.link(max(model, *ids)).waitFor()
        assert page.evaluate(ELEMENTS) < MOST_ELEMENTS
        page.getByRole("searchbox").fill(ids[2500])
        page.button("All 1").waitFor()
        server.call("DELETE", f"/v1/sandboxes/{ids[2500]}")
        page.shows("No sandbox matches")
