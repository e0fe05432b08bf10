"""The numbers behind a matplotlib figure, in the shape of E2B's `chart`."""

from typing import Any

import numpy
from matplotlib.collections import Collection, PathCollection
from matplotlib.container import BarContainer, ErrorbarContainer
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch, Rectangle, Wedge

from .axis import AxisReader
from .boxes import boxes_among
from .plain import Budget, TooLargeError, plain

Chart = dict[str, Any]


def chart_of(figure: Any) -> Chart | None:
    """Return None for a figure with no axes."""
    budget = Budget()
    charts = [_chart_or_unknown(axes, budget) for axes in figure.get_axes() if not hasattr(axes, "_colorbar")]
    if len(charts) <= 1:
        return charts[0] if charts else None
    title = figure._suptitle.get_text() if figure._suptitle else None
    return {"type": "superchart", "title": title or None, "elements": charts}


def _chart_or_unknown(axes: Any, budget: Budget) -> Chart:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
    try:
        chart = _read(axes, budget) if axes.name != "3d" else None
        chart = chart and plain(chart, budget)
    except TooLargeError:
        chart = None
    return {"title": title, **(chart or {"type": "unknown", "elements": []})}


def _read(axes: Any, budget: Budget) -> Chart | None:
    # lines[1] and lines[2] are an error bar's caps and stems.
    decoration = {part for bars in _error_bars(axes) for parts in bars.lines[1:] for part in parts}
    marks = [artist for artist in axes.get_children() if artist not in decoration and _is_mark(axes, artist)]
    budget.require(len(marks))
    if any(isinstance(mark, Wedge) for mark in marks):
        return _pie([mark for mark in marks if isinstance(mark, Wedge)])
    if any(isinstance(container, BarContainer) for container in axes.containers):
        return _bars(axes) if all(_belongs_with_bars(mark) for mark in marks) else None
    if not marks:
        return None
    boxes = _boxes(axes, marks) if all(isinstance(mark, (Line2D, PathPatch)) for mark in marks) else None
    if boxes:
        return boxes
    # Shaded bands go with a line or a scatter, and are not series themselves.
    marks = [mark for mark in marks if isinstance(mark, PathCollection) or not isinstance(mark, Collection)]
    if marks and all(isinstance(mark, Line2D) for mark in marks):
        return _series(axes, "line", [(mark, mark.get_xydata()) for mark in marks], budget)
    marks = [mark for mark in marks if not _is_rule(mark)]
    if marks and all(isinstance(mark, PathCollection) for mark in marks):
        return _series(axes, "scatter", [(mark, mark.get_offsets()) for mark in marks], budget)
    return None


def _is_mark(axes: Any, artist: Any) -> bool:
    """Whether it draws data, unlike the frame, the background, text, and guides such as axhline."""
    if not isinstance(artist, (Line2D, Patch, Collection, AxesImage)) or not artist.get_visible():
        return False
    if artist is axes.patch or artist in axes.spines.values():
        return False
    if isinstance(artist, Line2D):
        return bool(artist.get_transform() == axes.transData)
    return not isinstance(artist, Patch) or bool(artist.get_data_transform() == axes.transData)


def _is_rule(mark: Any) -> bool:
    if not isinstance(mark, Line2D):
        return False
    points = mark.get_xydata()
    return len(points) == 0 or (len(points) == 2 and bool((points[0] == points[1]).any()))


def _belongs_with_bars(mark: Any) -> bool:
    draws_nothing = isinstance(mark, Line2D) and bool(numpy.isnan(mark.get_xydata()).any(axis=1).all())
    return isinstance(mark, Rectangle) or _is_rule(mark) or draws_nothing


def _error_bars(axes: Any) -> list[Any]:
    return [container for container in axes.containers if isinstance(container, ErrorbarContainer)]


def _label(artist: Any, fallback: str) -> str:
    label = artist.get_label()
    return str(label) if label and not str(label).startswith("_") else fallback


def _axis_labels(x: AxisReader, y: AxisReader) -> Chart:
    return {"x_label": x.label, "y_label": y.label, "x_unit": x.unit, "y_unit": y.unit}


def _series(axes: Any, kind: str, series: list[tuple[Any, Any]], budget: Budget) -> Chart:
    budget.require(sum(3 * len(points) for _, points in series))
    x, y = AxisReader(axes.xaxis), AxisReader(axes.yaxis)
    label_holders = {bars.lines[0]: bars for bars in _error_bars(axes)}
    elements = []
    for index, (artist, points) in enumerate(pair for pair in series if len(pair[1]) > 0):
        rows = numpy.ma.filled(numpy.ma.asarray(points, dtype=float), numpy.nan)
        drawn = rows[numpy.isfinite(rows).all(axis=1)].tolist()
        label = _label(label_holders.get(artist, artist), f"Line {index}")
        elements.append({"label": label, "points": [[x.value(at_x), y.value(at_y)] for at_x, at_y in drawn]})
    chart: Chart = {"type": kind, "elements": elements, **_axis_labels(x, y)}
    for name, axis in (("x", x), ("y", y)):
        chart[f"{name}_ticks"] = [axis.value(tick) for tick in axis.ticks]
        chart[f"{name}_tick_labels"] = axis.tick_labels
        chart[f"{name}_scale"] = axis.scale
    return chart


def _category_and_value_axes(axes: Any, horizontal: bool) -> tuple[AxisReader, AxisReader]:
    x, y = AxisReader(axes.xaxis), AxisReader(axes.yaxis)
    return (y, x) if horizontal else (x, y)


def _bars(axes: Any) -> Chart:
    groups = [container for container in axes.containers if isinstance(container, BarContainer)]
    horizontal = groups[0].orientation == "horizontal"
    categories, values = _category_and_value_axes(axes, horizontal)
    elements = []
    for index, group in enumerate(groups):
        for bar in group:
            middle = bar.get_y() + bar.get_height() / 2 if horizontal else bar.get_x() + bar.get_width() / 2
            size = bar.get_width() if horizontal else bar.get_height()
            label = categories.name_at(float(middle))
            elements.append({"label": label, "group": _label(group, f"Group {index}"), "value": float(size)})
    return {"type": "bar", "elements": elements, **_axis_labels(categories, values)}


def _boxes(axes: Any, marks: list[Any]) -> Chart | None:
    boxes = boxes_among(marks)
    if not boxes:
        return None
    categories, values = _category_and_value_axes(axes, boxes[0].horizontal)
    elements = [{"label": categories.name_at(box.position), **box.summary} for box in boxes]
    return {"type": "box_and_whisker", "elements": elements, **_axis_labels(categories, values)}


def _pie(wedges: list[Any]) -> Chart:
    # Some releases compute the angles in single precision, which four decimals hide.
    elements = [
        {"label": _label(wedge, ""), "angle": round(abs(float(wedge.theta2 - wedge.theta1)), 4), "radius": wedge.r}
        for wedge in wedges
    ]
    return {"type": "pie", "elements": elements}
