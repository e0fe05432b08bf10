"""Requests and replies as the broker's REST door spells them. Nothing here waits."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from ._errors import AccessError, ApiError, BusyError, CellblockError, NotFoundError, OutcomeLostError, UnreachableError
from ._hints import to_json
from ._routes import ROUTES

JSON = "application/json"
LINES = "application/x-ndjson"
BYTES = "application/octet-stream"

Body = str | bytes | Path

ERRORS_BY_STATUS: dict[int | None, type[ApiError]] = {
    401: AccessError,
    403: AccessError,
    404: NotFoundError,
    410: NotFoundError,
    429: BusyError,
    503: BusyError,
}
LOST_CODES = ("outcome_lost", "reply_expired")
OUTAGE_CODES = ("draining", "node_lost", "node_unavailable")
GATEWAY_STATUSES = (502, 503, 504)
# A second one does no harm. A key would cost an answer a write, and tie a new sandbox to one node of a cluster.
NEED_NO_KEY = ("answer_tool_call", "create_sandbox")


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes | Path | None
    idempotency_key: str | None
    can_repeat: bool


def _as_text(value: Any) -> str:
    return str(value) if isinstance(value, (str, Path)) else json.dumps(value)


def _segment(name: str, value: Any) -> str:
    text = "" if value is None else _as_text(value)
    if not text and name != "path":
        raise TypeError(f"{name} is missing")
    # A URL drops a segment of dots, which would send the call to another route.
    return quote(text + "/" if text in (".", "..") else text, safe="")


def encode(name: str, arguments: Mapping[str, Any], accept: str, body: Body | None, key: str | None) -> Request:
    if name not in ROUTES:
        raise ValueError(f"there is no operation {name}")
    method, route, sends, _ = ROUTES[name]
    rest = {field: value for field, value in arguments.items() if value is not None}
    target = re.sub(r"\{(\w+)\}", lambda found: _segment(found[1], rest.pop(found[1], None)), route)
    headers = {"Accept": accept} | ({"Prefer": "lossless"} if accept == LINES else {})
    if sends == "json":
        body = json.dumps(rest, default=to_json, allow_nan=False, separators=(",", ":"))
    elif rest:
        target += "?" + urlencode({field: _as_text(value) for field, value in rest.items()}, quote_via=quote)
    if body is not None:
        headers["Content-Type"] = JSON if sends == "json" else BYTES
    if method != "POST" or sends != "json":
        key = None
    elif key or name not in NEED_NO_KEY:
        key = headers["Idempotency-Key"] = key or secrets.token_hex(16)
    # A stream that is read again would miss what came between, unless a key joins it to the same call.
    can_repeat = bool(key) or name in NEED_NO_KEY or (method != "POST" and accept != LINES)
    return Request(method, target, headers, body.encode() if isinstance(body, str) else body, key, can_repeat)


def has_type(response: httpx.Response, media_type: str) -> bool:
    return str(response.headers.get("Content-Type")).startswith(media_type)


def error_for(failure: Mapping[str, str], status: int | None = None, retry_after: str = "") -> ApiError:
    kind = OutcomeLostError if failure["code"] in LOST_CODES else ERRORS_BY_STATUS.get(status, ApiError)
    return kind(failure["message"], failure["code"], status, int(retry_after) if retry_after.isdigit() else None)


def refusal_of(response: httpx.Response) -> CellblockError:
    """The response must have been read."""
    match response.json() if has_type(response, JSON) else None:
        case {"error": {"code": _, "message": _} as failure}:
            return error_for(failure, response.status_code, response.headers.get("Retry-After", ""))
    message = f"{response.url} answered {response.status_code}, and not as cellblock does: {response.text[:200]}"
    if response.status_code in GATEWAY_STATUSES:
        return UnreachableError(message)
    return ApiError(message, "unexpected_reply", response.status_code)


def is_outage(error: CellblockError) -> bool:
    return isinstance(error, UnreachableError) or (isinstance(error, ApiError) and error.code in OUTAGE_CODES)


class Lines:
    """Splits a stream at line feeds alone. httpx would also split at separators that JSON allows in a string."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, data: bytes) -> list[dict[str, Any]]:
        finished, line_feed, rest = data.rpartition(b"\n")
        lines = []
        if line_feed:
            lines = (self._unfinished + finished).split(b"\n")
            self._unfinished.clear()
        self._unfinished += rest
        return [json.loads(line) for line in lines if line]
