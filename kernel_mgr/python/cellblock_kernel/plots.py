"""Each matplotlib figure is shown exactly once, whichever backend the code picks."""

from __future__ import annotations

import base64
import functools
import io
import os
import sys
import time
import weakref
from typing import Any

from IPython.display import Image as Picture
from IPython.display import publish_display_data

from . import charts, fonts, interrupts, ticks
from .import_hooks import when_imported

MARGIN_INCHES = 0.1

# Any other backend needs a screen, or would show figures a second time.
_USABLE_BACKENDS = frozenset({"agg", "cairo", "pdf", "pgf", "ps", "svg", "widget", "ipympl"})

# For each figure shown during this cell, a hash of how it looked.
_shown: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
# The figures that are unchanged since this cell showed or saved them, each with the paths and bytes it was saved as.
_unchanged: weakref.WeakKeyDictionary[Any, list[str | bytes]] = weakref.WeakKeyDictionary()
# The figure that was closed last after being shown, with its hash. A script would still have it open.
_last_closed: list[tuple[Any, int]] = []


def install(shell: Any) -> None:
    os.environ.setdefault("MPLBACKEND", "agg")
    fonts.install()
    when_imported("matplotlib.figure", functools.partial(_adjust_figures, shell))
    when_imported("matplotlib.pyplot", functools.partial(_adjust_pyplot, shell))


def forget_figures() -> None:
    _last_closed.clear()


def is_figure(value: Any) -> bool:
    figure = getattr(sys.modules.get("matplotlib.figure"), "Figure", None)
    return figure is not None and issubclass(type(value), figure)


def note_shown(figure: Any, bundle: dict[str, Any]) -> None:
    _shown[figure] = hash(tuple(value for mime, value in bundle.items() if mime.startswith("image/")))
    _watch(figure, [])


def _watch(figure: Any, copies: list[str | bytes]) -> None:
    """`figure.stale` would not do, since drawing resets it."""
    figure.stale_callback = lambda changed, _: _unchanged.pop(changed, None)
    _unchanged[figure] = copies


def saved_as(picture: Any) -> Any:
    """The figure of which `picture` is an up-to-date saved copy, if any."""
    if not _unchanged or not isinstance(picture, (Picture, sys.modules["PIL.Image"].Image)):
        return None
    path = getattr(picture, "filename", None)
    copy = os.path.abspath(path) if path else getattr(picture, "data", None)
    return next((figure for figure, copies in _unchanged.items() if copy in copies), None)


def format_unless_shown(figure: Any, shell: Any) -> Any:
    """The figure's bundle and metadata, or None if this cell has already shown it looking the same."""
    before, copies = _shown.get(figure), _unchanged.get(figure)
    if before is not None and copies == []:
        return None
    formatted = shell.display_formatter.format(figure)
    _unchanged[figure] = copies or []
    return None if _shown[figure] == before else formatted


def repeats_a_figure(picture: Any, shell: Any) -> bool:
    figure = saved_as(picture)
    return figure is not None and figure in _shown and format_unless_shown(figure, shell) is None


def _show(figure: Any, shell: Any) -> None:
    formatted = format_unless_shown(figure, shell)
    if formatted and len(formatted[0]) > 1:  # An empty figure has only its text.
        publish_display_data(data=formatted[0], metadata=formatted[1])


def _show_open_figures(shell: Any) -> None:
    pyplot = sys.modules["matplotlib.pyplot"]
    registry = pyplot._pylab_helpers.Gcf
    try:
        for manager in sorted(registry.get_all_fig_managers(), key=lambda manager: manager.num):
            _show(figure := manager.canvas.figure, shell)
            if not _is_blank(figure):
                _last_closed[:] = [(figure, _shown[figure])]
    finally:
        registry.destroy_all()


def _is_blank(figure: Any) -> bool:
    return len(figure.get_children()) == 1  # Its background.


def end_cell(shell: Any) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    try:
        if pyplot and pyplot._pylab_helpers.Gcf.figs and not _is_widget_backend(pyplot.get_backend()):
            with interrupts.Resumed():
                _show_open_figures(shell)
    finally:
        _shown.clear()
        _unchanged.clear()


def _is_widget_backend(name: str) -> bool:
    return name == "widget" or "ipympl" in name


def _adjust_figures(shell: Any, module: Any) -> None:
    from IPython.core.pylabtools import select_figure_formats
    from matplotlib_inline.config import InlineBackend

    @functools.wraps(module.Figure.show)
    def show(self: Any, warn: bool = True) -> None:
        _show(self, shell)

    save = module.Figure.savefig

    @functools.wraps(save)
    def savefig(self: Any, fname: Any, *arguments: Any, **options: Any) -> None:
        copies = _unchanged.get(self, [])
        save(self, fname, *arguments, **options)
        if isinstance(fname, (str, os.PathLike)):
            _watch(self, [*copies, os.path.abspath(fname)])
        elif isinstance(fname, io.BytesIO):
            _watch(self, [*copies, fname.getvalue()])

    module.Figure.show, module.Figure.savefig = show, savefig
    # With these settings in place, `%config InlineBackend.figure_formats` works as in a notebook.
    settings = InlineBackend.instance(parent=shell)
    settings.shell = shell
    shell.configurables.append(settings)
    select_figure_formats(shell, settings.figure_formats, **settings.print_figure_kwargs)
    png = shell.display_formatter.formatters["image/png"]
    if module.Figure in png.type_printers:
        png.for_type(module.Figure, functools.partial(_draw_with_agg, png.type_printers[module.Figure]))


def _draw_with_agg(draw_twice: Any, figure: Any) -> str | None:
    """Another canvas may need LaTeX or lack the CJK font. A closed figure has none, and would pass for changed."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    own = figure.canvas
    if isinstance(own, FigureCanvasAgg):
        return _draw_once(draw_twice, figure)
    FigureCanvasAgg(figure)
    try:
        return _draw_once(draw_twice, figure)
    finally:
        figure.set_canvas(own)


def _draw_once(draw_twice: Any, figure: Any) -> str | None:
    """matplotlib draws a figure once to measure it and again to crop it. Cropping the pixels does the same."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    canvas = figure.canvas
    if not figure.axes and not _is_blank(figure):  # IPython would take a figure of text or pixels for empty.
        figure.savefig(encoded := io.BytesIO(), format="png", bbox_inches="tight")
        return base64.b64encode(encoded.getvalue()).decode()
    if type(canvas) is not FigureCanvasAgg or not figure.axes or figure.get_facecolor()[3] < 1:
        return draw_twice(figure)
    with ticks.remembered(figure):
        canvas.draw()
        left, bottom, right, top = figure.get_tightbbox(canvas.get_renderer()).extents * figure.dpi
    height, width, _ = canvas.buffer_rgba().shape
    if not (0 <= left < right <= width and 0 <= bottom < top <= height):  # Such as a legend beside the axes.
        return draw_twice(figure)
    margin = MARGIN_INCHES * figure.dpi
    box = (left - margin, height - top - margin, right + margin, height - bottom + margin)
    picture = Image.frombuffer("RGBA", (width, height), canvas.buffer_rgba())
    cropped = picture.crop([min(max(round(edge), 0), most) for edge, most in zip(box, (width, height) * 2)])
    return charts.png_base64(cropped.convert("RGB"))


def _adjust_pyplot(shell: Any, pyplot: Any) -> None:
    switch_to, show_with_backend, save_current = pyplot.switch_backend, pyplot.show, pyplot.savefig

    @functools.wraps(switch_to)
    def switch_backend(newbackend: Any) -> None:
        name = newbackend.lower() if isinstance(newbackend, str) else ""
        switch_to(newbackend if name in _USABLE_BACKENDS or _is_widget_backend(name) else "agg")

    @functools.wraps(show_with_backend)
    def show(*arguments: Any, **options: Any) -> None:
        if _is_widget_backend(pyplot.get_backend()):
            show_with_backend(*arguments, **options)
        elif pyplot.get_fignums():
            _show_open_figures(shell)
        elif _last_closed:  # It comes again if the code has changed it since.
            [(figure, look)] = _last_closed
            _shown.setdefault(figure, look)
            _show(figure, shell)
            _last_closed[:] = [(figure, _shown[figure])]

    @functools.wraps(save_current)
    def savefig(*arguments: Any, **options: Any) -> Any:
        """After `show`, this would save a blank page. It would also draw again, which passes for a change."""
        if _last_closed and (not pyplot.get_fignums() or _is_blank(pyplot.gcf())):
            return _last_closed[0][0].savefig(*arguments, **options)
        return pyplot.gcf().savefig(*arguments, **options)

    @functools.wraps(pyplot.pause)
    def pause(interval: float) -> None:
        """It would show and close a figure that the code is still drawing."""
        time.sleep(max(interval, 0))

    pyplot.switch_backend, pyplot.show, pyplot.savefig, pyplot.pause = switch_backend, show, savefig, pause
