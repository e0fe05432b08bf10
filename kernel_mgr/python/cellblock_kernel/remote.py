"""Functions that the broker calls through `user_expressions`. They work in the stock kernel too."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from typing import Any


class Reply:
    def __init__(self, value: dict[str, Any]) -> None:
        self._value = value

    def _repr_json_(self) -> dict[str, Any]:
        return self._value

    def __repr__(self) -> str:
        return "<reply>"


def call(request: str) -> Reply:
    """`request` is base64 of the JSON {function, args}, so that no text in it is ever read as code."""
    try:
        parsed = json.loads(base64.b64decode(request))
        return Reply(_FUNCTIONS[parsed["function"]](**(parsed.get("args") or {})))
    except Exception as error:
        return Reply({"error": f"{type(error).__name__}: {error}"})


def _variables() -> dict[str, Any]:
    from IPython import get_ipython

    from . import variables

    shell = get_ipython()
    return variables.describe_all(shell.user_ns, shell.user_ns_hidden)


def _set_env(env: dict[str, str] | None = None, cwd: str | None = None) -> dict[str, Any]:
    from . import settling

    try:
        settling.resettle(env or {}, cwd)
    except settling.NeedsColdStart as cause:
        return {"needs_cold_start": True, "cause": str(cause)}
    return {}


def _fit_images(images: list[dict[str, str]], max_side: int, max_total_bytes: int) -> dict[str, Any]:
    from . import pictures

    return {"images": pictures.fit_all(images, max_side, max_total_bytes)}


def _prefetch() -> dict[str, Any]:
    from . import heap

    heap.prefetch()
    return {}


_FUNCTIONS: dict[str, Callable[..., dict[str, Any]]] = {
    "variables": _variables,
    "set_env": _set_env,
    "fit_images": _fit_images,
    "prefetch": _prefetch,
}
