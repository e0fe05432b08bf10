"""Stands in for an agent's call that fails. debugging.ipynb finds the cause."""

orders = [
    {"id": 1, "amount": "40.00"},
    {"id": 2, "amount": "1,250.00"},
    {"id": 3, "amount": "47.50"},
]


def revenue(rows: list[dict]) -> float:
    total = 0.0
    for row in rows:
        total += float(row["amount"])
    return total


revenue(orders)
