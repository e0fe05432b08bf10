"""Structured forms of a result, made only for a call that asks for them.

`data` is a DataFrame's columns, `chart` is the numbers behind a matplotlib figure, and `json` is a list or dict.
"""

import sys
from collections.abc import Collection
from typing import Any

from . import saved_images
from .plain import Budget, plain
from .saved_images import showing_saved_images
from .tables import columns_of

__all__ = ["enrich", "showing_saved_images"]


def enrich(obj: object, wanted: Collection[str]) -> dict[str, Any]:
    """Return the extra MIME entries for `obj`. A form that cannot be made, or is too large, is left out."""
    try:
        return _entries(obj, wanted)
    except Exception:  # The user's objects can raise anything, and their result must still arrive.
        return {}


def _entries(obj: object, wanted: Collection[str]) -> dict[str, Any]:
    if "json" in wanted and isinstance(obj, (list, dict)):
        return {"application/json": plain(obj, Budget())}
    if "data" in wanted and _is_instance(obj, "pandas", "DataFrame"):
        return {"e2b/data": columns_of(obj)}
    if _is_instance(obj, "matplotlib.figure", "Figure"):
        saved_images.note_figure_shown()
        if "chart" in wanted:
            from .charts import chart_of

            chart = chart_of(obj)
            return {"e2b/chart": chart} if chart else {}
    return {}


def _is_instance(obj: object, module: str, name: str) -> bool:
    """Check a type without importing its library."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(obj, kind)
