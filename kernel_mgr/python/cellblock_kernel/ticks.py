"""matplotlib works out and measures an axis's ticks about seven times for one picture."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

_METHODS = ("_update_ticks", "_get_ticklabel_bboxes")


@contextlib.contextmanager
def remembered(figure: Any) -> Iterator[None]:
    """While the figure is drawn and measured, each is done again only if the axes have moved or been rescaled."""
    patched = [(axis, name) for axis in _predictable(figure) for name in _METHODS if name not in vars(axis)]
    try:
        for axis, name in patched:
            setattr(axis, name, _remembering(getattr(axis, name), axis.axes))
        yield
    finally:
        for axis, name in patched:
            vars(axis).pop(name, None)


def _predictable(figure: Any) -> list[Any]:
    """The axes whose ticks follow from their size and limits alone."""
    from matplotlib import ticker
    from matplotlib.axis import XAxis, YAxis

    if figure.canvas.callbacks.callbacks.get("draw_event") or not all(hasattr(XAxis, name) for name in _METHODS):
        return []
    plain = {XAxis, YAxis, ticker.AutoLocator, ticker.ScalarFormatter, ticker.NullLocator, ticker.NullFormatter}
    every = [axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)]
    # A formatter holds the offset of the axis that used it last.
    uses = Counter(id(axis.major.formatter) for axis in every)
    return [
        axis
        for axis in every
        if axis.axes.name == "rectilinear" and not axis.axes.get_axes_locator() and uses[id(axis.major.formatter)] == 1
        if plain.issuperset(
            map(type, (axis, axis.major.locator, axis.major.formatter, axis.minor.locator, axis.minor.formatter))
        )
    ]


def _remembering(method: Callable[..., Any], axes: Any) -> Callable[..., Any]:
    last: list[Any] = [None, None]

    def call(*arguments: Any, **options: Any) -> Any:
        given = [*arguments, *options.values()]
        ticks = [id(tick) for value in given if isinstance(value, list) for tick in value]
        state = (axes.bbox.bounds, axes.viewLim.bounds, ticks)
        if state != last[0]:
            last[:] = state, method(*arguments, **options)
        result = last[1]
        return list(result) if isinstance(result, list) else tuple(map(list, result))

    return call
