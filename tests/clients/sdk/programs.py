"""Runs programs that use a library, as their users would."""

import re
import subprocess

from harness import ROOT, clean_environment

TYPESCRIPT = "tests/clients/sdk/typescript"


def address_of(server):
    return {"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}


def output_of(command, cwd=None, **variables):
    done = subprocess.run(command, cwd=cwd, env=clean_environment(**variables), capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
    return done.stdout


def documented(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / "docs/guides/sdk.md").read_text(), re.M | re.S))


def assert_prints_what_the_manual_shows(printed, language):
    shown = re.findall(r"(?:#|//)> (.*)", documented(language))
    assert shown and list(filter(None, printed.splitlines())) == shown
