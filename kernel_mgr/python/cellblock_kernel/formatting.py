"""Turns displayed objects into MIME bundles."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any

from ipykernel.displayhook import ZMQShellDisplayHook
from IPython.core.formatters import DisplayFormatter
from IPython.lib.pretty import PrettyPrinter, _repr_pprint

from . import charts, notices, plots
from .environment import TABLE_COLUMNS
from .import_hooks import when_imported

Formatted = tuple[dict[str, Any], dict[str, Any]]

MAX_HISTORY_CHARACTERS = 1000
_SCALAR_TYPES = frozenset(map(id, (bool, int, float, str, bytes)))


def _enumerate_both_ends(printer: Any, items: Any) -> Iterator[tuple[int, Any]]:
    """IPython would end a long collection after its first items, and tell nobody that it is cut."""
    numbered, half = enumerate(items), printer.max_seq_length // 2
    if half and (cut := len(items) - 2 * half) > 1:
        yield from itertools.islice(numbered, half)
        printer.text(",")
        printer.breakable()
        printer.text(f"[... {cut} items cut ...]")
        notices.mark_truncated()
        yield from itertools.islice(numbered, cut, None)
    else:
        yield from numbered


def _show_wide_tables(_definitions: Any) -> None:
    """A row stays one line, so that cutting the middle of a long text costs rows and never columns."""
    options = sys.modules["pandas._config.config"]
    options.set_option("display.max_columns", TABLE_COLUMNS)
    options.set_option("display.expand_frame_repr", False)


class Formatter(DisplayFormatter):
    # The additions that the call asked for, such as "data" and "chart".
    extras: list[str] = []
    # The bundle of the Plotly, Altair or Pillow object that this cell formatted last.
    last_chart: dict[str, Any] | None = None
    # The value of the cell is shown, however much was displayed before it.
    is_for_result = False

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        PrettyPrinter._enumerate = _enumerate_both_ends
        when_imported("pandas.core.config_init", _show_wide_tables)
        for kind in (str, bytes, bytearray):
            self.formatters["text/plain"].for_type(kind, self._print_clipped)

    def _print_clipped(self, value: Any, printer: Any, _is_cycle: bool) -> None:
        printer.text(self.parent.kernel.wire.limits.clip_repr(value))

    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> Formatted:
        # Formatting is most of a display's cost. `plots` has to know how a figure looked, sent or not.
        if not self.is_for_result and not plots.is_figure(obj) and self.parent.kernel.wire.displays.refuses():
            return {}, {}
        if bundle := charts.bundle_of(obj, for_agent=self.parent.options is not None):
            self.last_chart = bundle
        elif not include and not exclude:
            bundle = self._scalar_bundle(obj)
        data, metadata = (bundle, {}) if bundle else super().format(obj, include, exclude)
        if plots.is_figure(obj):
            plots.note_shown(obj, data)
        elif figure := plots.saved_as(obj):
            self.format(figure)  # From here on, it counts as shown.
        if self.extras and data:
            from . import extras

            data = {**extras.enrich(obj, self.extras), **data}
        return data, metadata

    def showing_saved_images(self) -> contextlib.AbstractContextManager[Any]:
        if not self.extras:
            return contextlib.nullcontext()
        from . import extras

        return extras.showing_saved_images(self.extras)

    def _scalar_bundle(self, obj: Any) -> dict[str, Any] | None:
        """Asking a dozen formatters about a number takes a third of a short call."""
        kind = type(obj)
        if id(kind) not in _SCALAR_TYPES:
            return None
        if any(kind in other.type_printers for mime, other in self.formatters.items() if mime != "text/plain"):
            return None
        plain = self.formatters["text/plain"]
        is_usual_number = kind is int and abs(obj) < 2**64 and plain.type_printers.get(int) is _repr_pprint
        text = repr(obj) if is_usual_number else plain(obj)
        return None if text is None else {"text/plain": text}


class ResultHook(ZMQShellDisplayHook):
    """Shows the value of a cell's last expression."""

    def compute_format_data(self, result: Any) -> Formatted:
        if plots.is_figure(result):
            text_only: Formatted = ({"text/plain": repr(result)}, {})
            return plots.format_unless_shown(result, self.shell) or text_only
        if plots.repeats_a_figure(result, self.shell):
            return {"text/plain": repr(result)}, {}
        formatter = self.shell.display_formatter
        shown = formatter.last_chart
        formatter.is_for_result = True
        try:
            formatted = super().compute_format_data(result)
        finally:
            formatter.is_for_result = False
        if shown and formatter.last_chart is not shown and formatter.last_chart == shown:  # As in `fig.show(); fig`.
            return {"text/plain": shown["text/plain"]}, {}
        return formatted

    def quiet(self) -> bool:
        """A final semicolon hides the value. Without one anywhere, there is no need to tokenize the cell."""
        return ";" in self.shell.history_manager.input_hist_parsed[-1] and super().quiet()

    def log_output(self, format_dict: dict[str, Any]) -> None:
        """The broker keeps the full history."""
        text = str(format_dict.get("text/plain", ""))
        self.shell.history_manager.output_hist_reprs[self.prompt_count] = text[:MAX_HISTORY_CHARACTERS]
