"""Plotly, Altair and Bokeh charts as a line of text, their spec and a picture, and Pillow images as one picture.

Progress bars are text, too: tqdm would take any ipykernel to mean that somebody can see widgets.
"""

from __future__ import annotations

import base64
import collections
import functools
import io
import json
import re
import sys
from typing import Any

from IPython.display import display

from . import chart_pictures
from .import_hooks import when_imported

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def install(shell: Any) -> None:
    """Each library's own `show` would open a browser or a viewer, or send a copy of its JavaScript."""
    when_imported("PIL.Image", lambda module: setattr(module.Image, "show", _show))
    when_imported("plotly.io._renderers", lambda module: setattr(module, "show", _show_plotly))
    when_imported("plotly.offline.offline", lambda module: setattr(module, "init_notebook_mode", _do_nothing))
    when_imported("bokeh.io.showing", functools.partial(_adjust_bokeh_show, shell))
    when_imported("bokeh.io.notebook", functools.partial(_adjust_bokeh_notebook, shell))
    when_imported("tqdm", _prefer_text_bars)


def bundle_of(value: Any, for_agent: bool) -> dict[str, Any] | None:
    """A frontend draws a chart from its spec. An agent needs a picture."""
    if _is_a(value, "plotly.basedatatypes", "BaseFigure") and not _is_a(value, "ipywidgets", "Widget"):
        spec = json.loads(value.to_json())
        return _plotly_bundle(spec) | (chart_pictures.of_plotly(value, spec) if for_agent else {})
    if _is_a(value, "altair", "TopLevelMixin"):
        spec = value.to_dict()
        return _altair_bundle(spec) | (chart_pictures.of_altair(value, spec) if for_agent else {})
    if for_agent and _is_a(value, "bokeh.models.layouts", "LayoutDOM"):
        return _bokeh_bundle(value) | chart_pictures.of_bokeh(value)
    if _is_a(value, "PIL.Image", "Image") and value.width and value.height:
        return _pillow_bundle(value)
    return None


def png_base64(image: Any) -> str:
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=3)
    return base64.b64encode(encoded.getvalue()).decode()


def _is_a(value: Any, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and issubclass(type(value), kind)


def _show(value: Any, *_arguments: Any, **_options: Any) -> None:
    display(value)


def _show_plotly(fig: Any, *_arguments: Any, **_options: Any) -> None:
    from plotly.graph_objects import Figure

    display(Figure(fig) if isinstance(fig, dict) else fig)


def _adjust_bokeh_show(shell: Any, showing: Any) -> None:
    usual = showing._show_with_state

    def show(obj: Any, state: Any, *arguments: Any, **options: Any) -> Any:
        if shell.options is None:
            return usual(obj, state, *arguments, **options)
        if state.file:  # The code has called `output_file`.
            showing.save(obj, state=state)
        return display(*obj) if isinstance(obj, (list, tuple)) else display(obj)

    showing._show_with_state = show


def _adjust_bokeh_notebook(shell: Any, notebook: Any) -> None:
    publish = notebook.publish_display_data

    def publish_to_frontends(*arguments: Any, **options: Any) -> None:
        if shell.options is None:
            publish(*arguments, **options)

    notebook.publish_display_data = publish_to_frontends


def _prefer_text_bars(tqdm: Any) -> None:
    sys.modules["tqdm.autonotebook"] = tqdm.autonotebook = tqdm.std


def _do_nothing(*_arguments: Any, **_options: Any) -> None:
    pass


def _summary(library: str, title: Any, contents: str) -> str:
    text = title.get("text") if isinstance(title, dict) else title
    return f"<{library} chart{f' {str(text)[:200]!r}' if text else ''}: {contents}>"


def _plotly_bundle(spec: dict[str, Any]) -> dict[str, Any]:
    kinds = collections.Counter(trace.get("type", "scatter") for trace in spec.get("data", []))
    traces = ", ".join(f"{count} {kind} trace{'s' * (count != 1)}" for kind, count in kinds.items())
    return {
        "application/vnd.plotly.v1+json": spec,
        "text/plain": _summary("Plotly", spec.get("layout", {}).get("title"), traces or "no traces"),
    }


def _altair_bundle(spec: dict[str, Any]) -> dict[str, Any]:
    major = int(next(iter(re.findall(r"/v(\d+)", spec.get("$schema", ""))), 5))
    mark = spec.get("mark", "compound")
    channels = [
        f"{name}={channel['field']}"
        for name, channel in spec.get("encoding", {}).items()
        if isinstance(channel, dict) and "field" in channel
    ]
    contents = ", ".join([mark["type"] if isinstance(mark, dict) else mark, *channels])
    return {
        # The spelling changed with version 6.
        f"application/vnd.vegalite.v{major}{'+' if major < 6 else '.'}json": spec,
        "text/plain": _summary("Altair", spec.get("title"), contents),
    }


def _bokeh_bundle(layout: Any) -> dict[str, Any]:
    glyphs = [
        type(renderer.glyph).__name__ for renderer in getattr(layout, "renderers", ()) if hasattr(renderer, "glyph")
    ]
    title = getattr(getattr(layout, "title", None), "text", None)
    return {"text/plain": _summary("Bokeh", title, ", ".join(dict.fromkeys(glyphs)) or type(layout).__name__)}


def _pillow_bundle(image: Any) -> dict[str, Any]:
    drawable = image if image.mode in _PNG_MODES else image.convert("RGBA" if "A" in image.getbands() else "RGB")
    return {
        "image/png": png_base64(drawable),
        "text/plain": f"<PIL image, {image.width}x{image.height}, mode {image.mode}>",
    }
