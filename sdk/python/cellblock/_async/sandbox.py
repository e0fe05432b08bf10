from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from typing_extensions import Unpack

from .. import _arguments as args
from .. import api
from .._errors import CellblockError
from .._tools import Tools
from . import concurrency
from .client import AsyncClient
from .context import AsyncContext
from .files import AsyncFiles
from .running import run_cell, run_command
from .task import AsyncTask
from .toolbox import AsyncToolbox


class AsyncSandbox:
    """A confined place to run code, whose variables and files last from one call to the next.

    Without `sandbox_id` it is a new one, and leaving its block deletes it. With an id, or with "default", it is a
    handle on one that exists, and leaves it be. `client.OPERATION(sandbox.id, ...)` does what has no method here.
    """

    def __init__(
        self,
        sandbox_id: str | None = None,
        *,
        url: str | None = None,
        api_key: str | None = None,
        client: AsyncClient | None = None,
        **options: Unpack[args.CreateSandbox],
    ) -> None:
        if sandbox_id is not None and options:
            raise TypeError(f"only a new sandbox takes {', '.join(options)}")
        if client and (url or api_key):
            raise TypeError("give either a client, or a url and an api_key")
        self.client = client or AsyncClient(url, api_key)
        if self.client.is_private and options.get("workspace"):
            raise CellblockError("a private broker keeps nothing: for a named workspace, set CELLBLOCK_URL")
        self._id, self._options = sandbox_id, options
        self._owns_sandbox, self._owns_client = sandbox_id is None, client is None
        concurrency.begin_in_constructor(self._open)

    @classmethod
    async def create(
        cls,
        *,
        url: str | None = None,
        api_key: str | None = None,
        client: AsyncClient | None = None,
        **options: Unpack[args.CreateSandbox],
    ) -> AsyncSandbox:
        """A new sandbox, for use outside a block."""
        return await cls(url=url, api_key=api_key, client=client, **options)._open()

    async def _open(self) -> AsyncSandbox:
        if self._id is None:
            try:
                made = await self.client.create_sandbox(**self._options)
            except BaseException:
                await self._close_own_client()
                raise
            self._id = made.sandbox_id
        return self

    async def _close_own_client(self) -> None:
        if self._owns_client:
            await self.client.aclose()

    async def __aenter__(self) -> AsyncSandbox:
        return await self._open()

    async def __aexit__(self, *exception: object) -> None:
        await (self.delete() if self._owns_sandbox else self._close_own_client())

    def __repr__(self) -> str:
        return f"AsyncSandbox({self._id!r})"

    @property
    def id(self) -> str:
        if self._id is None:
            raise CellblockError("the sandbox is not made yet: enter its block, or use `create`")
        return self._id

    @property
    def files(self) -> AsyncFiles:
        return AsyncFiles(self.client, self.id)

    async def run(
        self,
        code: str,
        *,
        tools: Tools = (),
        on_stdout: Callable[[str], Any] | None = None,
        on_stderr: Callable[[str], Any] | None = None,
        on_result: Callable[[api.Result], Any] | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[args.RunCode],
    ) -> api.Run:
        """Runs a cell. An exception in the code is not raised: it is the reply's `error`.

        The cell can call `tools`, as `tools.NAME(...)`. It waits for a slow listener, and one that raises stops it.
        """
        listeners = {"stdout": on_stdout, "stderr": on_stderr, "result": on_result}
        arguments = {**options, "sandbox_id": self.id, "code": code}
        return await run_cell(self.client, arguments, tools, listeners, idempotency_key)

    async def exec(
        self,
        command: str,
        *,
        on_stdout: Callable[[str], Any] | None = None,
        on_stderr: Callable[[str], Any] | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[args.ExecCommand],
    ) -> api.Command:
        """Runs a shell command. A failure is not raised: see the reply's `exit_code`."""
        arguments = {**options, "sandbox_id": self.id, "command": command}
        return await run_command(self.client, arguments, {"stdout": on_stdout, "stderr": on_stderr}, idempotency_key)

    async def start(self, code: str, *, tools: Tools = (), **options: Unpack[args.RunCode]) -> AsyncTask[api.Run]:
        """Runs a cell in the background. Its tools are answered while the task's `wait` runs."""
        toolbox = AsyncToolbox(self.client, self.id, tools)
        arguments = {**options, "sandbox_id": self.id, "code": code, "tools": toolbox.declarations, "background": True}
        started = await self.client.call("run_code", arguments)
        return AsyncTask(self.client, self.id, started.task_id, toolbox)

    async def start_command(self, command: str, **options: Unpack[args.ExecCommand]) -> AsyncTask[api.Command]:
        started = await self.client.exec_command(self.id, command=command, background=True, **options)
        return self.task(cast(api.TaskStarted, started).task_id)

    def task(self, task_id: str, *, tools: Tools = ()) -> AsyncTask[Any]:
        """A handle on a task that was started elsewhere."""
        return AsyncTask(self.client, self.id, task_id, AsyncToolbox(self.client, self.id, tools))

    def context(self, context_id: str = "python") -> AsyncContext:
        """A handle on a context. A language's name is the id of its default one."""
        return AsyncContext(self.client, self.id, context_id)

    async def create_context(self, **options: Unpack[args.CreateContext]) -> AsyncContext:
        made = await self.client.create_context(self.id, **options)
        return self.context(made.context_id)

    async def fork(self, **options: Unpack[args.ForkSandbox]) -> AsyncForks:
        """Copies the files and variables into `count` new sandboxes."""
        reply = await self.client.fork_sandbox(self.id, **options)
        return AsyncForks([self._adopt(made.sandbox_id) for made in reply.sandboxes], reply.lost, reply.notices)

    def _adopt(self, sandbox_id: str) -> AsyncSandbox:
        fork = AsyncSandbox(sandbox_id, client=self.client.copy() if self._owns_client else self.client)
        fork._owns_sandbox, fork._owns_client = True, self._owns_client
        return fork

    async def snapshot(self, name: str | None = None) -> api.MadeSnapshot:
        """Saves the files and variables. A new sandbox starts from them if given the `snapshot_id`."""
        return cast(api.MadeSnapshot, await self.client.call("create_snapshot", {"sandbox_id": self.id, "name": name}))

    async def restore(self, snapshot_id: str) -> api.RestoredSandbox:
        """Goes back to a snapshot, given by its id or name."""
        return await self.client.restore_snapshot(self.id, snapshot_id)

    async def expose_port(self, port: int, **options: Unpack[args.ExposePort]) -> api.Port:
        """Gives a server in the sandbox a URL, which needs the reply's token unless it is `public`."""
        return await self.client.expose_port(self.id, port, **options)

    async def list_ports(self) -> list[api.Port]:
        reply = await self.client.list_ports(self.id)
        return reply.ports

    async def close_port(self, port: int) -> None:
        await self.client.close_port(self.id, port)

    async def info(self) -> api.Sandbox:
        return await self.client.get_sandbox(self.id)

    async def sleep(self) -> api.Sandbox:
        """Gives up its processes until the next call."""
        return await self.client.sleep_sandbox(self.id)

    async def delete(self) -> None:
        try:
            await self.client.delete_sandbox(self.id)
        finally:
            await self._close_own_client()


@dataclass
class AsyncForks:
    sandboxes: list[AsyncSandbox]
    lost: list[api.Loss]
    """The variables that could not be copied."""
    notices: list[str]
