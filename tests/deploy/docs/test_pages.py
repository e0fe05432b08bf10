import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BINARY, ROOT, clean_environment, png_size

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
REFERENCE = Path(BINARY).parent / "tests/reference"


def links(page):
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    return {((page.parent / path).resolve() if path else page, anchor) for path, anchor in found}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    broken = [
        f"{page.name}: {target}#{anchor}"
        for page in [*PAGES, ROOT / "deploy/container/README.md"]
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
    assert set(PAGES[1:]) - {target for target, _ in links(PAGES[0])} == set()


def test_every_path_of_the_source_that_a_page_names_exists():
    pattern = r"`((?:base|bench|broker|deploy|jmsg|kernel_mgr|sandbox|scripts|sdk|tests)/[\w/.-]*)[` ]"
    named = {path for page in PAGES for path in re.findall(pattern, page.read_text())}
    assert len(named) > 30 and [path for path in named if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("name", ["routes", "settings", "codes"])
def test_a_generated_page_is_up_to_date(name):
    made = subprocess.check_output([REFERENCE, name], encoding="utf-8")
    assert made == (ROOT / f"docs/reference/{name}.md").read_text(), "run scripts/update-docs"


def test_the_demo_prints_its_table_and_saves_its_plot(tmp_path):
    command = [sys.executable, ROOT / "examples/analyse_sales.py", BINARY, tmp_path / "plot.png"]
    printed = subprocess.run(command, env=clean_environment(), check=True, capture_output=True, text=True).stdout
    assert re.search(r"2025-04 +1485.0 +946.4 +1176.0", printed)
    assert min(png_size((tmp_path / "plot.png").read_bytes())) > 100
