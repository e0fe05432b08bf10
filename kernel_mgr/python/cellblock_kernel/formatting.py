"""Turns displayed objects into MIME bundles."""

from __future__ import annotations

from typing import Any

from ipykernel.displayhook import ZMQShellDisplayHook
from IPython.core.formatters import DisplayFormatter

from . import charts, notices, plots

Formatted = tuple[dict[str, Any], dict[str, Any]]

MAX_HISTORY_CHARACTERS = 1000


class Formatter(DisplayFormatter):
    # The additions that the call asked for, such as "data" and "chart".
    extras: list[str] = []

    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> Formatted:
        bundle = charts.bundle_of(obj)
        data, metadata = (bundle, {}) if bundle else super().format(obj, include, exclude)
        if plots.is_figure(obj):
            plots.note_shown(obj, data)
        if self.extras and data:
            data.update(self._extra_formats(obj))
        return data, metadata

    def _extra_formats(self, obj: Any) -> dict[str, Any]:
        try:
            from . import extras

            return extras.enrich(obj, self.extras)
        except Exception as error:
            notices.add(f"The data of a {type(obj).__name__} could not be extracted: {str(error)[:200]}")
            return {}


class ResultHook(ZMQShellDisplayHook):
    """Shows the value of a cell's last expression."""

    def compute_format_data(self, result: Any) -> Formatted:
        if plots.is_figure(result):
            return plots.format_unless_shown(result, self.shell) or ({"text/plain": repr(result)}, {})
        return super().compute_format_data(result)

    def quiet(self) -> bool:
        """A final semicolon hides the value. Without one anywhere, there is no need to tokenize the cell."""
        return ";" in self.shell.history_manager.input_hist_parsed[-1] and super().quiet()

    def log_output(self, format_dict: dict[str, Any]) -> None:
        """The broker keeps the full history."""
        text = str(format_dict.get("text/plain", ""))
        self.shell.history_manager.output_hist_reprs[self.prompt_count] = text[:MAX_HISTORY_CHARACTERS]
