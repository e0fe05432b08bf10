from __future__ import annotations

import contextlib
import copy
import io
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import IO, Any

import httpx

from .. import _wire as wire
from .._errors import ApiError, CellblockError, UnreachableError
from .._model import decode
from .._private_broker import private_broker
from .._routes import ROUTES
from . import concurrency
from .operations import AsyncOperations

CONNECT_TIMEOUT_S = 10
# The broker enforces deadlines. A read that outlasts this is only taken up again on a new connection.
TIMEOUT = httpx.Timeout(330, connect=CONNECT_TIMEOUT_S)
CANCEL_TIMEOUT_S = 5
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 1.0
PIECE_BYTES = 1 << 20

Listener = Callable[[dict[str, Any]], Any]


async def _pieces_of(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(PIECE_BYTES):
            yield piece


class AsyncClient(AsyncOperations):
    """One broker and one key, with a method for each operation: `client.list_sandboxes(limit=5)`.

    `url` and `api_key` default to CELLBLOCK_URL and CELLBLOCK_API_KEY. With no URL at all, the process gets a broker
    of its own. A call keeps trying for `reconnect_s` when the broker has gone away.
    """

    def __init__(self, url: str | None = None, api_key: str | None = None, *, reconnect_s: float = 60) -> None:
        url = url or os.environ.get("CELLBLOCK_URL")
        self.is_private = not url
        if not url:
            if api_key:
                raise CellblockError("an api_key needs a url, or CELLBLOCK_URL")
            url, api_key = private_broker()
        api_key = (api_key or os.environ.get("CELLBLOCK_API_KEY", "")).strip()
        if not re.match(r"https?://[^/]", url, re.IGNORECASE):
            raise CellblockError(f"the URL must begin with http:// or https://: {url}")
        if not (api_key.isascii() and api_key.isprintable()):
            raise CellblockError("the API key has a character that is not printable ASCII")
        self.url = url.strip().rstrip("/")
        self._authorization = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._reconnect_s = reconnect_s
        self._pool: httpx.AsyncClient | None = None
        # A broker that has never answered is more likely a wrong address than a restart, so nothing waits for it.
        self._has_answered = False

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Closes its connections. Another call would open new ones."""
        pool, self._pool = self._pool, None
        if pool:
            await pool.aclose()

    def copy(self) -> AsyncClient:
        """The same broker and key, with connections of its own."""
        other = copy.copy(self)
        other._pool = None
        return other

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any],
        *,
        body: wire.Body | None = None,
        on_event: Listener | None = None,
        idempotency_key: str | None = None,
    ) -> Any:
        """Calls an operation by name. `on_event` asks for a stream, and gets each of its lines but the last."""

        async def read(response: httpx.Response) -> Any:
            if on_event and wire.has_type(response, wire.LINES):
                return await self._read_stream(response, on_event)
            await response.aread()
            if response.status_code == 204:
                return None
            return response.json() if wire.has_type(response, wire.JSON) else response.text

        request = wire.encode(name, arguments, wire.LINES if on_event else wire.JSON, body, idempotency_key)
        try:
            return decode(ROUTES[name][3], await self._persist(request, read))
        except BaseException as error:
            if request.idempotency_key and not isinstance(error, CellblockError):
                await self._cancel(request.idempotency_key, arguments.get("sandbox_id"))
            if not isinstance(error, _ListenerFailed):
                raise
            failure = error.args[0]
        raise failure

    async def download(self, name: str, arguments: Mapping[str, Any], target: IO[bytes]) -> None:
        """Writes the raw bytes of a file or an export. If the broker goes away, `target` is rewound to start again."""
        written = 0

        async def read(response: httpx.Response) -> None:
            nonlocal written
            if wire.has_type(response, wire.JSON):
                raise ApiError(f"{arguments.get('path')} is a folder", "is_a_folder")
            if written:
                target.truncate(target.seek(-written, io.SEEK_CUR))
                written = 0
            async for piece in response.aiter_bytes():
                written += target.write(piece)

        await self._persist(wire.encode(name, arguments, wire.BYTES, None, None), read)

    async def pages(self, name: str, arguments: Mapping[str, Any]) -> AsyncIterator[Any]:
        """Every page of a list."""
        page = await self.call(name, arguments)
        yield page
        while cursor := getattr(page, "next_cursor", None):
            page = await self.call(name, {**arguments, "cursor": cursor})
            yield page

    @staticmethod
    async def _read_stream(response: httpx.Response, on_event: Listener) -> dict[str, Any]:
        lines, reply = wire.Lines(), None
        # To its very end, or the connection could not be used again.
        async for piece in response.aiter_bytes():
            for event in lines.feed(piece):
                if event.get("type") == "done":
                    reply = event
                    continue
                try:
                    await concurrency.finish(on_event(event))
                except Exception as error:
                    raise _ListenerFailed(error) from None
        if reply is None:
            raise UnreachableError("the stream ended before its reply")
        if "status" in reply and reply.get("error"):
            raise wire.error_for(reply["error"], reply["status"])
        del reply["type"]
        return reply

    async def _cancel(self, key: str, sandbox_id: str | None) -> None:
        """A call with a key goes on when its client hangs up. Whatever made this one give up is the error to tell."""
        request = wire.encode("cancel_call", {"idempotency_key": key, "sandbox_id": sandbox_id}, wire.JSON, None, None)
        with contextlib.suppress(httpx.HTTPError):
            await self._connections().request(request.method, self.url + request.target, timeout=CANCEL_TIMEOUT_S)

    def _connections(self) -> httpx.AsyncClient:
        # With no limit, since a run holds its connection while its tools' answers need others.
        self._pool = self._pool or httpx.AsyncClient(
            headers=self._authorization,
            timeout=TIMEOUT,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
            trust_env=not self.is_private,
        )
        return self._pool

    async def _attempt(self, request: wire.Request, read: Callable[[httpx.Response], Any]) -> Any:
        content = _pieces_of(request.body) if isinstance(request.body, Path) else request.body
        url, connections = self.url + request.target, self._connections()
        try:
            async with connections.stream(request.method, url, headers=request.headers, content=content) as response:
                self._has_answered = True
                if not response.is_success:
                    await response.aread()
                    raise wire.refusal_of(response)
                return await read(response)
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
            raise UnreachableError(f"no answer from the broker at {self.url}: {cause}") from error

    async def _persist(self, request: wire.Request, read: Callable[[httpx.Response], Any]) -> Any:
        patience_s, pause_s, deadline = self._reconnect_s * request.can_repeat, FIRST_PAUSE_S, None
        while True:
            began = time.monotonic()
            try:
                return await self._attempt(request, read)
            except CellblockError as error:
                now = time.monotonic()
                # An attempt that lasted had joined a long call, so its end is a new outage.
                if deadline is None or now - began > patience_s + CONNECT_TIMEOUT_S:
                    deadline = now + patience_s
                if not wire.is_outage(error) or not self._has_answered or now >= deadline:
                    raise
            await concurrency.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)


class _ListenerFailed(Exception):
    """Carries a listener's error past the code that would take it for the broker's own."""
