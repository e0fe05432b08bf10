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
    from matplotlib.axis import XAxis, YAxis

    # A callback of the code's might change anything, and a locator moves its axes late.
    is_plain = not figure.canvas.callbacks.callbacks.get("draw_event")
    axes = [each for each in figure.axes if is_plain and each.name == "rectilinear" and not each.get_axes_locator()]
    # A formatter holds the offset of the axis that used it last.
    uses = Counter(id(axis.major.formatter) for each in figure.axes for axis in (each.xaxis, each.yaxis))
    patched = [
        (axis, name)
        for each in axes
        for axis in (each.xaxis, each.yaxis)
        for name in _METHODS
        if type(axis) in (XAxis, YAxis) and uses[id(axis.major.formatter)] == 1
        if hasattr(axis, name) and name not in vars(axis)
    ]
    try:
        for axis, name in patched:
            setattr(axis, name, _remembering(getattr(axis, name), axis.axes))
        yield
    finally:
        for axis, name in patched:
            vars(axis).pop(name, None)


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
