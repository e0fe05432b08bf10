"""Playwright's JavaScript API from Python: `page.getByRole("button", name="Run").click()` runs in driver.js."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import harness

# A chain is sent when one of these is called.
ACTIONS = set(
    """click count emulateMedia evaluate fill getAttribute goBack goto innerText inputValue insertText press reload
    screenshot selectOption setInputFiles setViewportSize type url waitFor""".split()
)


class Chain:
    def __init__(self, browser, steps):
        self.browser, self.steps = browser, steps

    def __getattr__(self, name):
        return Chain(self.browser, [*self.steps, [name, None]])

    def __call__(self, *args, **options):
        name = self.steps[-1][0]
        steps = [*self.steps[:-1], [name, [*args, options] if options else list(args)]]
        return self.browser.send(steps) if name in ACTIONS else Chain(self.browser, steps)

    @property
    def dialog(self):
        return self.getByRole("dialog")

    def button(self, name):
        return self.getByRole("button", name=name, exact=True)

    def link(self, name):
        return self.getByRole("link", name=name, exact=True)

    def shows(self, text):
        self.getByText(text).first().waitFor()

    def until(self, expression):
        """Playwright's own way needs an eval that the page's policy forbids."""
        harness.wait_until(lambda: self.evaluate(expression))

    def tab_to(self, selector):
        for _ in range(50):
            self.keyboard.press("Tab")
            if self.evaluate(f"document.activeElement.matches({selector!r})"):
                return
        raise AssertionError(f"Tab does not reach {selector}")

    def popup(self):
        """Clicks, and returns the text of the page that opens."""
        return self.browser.send([["popup", [[*self.steps, ["click", []]]]]])

    def download(self):
        """Clicks, and returns the file that the browser saved."""
        return Path(self.browser.send([["download", [[*self.steps, ["click", []]]]]]))


class Browser:
    def __init__(self, process):
        self.process = process

    def send(self, steps):
        print(json.dumps(steps), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        assert "error" not in reply, reply["error"]
        return reply["value"]

    def new_page(self, **options):
        """With storage of its own. It closes the one before."""
        self.send([["open", [options]]])
        return Chain(self, [["page", None]])

    def sign_in(self, server, path="", **options):
        """A new page that has come by a link, as `cellblock console` makes it."""
        page = self.new_page(**options)
        page.goto(f"{server.url}/console{path}#ticket={server.call('POST', '/v1/sessions', {'once': True}).token}")
        page.locator(".who.live").waitFor()
        return page

    @property
    def faults(self):
        """The page's uncaught errors, dialogs, and breaches of its own policy."""
        return self.send([["faults", None]])

    @property
    def requests(self):
        return self.send([["requests", None]])


@contextlib.contextmanager
def start_browser(downloads):
    script = Path(__file__).with_name("driver.js").read_text()
    command = ["node", "--input-type=module", "-e", script, shutil.which("chromium"), downloads]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=harness.client_folder("jupyter"), **pipes) as process:
        yield Browser(process)
