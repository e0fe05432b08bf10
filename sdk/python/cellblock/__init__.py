"""The client library of cellblock, a self-hosted code interpreter for AI agents.

Start with `Sandbox`, or with `AsyncSandbox` under asyncio.
"""

from . import api
from ._async.client import AsyncClient
from ._async.context import AsyncContext
from ._async.files import AsyncFiles
from ._async.sandbox import AsyncForks, AsyncSandbox
from ._async.task import AsyncTask
from ._errors import (
    AccessError,
    ApiError,
    BusyError,
    CellblockError,
    NotFoundError,
    OutcomeLostError,
    UnreachableError,
)
from ._sync.client import Client
from ._sync.context import Context
from ._sync.files import Files
from ._sync.sandbox import Forks, Sandbox
from ._sync.task import Task
from ._tools import Tool
from .api import Command, Result, Run

__all__ = [
    "AccessError",
    "ApiError",
    "AsyncClient",
    "AsyncContext",
    "AsyncFiles",
    "AsyncForks",
    "AsyncSandbox",
    "AsyncTask",
    "BusyError",
    "CellblockError",
    "Client",
    "Command",
    "Context",
    "Files",
    "Forks",
    "NotFoundError",
    "OutcomeLostError",
    "Result",
    "Run",
    "Sandbox",
    "Task",
    "Tool",
    "UnreachableError",
    "api",
]
