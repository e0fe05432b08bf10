"""What one matplotlib axis says about its values: label, unit, scale, ticks."""

import functools
import math
import re
from typing import Any

from matplotlib import category, dates, ticker

_UNIT = re.compile(r"\s\(([^()]*)\)|\[([^\[\]]*)\]")


class AxisReader:
    def __init__(self, axis: Any) -> None:
        self._axis = axis
        self.label: str | None = axis.get_label_text() or None
        locations = axis.get_majorticklocs()
        self.ticks = [float(location) for location in locations]
        self.tick_labels = [str(label) for label in axis.get_major_formatter().format_ticks(locations)]
        self._converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
        # pandas plots a regular time series as numbered periods, and notes their frequency on the axes.
        self._period = getattr(axis.axes, "freq", None) if axis is axis.axes.xaxis else None
        self.is_time = self._period is not None or "Date" in type(self._converter).__name__

    @property
    def unit(self) -> str | None:
        match = _UNIT.search(self.label or "")
        return (match.group(1) or match.group(2) or None) if match else None

    @property
    def scale(self) -> str:
        if self.is_time:
            return "datetime"
        if isinstance(self._converter, category.StrCategoryConverter) or self._has_named_positions():
            return "categorical"
        return str(self._axis.get_scale())

    def _has_named_positions(self) -> bool:
        if self.ticks != list(range(len(self.ticks))):
            return False
        return any(label and _as_number(label) != tick for tick, label in zip(self.ticks, self.tick_labels))

    def value(self, position: float) -> float | str | None:
        """A position on the axis as a number, or as ISO text on a time axis."""
        if not math.isfinite(position):
            return None
        if self._period is not None:
            import pandas

            return str(pandas.Period(ordinal=int(position), freq=self._period).start_time.isoformat())
        if self.is_time:
            return str(dates.num2date(position).isoformat()).replace("+00:00", "Z")
        return position

    def name_at(self, position: float) -> str:
        """The label of the tick that a bar or box at `position` belongs to; else the position itself."""
        if self.is_time:
            return str(self.value(position))
        if self._ticks_are_names:
            distance, label = min((abs(tick - position), label) for tick, label in zip(self.ticks, self.tick_labels))
            if label and distance <= 0.5:
                return label
        return f"{position:.12g}"

    @functools.cached_property
    def _ticks_are_names(self) -> bool:
        named = not isinstance(self._axis.get_major_formatter(), (ticker.ScalarFormatter, ticker.LogFormatter))
        return named and bool(self.ticks)


def _as_number(label: str) -> float | None:
    try:
        return float(label.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
