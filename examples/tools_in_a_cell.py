#!/usr/bin/python3
"""Sums a field over 200 tool results in one cell, and prints how much a model would have read each way.

Usage: examples/tools_in_a_cell.py, with CELLBLOCK_URL and CELLBLOCK_API_KEY set.
"""

from __future__ import annotations

import json
import os
import urllib.request
from typing import Any

SANDBOX = os.environ["CELLBLOCK_URL"] + "/v1/sandboxes/default"
GET_ORDER = {
    "name": "get_order",
    "description": "One order, with its lines.",
    "input_schema": {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]},
}
CELL = """
import asyncio
orders = await asyncio.gather(*(tools.get_order.aio(number=n) for n in range(200)))
print(sum(order["total_cents"] for order in orders))
"""


def get_order(number: int) -> dict[str, Any]:
    lines = [{"sku": f"SKU-{number}-{line}", "quantity": 1 + line, "price_cents": 250} for line in range(4)]
    return {"number": number, "customer": f"customer {number % 17}", "lines": lines, "total_cents": 2500}


def post(route: str, body: dict[str, Any]) -> Any:
    headers = {"Authorization": f"Bearer {os.environ['CELLBLOCK_API_KEY']}", "Accept": "application/x-ndjson"}
    return urllib.request.urlopen(urllib.request.Request(f"{SANDBOX}/{route}", json.dumps(body).encode(), headers))


def main() -> None:
    result_bytes = 0
    for event in map(json.loads, post("run", {"code": CELL, "tools": [GET_ORDER]})):
        if event["type"] == "tool_call":
            order = get_order(**event["arguments"])
            result_bytes += len(json.dumps(order))
            post(f"tool_calls/{event['call_id']}", {"result": order}).close()
    if event["error"]:
        raise SystemExit(event["error"])
    print(f"The sum: {event['stdout'].strip()}")
    print(f"A model that calls the tool itself reads {result_bytes:,} bytes.")
    print(f"A model that writes the cell reads {len(event['stdout']):,} bytes.")


if __name__ == "__main__":
    main()
