"""A chart that needs a browser, for an agent: a PNG where the environment can draw one, and otherwise an HTML file."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import json
import os
import re
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from . import notices
from .encoding import to_json, to_utf8

MAX_CHARTS = 12
DRAWING_S = 20

# The module that draws each library's charts, and the packages to ask for.
_RENDERERS = {
    "Plotly": ("kaleido", "kaleido"),
    "Altair": ("vl_convert", "vl-convert-python"),
    "Bokeh": ("selenium", "selenium, firefox and geckodriver"),
}
# These fetch their outlines or tiles.
_MAP_TRACE = re.compile(r"geo|choropleth|(scatter|density)map")

# Makes a chart's page, and tells whether that opens offline.
Page = Callable[[], tuple[str, bool]]

_renderer: subprocess.Popen[bytes] | None = None
_done_in_cell: dict[str, dict[str, str]] = {}


class _NotDrawn(Exception):
    pass


def of_plotly(figure: Any, spec: dict[str, Any]) -> dict[str, str]:
    def page() -> tuple[str, bool]:
        has_map = any(_MAP_TRACE.search(trace.get("type", "")) for trace in spec.get("data", []))
        return figure.to_html(include_plotlyjs=True), not has_map

    return _picture("Plotly", spec, page)


def of_altair(chart: Any, spec: dict[str, Any]) -> dict[str, str]:
    def page() -> tuple[str, bool]:
        return (chart.to_html(inline=True), not is_linked) if _has("vl_convert") else (chart.to_html(), False)

    if is_linked := _links_to_data(spec):
        notices.add(
            "chart_not_drawn",
            "The Altair chart names its data by a file or URL, and is drawn empty where that cannot be fetched. "
            "Give it a DataFrame instead.",
        )
    return _picture("Altair", spec, page)


def _links_to_data(part: Any) -> bool:
    if isinstance(part, list):
        return any(map(_links_to_data, part))
    if not isinstance(part, dict):
        return False
    inner = (value for key, value in part.items() if key not in ("datasets", "data"))
    return (isinstance(part.get("data"), dict) and "url" in part["data"]) or any(map(_links_to_data, inner))


def of_bokeh(layout: Any) -> dict[str, str]:
    from bokeh.embed import file_html, json_item
    from bokeh.resources import INLINE

    return _picture("Bokeh", json_item(layout), lambda: (file_html(layout, INLINE), True))


def end_cell() -> None:
    _done_in_cell.clear()
    _stop_renderer()


def _has(module: str) -> bool:
    return module in sys.modules or importlib.util.find_spec(module) is not None


def _picture(library: str, spec: Any, page: Page) -> dict[str, str]:
    """What to add to the chart's bundle."""
    request = to_json([library, spec])
    key = hashlib.sha256(request).hexdigest()[:8]
    if key not in _done_in_cell:
        if len(_done_in_cell) == MAX_CHARTS:
            notices.add("chart_not_drawn", f"Only a cell's first {MAX_CHARTS} charts are drawn or saved.")
            return {}
        try:
            _done_in_cell[key] = {"image/png": _draw(library, request)}
        except _NotDrawn as cause:
            _done_in_cell[key] = {}
            outcome = _save(f"chart-{key}.html", page)
            notices.add("chart_not_drawn", f"The {library} chart could not be drawn as a picture: {cause}. {outcome}")
    return _done_in_cell[key]


def _save(name: str, page: Page) -> str:
    try:
        html, is_whole = page()
        with open(name, "wb") as file:
            file.write(to_utf8(html))
    except Exception as error:
        return f"Saving it as HTML failed too: {error}."
    opens = "opens offline" if is_whole else "needs the internet to open"
    return f"It is saved as {os.path.abspath(name)}, which {opens}. To see a chart yourself, use matplotlib."


def _draw(library: str, request: bytes) -> str:
    module, package = _RENDERERS[library]
    if not _has(module):
        raise _NotDrawn(f"that needs {package}, which this environment lacks")
    try:
        answer = json.loads(_ask(request))
    except BaseException as error:
        _stop_renderer()
        if isinstance(error, (OSError, ValueError)):
            raise _NotDrawn("its renderer could not run, perhaps for lack of memory or processes") from None
        raise
    if "error" in answer:
        raise _NotDrawn(answer["error"].rstrip("."))
    return answer["png"]


def _ask(request: bytes) -> bytes:
    global _renderer
    if _renderer is None:
        program = [sys.executable, os.path.join(os.path.dirname(__file__), "chart_renderer.py")]
        pipe = subprocess.PIPE
        _renderer = subprocess.Popen(
            program, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
        )
    assert _renderer.stdin and _renderer.stdout
    _renderer.stdin.write(request + b"\n")
    _renderer.stdin.flush()
    waiting = select.poll()
    waiting.register(_renderer.stdout, select.POLLIN)
    if not waiting.poll(DRAWING_S * 1000):
        raise _NotDrawn(f"it took more than {DRAWING_S} s")
    return _renderer.stdout.readline()


def _stop_renderer() -> None:
    global _renderer
    process, _renderer = _renderer, None
    if process is not None:
        with contextlib.suppress(OSError), process:
            os.killpg(process.pid, signal.SIGKILL)
