"""A DataFrame as {column: [values]}."""

from typing import Any

from .plain import Budget, key_text, plain


def columns_of(frame: Any) -> dict[str, list[Any]]:
    budget = Budget()
    budget.require(frame.size)
    columns: dict[str, list[Any]] = {}
    repeats: dict[str, int] = {}
    for label, column in frame.items():
        name = given = key_text(label, budget)
        # Repeated names are numbered as read_csv numbers them, so that no column is lost.
        while name in columns:
            repeats[given] = repeats.get(given, 0) + 1
            name = f"{given}.{repeats[given]}"
        columns[name] = [plain(value, budget) for value in column.tolist()]
    return columns
