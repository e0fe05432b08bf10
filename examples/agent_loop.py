"""A whole agent: the model writes cells, and reads what they gave, until it can answer.

Usage: python3 agent_loop.py, with the cellblock library installed. Put a real model in the place of `scripted_model`.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from cellblock import Run, Sandbox, Tool

Message = dict[str, str]
MAX_TURNS = 10


def get_orders(region: str) -> list[dict[str, Any]]:
    """This month's orders from a region, each with its `total_cents`."""
    return [{"number": number, "region": region, "total_cents": 100 * number} for number in range(1, 201)]


def scripted_model(messages: list[Message]) -> Message:
    """It makes a mistake, reads the error, and goes on with the variables that it already has."""
    last = messages[-1]
    if last["role"] == "user":
        return {"role": "assistant", "code": "orders = tools.get_orders(region='EU')\nsum(o['total'] for o in orders)"}
    if "KeyError" in last["content"]:
        return {"role": "assistant", "code": "sum(o['total_cents'] for o in orders) / 100"}
    return {"role": "assistant", "content": f"The orders from the EU come to {last['content']}."}


def observation(run: Run) -> str:
    parts = [run.stdout, run.stderr, run.text, run.error and (run.error.traceback or run.error.value), *run.notices]
    return "\n".join(part for part in parts if part)


def answer(question: str, model: Callable[[list[Message]], Message], tools: list[Tool]) -> str:
    offer = (
        f"Answer with Python code, which can call these as tools.NAME(...): {json.dumps([t.to_dict() for t in tools])}"
    )
    messages = [{"role": "system", "content": offer}, {"role": "user", "content": question}]
    with Sandbox() as sandbox:
        for _ in range(MAX_TURNS):
            reply = model(messages)
            if "code" not in reply:
                return reply["content"]
            messages += [reply, {"role": "tool", "content": observation(sandbox.run(reply["code"], tools=tools))}]
    raise RuntimeError(f"the model gave no answer in {MAX_TURNS} turns")


if __name__ == "__main__":
    print(answer("What do the orders from the EU come to?", scripted_model, [Tool(get_orders)]))
