"""Who gets in, what they see, and how the page itself behaves."""

import json

import pytest

import harness

pytestmark = pytest.mark.node

BACKGROUND = "getComputedStyle(document.body).backgroundColor"


def test_the_commands_link_signs_in_once_and_leaves_no_secret_behind(browser, server):
    env = {"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}
    link = harness.cellblock("console", "--print", env=env, check=True).stdout.strip()
    page = browser.new_page()
    page.goto(link)
    page.shows("What all keys are doing")
    assert page.evaluate("navigation.entries().map((entry) => entry.url)") == [f"{server.url}/console"]
    kept = page.evaluate("Object.values(localStorage)[0]")
    assert server.key not in kept and page.evaluate("document.cookie") == ""

    page.button("Sign out").click()
    page.button("Sign in").waitFor()
    assert server.with_key(json.loads(kept)["token"]).refusal("GET", "/v1/sandboxes").status == 401
    page.goto(link)
    page.shows("That link did not work")


def test_a_key_that_is_not_an_admins_sees_only_its_own_until_it_is_revoked(browser, server, sandbox):
    made = server.call("POST", "/v1/keys", {"name": "tenant"})
    page = browser.new_page()
    page.goto(f"{server.url}/console/sandboxes")
    page.getByLabel("API key").fill("wrong")
    page.button("Sign in").click()
    page.getByRole("alert").waitFor()
    page.getByLabel("API key").fill(f" {made.key} ")
    page.keyboard.press("Enter")
    page.shows("Connect an agent")

    own = server.with_key(made.key).create()
    sandbox.exec("true")
    page.link(own.id).waitFor()
    assert page.locator("tbody tr").count() == 1
    assert page.link("Approvals").count() == 0
    page.link("Audit log").click()
    page.link("create_session").waitFor()
    assert sandbox.id not in page.locator("main").innerText()
    page.link("Keys").click()
    page.shows(made.key_id)
    page.goto(server.url + "/console/sandboxes/" + sandbox.id)
    assert sandbox.id in page.getByRole("alert").innerText()
    assert not any(made.key in url for url in browser.requests)

    server.call("DELETE", f"/v1/keys/{made.key_id}")
    page.shows("You were signed out")


def test_an_empty_console_connects_an_agent_and_catches_up_after_a_restart(browser, tmp_path):
    options = {"state_dir": tmp_path / "state", "env": {"CELLBLOCK_API_KEY": "e2b_" + "7" * 40}}
    options["config"] = {"sandboxes": {"pool": 0}, "kernel": {"preload": []}}
    with harness.start_server(**options) as server:
        page = browser.sign_in(server)
        page.button("Make a key and fill it in").click()
        page.shows("The settings now hold a new key")
        settings = json.loads(page.locator(".snippet pre").innerText())["mcpServers"]["cellblock"]
        assert settings["url"] == f"{server.url}/mcp"
        agent = server.with_key(settings["headers"]["Authorization"].removeprefix("Bearer "))
        run = agent.call("POST", "/v1/sandboxes/default/run", {"code": "answer = 42; 1 / 0"})
        page.shows("1 run failed")
        page.locator(".chart canvas").nth(3).waitFor()
        page.link(run.sandbox_id).first().click()
        page.shows("division by zero")
        page.getByLabel("New cell").fill("answer + 1")
    page.shows("The broker is away")

    with harness.start_server("--listen", f"127.0.0.1:{server.address[1]}", **options):
        page.shows("This sandbox is asleep")
        assert page.locator(".outage").count() == 0
        page.button("Wake it").click()
        page.shows("division by zero")
        page.getByLabel("New cell").press("Shift+Enter")
        page.locator(".printed").getByText("43", exact=True).waitFor()


def test_the_theme_follows_the_system_until_one_is_chosen(browser, server):
    page = browser.sign_in(server, colorScheme="dark")
    dark = page.evaluate(BACKGROUND)
    page.button("Light theme").click()
    light = page.evaluate(BACKGROUND)
    page.reload()
    page.button("Dark theme").waitFor()
    assert page.evaluate(BACKGROUND) == light != dark


def test_the_keyboard_reaches_a_cell_and_the_url_keeps_the_place(browser, server):
    with server.sandbox(metadata={"name": "typed"}) as sandbox, server.sandbox(metadata={"name": "other"}):
        page = browser.sign_in(server)
        page.keyboard.type("gs")
        page.link("other").waitFor()
        page.keyboard.type("/typed")
        page.link("other").waitFor(state="detached")
        page.reload()
        assert page.getByRole("searchbox").inputValue() == "typed"
        page.link("typed").waitFor()
        page.tab_to("a[title^=sb-]")
        page.keyboard.press("Enter")
        page.getByLabel("New cell").waitFor()
        page.tab_to(".cm-content")
        page.keyboard.type("keys = 6 * 7; keys")
        page.keyboard.press("Shift+Enter")
        page.locator(".printed").getByText("42").waitFor()
        assert sandbox.run("keys").text == "42"
        page.goBack()
        assert page.getByRole("searchbox").inputValue() == "typed"


def test_a_damaged_address_or_store_still_gives_a_page(browser, server):
    page = browser.sign_in(server)
    page.evaluate("history.pushState(null, '', '/console/%E0'); dispatchEvent(new Event('popstate'))")
    page.shows("There is no such screen")
    page.evaluate("localStorage.setItem(localStorage.key(0), '{'); history.pushState(null, '', '/console')")
    page.reload()
    page.button("Sign in").waitFor()


def test_every_screen_fits_a_narrow_window(browser, server):
    with server.sandbox(metadata={"name": "wide" * 40}) as sandbox:
        sandbox.run("print('x' * 500)")
        page = browser.sign_in(server, viewport={"width": 360, "height": 700})
        screens = ["Overview", "Approvals", "Snapshots", "Environments", "Keys", "Audit log", "Sandboxes", "wide"]
        for name in [*screens, "Files", "Terminal", "Ports", "Details"]:
            page.getByRole("link", name=name).first().click()
            page.locator(".loading").waitFor(state="detached")
            widths = "[...document.querySelectorAll('body, main, .sidebar nav')].map((each) => each.scrollWidth)"
            assert max(page.evaluate(widths)) <= 360, name
