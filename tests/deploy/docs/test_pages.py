import re
import subprocess
import sys

from harness import BINARY, ROOT, clean_environment, png_size

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def links(page):
    return {(page.parent / target).resolve() for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    assert [str(target) for page in PAGES for target in links(page) if not target.exists()] == []
    assert set(PAGES[1:]) <= links(PAGES[0])


def test_the_demo_prints_its_table_and_saves_its_plot(tmp_path):
    command = [sys.executable, ROOT / "examples/analyse_sales.py", BINARY, tmp_path / "plot.png"]
    printed = subprocess.run(command, env=clean_environment(), check=True, capture_output=True, text=True).stdout
    assert re.search(r"2025-04 +1485.0 +946.4 +1176.0", printed)
    assert min(png_size((tmp_path / "plot.png").read_bytes())) > 100
